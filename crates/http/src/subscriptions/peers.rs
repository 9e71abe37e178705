//! Answers the one call that nodes make to each other for subscriptions.

use http::StatusCode;
use pico_record::NodeEpoch;
use pico_serve::{ApiError, Response, empty};

use crate::request::Call;

pub(crate) async fn flush(call: &Call<'_>) -> Result<Response, ApiError> {
    call.hops.require_node()?;
    let epoch = NodeEpoch(call.query_number("epoch")?.unwrap_or_default());
    let applied = call.query_number("applied")?.unwrap_or_default();
    pico_subscriptions::flush(&call.engine, epoch, applied).await?;
    Ok(empty(StatusCode::NO_CONTENT))
}
