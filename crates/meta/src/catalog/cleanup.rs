//! Deletes the rows that a trim or a delete has made useless: at once if they are few, and else in steps.
//!
//! A row of `cleanup` says that a partition may have extents below its start, or any rows at all if it has
//! no head. It waits while a fork has yet to copy some of them.

use std::collections::{BTreeMap, BTreeSet};

use pico_record::{NodeEpoch, Offset, Partition, StreamId};

use super::step::share_of;
use super::{PartitionId, objects};
use crate::MetaError;
use crate::db::store;
use crate::sql::{AnySession, decode, row};

/// One partition's turn deletes at most this many rows.
const TURN_ROWS: usize = 5000;
/// What a turn counts for, however few its rows.
const TURN_MIN_ROWS: usize = 200;
/// How many deleted sources, each of the last, are removed in one transaction.
const SOURCES_MAX: usize = 32;

/// What a partition with no head has besides extents. Each deletes up to `$3` rows.
const LEFTOVERS: [&str; 3] = [
    "DELETE FROM pico.producer WHERE stream_id = $1 AND part = $2 AND id <= (SELECT MAX(id) FROM (
         SELECT id FROM pico.producer WHERE stream_id = $1 AND part = $2 ORDER BY id LIMIT $3) AS page) RETURNING part",
    "DELETE FROM pico.group_offset WHERE (group_id, stream_id, part) IN (
         SELECT group_id, stream_id, part FROM pico.group_offset WHERE stream_id = $1 AND part = $2 LIMIT $3) RETURNING part",
    "DELETE FROM pico.link WHERE (subscription, stream_id, part) IN (
         SELECT subscription, stream_id, part FROM pico.link WHERE stream_id = $1 AND part = $2 LIMIT $3) RETURNING part",
];

/// The rows of `cleanup` that no fork stands in the way of, each with its partition's start.
macro_rules! select_free {
    ($rest:literal) => {
        concat!(
            "SELECT c.stream_id, c.part, c.from_offset,
                 (SELECT start_offset FROM pico.head WHERE stream_id = c.stream_id AND part = c.part) AS start_offset
             FROM pico.cleanup c WHERE NOT EXISTS (
                 SELECT 1 FROM pico.inherited_range WHERE source_id = c.stream_id AND start_offset < COALESCE(
                     (SELECT start_offset FROM pico.head WHERE stream_id = c.stream_id AND part = c.part), 9223372036854775807)
             ) AND ",
            $rest
        )
    };
}

store! {
    /// The partitions that have rows left to delete.
    CleanupStore
}

impl CleanupStore {
    /// Gives a turn each to some partitions after `after`, in one transaction. Returns the last of them,
    /// or `None` if none is left. Going round in this way is fair to all.
    pub async fn step(
        &self,
        writer: NodeEpoch,
        after: PartitionId,
    ) -> Result<Option<PartitionId>, MetaError> {
        let sql =
            select_free!("(c.stream_id, c.part) > ($1, $2) ORDER BY c.stream_id, c.part LIMIT $3");
        let rows = self
            .db
            .read(sql, row![after.stream, after.partition, TURN_ROWS / TURN_MIN_ROWS])
            .await?;
        let waiting: Vec<_> = decode(rows, PartitionId::read)?;
        if waiting.is_empty() {
            return Ok(None);
        }
        let (mut session, mut rows, mut last) = (self.db.write_as(writer).await?, 0, None);
        for id in waiting {
            rows += take_turn(&mut *session, id).await?.max(TURN_MIN_ROWS);
            last = Some(id);
            if rows >= TURN_ROWS {
                break;
            }
        }
        session.commit().await.map(|()| last)
    }
}

/// Returns how many rows it has deleted.
async fn take_turn(session: &mut AnySession, id: PartitionId) -> Result<usize, MetaError> {
    let key = || row![id.stream, id.partition];
    session
        .query("SELECT part FROM pico.head WHERE stream_id = $1 AND part = $2 FOR UPDATE", key())
        .await?;
    let sql = select_free!("c.stream_id = $1 AND c.part = $2 FOR UPDATE");
    let Some(mut job) = session.query(sql, key()).await?.pop() else { return Ok(0) };
    // Postgres would otherwise walk over all that earlier turns have deleted, until it is vacuumed.
    let from: Offset = job.get("from_offset")?;
    let start: Option<Offset> = job.get("start_offset")?;
    let sql = "DELETE FROM pico.extent WHERE stream_id = $1 AND part = $2 AND end_offset > $3 AND end_offset <= (
                   SELECT MAX(end_offset) FROM (
                       SELECT end_offset FROM pico.extent
                       WHERE stream_id = $1 AND part = $2 AND end_offset > $3 AND end_offset <= $4 ORDER BY end_offset LIMIT $5
                   ) AS page
               ) RETURNING end_offset, object_id, stored_bytes";
    let values = row![id.stream, id.partition, from, start.unwrap_or(Offset(u64::MAX)), TURN_ROWS];
    let mut freed = session.query(sql, values).await?;
    let (mut rows, mut reached) = (freed.len(), from);
    for row in &mut freed {
        reached = reached.max(row.get("end_offset")?);
    }
    objects::release(session, freed).await?;
    for sql in LEFTOVERS.iter().filter(|_| start.is_none()) {
        rows += session.query(sql, row![id.stream, id.partition, TURN_ROWS - rows]).await?.len();
    }
    if rows == TURN_ROWS {
        let sql = "UPDATE pico.cleanup SET from_offset = $3 WHERE stream_id = $1 AND part = $2";
        return session.query(sql, row![id.stream, id.partition, reached]).await.map(|_| rows);
    }
    session.query("DELETE FROM pico.cleanup WHERE stream_id = $1 AND part = $2", key()).await?;
    match start {
        Some(start) => cut_first(session, &[(id, start)]).await?,
        None => remove_unforked(session, vec![id.stream]).await?,
    }
    Ok(rows)
}

/// Leaves these partitions for later steps.
pub(super) async fn defer(
    session: &mut AnySession,
    ids: impl IntoIterator<Item = PartitionId>,
) -> Result<(), MetaError> {
    // The update waits for a turn that is about to remove the row.
    let sql = "INSERT INTO pico.cleanup AS c SELECT a, b, 0 FROM input(a, b) WHERE true
               ON CONFLICT (stream_id, part) DO UPDATE SET from_offset = c.from_offset";
    session
        .bulk(sql, ids.into_iter().map(|id| row![id.stream, id.partition]).collect())
        .await
        .map(drop)
}

/// Drops the extents below each partition's new start, or leaves that for later. The caller holds the
/// heads' row locks, which keeps compaction and new forks away. A node at format level 1 would not know
/// that rows below the start are useless, so beside one they all go at once.
pub(super) async fn trim(
    session: &mut AnySession,
    mut starts: Vec<(PartitionId, Offset)>,
) -> Result<(), MetaError> {
    let sql = "SELECT input.stream AS stream_id, input.number AS part FROM input(stream, number, start, most) WHERE CASE
                   WHEN EXISTS (SELECT 1 FROM pico.cleanup WHERE stream_id = input.stream AND part = input.number) THEN true
                   WHEN EXISTS (SELECT 1 FROM pico.inherited_range WHERE source_id = input.stream) THEN true
                   WHEN EXISTS (SELECT 1 FROM pico.node_epoch WHERE state <> 'recovered' AND format_level IS NULL) THEN false
                   ELSE (SELECT end_offset FROM pico.extent WHERE stream_id = input.stream AND part = input.number
                         AND end_offset <= input.start ORDER BY end_offset LIMIT 1 OFFSET $input.most) IS NOT NULL END";
    let most = share_of(starts.len());
    let values = starts.iter().map(|(id, start)| row![id.stream, id.partition, start, most]);
    let later: BTreeSet<_> = decode(session.bulk(sql, values.collect()).await?, PartitionId::read)?;
    starts.retain(|(id, _)| !later.contains(id));
    defer(session, later).await?;
    let sql = "DELETE FROM pico.extent WHERE (stream_id, part, end_offset) IN (
                   SELECT e.stream_id, e.part, e.end_offset FROM input(stream, number, start)
                   JOIN pico.extent e ON e.stream_id = input.stream AND e.part = input.number
                       AND e.end_offset <= input.start)
               RETURNING object_id, stored_bytes";
    let freed = session
        .bulk(sql, starts.iter().map(|(id, start)| row![id.stream, id.partition, start]).collect())
        .await?;
    objects::release(session, freed).await?;
    cut_first(session, &starts).await
}

/// Cuts the extent that spans each partition's start.
async fn cut_first(
    session: &mut AnySession,
    starts: &[(PartitionId, Offset)],
) -> Result<(), MetaError> {
    let sql = "UPDATE pico.extent SET start_offset = input.start FROM input(stream, number, start)
               WHERE stream_id = input.stream AND part = input.number AND start_offset < input.start
                   AND end_offset = (SELECT MIN(e.end_offset) FROM pico.extent e
                                     WHERE e.stream_id = input.stream AND e.part = input.number AND e.end_offset > input.start)
               RETURNING object_id, CAST(0 AS bigint) AS stored_bytes";
    let cut = session
        .bulk(sql, starts.iter().map(|(id, start)| row![id.stream, id.partition, start]).collect())
        .await?;
    objects::release(session, cut).await
}

/// Removes the rows of those of these streams that are deleted and have no forks, which may leave their
/// deleted sources with none in turn.
pub(super) async fn remove_unforked(
    session: &mut AnySession,
    mut streams: Vec<StreamId>,
) -> Result<(), MetaError> {
    let sql = "DELETE FROM pico.stream WHERE id IN (SELECT id FROM input(id)) AND deleted = 1 AND forks = 0
               RETURNING fork_source";
    for _ in 0..SOURCES_MAX {
        let removed = session.bulk(sql, streams.iter().map(|id| row![id]).collect()).await?;
        let sources: Vec<Option<StreamId>> = decode(removed, |row| row.get("fork_source"))?;
        streams = sources.into_iter().flatten().collect();
        count_forks(session, streams.clone(), -1).await?;
    }
    let first = |stream| PartitionId { stream, partition: Partition(0) };
    defer(session, BTreeSet::from_iter(streams.into_iter().map(first))).await
}

/// Adds `step` to the count of forks of each of `sources`, once for each time that it is named.
pub(super) async fn count_forks(
    session: &mut AnySession,
    sources: Vec<StreamId>,
    step: i64,
) -> Result<(), MetaError> {
    let mut steps = BTreeMap::<StreamId, i64>::new();
    for source in sources {
        *steps.entry(source).or_default() += step;
    }
    let sql = "UPDATE pico.stream AS s SET forks = forks + input.step FROM input(id, step) WHERE s.id = input.id";
    session.bulk(sql, steps.iter().map(|(id, step)| row![id, step]).collect()).await.map(drop)
}
