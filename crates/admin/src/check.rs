//! `GET /admin/check`: a line of JSON for each step and finding, as they come.

use futures_util::{StreamExt, stream};
use http::header::{CONTENT_TYPE, HeaderValue};
use pico_serve::{ApiError, Body, Response};
use serde_json::json;
use tokio::sync::mpsc;

use crate::call::Call;

/// The last line says whether the check got to its end, so a response that is cut short shows.
pub(crate) async fn respond(call: &Call<'_>) -> Result<Response, ApiError> {
    let (engine, deep) = (call.engine.clone(), call.flag("deep") == Some(true));
    let (sender, mut events) = mpsc::channel(64);
    let check = tokio::spawn(async move { engine.operator().check(deep, sender).await });
    let events =
        stream::poll_fn(move |context| events.poll_recv(context)).map(|event| json!(event));
    let last = stream::once(check).map(|outcome| match outcome {
        Ok(Ok(())) => json!({ "done": true }),
        Ok(Err(error)) => json!({ "error": error.to_string() }),
        Err(error) => json!({ "error": error.to_string() }),
    });
    let lines = events.chain(last).map(|line| format!("{line}\n").into());
    let mut response = Response::new(Body::Streamed(lines.boxed()));
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/x-ndjson"));
    Ok(response)
}
