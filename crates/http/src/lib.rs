//! HTTP over the engine. This crate translates; the rules of streams are all the engine's.
//!
//! [`Api`] answers requests on the stream listener, and [`serve`] runs any such handler over
//! HTTP/1.1 and HTTP/2.
//!
//! | module | its job |
//! | --- | --- |
//! | `server`, `activity` | connections, and the bounds on each |
//! | `front`, `pages`, `unread` | whether a request may be made, and only then reading its body |
//! | `router`, `target`, `table`, `subject` | from a path to a handler, and to what it is about |
//! | `pico`, `ds`, `subscriptions` | the handlers of each protocol, and those under `/__ds/` |
//! | `request`, `creating`, `reading`, `live`, `vocabulary`, `paging` | what those share |
//! | `context`, `options`, `event_cache`, `parse` | the state behind every request, and reading its parts |
//! | `reroute`, `forward` | requests that belong at another node |
//! | `response`, `error` | answers, and where every error gets its status |

mod activity;
mod api;
mod context;
mod creating;
mod ds;
mod error;
mod event_cache;
mod forward;
mod front;
mod live;
mod options;
mod pages;
mod paging;
mod parse;
mod pico;
mod questions;
mod reading;
mod request;
mod reroute;
mod response;
mod router;
mod server;
mod subject;
mod subscriptions;
mod table;
mod target;
mod unread;
mod vocabulary;

pub use api::Api;
pub use error::ApiError;
pub use forward::{Forwarder, Hops};
pub use front::{Admitted, Front, ListenerPolicy};
pub use options::{Options, Routing};
pub use pages::{Hosts, Origins};
pub use paging::Paging;
pub use parse::{decode_segment, parse_json, query};
pub use response::{Body, Response, empty, json_response, with_body};
pub use router::{Found, Route, Router};
pub use server::{Handler, serve};
pub use subject::{Subject, stream_or_topic};
pub use subscriptions::Nodes;
pub use table::stream_routes;
pub use unread::Unread;
