//! The Pico protocol. `docs/protocol.md` describes it.

mod append;
mod groups;
mod headers;
mod lifecycle;
mod list;
mod read;
mod settings;

use http::Method;
use pico_engine::{Error, Rejection};
use pico_record::StreamName;
use serde_json::json;

pub(crate) use self::groups::groups;
pub(crate) use self::list::list;
pub(crate) use self::settings::settings;
use crate::error::ApiError;
use crate::request::Call;
use crate::{Response, json_response};

/// Appends and reads run in place. The rest is boxed, which keeps this future small.
pub(crate) async fn handle(call: &Call<'_>, name: StreamName) -> Result<Response, ApiError> {
    match call.head.method {
        Method::POST => append::post(call, &name).await,
        Method::GET => read::get(call, &name).await,
        Method::PUT => Box::pin(lifecycle::put(call, &name)).await,
        Method::HEAD => Box::pin(lifecycle::head(call, &name)).await,
        Method::DELETE => Box::pin(call.delete(&name)).await,
        _ => Err(ApiError::method_not_allowed("GET, HEAD, PUT, POST and DELETE")),
    }
}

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
