//! The schedule of retention checks, and what a check reads. Only partitions that have a limit, and
//! may be past it, have a row.

use std::collections::BTreeMap;

use pico_record::{NodeEpoch, Offset, Retention, StreamName, Timestamp};

use super::extents::select_extents;
use super::{ExtentRow, PartitionId, heads};
use crate::sql::{decode, row};
use crate::{Meta, MetaError};

#[derive(Clone, Debug)]
pub struct RetentionDue {
    due: Timestamp,
    pub id: PartitionId,
    stamp: u64,
    pub name: StreamName,
    pub retention: Retention,
}

impl Meta {
    /// Partitions whose check is due, in order from `after`.
    pub async fn retention_due(
        &self,
        now: Timestamp,
        after: Option<&RetentionDue>,
        limit: usize,
    ) -> Result<Vec<RetentionDue>, MetaError> {
        let sql = "SELECT r.due_ms, r.stream_id, r.part, r.stamp, s.name, s.retention_ms, s.retention_bytes
                   FROM pico.retention_due r JOIN pico.stream s ON s.id = r.stream_id
                   WHERE r.due_ms <= $1 AND (r.due_ms, r.stream_id, r.part) > ($2, $3, $4)
                   ORDER BY r.due_ms, r.stream_id, r.part LIMIT $5";
        let (due, id) = after.map(|last| (last.due, last.id)).unwrap_or_default();
        decode(self.read(sql, row![now, due, id.stream, id.partition, limit]).await?, |row| {
            Ok(RetentionDue {
                due: row.take()?,
                id: PartitionId::read(row)?,
                stamp: row.take()?,
                name: row.take()?,
                retention: Retention { age_ms: row.take()?, size_bytes: row.take()? },
            })
        })
    }

    /// For each partition, up to 32 extents from the one that holds an offset, in no order.
    pub async fn extents_from(
        &self,
        starts: &[(PartitionId, Offset)],
    ) -> Result<Vec<ExtentRow>, MetaError> {
        let sql = select_extents!(
            "FROM input(stream, number, start) JOIN pico.extent e
             ON e.stream_id = input.stream AND e.part = input.number AND e.end_offset > input.start
                 AND e.end_offset < COALESCE((
                     SELECT x.end_offset FROM pico.extent x
                     WHERE x.stream_id = input.stream AND x.part = input.number AND x.end_offset > input.start
                     ORDER BY x.end_offset LIMIT 1 OFFSET 32), 9223372036854775807)"
        );
        let keys = starts.iter().map(|(id, start)| row![id.stream, id.partition, start]);
        decode(self.read_bulk(sql, keys.collect()).await?, ExtentRow::read)
    }

    /// What the extents that begin at an offset or later take, for each partition that has any.
    pub async fn stored_bytes_from(
        &self,
        starts: &[(PartitionId, Offset)],
    ) -> Result<BTreeMap<PartitionId, u64>, MetaError> {
        let sql = "SELECT e.stream_id, e.part, CAST(SUM(CASE WHEN e.start_offset >= input.start THEN e.stored_bytes ELSE 0 END) AS bigint)
                   FROM input(stream, number, start) JOIN pico.extent e
                   ON e.stream_id = input.stream AND e.part = input.number AND e.end_offset > input.start
                   GROUP BY e.stream_id, e.part";
        let keys = starts.iter().map(|(id, start)| row![id.stream, id.partition, start]);
        decode(self.read_bulk(sql, keys.collect()).await?, |row| {
            Ok((PartitionId::read(row)?, row.take()?))
        })
    }

    /// Sets each partition's next check, or none, unless it has had news since this one was read.
    pub async fn reschedule_retention(
        &self,
        writer: NodeEpoch,
        checked: &[(RetentionDue, Option<Timestamp>)],
    ) -> Result<(), MetaError> {
        let (mut again, mut done) = (Vec::new(), Vec::new());
        for (RetentionDue { id, stamp, .. }, next) in checked {
            match next {
                Some(next) => again.push(row![id.stream, id.partition, stamp, next]),
                None => done.push(row![id.stream, id.partition, stamp]),
            }
        }
        let mut session = self.write_as(writer).await?;
        heads::lock(&mut *session, checked.iter().map(|(due, _)| due.id).collect()).await?;
        let sql =
            "UPDATE pico.retention_due SET due_ms = input.due FROM input(stream, number, seen, due)
                   WHERE stream_id = input.stream AND part = input.number AND stamp = input.seen";
        session.bulk(sql, again).await?;
        let sql = "DELETE FROM pico.retention_due WHERE (stream_id, part, stamp) IN (SELECT * FROM input(a, b, c))";
        session.bulk(sql, done).await?;
        session.commit().await
    }
}
