//! Heads, and the commit that a checkpoint makes for each partition that changed.
//!
//! A head's version is compared and set, and everything else in the commit depends on that. So a
//! repeated commit changes nothing, and one for a deleted stream brings nothing back.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use bytes::Bytes;
use pico_object::{Aborted, Extent};
use pico_record::{NodeEpoch, Offset, StreamEpoch, Timestamp, Version};

use super::advance::advance;
use super::cleaning::{self, Dirt};
use super::{ExtentRow, OpenTransaction, PartitionId, cleanup, extents, objects};
use crate::MetaError;
use crate::db::store;
use crate::outbox::Mark;
use crate::sql::{AnySession, FromValue, Row, ToValue, Value, decode, row};

/// The state of one partition.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Head {
    /// The oldest offset kept.
    pub start: Offset,
    /// The offset that the next record gets.
    pub next: Offset,
    pub closed: Closure,
    pub version: Version,
    pub epoch: StreamEpoch,
    /// When records were last appended.
    pub appended: Timestamp,
    /// The last of the rising tokens that writers may send to keep their own order.
    pub writer_seq: Option<Bytes>,
    /// The last row of the outbox that it has taken.
    pub outbox_mark: Mark,
    /// Oldest first.
    pub open: Vec<OpenTransaction>,
    /// The last record that was marked as a snapshot. It may have been trimmed.
    pub snapshot: Option<Offset>,
}

/// Whether a partition takes appends. It only ever moves down this list.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Closure {
    #[default]
    Open,
    Closed,
    ClosedByProducer,
}

/// What is remembered of an idempotent producer. The state is the engine's to read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ProducerRow {
    pub id: String,
    pub state: Bytes,
    pub used: Timestamp,
}

/// What a checkpoint has to say of one partition.
#[derive(Clone, Debug)]
pub struct HeadUpdate {
    pub id: PartitionId,
    /// The version that the catalog holds before it.
    pub previous: Version,
    pub head: Head,
    /// Whether the start has moved.
    pub trimmed: bool,
    pub extents: Vec<Extent>,
    /// The transactions that were aborted since the previous version. Their records may lie in earlier extents.
    pub aborted: Aborted,
    pub producers: Vec<ProducerRow>,
    pub forgotten_producers: Vec<String>,
    /// The stream's deadline, if it has moved.
    pub deadline: Option<Timestamp>,
    /// Retention should look at the partition no later than this.
    pub retention_due: Option<Timestamp>,
    /// If the stream is compacted, when the first of the new records was appended.
    pub dirty_since: Option<Timestamp>,
}

macro_rules! head_columns {
    () => {
        "h.start_offset, h.next_offset, h.closed, h.version, h.epoch, h.appended_ms, h.writer_seq, h.outbox_mark, h.open_transactions, h.snapshot_offset"
    };
}
pub(super) use head_columns;

impl Closure {
    pub fn is_closed(self) -> bool {
        self != Self::Open
    }
}

impl ToValue for Closure {
    const NULL: Value = Value::Integer(None);
    fn to_value(&self) -> Value {
        (*self as i64).to_value()
    }
}

impl FromValue for Closure {
    fn from_value(value: Value) -> Option<Self> {
        let all = [Self::Open, Self::Closed, Self::ClosedByProducer];
        all.get(u32::from_value(value)? as usize).copied()
    }
}

impl Head {
    /// The offset below which every transaction has ended.
    pub fn stable(&self) -> Offset {
        self.open.first().map_or(self.next, |oldest| oldest.first.max(self.start))
    }

    pub(super) fn read(row: &mut Row) -> Result<Self, MetaError> {
        Ok(Self {
            start: row.get("start_offset")?,
            next: row.get("next_offset")?,
            closed: row.get("closed")?,
            version: row.get("version")?,
            epoch: row.get("epoch")?,
            appended: row.get("appended_ms")?,
            writer_seq: row.get("writer_seq")?,
            outbox_mark: row.get("outbox_mark")?,
            open: row.get("open_transactions")?,
            snapshot: row.get("snapshot_offset")?,
        })
    }

    pub(super) fn values(&self, id: PartitionId) -> Vec<Value> {
        let Self {
            start,
            next,
            closed,
            version,
            epoch,
            appended,
            writer_seq,
            outbox_mark,
            open,
            snapshot,
        } = self;
        row![
            id.stream,
            id.partition,
            start,
            next,
            closed,
            version,
            epoch,
            appended,
            writer_seq,
            outbox_mark,
            open,
            snapshot
        ]
    }
}

store! {
    /// Partitions' heads, and what a checkpoint commits with them.
    HeadStore
}

impl HeadStore {
    /// Commits one chunk of a checkpoint. Each partition appears at most once.
    pub async fn commit_heads(
        &self,
        writer: NodeEpoch,
        updates: &[HeadUpdate],
    ) -> Result<(), MetaError> {
        let mut session = self.db.write_as(writer).await?;
        let applied = advance(&mut *session, self.db.database.dialect(), updates).await?;
        let (mut new_extents, mut trims, mut due) = (Vec::new(), Vec::new(), Vec::new());
        let (mut producers, mut forgotten, mut dirt) = (Vec::new(), Vec::new(), Vec::new());
        let (mut deadlines, mut reaching_back) = (BTreeMap::new(), Vec::new());
        for update in updates.iter().filter(|update| applied.contains(&update.id)) {
            let id @ PartitionId { stream, partition } = update.id;
            new_extents.extend(update.extents.iter().map(|extent| {
                let aborted = update.aborted.within(extent.start..extent.end);
                ExtentRow::own(id, Extent { aborted, ..extent.clone() })
            }));
            if let Some(first) = update.extents.first() {
                reaching_back.push((id, update.aborted.within(update.head.start..first.start)));
            }
            trims.extend(update.trimmed.then_some((id, update.head.start)));
            due.extend(update.retention_due.map(|due| (id, due)));
            dirt.extend(update.dirty_since.map(|since| (id, Dirt::of(&update.extents, since))));
            let values = |producer: &ProducerRow| {
                row![stream, partition, producer.id, producer.state, producer.used]
            };
            producers.extend(update.producers.iter().map(values));
            forgotten
                .extend(update.forgotten_producers.iter().map(|id| row![stream, partition, id]));
            if let Some(deadline) = update.deadline {
                let latest = deadlines.entry(stream).or_insert(deadline);
                *latest = deadline.max(*latest);
            }
        }
        let sql = "DELETE FROM pico.producer WHERE (stream_id, part, id) IN (SELECT * FROM input(a, b, c))";
        session.bulk(sql, forgotten).await?;
        let sql = "INSERT INTO pico.producer SELECT * FROM input(a, b, c, d, e) WHERE true
                   ON CONFLICT (stream_id, part, id)
                   DO UPDATE SET state = excluded.state, used_ms = excluded.used_ms";
        session.bulk(sql, producers).await?;
        schedule_retention(&mut *session, due).await?;
        cleaning::add_dirt(&mut *session, dirt).await?;
        let sql =
            "UPDATE pico.stream AS s SET deadline_ms = input.deadline FROM input(id, deadline)
                   WHERE s.id = input.id AND s.deadline_ms < input.deadline";
        session
            .bulk(sql, deadlines.iter().map(|(id, deadline)| row![id, deadline]).collect())
            .await?;
        cleanup::trim(&mut *session, trims).await?;
        extents::add_aborted(&mut *session, reaching_back).await?;
        extents::insert(&mut *session, &new_extents).await?;
        let unused = updates.iter().filter(|update| !applied.contains(&update.id));
        objects::note_unused(&mut *session, unused.flat_map(|update| &update.extents).collect())
            .await?;
        session.commit().await
    }

    /// Forgets some producers that were last used before `cutoff`. Returns whether there were any.
    pub async fn forget_producers(
        &self,
        writer: NodeEpoch,
        cutoff: Timestamp,
    ) -> Result<bool, MetaError> {
        let sql = "SELECT stream_id, part, id, used_ms FROM pico.producer WHERE used_ms < $1 ORDER BY used_ms LIMIT 1000";
        let stale: Vec<_> =
            self.db.read(sql, row![cutoff]).await?.into_iter().map(Row::into_values).collect();
        if stale.is_empty() {
            return Ok(false);
        }
        let sql = "DELETE FROM pico.producer WHERE (stream_id, part, id, used_ms) IN (SELECT * FROM input(a, b, c, d))";
        self.db.note_done(writer, sql, stale).await.map(|()| true)
    }

    /// Marks heads closed ahead of their checkpoint, for listings. The WAL already has the closes.
    pub async fn mark_closed(
        &self,
        writer: NodeEpoch,
        ids: &[PartitionId],
    ) -> Result<(), MetaError> {
        let mut session = self.db.write_as(writer).await?;
        let locked = lock(&mut *session, ids.iter().copied().collect()).await?;
        let sql = "UPDATE pico.head SET closed = 1
                   WHERE (stream_id, part) IN (SELECT * FROM input(a, b)) AND closed = 0";
        session.bulk(sql, locked.keys().map(|id| row![id.stream, id.partition]).collect()).await?;
        session.commit().await
    }
}

/// Locks those of the heads that exist, and returns their offsets. Everyone locks in order, so that no two
/// wait for each other.
pub(super) async fn lock(
    session: &mut AnySession,
    ids: BTreeSet<PartitionId>,
) -> Result<BTreeMap<PartitionId, Range<Offset>>, MetaError> {
    let sql = "SELECT stream_id, part, start_offset, next_offset FROM pico.head
               WHERE (stream_id, part) IN (SELECT * FROM input(a, b)) ORDER BY stream_id, part FOR UPDATE";
    let locked =
        session.bulk(sql, ids.iter().map(|id| row![id.stream, id.partition]).collect()).await?;
    decode(locked, |row| {
        Ok((PartitionId::read(row)?, row.get("start_offset")?..row.get("next_offset")?))
    })
}

/// Adds heads, leaving alone those that exist.
pub(super) async fn insert(
    session: &mut AnySession,
    heads: Vec<(PartitionId, &Head)>,
) -> Result<(), MetaError> {
    let sql =
        "INSERT INTO pico.head SELECT * FROM input(a, b, c, d, e, f, g, h, i, j, k, l) WHERE true
               ON CONFLICT DO NOTHING";
    session.bulk(sql, heads.into_iter().map(|(id, head)| head.values(id)).collect()).await.map(drop)
}

/// Brings partitions' next retention check forward. The column `stamp` tells a check in progress that there
/// is news which it has not seen.
pub(super) async fn schedule_retention(
    session: &mut AnySession,
    due: Vec<(PartitionId, Timestamp)>,
) -> Result<(), MetaError> {
    let sql = "INSERT INTO pico.retention_due AS r SELECT a, b, c, 0 FROM input(a, b, c) WHERE true
               ON CONFLICT (stream_id, part)
               DO UPDATE SET due_ms = LEAST(r.due_ms, excluded.due_ms), stamp = r.stamp + 1";
    session
        .bulk(sql, due.iter().map(|(id, due)| row![id.stream, id.partition, due]).collect())
        .await
        .map(drop)
}
