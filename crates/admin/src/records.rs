//! Looking at a partition's records, and adding one.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::StatusCode;
use pico_engine::{Append, Error, Position};
use pico_record::{HeaderBuffer, Offset, Partition, Record, StoredRecord, Timestamp};
use pico_serve::{ApiError, Paging, Response, json_response};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::call::{Call, number, ok};
use crate::partitions::{named, open};

const LISTED_FIELD_MAX_BYTES: usize = 4 << 10;
const SINGLE_FIELD_MAX_BYTES: usize = 1 << 20;
const HEADERS_SHOWN_MAX: usize = 100;
/// A page ends once it has this much, or has been picked from this much.
const PAGE_MAX_BYTES: usize = 1 << 20;
const SCAN_MAX_BYTES: usize = 16 << 20;
const READ_BYTES: usize = 256 << 10;
const WAIT_MAX_MS: u64 = 5000;

fn field(bytes: Option<&[u8]>, max_bytes: usize) -> Value {
    let Some(bytes) = bytes else { return Value::Null };
    let (data, encoding) = match str::from_utf8(bytes) {
        Ok(text) => (text[..text.floor_char_boundary(max_bytes)].to_owned(), "utf8"),
        Err(_) => (BASE64_STANDARD.encode(&bytes[..max_bytes.min(bytes.len())]), "base64"),
    };
    json!({ "data": data, "encoding": encoding, "size": bytes.len(), "truncated": bytes.len() > max_bytes })
}

fn describe(
    StoredRecord { offset, timestamp, record }: StoredRecord<'_>,
    max_bytes: usize,
) -> Value {
    let header = |(name, value): (&str, _)| json!({ "name": name[..name.floor_char_boundary(max_bytes)], "value": field(value, max_bytes) });
    json!({
        "offset": offset,
        "timestamp": timestamp,
        "key": field(record.key, max_bytes),
        "value": field(record.body, max_bytes),
        "headers": Vec::from_iter(record.headers.iter().take(HEADERS_SHOWN_MAX).map(header)),
        "headerCount": record.headers.iter().count(),
    })
}

/// A header's name has to be equal. Each of the others has to be contained.
struct Filter([Option<String>; 4]);

impl Filter {
    fn of(call: &Call<'_>) -> Self {
        Self(
            ["key", "value", "header", "headerValue"]
                .map(|name| call.query(name).map(String::from)),
        )
    }

    fn passes(&self, record: Record<'_>) -> bool {
        let [key, value, header, header_value] = &self.0;
        let has = |bytes: Option<&[u8]>, wanted: &Option<String>| {
            wanted.as_ref().is_none_or(|wanted| {
                bytes.is_some_and(|bytes| String::from_utf8_lossy(bytes).contains(wanted))
            })
        };
        let is_the_header = |(name, value)| {
            header.as_ref().is_none_or(|wanted| wanted == name) && has(value, header_value)
        };
        has(record.key, key)
            && has(record.body, value)
            && ((header.is_none() && header_value.is_none())
                || record.headers.iter().any(is_the_header))
    }
}

fn position(call: &Call<'_>, paging: &Paging<'_>) -> Result<Position, ApiError> {
    let resumed = paging.after.as_ref().map(|text| number("a cursor", text)).transpose()?;
    match (resumed, call.query_number("offset")?, call.query("timestamp")) {
        (Some(offset), ..) | (None, Some(offset), None) => Ok(Position::At(Offset(offset))),
        (None, None, None) => Ok(Position::Start),
        (None, None, Some(time)) => Timestamp::parse(&time).map(Position::Time).ok_or_else(|| {
            ApiError::bad_request(
                "timestamp is Unix milliseconds, or a time such as 2030-01-01T00:00:00Z",
            )
        }),
        (None, Some(_), Some(_)) => {
            Err(ApiError::bad_request("give offset or timestamp, not both"))
        }
    }
}

/// `nextOffset` is where to go on, even at the end, where there is no `next`.
pub(crate) async fn list(call: &Call<'_>) -> Result<Response, ApiError> {
    let ((_, partition), filter) = (named(call)?, Filter::of(call));
    let filter_text = format!("{:?}", filter.0);
    let paging = Paging::of(&call.head.uri, &filter_text)?;
    let (position, wait_ms) = (position(call, &paging)?, call.query_number("wait")?.unwrap_or(0));
    if wait_ms > WAIT_MAX_MS {
        return Err(ApiError::bad_request(format!("wait is at most {WAIT_MAX_MS} ms")));
    }
    let stream = open(call, partition).await?;
    let mut page = stream.read(partition, position, READ_BYTES).await?;
    if page.is_empty() && wait_ms > 0 {
        let waited = tokio::time::timeout(
            Duration::from_millis(wait_ms),
            stream.wait(partition, page.next()),
        )
        .await;
        waited.unwrap_or(Ok(()))?;
        page = stream.read(partition, Position::At(page.next()), READ_BYTES).await?;
    }
    let (mut items, mut shown_bytes, mut scanned_bytes) = (Vec::new(), 0, 0);
    let next = 'reading: loop {
        for stored in page.records() {
            let stored = stored?;
            if items.len() == paging.limit || shown_bytes >= PAGE_MAX_BYTES {
                break 'reading stored.offset;
            } else if filter.passes(stored.record) {
                let item = describe(stored, LISTED_FIELD_MAX_BYTES);
                shown_bytes += item.to_string().len();
                items.push(item);
            }
        }
        // A page that passed over aborted records may hold nothing, and was still read.
        scanned_bytes += page.size_bytes().max(READ_BYTES);
        if page.next() >= page.tail().next
            || items.len() == paging.limit
            || scanned_bytes >= SCAN_MAX_BYTES
        {
            break page.next();
        }
        page = stream.read(partition, Position::At(page.next()), READ_BYTES).await?;
    };
    let tail = page.tail();
    let cursor = (next < tail.next).then(|| paging.cursor(&next.to_string()));
    ok(&json!({
        "items": items,
        "next": cursor,
        "nextOffset": next,
        "startOffset": tail.start,
        "endOffset": tail.next,
        "closed": tail.closed,
    }))
}

pub(crate) async fn get(call: &Call<'_>) -> Result<Response, ApiError> {
    let ((_, partition), offset) =
        (named(call)?, Offset(number("an offset", &call.subject.segment("offset")?)?));
    let absent = || {
        ApiError::new(
            StatusCode::NOT_FOUND,
            "not_found",
            format!("there is no record {offset}, or a later one has replaced it"),
        )
    };
    let page = match open(call, partition).await?.read(partition, Position::At(offset), 1).await {
        Err(Error::PastEnd { .. }) => return Err(absent()),
        page => page?,
    };
    let stored = page
        .records()
        .next()
        .transpose()?
        .filter(|stored| stored.offset == page.from())
        .ok_or_else(absent)?;
    ok(&describe(stored, SINGLE_FIELD_MAX_BYTES))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NewRecord {
    key: Option<Field>,
    value: Option<Field>,
    #[serde(default)]
    headers: Vec<Header>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Header {
    name: String,
    value: Option<Field>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = r#"an object such as {"data":"text"}"#)]
struct Field {
    data: String,
    encoding: Option<String>,
}

fn decode(field: Option<Field>) -> Result<Option<Vec<u8>>, ApiError> {
    let decode = |Field { data, encoding }| match encoding.as_deref() {
        None | Some("utf8") => Ok(data.into_bytes()),
        Some("base64") => BASE64_STANDARD
            .decode(data)
            .map_err(|error| format!("that is not padded base64: {error}")),
        Some(_) => Err("an encoding is utf8 or base64".to_owned()),
    };
    field.map(decode).transpose().map_err(ApiError::bad_request)
}

pub(crate) async fn append(call: &Call<'_>) -> Result<Response, ApiError> {
    append_to(call, Some(named(call)?.1)).await
}

pub(crate) async fn append_by_key(call: &Call<'_>) -> Result<Response, ApiError> {
    append_to(call, None).await
}

async fn partition_of(call: &Call<'_>, key: Option<&[u8]>) -> Result<Partition, ApiError> {
    let name = call.subject.stream();
    match (key, call.engine.describe_one(name).await?.settings.partitions) {
        (_, 1) => Ok(Partition(0)),
        (Some(key), count) => Ok(Partition::of_key(key, count)),
        (None, count) => Err(ApiError::bad_request(format!(
            "{name} has {count} partitions; give a key, or append to one of them"
        ))),
    }
}

async fn append_to(call: &Call<'_>, partition: Option<Partition>) -> Result<Response, ApiError> {
    let new: NewRecord = call.json()?;
    let (key, body, mut headers) = (decode(new.key)?, decode(new.value)?, HeaderBuffer::default());
    for Header { name, value } in new.headers {
        headers.push(&name, decode(value)?.as_deref());
    }
    let partition = match partition {
        Some(partition) => partition,
        None => partition_of(call, key.as_deref()).await?,
    };
    let mut request = Append::of([Record {
        key: key.as_deref(),
        headers: headers.headers(),
        body: body.as_deref(),
    }]);
    request.partition = partition;
    let (offset, timestamp) = open(call, partition).await?.append(request).await?.written.unzip();
    let body = json!({ "partition": partition, "offset": offset, "timestamp": timestamp });
    Ok(json_response(StatusCode::CREATED, &body))
}
