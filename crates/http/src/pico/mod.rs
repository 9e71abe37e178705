//! The Pico protocol. `docs/protocol.md` describes it.

mod append;
pub(crate) mod groups;
mod headers;
mod lifecycle;
mod list;
mod read;
mod settings;

use pico_engine::{Error, Rejection};
use pico_serve::{ApiError, Response, json_response};
use serde_json::json;

pub(crate) use self::append::post;
pub(crate) use self::lifecycle::{head, put};
pub(crate) use self::list::list;
pub(crate) use self::read::get;
pub(crate) use self::settings::{alter, settings};

pub(crate) fn error_response(error: &ApiError) -> Response {
    let mut body = json!({ "error": error.code, "message": error.message });
    match error.cause.as_deref() {
        Some(Error::Rejected(Rejection::Closed { next } | Rejection::Mismatch { next })) => {
            body["next_seq"] = next.0.into();
        }
        Some(Error::NotJson { index, .. }) => body["record"] = (*index).into(),
        _ => {}
    }
    headers::VOCABULARY.explain(error, json_response(error.status, &body))
}
