//! How much there is. Streams and objects are counted as they come and go, since there may be too many to scan.

use pico_record::{NodeEpoch, Partition, StreamId, StreamName, Timestamp};

use crate::db::store;
use crate::sql::{AnySession, decode, row};
use crate::{MetaError, PartitionId};

/// The count is spread over rows, so that nodes seldom wait for each other's.
const SLOTS: u64 = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Census {
    pub streams: u64,
    pub objects: u64,
    /// What they take in the bucket.
    pub stored_bytes: u64,
    /// Those of the objects that await deletion.
    pub dead_objects: u64,
    /// Those that await their first round of merging.
    pub unmerged_objects: u64,
    /// Of deleted, trimmed or moved records that are still in the bucket.
    pub garbage_bytes: u64,
    /// Since when the oldest of that has been garbage.
    pub garbage_since: Option<Timestamp>,
}

store! {
    /// Totals, for operators.
    CensusStore
}

impl CensusStore {
    pub async fn census(&self) -> Result<Census, MetaError> {
        let sql = "SELECT (SELECT CAST(COALESCE(SUM(streams), 0) AS bigint) FROM pico.stream_count) AS streams,
                       CAST(COALESCE(SUM(objects), 0) AS bigint) AS objects,
                       CAST(COALESCE(SUM(stored_bytes), 0) AS bigint) AS stored_bytes,
                       CAST(COALESCE(SUM(dead_objects), 0) AS bigint) AS dead_objects,
                       CAST(COALESCE(SUM(unmerged_objects), 0) AS bigint) AS unmerged_objects,
                       CAST(COALESCE(SUM(garbage_bytes), 0) AS bigint) AS garbage_bytes,
                       (SELECT COALESCE(garbage_ms, dead_ms) FROM pico.object WHERE COALESCE(garbage_ms, dead_ms) IS NOT NULL
                        ORDER BY 1 LIMIT 1) AS garbage_since
                   FROM pico.object_count";
        let row = &mut self.db.read(sql, row![]).await?[0];
        Ok(Census {
            streams: row.get("streams")?,
            objects: row.get("objects")?,
            stored_bytes: row.get("stored_bytes")?,
            dead_objects: row.get("dead_objects")?,
            unmerged_objects: row.get("unmerged_objects")?,
            garbage_bytes: row.get("garbage_bytes")?,
            garbage_since: row.get("garbage_since")?,
        })
    }

    pub async fn streams(&self) -> Result<u64, MetaError> {
        let sql =
            "SELECT CAST(COALESCE(SUM(streams), 0) AS bigint) AS streams FROM pico.stream_count";
        self.db.read(sql, row![]).await?[0].get("streams")
    }

    /// The streams that take most room, largest first. It weighs only those with the largest
    /// extents and the oldest few, so among very many streams it can miss one.
    pub async fn largest_streams(&self, count: usize) -> Result<Vec<(StreamName, u64)>, MetaError> {
        let sql = "SELECT name, bytes FROM (
                       SELECT s.name, (SELECT CAST(SUM(stored_bytes) AS bigint) FROM pico.extent WHERE stream_id = s.id) AS bytes
                       FROM pico.stream s WHERE s.id IN (
                           SELECT id FROM (SELECT id FROM pico.stream ORDER BY id LIMIT 1000) AS oldest
                           UNION SELECT stream_id FROM (
                               SELECT stream_id FROM (
                                   SELECT stream_id, stored_bytes FROM pico.extent WHERE stored_bytes >= 65536
                                   ORDER BY stored_bytes DESC LIMIT 20000
                               ) AS large GROUP BY stream_id ORDER BY SUM(stored_bytes) DESC LIMIT 100
                           ) AS likely
                       )
                   ) AS weighed WHERE bytes > 0 ORDER BY bytes DESC, name LIMIT $1";
        decode(self.db.read(sql, row![count]).await?, |row| {
            Ok((row.get("name")?, row.get("bytes")?))
        })
    }

    /// What each of these partitions takes in the bucket.
    pub async fn sizes(&self, ids: &[PartitionId]) -> Result<Vec<(PartitionId, u64)>, MetaError> {
        let sql = "SELECT input.stream AS stream_id, input.number AS part, (
                       SELECT CAST(COALESCE(SUM(stored_bytes), 0) AS bigint) FROM pico.extent
                       WHERE stream_id = input.stream AND part = input.number
                   ) AS bytes FROM input(stream, number)";
        let rows = self
            .db
            .read_bulk(sql, ids.iter().map(|id| row![id.stream, id.partition]).collect())
            .await?;
        decode(rows, |row| Ok((PartitionId::read(row)?, row.get("bytes")?)))
    }

    /// What a stream takes in the bucket, or one of its partitions.
    pub async fn stored_bytes(
        &self,
        stream: StreamId,
        partition: Option<Partition>,
    ) -> Result<u64, MetaError> {
        let sql = "SELECT CAST(COALESCE(SUM(stored_bytes), 0) AS bigint) AS bytes FROM pico.extent
                   WHERE stream_id = $1 AND part BETWEEN $2 AND $3";
        let (first, last) =
            (partition.unwrap_or(Partition(0)), partition.unwrap_or(Partition(u32::MAX)));
        self.db.read(sql, row![stream, first, last]).await?[0].get("bytes")
    }
}

pub(super) async fn count_streams(
    session: &mut AnySession,
    writer: NodeEpoch,
    change: i64,
) -> Result<(), MetaError> {
    let sql = "INSERT INTO pico.stream_count AS c VALUES ($1, $2)
               ON CONFLICT (slot) DO UPDATE SET streams = c.streams + excluded.streams";
    session.query(sql, row![writer.0 % SLOTS, change]).await.map(drop)
}
