//! The Durable Streams protocol. `docs/durable-streams.md` says how it maps onto records.

mod events;
mod headers;
mod read;
mod write;

use http::{HeaderValue, Method, StatusCode};
use pico_engine::{Error, Rejection, Stream, Tail};
use pico_record::StreamName;
use pico_record::wire::ds::format_offset;

use self::headers::offset;
use crate::Response;
use crate::error::ApiError;
use crate::request::Call;
use crate::response::{WithHeaders, empty, with_body};

/// Appends and reads run in place. The rest is boxed, which keeps this future small.
pub(crate) async fn handle(call: &Call<'_>, name: StreamName) -> Result<Response, ApiError> {
    match call.head.method {
        Method::POST => write::post(call, &name).await,
        Method::GET => read::get(call, &name).await,
        Method::PUT => Box::pin(write::put(call, &name)).await,
        Method::HEAD => {
            let (stream, tail) = Box::pin(call.inspect(&name)).await?;
            Ok(describe(StatusCode::OK, &stream, tail))
        }
        Method::DELETE => Box::pin(call.delete(&name)).await,
        _ => Err(ApiError::method_not_allowed("GET, HEAD, PUT, POST and DELETE")),
    }
}

fn describe(status: StatusCode, stream: &Stream, (tail, with_offsets): (Tail, bool)) -> Response {
    headers::VOCABULARY
        .describe(empty(status), stream.settings())
        .with_some(headers::START_OFFSET, with_offsets.then(|| offset(tail.start)))
        .with_some(headers::NEXT_OFFSET, with_offsets.then(|| offset(tail.next)))
        .with_flag(headers::CLOSED, tail.closed)
}

pub(crate) fn error_response(error: &ApiError) -> Response {
    let text = const { HeaderValue::from_static("text/plain; charset=utf-8") };
    let message = match error.cause.as_deref() {
        Some(Error::Trimmed { start }) => {
            format!("that offset was trimmed; the stream starts at {}", format_offset(*start))
        }
        Some(Error::PastEnd { next }) => {
            format!("that offset is past the end, which is {}", format_offset(*next))
        }
        Some(Error::Rejected(Rejection::Mismatch { next })) => {
            format!("the stream ends at {}, not where If-Match says", format_offset(*next))
        }
        _ => error.message.clone(),
    };
    let response = error.finish(with_body(error.status, text, message + "\n"));
    if let Some(Error::Trimmed { start }) = error.cause.as_deref() {
        return response.with(headers::START_OFFSET, offset(*start));
    }
    match error.rejection() {
        Some(Rejection::Closed { next }) => {
            response.with(headers::NEXT_OFFSET, offset(next)).with_flag(headers::CLOSED, true)
        }
        Some(Rejection::Mismatch { next }) => response.with(headers::NEXT_OFFSET, offset(next)),
        Some(Rejection::StaleEpoch { current }) => response.with(headers::PRODUCER_EPOCH, current),
        Some(Rejection::Gap { expected, received }) => {
            response.with(headers::EXPECTED_SEQ, expected).with(headers::RECEIVED_SEQ, received)
        }
        _ => response,
    }
}
