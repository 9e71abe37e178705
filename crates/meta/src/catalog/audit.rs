//! The catalog in pages, for a check of it. Each row comes with all that it is compared with, from
//! one statement, so that writers who carry on meanwhile cannot make it look wrong.

use std::ops::Range;

use pico_record::{ObjectId, Offset, StreamName};

use super::{ExtentRow, PartitionId};
use crate::MetaError;
use crate::db::store;
use crate::sql::{Row, decode, row};

#[derive(Clone, Debug)]
pub struct AuditedHead {
    pub id: PartitionId,
    pub name: Option<StreamName>,
    pub offsets: Range<Offset>,
    /// Where its last extent ends.
    pub covered_to: Option<Offset>,
}

#[derive(Clone, Debug)]
pub struct AuditedExtent {
    pub id: PartitionId,
    pub end: Offset,
    pub name: Option<StreamName>,
    /// Where the extent before it ends, or else where its head starts. `None` if it has no head.
    /// While its partition has rows left to copy or to delete, nothing is expected but its own start.
    pub expected_start: Option<Offset>,
    /// Whether its object has a row that is not dead.
    pub has_object: bool,
    pub row: Result<ExtentRow, MetaError>,
}

#[derive(Clone, Copy, Debug)]
pub struct AuditedObject {
    pub id: ObjectId,
    /// A live one must be in the bucket. A pending or a dead one may be.
    pub is_live: bool,
    pub is_pending: bool,
    /// Of its blocks.
    pub size_bytes: u64,
}

store! {
    /// The catalog in pages, for a check of it.
    AuditStore
}

impl AuditStore {
    pub async fn audit_heads(
        &self,
        after: Option<&AuditedHead>,
        limit: usize,
    ) -> Result<Vec<AuditedHead>, MetaError> {
        let sql = "SELECT h.stream_id, h.part, (SELECT name FROM pico.stream WHERE id = h.stream_id) AS name,
                       h.start_offset, h.next_offset,
                       (SELECT MAX(end_offset) FROM (
                           SELECT MAX(end_offset) AS end_offset FROM pico.extent WHERE stream_id = h.stream_id AND part = h.part
                           UNION ALL SELECT MAX(end_offset) FROM pico.inherited_range WHERE stream_id = h.stream_id
                       ) AS ends WHERE end_offset > h.start_offset) AS covered_to
                   FROM pico.head h WHERE (h.stream_id, h.part) > ($1, $2) ORDER BY h.stream_id, h.part LIMIT $3";
        let id = after.map(|last| last.id).unwrap_or_default();
        decode(self.db.read(sql, row![id.stream, id.partition, limit]).await?, |row| {
            Ok(AuditedHead {
                id: PartitionId::read(row)?,
                name: row.get("name")?,
                offsets: row.get("start_offset")?..row.get("next_offset")?,
                covered_to: row.get("covered_to")?,
            })
        })
    }

    pub async fn audit_extents(
        &self,
        after: Option<&AuditedExtent>,
        limit: usize,
    ) -> Result<Vec<AuditedExtent>, MetaError> {
        let sql = "SELECT e.stream_id, e.part, e.origin, e.start_offset, e.end_offset, e.object_id,
                       e.byte_position, e.inline, e.blocks, e.aborted, (SELECT name FROM pico.stream WHERE id = e.stream_id) AS name,
                       CASE WHEN COALESCE((SELECT 1 FROM pico.cleanup WHERE stream_id = e.stream_id AND part = e.part),
                                          (SELECT 1 FROM pico.inherited_range WHERE stream_id = e.stream_id LIMIT 1)) = 1 THEN e.start_offset
                       ELSE (SELECT COALESCE((SELECT MAX(end_offset) FROM pico.extent
                                              WHERE stream_id = e.stream_id AND part = e.part AND end_offset < e.end_offset),
                                             h.start_offset)
                             FROM pico.head h WHERE h.stream_id = e.stream_id AND h.part = e.part) END AS expected_start,
                       (SELECT COUNT(*) FROM pico.object WHERE id = e.object_id AND state <> 'dead') AS has_object
                   FROM pico.extent e WHERE (e.stream_id, e.part, e.end_offset) > ($1, $2, $3)
                   ORDER BY e.stream_id, e.part, e.end_offset LIMIT $4";
        let (id, end) = after.map(|last| (last.id, last.end)).unwrap_or_default();
        decode(
            self.db.read(sql, row![id.stream, id.partition, end, limit]).await?,
            |row: &mut Row| {
                Ok(AuditedExtent {
                    id: PartitionId::read(row)?,
                    end: row.get("end_offset")?,
                    name: row.get("name")?,
                    expected_start: row.get("expected_start")?,
                    has_object: row.get("has_object")?,
                    row: ExtentRow::read(row),
                })
            },
        )
    }

    /// Objects in order of id, from `first` on.
    pub async fn audit_objects(
        &self,
        first: ObjectId,
        limit: usize,
    ) -> Result<Vec<AuditedObject>, MetaError> {
        let sql =
            "SELECT id, state, size_bytes FROM pico.object WHERE id >= $1 ORDER BY id LIMIT $2";
        decode(self.db.read(sql, row![first, limit]).await?, |row| {
            let (id, state): (_, String) = (row.get("id")?, row.get("state")?);
            Ok(AuditedObject {
                id,
                is_live: state == "live",
                is_pending: state == "pending",
                size_bytes: row.get("size_bytes")?,
            })
        })
    }
}
