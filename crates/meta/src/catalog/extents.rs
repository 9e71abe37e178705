//! Extent rows. A partition's extents cover it from its start to its checkpointed end, without gap
//! or overlap. They are keyed by where they end, so the one that holds an offset is the next key.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;
use pico_object::{Extent, Place};
use pico_record::{ObjectId, Offset, StreamId, Timestamp};

use super::{PartitionId, objects};
use crate::sql::{Access, AnySession, Row, decode, row};
use crate::{Meta, MetaError};

/// What stands for the object of an inline extent. No epoch mints it.
pub const INLINE: ObjectId = ObjectId(0);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ExtentRow {
    pub id: PartitionId,
    /// The stream that these records were appended to. It differs in the rows that a fork inherits.
    pub origin: StreamId,
    pub extent: Extent,
}

macro_rules! select_extents {
    ($rest:literal) => {
        concat!(
            "SELECT e.stream_id, e.part, e.origin, e.start_offset, e.end_offset, e.object_id,
                e.byte_position, e.inline, e.blocks ",
            $rest
        )
    };
}
pub(super) use select_extents;

impl ExtentRow {
    pub(super) fn read(row: &mut Row) -> Result<Self, MetaError> {
        let (id, origin) = (PartitionId::read(row)?, row.take()?);
        let offsets = row.take()?..row.take()?;
        let in_object = Place::Object { object: row.take()?, position: row.take()? };
        let place = row.take::<Option<Bytes>>()?.map_or(in_object, Place::Inline);
        let extent = Extent::decode(offsets, place, &row.take::<Bytes>()?)
            .map_err(|reason| MetaError::Corrupt(format!("stream {}: {reason}", id.stream)))?;
        Ok(Self { id, origin, extent })
    }

    /// Each partition's rows, in order, each once.
    pub fn by_partition(mut rows: Vec<Self>) -> BTreeMap<PartitionId, Vec<Self>> {
        rows.sort_by_key(|row| (row.id, row.extent.end));
        rows.dedup_by_key(|row| (row.id, row.extent.end));
        let mut partitions = BTreeMap::<_, Vec<_>>::new();
        rows.into_iter().for_each(|row| partitions.entry(row.id).or_default().push(row));
        partitions
    }

    /// A row of records that were appended to this very partition.
    pub fn own(id: PartitionId, extent: Extent) -> Self {
        Self { id, origin: id.stream, extent }
    }
}

fn extent(row: &mut Row) -> Result<Extent, MetaError> {
    ExtentRow::read(row).map(|row| row.extent)
}

impl Meta {
    /// Up to `limit` extents in order, beginning with the one that holds `from`.
    pub async fn extents(
        &self,
        id: PartitionId,
        from: Offset,
        limit: usize,
    ) -> Result<Vec<Extent>, MetaError> {
        let sql = select_extents!(
            "FROM pico.extent e WHERE stream_id = $1 AND part = $2 AND end_offset > $3
             ORDER BY end_offset LIMIT $4"
        );
        decode(self.read(sql, row![id.stream, id.partition, from, limit]).await?, extent)
    }

    /// The first extent from `from` on that may hold a record stamped `time` or later.
    pub async fn extent_by_time(
        &self,
        id: PartitionId,
        from: Offset,
        time: Timestamp,
    ) -> Result<Option<Extent>, MetaError> {
        let sql = select_extents!(
            "FROM pico.extent e
             WHERE stream_id = $1 AND part = $2 AND end_offset > $3 AND max_timestamp_ms >= $4
             ORDER BY end_offset LIMIT 1"
        );
        let mut session = self.database.begin(Access::Read).await?;
        let mut rows = session.query(sql, row![id.stream, id.partition, from, time]).await?;
        rows.first_mut().map(extent).transpose()
    }

    /// No record in a partition's extents is stamped later than this.
    pub async fn max_timestamp(&self, id: PartitionId) -> Result<Option<Timestamp>, MetaError> {
        let sql =
            "SELECT MAX(max_timestamp_ms) FROM pico.extent WHERE stream_id = $1 AND part = $2";
        self.read(sql, row![id.stream, id.partition]).await?.first_mut().map_or(Ok(None), Row::take)
    }
}

/// The extents that hold any of these offsets.
pub(super) async fn between(
    session: &mut AnySession,
    id: PartitionId,
    offsets: Range<Offset>,
) -> Result<Vec<ExtentRow>, MetaError> {
    if offsets.is_empty() {
        return Ok(Vec::new());
    }
    let sql = select_extents!(
        "FROM pico.extent e WHERE stream_id = $1 AND part = $2 AND end_offset > $3 AND start_offset < $4
         ORDER BY end_offset"
    );
    decode(
        session.query(sql, row![id.stream, id.partition, offsets.start, offsets.end]).await?,
        ExtentRow::read,
    )
}

pub(super) async fn insert(session: &mut AnySession, rows: &[ExtentRow]) -> Result<(), MetaError> {
    objects::retain(session, rows).await?;
    let values = rows.iter().map(|ExtentRow { id, origin, extent }| {
        let (object, position, inline) = match &extent.place {
            Place::Object { object, position } => (*object, *position, None),
            Place::Inline(bytes) => (INLINE, 0, Some(bytes)),
        };
        row![
            id.stream,
            id.partition,
            extent.end,
            extent.start,
            origin,
            object,
            position,
            extent.stored_bytes(),
            extent.max_timestamp(),
            Bytes::from(extent.encode_blocks()),
            inline,
        ]
    });
    let sql = "INSERT INTO pico.extent SELECT * FROM input(a, b, c, d, e, f, g, h, i, j, k)";
    session.bulk(sql, values.collect()).await.map(drop)
}

/// Drops the extents below each partition's new start, and cuts the one that spans it. The caller
/// holds the heads' row locks, which keeps compaction away.
pub(super) async fn trim(
    session: &mut AnySession,
    starts: &[(PartitionId, Offset)],
) -> Result<(), MetaError> {
    let values = || starts.iter().map(|(id, start)| row![id.stream, id.partition, start]).collect();
    let sql = "DELETE FROM pico.extent WHERE (stream_id, part, end_offset) IN (
                   SELECT e.stream_id, e.part, e.end_offset FROM input(stream, number, start)
                   JOIN pico.extent e ON e.stream_id = input.stream AND e.part = input.number
                       AND e.end_offset <= input.start)
               RETURNING object_id, stored_bytes";
    let mut freed = session.bulk(sql, values()).await?;
    let sql = "UPDATE pico.extent SET start_offset = input.start FROM input(stream, number, start)
               WHERE stream_id = input.stream AND part = input.number AND start_offset < input.start
                   AND end_offset = (SELECT MIN(e.end_offset) FROM pico.extent e
                                     WHERE e.stream_id = input.stream AND e.part = input.number)
               RETURNING object_id, CAST(0 AS bigint)";
    freed.extend(session.bulk(sql, values()).await?);
    objects::release(session, freed).await
}
