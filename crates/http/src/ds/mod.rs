//! The Durable Streams protocol. `docs/durable-streams.md` says how it maps onto records.

mod events;
mod headers;
mod read;
mod write;

use http::{HeaderValue, Method, StatusCode};
use pico_engine::{Error, Rejection};
use pico_record::StreamName;
use pico_record::wire::ds::format_offset;

use self::headers::VOCABULARY;
use crate::Response;
use crate::error::ApiError;
use crate::request::Call;
use crate::response::with_body;

/// Appends and reads run in place. The rest is boxed, which keeps this future small.
pub(crate) async fn handle(call: &Call<'_>, name: StreamName) -> Result<Response, ApiError> {
    match call.head.method {
        Method::POST => write::post(call, &name).await,
        Method::GET => read::get(call, &name).await,
        Method::PUT => Box::pin(write::put(call, &name)).await,
        Method::HEAD => {
            let (stream, tail, with_offsets) = Box::pin(call.inspect(&name)).await?;
            Ok(VOCABULARY.describe(StatusCode::OK, &stream, tail, with_offsets))
        }
        Method::DELETE => Box::pin(call.delete(&name)).await,
        _ => Err(ApiError::method_not_allowed("GET, HEAD, PUT, POST and DELETE")),
    }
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
    VOCABULARY.explain(error, with_body(error.status, text, message + "\n"))
}
