//! `pico.read` and `pico.status`. A backend starts no thread, and can be cancelled while it waits.

use std::io::{ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use pgrx::JsonB;
use pgrx::prelude::*;
use pico_record::StoredRecord;
use pico_record::wire::binary;
use serde_json::{Map, Value};

use crate::link::{FAILURE, NOT_FOUND, PAGE, Request, SOCKET, Status};
use crate::settings;

const INTERRUPT_CHECK: Duration = Duration::from_millis(100);
/// Postgres counts time from 2000.
const POSTGRES_EPOCH_MS: i64 = 946_684_800_000;

type Row = (i64, Option<TimestampWithTimeZone>, Option<Vec<u8>>, JsonB, Option<Vec<u8>>);

#[pg_extern]
#[allow(clippy::type_complexity, reason = "pgrx reads the columns from this type")]
fn read(
    stream: Option<String>,
    from_seq: Option<i64>,
    max_count: Option<i64>,
    partition: Option<i32>,
) -> TableIterator<
    'static,
    (
        name!(seq, i64),
        name!(timestamp, Option<TimestampWithTimeZone>),
        name!(key, Option<Vec<u8>>),
        name!(headers, JsonB),
        name!(body, Option<Vec<u8>>),
    ),
> {
    if max_count.is_some_and(|count| count < 0) || partition.is_some_and(|index| index < 0) {
        error!("max_count and partition cannot be negative");
    }
    if !matches!(settings::of_server(c"server_encoding").as_deref(), Some("UTF8" | "SQL_ASCII")) {
        error!("pico.read needs a database whose encoding is UTF8");
    }
    let (stream, partition) = (stream.unwrap_or_default(), partition.map(|index| index as u32));
    let mut from = from_seq.and_then(|seq| u64::try_from(seq).ok());
    let mut max_count = max_count.map_or(usize::MAX, |count| count as usize);
    let pages = std::iter::from_fn(move || {
        let request = (max_count > 0).then(|| Request::Read {
            stream: stream.clone(),
            partition,
            from,
            max_count,
        })?;
        let rows = ask(&request).unwrap_or_else(|error| error!("{error:#}"));
        (from, max_count) = (Some(rows.last()?.0 as u64 + 1), max_count - rows.len());
        Some(rows)
    });
    TableIterator::new(pages.flatten())
}

fn ask(request: &Request) -> Result<Vec<Row>> {
    let mut worker = UnixStream::connect(SOCKET)
        .ok()
        .context("the pico worker is not running; see pico.status()")?;
    worker.write_all(format!("{}\n", serde_json::to_string(request)?).as_bytes())?;
    worker.set_read_timeout(Some(INTERRUPT_CHECK))?;
    let mut answer = Vec::new();
    while let Err(error) = worker.read_to_end(&mut answer) {
        if !matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut) {
            return Err(error).context("the pico worker has stopped");
        }
        check_for_interrupts!();
    }
    let mut rows = Vec::new();
    match answer.split_first() {
        Some((&PAGE, batch)) => binary::decode_read(batch, |stored| rows.push(row(stored)))?,
        Some((&NOT_FOUND, message)) => {
            ereport!(
                ERROR,
                PgSqlErrorCode::ERRCODE_UNDEFINED_OBJECT,
                String::from_utf8_lossy(message).into_owned()
            );
        }
        Some((&FAILURE, message)) => bail!("{}", String::from_utf8_lossy(message)),
        _ => bail!("the pico worker has stopped"),
    }
    Ok(rows)
}

fn row(StoredRecord { offset, timestamp, record }: StoredRecord<'_>) -> Row {
    let micros = timestamp.0.checked_sub(POSTGRES_EPOCH_MS).and_then(|ms| ms.checked_mul(1000));
    let header = |(name, value): (&str, Option<&[u8]>)| {
        (as_text(name.as_bytes()), value.map(as_text).into())
    };
    let headers = JsonB(Value::Object(Map::from_iter(record.headers.iter().map(header))));
    let timestamp = micros.and_then(|micros| TimestampWithTimeZone::try_from(micros).ok());
    (offset.0 as i64, timestamp, record.key.map(Vec::from), headers, record.body.map(Vec::from))
}

/// Bytes that `jsonb` cannot hold are written as a `bytea` would be.
fn as_text(bytes: &[u8]) -> String {
    match str::from_utf8(bytes) {
        Ok(text) if !text.contains('\0') => text.to_owned(),
        _ => bytes.iter().fold("\\x".to_owned(), |hex, byte| hex + &format!("{byte:02x}")),
    }
}

#[pg_extern]
#[allow(clippy::type_complexity, reason = "pgrx reads the columns from this type")]
fn status() -> TableIterator<
    'static,
    (
        name!(state, &'static str),
        name!(pid, Option<i32>),
        name!(node_id, Option<i32>),
        name!(address, Option<String>),
        name!(admin_address, Option<String>),
        name!(kafka_address, Option<String>),
        name!(last_error, Option<String>),
    ),
> {
    let (Status { pid, node, last_error }, is_running) =
        (Status::load(), UnixStream::connect(SOCKET).is_ok());
    let state = match (is_running, &node) {
        (true, Some(_)) => "serving",
        (true, None) => "starting",
        // Only a library that was preloaded has given this setting its default.
        _ if settings::of_server(c"pico.threads").is_none() => "not loaded",
        // SAFETY: any backend may ask.
        _ if unsafe { pg_sys::RecoveryInProgress() } => "standby",
        _ => "stopped",
    };
    let node = node
        .filter(|_| is_running)
        .map(|node| (Some(node.id), Some(node.streams), node.admin, node.kafka));
    let (id, streams, admin, kafka) = node.unwrap_or_default();
    TableIterator::once((state, is_running.then_some(pid), id, streams, admin, kafka, last_error))
}
