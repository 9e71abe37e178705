//! Server-sent events. Every line of a payload goes out after `data:`, so no record can forge an event.
//!
//! A character may be split between appends. An event leaves out an unfinished one at its end, and
//! the next event looks back for it. That needs no state, so it holds across a reconnect.

use base64::prelude::{BASE64_STANDARD, Engine};
use http::HeaderValue;
use pico_engine::{Error, Page, Position, Stream};
use pico_record::wire::ds::Joiner;
use pico_record::{ContentType, Offset, Partition};
use pico_serve::{ApiError, Response, WithHeaders};

use super::headers::{self, format_offset};
use crate::live::{self, Events};
use crate::reading::{Progress, Read};
use crate::request::Call;

const UNFINISHED_MAX_BYTES: usize = 3;
/// Enough for those bytes to have come one by one, with a few empty records among them.
const LOOK_BACK_RECORDS: usize = 8;

struct DsEvents {
    cursor: u64,
    mark: Option<u64>,
}

pub(super) async fn respond(call: &Call<'_>, read: Read) -> Result<Response, ApiError> {
    let encoding = is_binary(&read.stream.settings().content_type)
        .then_some(const { HeaderValue::from_static("base64") });
    let response =
        live::respond(call, read, DsEvents { cursor: call.cursor(), mark: call.mark() }).await?;
    Ok(response.with_some(headers::SSE_ENCODING, encoding))
}

fn is_binary(content_type: &ContentType) -> bool {
    !content_type.is_json() && !content_type.is_text()
}

impl Events for DsEvents {
    const NAME: &'static str = "ds";

    async fn data(
        &self,
        stream: &Stream,
        partition: Partition,
        page: &Page,
    ) -> Result<Vec<u8>, Error> {
        let content_type = &stream.settings().content_type;
        let mut joined = Joiner::new(content_type.is_json(), page.size_bytes());
        for stored in page.records() {
            joined.push(stored?.record.body);
        }
        let text = match joined.finish() {
            bytes if is_binary(content_type) => BASE64_STANDARD.encode(bytes),
            bytes => whole_characters(stream, partition, page, bytes).await?,
        };
        if text.is_empty() {
            return Ok(Vec::new());
        }
        let mut event = String::with_capacity(text.len() + 96) + "event: data\n";
        for line in text.split("\r\n").flat_map(|part| part.split(['\r', '\n'])) {
            // A parser drops one space after the colon.
            event.extend([if line.starts_with(' ') { "data: " } else { "data:" }, line, "\n"]);
        }
        event.extend(["id: ", &format_offset(self.mark, page.next()), "\n\n"]);
        Ok(event.into())
    }

    fn control(&self, Progress { next, up_to_date, finished, .. }: Progress) -> String {
        let next = format_offset(self.mark, next);
        let state = if finished {
            r#""streamClosed":true"#.to_owned()
        } else {
            format!(r#""streamCursor":"{}""#, self.cursor)
        };
        let up_to_date = if up_to_date { r#","upToDate":true"# } else { "" };
        format!(
            "event: control\ndata:{{\"streamNextOffset\":\"{next}\",{state}{up_to_date}}}\nid: {next}\n\n"
        )
    }
}

/// A page's bytes as text, mended at both ends.
async fn whole_characters(
    stream: &Stream,
    partition: Partition,
    page: &Page,
    mut bytes: Vec<u8>,
) -> Result<String, Error> {
    if let Some(first @ (b'\n' | 0x80..=0xbf)) = bytes.first().copied() {
        let before = bytes_before(stream, partition, page).await?;
        if first != b'\n' {
            bytes.splice(..0, unfinished(&before).iter().copied());
        } else if before.ends_with(b"\r") {
            bytes.remove(0); // that line has been ended already
        }
    }
    if !Progress::of(page, page.next()).finished {
        bytes.truncate(bytes.len() - unfinished(&bytes).len());
    }
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// The start of a character with which `bytes` end, if they end in one.
fn unfinished(bytes: &[u8]) -> &[u8] {
    let is_unfinished = |end: &&[u8]| {
        str::from_utf8(end)
            .is_err_and(|error| error.valid_up_to() == 0 && error.error_len().is_none())
    };
    let mut ends =
        (1..=UNFINISHED_MAX_BYTES.min(bytes.len())).map(|count| &bytes[bytes.len() - count..]);
    ends.find(is_unfinished).unwrap_or_default()
}

/// The last few bytes before a page.
async fn bytes_before(
    stream: &Stream,
    partition: Partition,
    page: &Page,
) -> Result<Vec<u8>, Error> {
    // These pages are not kept, and must not wait for the room that the reader's own has.
    let (stream, mut before) = (stream.clone().charging(None), Vec::new());
    for offset in (page.tail().start.0..page.from().0).rev().take(LOOK_BACK_RECORDS) {
        let earlier = stream.read(partition, Position::At(Offset(offset)), 1).await?;
        let body = earlier
            .records()
            .next()
            .transpose()?
            .filter(|stored| stored.offset == Offset(offset))
            .and_then(|stored| stored.record.body)
            .unwrap_or_default();
        before.splice(..0, body[body.len().saturating_sub(UNFINISHED_MAX_BYTES)..].iter().copied());
        if before.len() >= UNFINISHED_MAX_BYTES {
            break;
        }
    }
    Ok(before)
}
