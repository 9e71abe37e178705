//! Trimming a partition, and telling beforehand what that would remove.

use pico_engine::Position;
use pico_record::Offset;
use pico_serve::{ApiError, Response};
use serde::Deserialize;
use serde_json::json;

use crate::call::{Call, ok};
use crate::partitions::{named, open};

/// Offsets can have gaps, so only reading tells how many records there are. This bounds the reading.
const COUNTED_MAX_READS: usize = 16;
const READ_BYTES: usize = 256 << 10;

pub(crate) async fn preview(call: &Call<'_>) -> Result<Response, ApiError> {
    let (_, partition) = named(call)?;
    let before = call.query_number("before")?.map(Offset);
    let before = before.ok_or_else(|| ApiError::bad_request("before is missing"))?;
    let stream = open(call, partition).await?;
    let tail = stream.tail(partition).await?;
    let end = before.min(tail.next).max(tail.start);
    let (mut counted_to, mut records) = (tail.start, 0);
    for _ in 0..COUNTED_MAX_READS {
        if counted_to >= end.min(tail.stable) {
            break;
        }
        let page = stream.read(partition, Position::At(counted_to), READ_BYTES).await?;
        for stored in page.records() {
            records += u64::from(stored?.offset < end);
        }
        counted_to = page.next().min(end);
    }
    ok(&json!({
        "records": records + (end - counted_to),
        "exact": counted_to == end,
        "startOffset": tail.start,
        "nextOffset": tail.next,
    }))
}

pub(crate) async fn trim(call: &Call<'_>) -> Result<Response, ApiError> {
    #[derive(Deserialize)]
    struct Trim {
        before: Offset,
    }

    let ((_, partition), Trim { before }) = (named(call)?, call.json()?);
    let start = open(call, partition).await?.trim(partition, before).await?;
    ok(&json!({ "startOffset": start }))
}
