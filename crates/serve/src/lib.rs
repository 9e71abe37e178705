//! Serving HTTP, below the protocols: what the stream listener and the admin listener share.
//!
//! [`serve`] runs a [`Handler`] over HTTP/1.1 and HTTP/2, and [`Front`] admits its requests.
//!
//! | module | its job |
//! | --- | --- |
//! | `server`, `activity`, `seldom` | connections, and the bounds on each |
//! | `front`, `pages`, `unread` | whether a request may be made, and only then reading its body |
//! | `meter` | charging a request and its answer to its token's rates |
//! | `router`, `subject` | from a path to a handler, and to what it is about |
//! | `parse`, `paging` | reading the parts of a request |
//! | `forward`, `questions`, `nodes` | calls to other nodes |
//! | `response`, `error` | answers, and where every error gets its status |

mod activity;
mod error;
mod forward;
mod front;
mod meter;
mod nodes;
mod pages;
mod paging;
mod parse;
mod questions;
mod response;
mod router;
mod seldom;
mod server;
mod subject;
mod unread;

pub use error::ApiError;
pub use forward::{Forwarder, Hops};
pub use front::{Admitted, Front, ListenerPolicy, bearer};
pub use nodes::Nodes;
pub use pages::{Hosts, Origins, RESOURCE_POLICY, authority, preflight};
pub use paging::Paging;
pub use parse::{as_path, decode_segment, parse_json, parse_number, query};
pub use questions::{CALL_PATH, body_digest};
pub use response::{
    Body, JSON, Response, WithHeaders, content_type, empty, json_response, printable, with_body,
};
pub use router::{Found, Route, Router};
pub use seldom::seldom;
pub use server::{Handler, serve};
pub use subject::{Subject, stream_at, stream_named, stream_or_topic};
pub use unread::Unread;
