//! The compare-and-set of heads' versions, with which a checkpoint's commit begins.
//!
//! A head that is not at the version that its update expects must be deleted, or have all that the update holds.

use std::collections::{BTreeMap, BTreeSet};

use pico_record::{StreamId, Version};

use super::{Closure, Head, HeadUpdate, PartitionId};
use crate::MetaError;
use crate::sql::{AnySession, Dialect, ToValue, decode, row};

/// Moves heads forward, and returns those that moved.
pub(super) async fn advance(
    session: &mut AnySession,
    dialect: Dialect,
    updates: &[HeadUpdate],
) -> Result<BTreeSet<PartitionId>, MetaError> {
    match dialect {
        Dialect::Postgres => update_if_unchanged(session, updates).await,
        Dialect::Sqlite => read_and_overwrite(session, updates).await,
    }
}

fn moved(stream: StreamId) -> MetaError {
    MetaError::Conflict(format!("a head of stream {stream} moved"))
}

async fn update_if_unchanged(
    session: &mut AnySession,
    updates: &[HeadUpdate],
) -> Result<BTreeSet<PartitionId>, MetaError> {
    let sql = "UPDATE pico.head
               SET start_offset = input.start, next_offset = input.next, version = input.new_version,
                   closed = GREATEST(closed, input.now_closed), epoch = input.new_epoch,
                   appended_ms = input.appended, writer_seq = input.seq, outbox_mark = input.mark,
                   open_transactions = input.now_open, snapshot_offset = input.marked
               FROM input(stream, number, start, next, now_closed, new_version, new_epoch, appended, seq, mark, now_open, marked, previous)
               WHERE stream_id = input.stream AND part = input.number AND version = input.previous
               RETURNING stream_id, part";
    let values = updates.iter().map(|update| {
        let mut values = update.head.values(update.id);
        values.push(update.previous.to_value());
        values
    });
    let applied: BTreeSet<_> =
        decode(session.bulk(sql, values.collect()).await?, PartitionId::read)?;

    let sql = "SELECT h.stream_id FROM input(stream, number, wanted)
               JOIN pico.head h ON h.stream_id = input.stream AND h.part = input.number
               WHERE h.version < input.wanted";
    let others = updates.iter().filter(|update| !applied.contains(&update.id));
    let others =
        others.map(|update| row![update.id.stream, update.id.partition, update.head.version]);
    match session.bulk(sql, others.collect()).await?.first_mut() {
        Some(row) => Err(moved(row.get("stream_id")?)),
        None => Ok(applied),
    }
}

/// SQLite takes twice as long to return a changed row, which the journal would need, as to read it and
/// then write it whole. No other writer can come in between.
async fn read_and_overwrite(
    session: &mut AnySession,
    updates: &[HeadUpdate],
) -> Result<BTreeSet<PartitionId>, MetaError> {
    let sql = "SELECT stream_id, part, version, closed FROM pico.head
               WHERE (stream_id, part) IN (SELECT * FROM input(a, b))";
    let keys = updates.iter().map(|update| row![update.id.stream, update.id.partition]);
    let stored: BTreeMap<PartitionId, (Version, Closure)> =
        decode(session.bulk(sql, keys.collect()).await?, |row| {
            Ok((PartitionId::read(row)?, (row.get("version")?, row.get("closed")?)))
        })?;
    let (mut applied, mut rows) = (Vec::new(), Vec::new());
    for HeadUpdate { id, previous, head, .. } in updates {
        let Some(&(version, closed)) = stored.get(id) else { continue };
        if version == *previous {
            applied.push(*id);
            rows.push(Head { closed: closed.max(head.closed), ..head.clone() }.values(*id));
        } else if version < head.version {
            return Err(moved(id.stream));
        }
    }
    let sql = "INSERT INTO pico.head SELECT * FROM input(a, b, c, d, e, f, g, h, i, j, k, l) WHERE true
               ON CONFLICT (stream_id, part) DO UPDATE SET start_offset = excluded.start_offset,
                   next_offset = excluded.next_offset, closed = excluded.closed, version = excluded.version,
                   epoch = excluded.epoch, appended_ms = excluded.appended_ms, writer_seq = excluded.writer_seq,
                   outbox_mark = excluded.outbox_mark, open_transactions = excluded.open_transactions,
                   snapshot_offset = excluded.snapshot_offset";
    session.bulk(sql, rows).await?;
    Ok(BTreeSet::from_iter(applied))
}
