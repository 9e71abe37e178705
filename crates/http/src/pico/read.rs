//! GET: catch-up reads, long polls and server-sent events.

use std::io::Write;

use http::{HeaderValue, StatusCode};
use pico_engine::{Error, Page, Position, Stream};
use pico_record::wire::{binary, json};
use pico_record::{Offset, Partition, StoredRecord, Timestamp};
use pico_runtime::crunch;
use pico_serve::{ApiError, JSON, Response, WithHeaders, content_type, empty, with_body};

use super::headers;
use crate::live::{self, Events};
use crate::reading::{LAST_EVENT_ID, Mode, Progress, Read, in_room_of, lone_body};
use crate::request::Call;

pub(crate) async fn get(call: &Call<'_>) -> Result<Response, ApiError> {
    let (mode, position) = (call.mode()?, position(call)?);
    let format = match call.query("format").as_deref() {
        None | Some("" | "json") => "json",
        Some("binary") => "binary",
        Some("raw") => "raw",
        Some(_) => return Err(ApiError::bad_request("format is json, binary or raw")),
    };
    let max_records = call.query_number("count")?.filter(|&count| count > 0).unwrap_or(usize::MAX);
    let max_bytes = call.page_bytes(mode, call.context.options.chunk_bytes)?;
    let last = call.last(&headers::VOCABULARY, mode, &["seq", "timestamp", "count"])?;
    let (stream, partition) = call.open_to_read().await?;
    let read = Read { stream, partition, position, max_records, max_bytes, last };
    if mode == Mode::Sse {
        return Box::pin(live::respond(call, read, PicoEvents)).await;
    }

    let page = read.page(call, mode).await?;
    let (progress, response) = match mode == Mode::LongPoll && page.is_empty() {
        true => (Progress::of(&page, page.next()), empty(StatusCode::NO_CONTENT)),
        false => crunch(page.size_bytes(), || encode(&read, &page, format))?,
    };
    let response = response
        .with_some(headers::PREV_SEQ, read.previous(&page).map(|offset| offset.0))
        .with(headers::NEXT_SEQ, progress.next.0)
        .with_flag(headers::UP_TO_DATE, progress.up_to_date)
        .with_flag(headers::CLOSED, progress.finished);
    let response = in_room_of(page, response);
    Ok(match mode {
        Mode::LongPoll => response.with(headers::CURSOR, call.cursor()),
        _ => call.compressed(read.cacheable(call, response, progress, format)).await,
    })
}

/// `Last-Event-ID` outranks the URL, which a reconnecting `EventSource` sends unchanged.
fn position(call: &Call<'_>) -> Result<Position, ApiError> {
    let is_number = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    let parse = |text: &str| match text {
        "now" => Ok(Position::End),
        "snapshot" => Ok(Position::Snapshot),
        _ if text.strip_prefix('-').is_some_and(is_number) => Ok(Position::Start),
        _ => match text.parse() {
            Ok(offset) if is_number(text) => Ok(Position::At(Offset(offset))),
            _ => Err(ApiError::bad_request(
                "seq is a record's number, -1 for the oldest, snapshot, or now",
            )),
        },
    };
    match (call.text(&LAST_EVENT_ID)?, call.query("seq"), call.query("timestamp")) {
        (Some(resumed), ..) => parse(resumed),
        (None, None, None) => Ok(Position::Start),
        (None, Some(seq), None) => parse(&seq),
        // An offset's `+` that was not percent-encoded arrives as a space.
        (None, None, Some(time)) => {
            Timestamp::parse(&time.replace(' ', "+")).map(Position::Time).ok_or_else(|| {
                ApiError::bad_request(
                    "timestamp is Unix milliseconds, or a time such as 2030-01-01T00:00:00Z",
                )
            })
        }
        (None, Some(_), Some(_)) => Err(ApiError::bad_request("give seq or timestamp, not both")),
    }
}

fn encode(read: &Read, page: &Page, format: &str) -> Result<(Progress, Response), ApiError> {
    let (capacity, kind) =
        (page.size_bytes().min(read.max_bytes), &read.stream.settings().content_type);
    if format == "raw"
        && let Some((progress, body)) = lone_body(page)
    {
        return Ok((progress, with_body(StatusCode::OK, content_type(kind), body)));
    }
    let (progress, content_type, body) = match format {
        "binary" => {
            let mut writer = binary::Writer::with_capacity(capacity + capacity / 4);
            let progress = read.take(page, |stored| writer.push_stored(stored))?;
            (progress, const { HeaderValue::from_static(binary::CONTENT_TYPE) }, writer.finish())
        }
        "raw" => {
            let mut body = Vec::with_capacity(capacity);
            let progress = read.take(page, |stored| {
                body.extend_from_slice(stored.record.body.unwrap_or_default())
            })?;
            (progress, content_type(kind), body)
        }
        _ => {
            let mut body = Vec::with_capacity(capacity + capacity / 2 + 2);
            body.push(b'[');
            let progress = read.take(page, |stored| put_element(&mut body, stored))?;
            body.push(b']');
            (progress, JSON, body)
        }
    };
    Ok((progress, with_body(StatusCode::OK, content_type, body)))
}

pub(super) fn put_element(array: &mut Vec<u8>, stored: StoredRecord<'_>) {
    if array.last() != Some(&b'[') {
        array.push(b',');
    }
    json::encode(array, stored);
}

/// A page is one line of JSON, so no record can break out of its event.
struct PicoEvents;

impl Events for PicoEvents {
    const NAME: &'static str = "pico";

    async fn data(&self, _: &Stream, _: Partition, page: &Page) -> Result<Vec<u8>, Error> {
        let mut event = Vec::with_capacity(page.size_bytes() + 64);
        let _ = write!(event, "event: data\nid: {}\ndata:[", page.next());
        for stored in page.records() {
            put_element(&mut event, stored?);
        }
        event.extend_from_slice(b"]\n\n");
        Ok(event)
    }

    fn control(&self, Progress { next, up_to_date, finished, .. }: Progress) -> String {
        let closed = if finished { r#""closed":true,"# } else { "" };
        format!(
            "event: control\nid: {next}\ndata:{{{closed}\"next_seq\":{next},\"up_to_date\":{up_to_date}}}\n\n"
        )
    }
}
