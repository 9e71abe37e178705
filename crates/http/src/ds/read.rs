//! GET: catch-up reads and long polls, and the way into server-sent events.

use http::StatusCode;
use pico_engine::Position;
use pico_record::wire::ds::Joiner;
use pico_runtime::crunch;
use pico_serve::{ApiError, Response, WithHeaders, content_type, empty, with_body};

use super::{events, headers};
use crate::reading::{LAST_EVENT_ID, Mode, Progress, Read, in_room_of, lone_body};
use crate::request::Call;
use crate::vocabulary::Given;

/// Where a request says to begin.
enum Start {
    Named(Position),
    Given(Given),
}

pub(crate) async fn get(call: &Call<'_>) -> Result<Response, ApiError> {
    let mode = call.mode()?;
    let (last, options) =
        (call.last(&headers::VOCABULARY, mode, &["offset"])?, &call.context.options);
    let usual_bytes =
        if mode == Mode::CatchUp { options.ds_catch_up_bytes } else { options.chunk_bytes };
    let max_bytes = call.page_bytes(mode, usual_bytes)?;
    let start = if last.is_some() { Start::Named(Position::Start) } else { start(call, mode)? };
    let (stream, partition) = call.open_to_read().await?;
    let position = match start {
        Start::Named(position) => position,
        Start::Given(given) => Position::At(given.within(&call.engine, &stream).await?),
    };
    let read = Read { stream, partition, position, max_records: usize::MAX, max_bytes, last };
    if mode == Mode::Sse {
        return Box::pin(events::respond(call, read)).await;
    }

    let page = read.page(call, mode).await?;
    let is_idle = mode == Mode::LongPoll && page.is_empty();
    let (progress, response) = if is_idle {
        (Progress::of(&page, page.next()), empty(StatusCode::NO_CONTENT))
    } else {
        let kind = &read.stream.settings().content_type;
        let (progress, body) = match (!kind.is_json()).then(|| lone_body(&page)).flatten() {
            Some(lone) => lone,
            None => {
                let mut body = Joiner::new(kind.is_json(), page.size_bytes().min(max_bytes));
                let join = || read.take(&page, |stored| body.push(stored.record.body));
                (crunch(page.size_bytes(), join)?, body.finish().into())
            }
        };
        (progress, with_body(StatusCode::OK, content_type(kind), body))
    };
    let offset = |offset| headers::offset(call.mark(), offset);
    let response = response
        .with_some(headers::PREV_OFFSET, read.previous(&page).map(offset))
        .with(headers::START_OFFSET, offset(progress.from))
        .with(headers::NEXT_OFFSET, offset(progress.next))
        .with_some(headers::CURSOR, (mode == Mode::LongPoll).then(|| call.cursor()))
        .with_flag(headers::UP_TO_DATE, progress.up_to_date)
        .with_flag(headers::CLOSED, progress.finished);
    let response = in_room_of(page, response);
    let response = if is_idle { response } else { read.cacheable(call, response, progress, "ds") };
    Ok(if mode == Mode::CatchUp { call.compressed(response).await } else { response })
}

/// `Last-Event-ID` outranks the URL, which a reconnecting `EventSource` sends unchanged.
fn start(call: &Call<'_>, mode: Mode) -> Result<Start, ApiError> {
    let query = call.head.uri.query().unwrap_or_default();
    if query.split('&').filter(|pair| pair.starts_with("offset=")).count() > 1 {
        return Err(ApiError::bad_request("give one offset"));
    }
    match call.text(&LAST_EVENT_ID)?.or(call.query("offset").as_deref()) {
        None if mode != Mode::CatchUp => Err(ApiError::bad_request(
            "a live read needs an offset; -1 is the start, and now the end",
        )),
        None | Some("-1") => Ok(Start::Named(Position::Start)),
        Some("now") => Ok(Start::Named(Position::End)),
        Some(text) => headers::parse_offset("offset", text).map(Start::Given),
    }
}
