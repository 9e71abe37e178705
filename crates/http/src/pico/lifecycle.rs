//! PUT, HEAD and DELETE.

use http::{StatusCode, header};
use pico_engine::{Create, Stream, Tail};
use pico_record::{Settings, StreamName};

use super::headers;
use crate::Response;
use crate::error::ApiError;
use crate::request::{Call, only_partition};
use crate::response::{WithHeaders, empty, printable};

pub(super) async fn put(call: &Call<'_>, name: &StreamName) -> Result<Response, ApiError> {
    if !call.body.is_empty() {
        return Err(ApiError::bad_request(
            "PUT takes no body; create the stream, then POST records to it",
        ));
    }
    let defaults = Settings::of_type(call.content_type()?.unwrap_or_default());
    let mut request = Create::from(call.settings(&headers::SETTINGS, defaults)?);
    request.closed = call.flag(&headers::CLOSED);
    let created = call.engine.create(name, request).await?;
    let status = if created.is_new { StatusCode::CREATED } else { StatusCode::OK };
    let location = created.is_new.then(|| printable(call.head.uri.path()));
    Ok(describe(status, &created.stream, created.tail, true).with_some(header::LOCATION, location))
}

pub(super) async fn head(call: &Call<'_>, name: &StreamName) -> Result<Response, ApiError> {
    let partition = call.partition()?;
    let stream = call.engine.stream_at(name, partition.unwrap_or_default()).await?;
    let tail = stream.tail(partition.unwrap_or_default()).await?;
    Ok(describe(
        StatusCode::OK,
        &stream,
        tail,
        partition.is_some() || only_partition(&stream).is_ok(),
    ))
}

pub(super) async fn delete(call: &Call<'_>, name: &StreamName) -> Result<Response, ApiError> {
    call.engine.stream(name).await?.delete().await?;
    Ok(empty(StatusCode::NO_CONTENT))
}

fn describe(status: StatusCode, stream: &Stream, tail: Tail, with_offsets: bool) -> Response {
    empty(status)
        .with_settings(headers::SETTINGS, stream.settings())
        .with_some(headers::START_SEQ, with_offsets.then_some(tail.start.0))
        .with_some(headers::NEXT_SEQ, with_offsets.then_some(tail.next.0))
        .with_flag(headers::CLOSED, tail.closed)
        .with_some(headers::KAFKA_TOPIC, stream.name().kafka_topic().map(printable))
}
