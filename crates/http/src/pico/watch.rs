//! `/_watch`: many streams' records as server-sent events. Each event's id is the cursor that resumes after it.

use std::collections::BTreeMap;
use std::io::Write;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::Method;
use pico_auth::{Caller, Kind, Op};
use pico_engine::{Error, ErrorKind, Position, Watch, WatchEvent, WatchPage, Watched};
use pico_record::{Offset, StreamId, StreamName};
use pico_serve::{ApiError, Response, parse_json, stream_named};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::timeout;

use super::read::put_element;
use crate::context::Context;
use crate::live::{KEEP_ALIVE, KEEP_ALIVE_INTERVAL, event_stream};
use crate::reading::LAST_EVENT_ID;
use crate::request::Call;

/// Room for as many of the longest names as a watch may have, and for its cursor.
const BODY_MAX_BYTES: usize = 2 << 20;
/// About what a watch keeps for a name, besides copies of its text. So much of that counts as an open request.
const NAME_BYTES: usize = 1 << 10;
const PLACE_BYTES: usize = 16 << 10;

#[derive(Default, Deserialize)]
#[serde(
    default,
    deny_unknown_fields,
    expecting = r#"an object such as {"streams":{"/a":5,"/b":"now"},"prefix":"/u/7/"}"#
)]
struct Wanted {
    streams: Option<BTreeMap<String, Value>>,
    prefix: Option<String>,
    cursor: Option<String>,
}

struct Connection {
    context: Arc<Context>,
    caller: Caller,
    /// `None` once it has failed.
    watch: Option<Watch>,
    _places: OwnedSemaphorePermit,
}

pub(crate) async fn watch(call: &Call<'_>) -> Result<Response, ApiError> {
    let (Wanted { streams, prefix, cursor }, mut watched) = (wanted(call)?, Watched::default());
    for (text, from) in streams.unwrap_or_default() {
        let name = stream_named(&text, &call.caller)?;
        call.caller.check(Op::Read, Some(name.as_str()))?;
        let from = beginning(&from).ok_or_else(|| {
            ApiError::bad_request(format!(
                r#"the position of {text} is a record's number, -1 for the oldest, "now", or {{"seq":5,"stream_id":"…"}}"#
            ))
        })?;
        if watched.streams.insert(name, from).is_some() {
            return Err(ApiError::bad_request(format!("{text} is named twice")));
        }
    }
    watched.prefix = prefix.map(|text| call.prefix(&text));
    watched.prefix.iter().try_for_each(|prefix| call.caller.check_all(Op::Read, prefix))?;
    let size_bytes: usize =
        watched.streams.keys().map(|name| NAME_BYTES + 8 * name.as_str().len()).sum();
    let places = call.context.front.multiplexed.take_many((size_bytes / PLACE_BYTES) as u32);
    let _places = places.ok_or_else(|| {
        Error::Unavailable("too many streams are being watched by name (--memory)".to_owned())
    })?;
    let cursor = call.text(&LAST_EVENT_ID)?.or(cursor.as_deref()).filter(|text| !text.is_empty());
    let watch = call.engine.watch(watched, cursor).await?;

    let opening = Bytes::from(format!("id: {}\n\n", watch.cursor()));
    let connection = Connection {
        context: call.context.clone(),
        caller: call.caller.clone(),
        watch: Some(watch),
        _places,
    };
    let events = stream::unfold(connection, async |mut connection| {
        Some((connection.next_chunk().await?, connection))
    });
    Ok(event_stream(stream::iter([opening]).chain(events).boxed()))
}

fn wanted(call: &Call<'_>) -> Result<Wanted, ApiError> {
    if call.body.len() > BODY_MAX_BYTES {
        return Err(Error::TooLarge(format!(
            "a watch's request has at most {BODY_MAX_BYTES} bytes"
        ))
        .into());
    } else if call.head.method == Method::POST {
        if let Some(name) =
            ["streams", "prefix", "cursor"].into_iter().find(|name| call.query(name).is_some())
        {
            return Err(ApiError::bad_request(format!(
                "a POST has {name} in its body, not in its URL"
            )));
        }
        return parse_json(&call.body);
    }
    let malformed = |error| {
        ApiError::bad_request(format!(r#"streams is JSON such as {{"/a":5,"/b":"now"}}: {error}"#))
    };
    let streams = call.query("streams").filter(|text| !text.is_empty());
    let streams = streams.map(|text| serde_json::from_str(&text).map_err(malformed)).transpose()?;
    Ok(Wanted {
        streams,
        prefix: call.query("prefix").map(String::from),
        cursor: call.query("cursor").map(String::from),
    })
}

fn beginning(from: &Value) -> Option<(Position, Option<StreamId>)> {
    let position = |seq: &Value| match seq {
        _ if seq == "now" => Some(Position::End),
        _ if seq == -1 => Some(Position::Start),
        _ => seq.as_u64().map(|offset| Position::At(Offset(offset))),
    };
    match from.as_object() {
        Some(fields) if fields.len() == 2 => {
            let id = fields.get("stream_id")?.as_str()?.parse().ok()?;
            Some((position(fields.get("seq")?)?, Some(StreamId(id))))
        }
        Some(fields) if fields.len() == 1 => Some((position(fields.get("seq")?)?, None)),
        _ => Some((position(from)?, None)),
    }
}

impl Connection {
    async fn next_chunk(&mut self) -> Option<Bytes> {
        let watch = self.watch.as_mut()?;
        let next = self
            .context
            .stopping
            .run_until_cancelled(timeout(KEEP_ALIVE_INTERVAL, watch.next()))
            .await?;
        let Ok(event) = next else { return Some(KEEP_ALIVE.into()) };
        let error = match event.and_then(|event| encode(&event, &watch.cursor(), &self.caller)) {
            Ok(event) => return Some(event.into()),
            // The reconnect mends it.
            Err(error) if error.kind() == ErrorKind::Transient => return None,
            Err(error) => ApiError::from(error).told_to(&self.caller),
        };
        error.log();
        self.watch = None;
        Some(
            format!(
                "event: error\ndata:{}\n\n",
                json!({ "error": error.code, "message": error.message })
            )
            .into(),
        )
    }
}

/// An event's data is one line of JSON, so no record or name can break out of it.
fn encode(event: &WatchEvent, cursor: &str, caller: &Caller) -> Result<Vec<u8>, Error> {
    let begin = |name: &StreamName| {
        let name = Value::from(caller.relative(Kind::Stream, name.as_str()));
        format!("event: data\nid: {cursor}\ndata:{{\"stream\":{name},\"records\":[").into_bytes()
    };
    let page @ WatchPage { stream_id, partition, next, is_up_to_date, .. } = match event {
        WatchEvent::Page(page) => page,
        WatchEvent::Deleted(name) => {
            return Ok([&begin(name)[..], b"],\"deleted\":true}\n\n"].concat());
        }
    };
    let mut out = begin(&page.stream);
    for stored in page.records() {
        put_element(&mut out, stored?);
    }
    let closed = if page.is_closed { r#","closed":true"# } else { "" };
    let trimmed = if page.was_trimmed { r#","trimmed":true"# } else { "" };
    let _ = write!(
        out,
        "],\"stream_id\":\"{stream_id}\",\"partition\":{partition},\"next_seq\":{next},\"up_to_date\":{is_up_to_date}{closed}{trimmed}}}\n\n"
    );
    Ok(out)
}
