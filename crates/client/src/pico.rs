//! The Pico protocol's requests and responses.

use bytes::Bytes;
use http::Method;
use pico_record::wire::binary;
use pico_record::{ContentType, Expiry, HeaderBuffer, Offset, Settings, SettingsChange, Timestamp};

use crate::reply::{Reply, unexpected};
use crate::transport::Request;
use crate::{AppendOptions, Appended, CreateOptions, Error, Info, Page, Position, ReadRecord};

const PAGE_BYTES: usize = 1 << 20;

pub(crate) fn create(
    request: Request,
    CreateOptions { settings, closed }: &CreateOptions,
) -> Result<Request, Error> {
    request
        .header("content-type", Some(&settings.content_type))?
        .header("pico-partitions", Some(settings.partitions))?
        .header("pico-ttl", settings.expiry.ttl_sec())?
        .header("pico-expires-at", settings.expiry.at().map(Timestamp::to_rfc3339))?
        .header("pico-retention-ms", settings.retention.age_ms)?
        .header("pico-retention-bytes", settings.retention.size_bytes)?
        .header("pico-closed", closed.then_some(true))
}

pub(crate) fn info(reply: &Reply) -> Result<Info, Error> {
    let content_type = reply.text("content-type").and_then(|text| ContentType::new(text).ok());
    let mut settings = Settings::of_type(content_type.unwrap_or_default());
    settings.partitions =
        reply.parse("pico-partitions")?.ok_or_else(|| unexpected("no Pico-Partitions"))?;
    let expires_at = reply.text("pico-expires-at").and_then(Timestamp::parse);
    settings.expiry = Expiry::new(reply.parse("pico-ttl")?, expires_at)
        .map_err(|_| unexpected("two expiries"))?;
    settings.retention.age_ms = reply.parse("pico-retention-ms")?;
    settings.retention.size_bytes = reply.parse("pico-retention-bytes")?;
    let (start, next) =
        (reply.parse("pico-start-seq")?.map(Offset), reply.parse("pico-next-seq")?.map(Offset));
    Ok(Info { settings, start, next, closed: reply.flag("pico-closed") })
}

pub(crate) fn alter(path: &str, change: &SettingsChange) -> Result<Request, Error> {
    let body = serde_json::to_vec(change).expect("a change is plain data").into();
    // Growing twice to the same number is refused.
    let request = Request {
        body,
        idempotent: change.partitions.is_none(),
        ..Request::new(Method::PATCH, format!("/_streams{path}"))
    };
    request.header("content-type", Some("application/json"))
}

pub(crate) fn append(
    request: Request,
    batch: Bytes,
    options: &AppendOptions,
) -> Result<Request, Error> {
    let producer = options.producer.as_ref();
    Request { body: batch, ..request }
        .header("content-type", Some(binary::CONTENT_TYPE))?
        .header("pico-closed", options.close.then_some(true))?
        .header("pico-match-seq", options.expect_next)?
        .header("pico-producer-id", producer.map(|tag| &tag.id))?
        .header("pico-producer-epoch", producer.map(|tag| tag.epoch))?
        .header("pico-producer-seq", producer.map(|tag| tag.seq))
}

pub(crate) fn appended(reply: &Reply, count: u64) -> Result<Appended, Error> {
    let next = offset(reply, "pico-next-seq")?;
    let duplicate = count > 0 && reply.text("pico-start-seq").is_none();
    Ok(Appended { start: Offset(next.0.saturating_sub(count)), next, duplicate })
}

pub(crate) fn trim(request: Request, before: Offset) -> Result<Request, Error> {
    request.header("pico-trim-seq", Some(before))
}

pub(crate) fn trimmed(reply: &Reply) -> Result<Offset, Error> {
    offset(reply, "pico-start-seq")
}

pub(crate) fn read(request: Request, from: Position, poll: Option<&str>) -> Request {
    let request = match from {
        Position::Start => request.query("seq", Some(-1)),
        Position::At(offset) => request.query("seq", Some(offset)),
        Position::End => request.query("seq", Some("now")),
        Position::Time(time) => request.query("timestamp", Some(time)),
    };
    request
        .query("format", Some("binary"))
        .query("bytes", Some(PAGE_BYTES))
        .query("live", poll.map(|_| "long-poll"))
        .query("cursor", poll.filter(|cursor| !cursor.is_empty()))
}

/// The page, and the cursor for the next poll.
pub(crate) fn page(reply: &Reply) -> Result<(Page, String), Error> {
    let (next, bytes) = (offset(reply, "pico-next-seq")?, reply.body());
    let mut records = Vec::new();
    if reply.status() != 204 {
        let decoded = binary::decode_read(bytes, |stored| {
            let mut headers = HeaderBuffer::default();
            stored.record.headers.iter().for_each(|(name, value)| headers.push(name, value));
            let [key, body] = [stored.record.key, stored.record.body]
                .map(|part| part.map(|part| bytes.slice_ref(part)));
            records.push(ReadRecord {
                offset: stored.offset,
                timestamp: stored.timestamp,
                key,
                headers,
                body,
            });
        });
        decoded.map_err(|reason| unexpected(format!("a malformed batch ({reason})")))?;
    }
    let page = Page {
        records,
        next,
        up_to_date: reply.flag("pico-up-to-date"),
        closed: reply.flag("pico-closed"),
    };
    Ok((page, reply.text("pico-cursor").unwrap_or_default().to_owned()))
}

pub(crate) fn list(prefix: &str, cursor: Option<&str>, limit: usize) -> Request {
    let request = Request::new(Method::GET, "/".to_owned());
    request.query("prefix", Some(prefix)).query("limit", Some(limit)).query("cursor", cursor)
}

fn offset(reply: &Reply, name: &str) -> Result<Offset, Error> {
    reply.parse(name)?.map(Offset).ok_or_else(|| unexpected(format!("no {name}")))
}
