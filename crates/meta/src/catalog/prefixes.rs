//! What lies under a prefix of names, a page at a time: when each stream was last appended to, what it holds, and
//! which deleted streams live on in forks.

use std::ops::Range;

use pico_record::{Offset, StreamId, StreamName, Timestamp};

use super::step::share_of;
use super::streams::{end_of, first_after};
use super::{PartitionId, StreamStore};
use crate::MetaError;
use crate::sql::{Row, decode, row};

/// A stream, as of its last checkpoint.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Activity {
    pub id: StreamId,
    pub name: StreamName,
    pub partitions: u32,
    /// When any partition was last appended to, or else when it was created.
    pub appended: Timestamp,
}

/// What a partition holds, as of its last checkpoint.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Holding {
    pub id: PartitionId,
    pub offsets: Range<Offset>,
    pub stored_bytes: u64,
    /// If it has more extents than were counted, where to go on from.
    pub rest: Option<Offset>,
}

/// A stream in a family of forks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Relative {
    pub id: StreamId,
    pub name: StreamName,
    pub deleted: bool,
}

impl Relative {
    fn read(row: &mut Row) -> Result<Self, MetaError> {
        Ok(Self { id: row.get("id")?, name: row.get("name")?, deleted: row.get("deleted")? })
    }
}

/// The end of the first extent that a count leaves out.
macro_rules! first_uncounted {
    () => {
        "(SELECT x.end_offset FROM pico.extent x
          WHERE x.stream_id = h.stream_id AND x.part = h.part AND x.end_offset > GREATEST(h.start_offset, input.start)
          ORDER BY x.end_offset LIMIT 1 OFFSET $input.most)"
    };
}

impl StreamStore {
    /// The first `limit` streams under `prefix` whose names sort after `after`. Fewer are all that there are.
    pub async fn activity(
        &self,
        prefix: &str,
        after: &str,
        limit: usize,
    ) -> Result<Vec<Activity>, MetaError> {
        // The page is chosen as a listing's is, and for the same reason.
        let sql = "SELECT s.id, s.name, s.partitions,
                       GREATEST(s.created_ms, (SELECT MAX(appended_ms) FROM pico.head WHERE stream_id = s.id)) AS appended_ms
                   FROM (SELECT id, name, partitions, created_ms FROM pico.stream
                         WHERE name >= $1 AND name < $3 AND deleted <> 1 ORDER BY name LIMIT $2) s
                   ORDER BY s.name";
        decode(
            self.db.read(sql, row![first_after(prefix, after), limit, end_of(prefix)]).await?,
            |row| {
                Ok(Activity {
                    id: row.get("id")?,
                    name: row.get("name")?,
                    partitions: row.get("partitions")?,
                    appended: row.get("appended_ms")?,
                })
            },
        )
    }

    /// Counts the extents of each partition that end after an offset, up to its share of one step.
    pub async fn holdings(
        &self,
        starts: &[(PartitionId, Offset)],
    ) -> Result<Vec<Holding>, MetaError> {
        let sql = concat!(
            "SELECT h.stream_id, h.part, h.start_offset, h.next_offset, ", first_uncounted!(), " AS uncounted, (
                 SELECT CAST(COALESCE(SUM(e.stored_bytes), 0) AS bigint) FROM pico.extent e
                 WHERE e.stream_id = h.stream_id AND e.part = h.part AND e.end_offset > GREATEST(h.start_offset, input.start)
                     AND e.end_offset < COALESCE(", first_uncounted!(), ", 9223372036854775807)
             ) AS stored_bytes
             FROM input(stream, number, start, most) JOIN pico.head h ON h.stream_id = input.stream AND h.part = input.number"
        );
        let most = share_of(starts.len());
        let keys = starts.iter().map(|(id, start)| row![id.stream, id.partition, start, most]);
        decode(self.db.read_bulk(sql, keys.collect()).await?, |row| {
            Ok(Holding {
                id: PartitionId::read(row)?,
                offsets: row.get("start_offset")?..row.get("next_offset")?,
                stored_bytes: row.get("stored_bytes")?,
                rest: row.get::<Option<Offset>>("uncounted")?.map(|end| Offset(end.0 - 1)),
            })
        })
    }

    /// The offsets that each of these distinct partitions had at its last checkpoint.
    pub async fn spans(
        &self,
        ids: &[PartitionId],
    ) -> Result<Vec<(PartitionId, Range<Offset>)>, MetaError> {
        let sql = "SELECT h.stream_id, h.part, h.start_offset, h.next_offset
                   FROM input(stream, number) JOIN pico.head h ON h.stream_id = input.stream AND h.part = input.number";
        let keys = ids.iter().map(|id| row![id.stream, id.partition]).collect();
        decode(self.db.read_bulk(sql, keys).await?, |row| {
            Ok((PartitionId::read(row)?, row.get("start_offset")?..row.get("next_offset")?))
        })
    }

    /// Like [`activity`](Self::activity), but it includes the deleted streams that still have forks.
    pub async fn names_in_use(
        &self,
        prefix: &str,
        after: &str,
        limit: usize,
    ) -> Result<Vec<Relative>, MetaError> {
        let sql = "SELECT id, name, deleted FROM pico.stream WHERE name >= $1 AND name < $3 ORDER BY name LIMIT $2";
        let values = row![first_after(prefix, after), limit, end_of(prefix)];
        decode(self.db.read(sql, values).await?, Relative::read)
    }

    /// The oldest `limit` forks that were made of a stream.
    pub async fn forks_of(
        &self,
        source: StreamId,
        limit: usize,
    ) -> Result<Vec<Relative>, MetaError> {
        let sql =
            "SELECT id, name, deleted FROM pico.stream WHERE fork_source = $1 ORDER BY id LIMIT $2";
        decode(self.db.read(sql, row![source, limit]).await?, Relative::read)
    }
}
