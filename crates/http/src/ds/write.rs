//! PUT and POST. A body is one record, or on a JSON stream one for each element of an array.

use bytes::Bytes;
use http::{StatusCode, header};
use pico_engine::{Append, Error, Rejection, Stream};
use pico_record::wire::ds;
use pico_record::{BatchBuilder, ContentType, Partition, Record};
use pico_runtime::crunch;
use pico_serve::{ApiError, Response, WithHeaders, empty, printable};

use super::headers;
use crate::request::Call;
use crate::vocabulary::Given;

/// JavaScript's largest exact integer.
const PRODUCER_NUMBER_MAX: u64 = (1 << 53) - 1;

pub(crate) async fn put(call: &Call<'_>) -> Result<Response, ApiError> {
    call.check_write(false)?;
    let mut request = call.create_request(&headers::VOCABULARY).await?;
    let content = call.record_content(&request.settings.content_type).await?;
    request.records = records(&content.bytes, &request.settings.content_type)?;
    let created = call.engine.create(call.name(), request).await?;
    let stream = call.accept(created.stream)?;
    let status = if created.is_new { StatusCode::CREATED } else { StatusCode::OK };
    let location = created.is_new.then(|| printable(call.url()));
    Ok(headers::VOCABULARY
        .describe(status, &stream, created.tail, true, call.mark())
        .with_some(header::LOCATION, location))
}

pub(crate) async fn post(call: &Call<'_>) -> Result<Response, ApiError> {
    let mut request = Append::default();
    request.close = call.flag(&headers::CLOSED);
    call.check_write(request.close)?;
    request.producer = call.producer(&headers::PRODUCER)?;
    let expected = expected_end(call)?;
    request.writer_seq =
        call.text(&headers::SEQ)?.map(|token| Bytes::copy_from_slice(token.as_bytes()));
    let epoch = request.producer.as_ref().map(|tag| tag.epoch);
    if request.producer.as_ref().is_some_and(|tag| tag.epoch.max(tag.seq) > PRODUCER_NUMBER_MAX) {
        return Err(ApiError::bad_request(format!(
            "a producer's epoch and sequence number are at most {PRODUCER_NUMBER_MAX}"
        )));
    }

    let (stream, partition) = call.open().await?;
    if let Some(given) = expected {
        request.expect_next = Some(given.within(&call.engine, &stream).await?);
    }
    let content_type = &stream.settings().content_type;
    let content = call.record_content(content_type).await?;
    let room = stream.room_for(content.bytes.len()).await?;
    if !content.bytes.is_empty() {
        match call.text(&header::CONTENT_TYPE)? {
            Some(given) if ContentType::same(given, content_type.as_str()) => {}
            Some(_) => return Err(Box::pin(type_mismatch(&stream, partition)).await.into()),
            None => {
                return Err(ApiError::bad_request(format!(
                    "an append needs its stream's Content-Type, {content_type}"
                )));
            }
        }
        request.records = crunch(content.bytes.len(), || records(&content.bytes, content_type))?;
        if request.records.count() == 0 {
            return Err(ApiError::bad_request("an empty array holds nothing to append"));
        }
    }
    request.partition = partition;
    let appended = stream.append_in(room, request).await?;
    let status = if epoch.is_some() && appended.written.is_some() {
        StatusCode::OK
    } else {
        StatusCode::NO_CONTENT
    };
    Ok(empty(status)
        .with(headers::NEXT_OFFSET, headers::offset(call.mark(), appended.next))
        .with_some(headers::PRODUCER_EPOCH, epoch)
        .with_some(headers::PRODUCER_SEQ, appended.producer_seq)
        .with_flag(headers::CLOSED, appended.closed))
}

/// `If-Match` holds the offset at which the stream must end, in quotes or not.
fn expected_end(call: &Call<'_>) -> Result<Option<Given>, ApiError> {
    let given = call.text(&header::IF_MATCH)?.filter(|text| *text != "*");
    given.map(|text| headers::parse_offset("If-Match", text.trim_matches('"'))).transpose()
}

/// A writer would rather hear that the stream is closed, if it is.
async fn type_mismatch(stream: &Stream, partition: Partition) -> Error {
    match stream.tail(partition).await {
        Ok(tail) if tail.closed => Rejection::Closed { next: tail.next }.into(),
        Ok(_) => Error::Conflict(format!(
            "the stream's Content-Type is {}",
            stream.settings().content_type
        )),
        Err(error) => error,
    }
}

fn records(body: &[u8], content_type: &ContentType) -> Result<BatchBuilder, ApiError> {
    if body.is_empty() {
        return Ok(BatchBuilder::default());
    }
    let mut records = BatchBuilder::with_capacity(body.len());
    // One more than the limit is enough to be refused.
    let mut push = |body| {
        if records.count() <= Append::MAX_RECORDS {
            records.push(Record::of_body(body));
        }
    };
    match content_type.is_json() {
        true => ds::for_each_message(body, push)
            .map_err(|reason| ApiError::bad_request(format!("the body is not JSON: {reason}")))?,
        false => push(body),
    }
    Ok(records)
}
