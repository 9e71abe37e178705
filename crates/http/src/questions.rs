//! Answers a [`Question`](pico_cluster::Question) that another node asks.
//!
//! The question travels in the query, which the signature covers. 204 is yes, and 409 is no.

use http::StatusCode;
use pico_serve::{ApiError, Response, empty, query};

use crate::request::Call;

pub(crate) async fn answer(call: &Call<'_>) -> Result<Response, ApiError> {
    call.hops.require_node()?;
    let question = query(&call.head.uri, "question").unwrap_or_default();
    let question = serde_json::from_str(&question).map_err(ApiError::bad_request)?;
    Ok(empty(if call.engine.answer(question).await? {
        StatusCode::NO_CONTENT
    } else {
        StatusCode::CONFLICT
    }))
}
