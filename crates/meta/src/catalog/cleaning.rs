//! The schedule of cleaning by key, and its commits. A partition has a row once it has had records while compacted.
//! That row is in the index of what is due only while there is something to do.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use pico_object::Extent;
use pico_record::{Configs, NodeEpoch, Offset, StreamId, StreamName, Timestamp};

use super::{OpenTransaction, PartitionId, Replacement, compaction, heads};
use crate::MetaError;
use crate::capture::Importance;
use crate::db::store;
use crate::sql::{AnySession, decode, row};

/// Stands for a size that would take a scan to find. It counts as very large, until a pass has measured it.
pub(super) const UNKNOWN_BYTES: u64 = 1 << 40;

/// How far a partition has been cleaned. Sizes are of blocks before compression.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cleanliness {
    /// Below this offset, no key has two records.
    pub clean_to: Offset,
    pub clean_bytes: u64,
    /// Of the records from `clean_to` on. It is 0 only if there are none.
    pub dirty_bytes: u64,
    /// None of those was appended before this.
    pub dirty_since: Timestamp,
    /// An offset below which there are tombstones, and a time by which those had replaced their keys' records.
    pub tombstones: Option<(Offset, Timestamp)>,
}

/// A partition that is to be looked at.
#[derive(Clone, Debug)]
pub struct CleaningDue {
    due: Timestamp,
    pub id: PartitionId,
    /// Raised by each change to the row.
    revision: u64,
    pub name: StreamName,
    pub configs: Configs,
    pub retention_ms: Option<u64>,
    /// As of its last checkpoint, as is the time of its last append.
    pub offsets: Range<Offset>,
    pub appended: Timestamp,
    /// Where its oldest open transaction begins, if it has one.
    pub unstable_from: Option<Offset>,
    /// Whether it is a fork that has yet to copy some rows, or the source of one.
    pub shares_rows: bool,
    pub state: Cleanliness,
}

/// New records of a compacted partition.
pub(super) struct Dirt {
    pub(super) size_bytes: u64,
    pub(super) since: Timestamp,
    /// What came before them, if the partition is new.
    pub(super) clean_bytes: u64,
}

store! {
    /// Which partitions may have records that later ones have replaced.
    CleaningStore
}

impl Dirt {
    pub(super) fn of(extents: &[Extent], since: Timestamp) -> Self {
        Self {
            size_bytes: extents.iter().map(Extent::raw_bytes).sum::<u64>().max(1),
            since,
            clean_bytes: 0,
        }
    }
}

impl CleaningStore {
    /// Partitions that are due, in order from `after`.
    pub async fn due(
        &self,
        now: Timestamp,
        after: Option<&CleaningDue>,
        limit: usize,
    ) -> Result<Vec<CleaningDue>, MetaError> {
        let sql = "SELECT c.due_ms, c.stream_id, c.part, c.revision, c.clean_to, c.clean_bytes, c.dirty_bytes, c.dirty_ms,
                          c.tombstones_to, c.tombstones_ms, s.name, s.configs, s.retention_ms,
                          h.start_offset, h.next_offset, h.appended_ms, h.open_transactions,
                          COALESCE((SELECT stream_id FROM pico.inherited_range WHERE source_id = c.stream_id LIMIT 1),
                                   (SELECT stream_id FROM pico.inherited_range WHERE stream_id = c.stream_id LIMIT 1)) AS copier
                   FROM pico.cleaning c JOIN pico.stream s ON s.id = c.stream_id
                   JOIN pico.head h ON h.stream_id = c.stream_id AND h.part = c.part
                   WHERE c.due_ms <= $1 AND (c.due_ms, c.stream_id, c.part) > ($2, $3, $4)
                   ORDER BY c.due_ms, c.stream_id, c.part LIMIT $5";
        let (due, id) = after.map(|last| (last.due, last.id)).unwrap_or_default();
        decode(self.db.read(sql, row![now, due, id.stream, id.partition, limit]).await?, |row| {
            let state = Cleanliness {
                clean_to: row.get("clean_to")?,
                clean_bytes: row.get("clean_bytes")?,
                dirty_bytes: row.get("dirty_bytes")?,
                dirty_since: row.get("dirty_ms")?,
                tombstones: row.get::<Option<_>>("tombstones_to")?.zip(row.get("tombstones_ms")?),
            };
            Ok(CleaningDue {
                due: row.get("due_ms")?,
                id: PartitionId::read(row)?,
                revision: row.get("revision")?,
                name: row.get("name")?,
                configs: row.get::<Option<_>>("configs")?.unwrap_or_default(),
                retention_ms: row.get("retention_ms")?,
                offsets: row.get("start_offset")?..row.get("next_offset")?,
                appended: row.get("appended_ms")?,
                unstable_from: row
                    .get::<Vec<OpenTransaction>>("open_transactions")?
                    .first()
                    .map(|it| it.first),
                shares_rows: row.get::<Option<StreamId>>("copier")?.is_some(),
                state,
            })
        })
    }

    /// The offset below which no key has two records, if the partition has had records while compacted.
    pub async fn clean_to(&self, id: PartitionId) -> Result<Option<Offset>, MetaError> {
        let sql = "SELECT clean_to FROM pico.cleaning WHERE stream_id = $1 AND part = $2";
        let mut rows = self.db.read(sql, row![id.stream, id.partition]).await?;
        rows.first_mut().map(|row| row.get("clean_to")).transpose()
    }

    /// Sets when each partition is next due, or that it is not, unless it has had news since it was read.
    pub async fn reschedule(
        &self,
        writer: NodeEpoch,
        checked: &[(CleaningDue, Option<Timestamp>)],
    ) -> Result<(), MetaError> {
        let mut session = self.db.begin_counted(writer, Importance::Bookkeeping).await?;
        heads::lock(&mut *session, checked.iter().map(|(due, _)| due.id).collect()).await?;
        let sql = "UPDATE pico.cleaning SET due_ms = input.due FROM input(stream, number, seen, due)
                   WHERE stream_id = input.stream AND part = input.number AND revision = input.seen";
        let values = checked
            .iter()
            .map(|(due, next)| row![due.id.stream, due.id.partition, due.revision, next]);
        session.bulk(sql, values.collect()).await?;
        session.commit().await
    }

    /// Puts cleaned extents in the place of others, and returns the partitions in which it could not do all of that.
    /// A stream must still have the configs that it was cleaned by, and no fork that reads through its rows.
    pub async fn replace(
        &self,
        writer: NodeEpoch,
        replacements: &[Replacement],
        configs: &BTreeMap<StreamId, Configs>,
    ) -> Result<BTreeSet<PartitionId>, MetaError> {
        let mut session = self.db.write_as(writer).await?;
        let heads =
            heads::lock(&mut *session, replacements.iter().map(Replacement::partition).collect())
                .await?;
        let sql =
            "SELECT s.id, s.configs FROM input(stream) JOIN pico.stream s ON s.id = input.stream
                   WHERE NOT EXISTS (SELECT 1 FROM pico.inherited_range WHERE source_id = s.id)";
        let found = session.bulk(sql, configs.keys().map(|id| row![id]).collect()).await?;
        let found: BTreeMap<StreamId, Configs> = decode(found, |row| {
            Ok((row.get("id")?, row.get::<Option<_>>("configs")?.unwrap_or_default()))
        })?;
        let is_allowed = |id: PartitionId| {
            heads.contains_key(&id) && found.get(&id.stream) == configs.get(&id.stream)
        };
        let skipped = compaction::replace(&mut *session, replacements, is_allowed).await?;
        session.commit().await.map(|()| skipped)
    }

    /// Records how passes have left their partitions, but for what checkpoints have added since those were read.
    /// They stay due, to be judged again.
    pub async fn finish(
        &self,
        writer: NodeEpoch,
        passes: &[(&CleaningDue, Cleanliness)],
    ) -> Result<(), MetaError> {
        let mut session = self.db.write_as(writer).await?;
        heads::lock(&mut *session, passes.iter().map(|(due, _)| due.id).collect()).await?;
        // If the row no longer has the old values, this is a repeat, or another node was first.
        let sql = "UPDATE pico.cleaning SET revision = revision + 1, due_ms = input.due, clean_to = input.offset_now,
                       clean_bytes = input.clean, dirty_bytes = dirty_bytes - input.cleaned, dirty_ms = input.since,
                       tombstones_to = input.below, tombstones_ms = input.by_time
                   FROM input(stream, number, offset_before, due, offset_now, clean, cleaned, since, below, by_time)
                   WHERE stream_id = input.stream AND part = input.number
                     AND clean_to = input.offset_before AND dirty_bytes >= input.cleaned";
        let values = passes.iter().map(|(CleaningDue { due, id, state: before, .. }, after)| {
            let (below, by_time) = after.tombstones.unzip();
            let cleaned_bytes = before.dirty_bytes - after.dirty_bytes;
            row![
                id.stream,
                id.partition,
                before.clean_to,
                due,
                after.clean_to,
                after.clean_bytes,
                cleaned_bytes,
                after.dirty_since,
                below,
                by_time
            ]
        });
        session.bulk(sql, values.collect()).await?;
        session.commit().await
    }
}

/// Makes partitions due, since they have new records. The caller holds their heads' locks.
pub(super) async fn add_dirt(
    session: &mut AnySession,
    dirt: Vec<(PartitionId, Dirt)>,
) -> Result<(), MetaError> {
    let sql = "INSERT INTO pico.cleaning AS c (stream_id, part, due_ms, revision, clean_to, clean_bytes, dirty_bytes, dirty_ms)
               SELECT stream, number, since, 0, 0, clean, dirty, since FROM input(stream, number, since, clean, dirty) WHERE true
               ON CONFLICT (stream_id, part) DO UPDATE SET revision = c.revision + 1,
                   due_ms = LEAST(COALESCE(c.due_ms, excluded.due_ms), excluded.due_ms),
                   dirty_bytes = c.dirty_bytes + excluded.dirty_bytes,
                   dirty_ms = CASE WHEN c.dirty_bytes = 0 THEN excluded.dirty_ms ELSE c.dirty_ms END";
    let values = dirt.iter().map(|(id, dirt)| {
        row![id.stream, id.partition, dirt.since, dirt.clean_bytes, dirt.size_bytes]
    });
    session.bulk(sql, values.collect()).await.map(drop)
}

/// Makes partitions due, since their configs have changed. Each is given with its end. Records that came while it was
/// not compacted were not counted, so if it has any that are not clean, their size and age are unknown.
pub(super) async fn review(
    session: &mut AnySession,
    ends: Vec<(PartitionId, Offset)>,
    now: Timestamp,
) -> Result<(), MetaError> {
    let keys = || {
        Vec::from_iter(
            ends.iter().map(|(id, end)| row![id.stream, id.partition, end, now, UNKNOWN_BYTES]),
        )
    };
    let sql = "INSERT INTO pico.cleaning (stream_id, part, revision, clean_to, clean_bytes, dirty_bytes, dirty_ms)
               SELECT a, b, 0, 0, 0, 0, 0 FROM input(a, b, c, d, e) WHERE true ON CONFLICT DO NOTHING";
    session.bulk(sql, keys()).await?;
    let sql = "UPDATE pico.cleaning SET revision = revision + 1, due_ms = input.now,
                   dirty_bytes = CASE WHEN clean_to < input.past THEN GREATEST(dirty_bytes, input.most) ELSE dirty_bytes END
               FROM input(stream, number, past, now, most) WHERE stream_id = input.stream AND part = input.number";
    session.bulk(sql, keys()).await.map(drop)
}
