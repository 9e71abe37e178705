//! HTTP over the engine. This crate translates; the rules of streams are all the engine's.
//!
//! [`Api`] answers requests on the stream listener, and [`serve`] runs any such handler over
//! HTTP/1.1 and HTTP/2.

mod api;
mod cors;
mod creating;
mod ds;
mod error;
mod forward;
mod live;
mod paging;
mod pico;
mod reading;
mod request;
mod response;
mod route;
mod routing;
mod server;
mod vocabulary;

pub use api::{Api, Options};
pub use cors::Origins;
pub use error::ApiError;
pub use forward::{Forwarder, Hops};
pub use paging::Paging;
pub use request::{decode_segment, parse_json, query, read_body};
pub use response::{Body, Response, empty, json_response};
pub use routing::Routing;
pub use server::{Handler, serve};
