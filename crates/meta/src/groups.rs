//! Consumer groups and their offsets.
//!
//! A group's row has the stamp of the last coordinator that wrote it. So a write by an earlier
//! coordinator, which may still be a live node, never lands after one by its successor.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use pico_record::{NodeEpoch, Offset, StreamEpoch, StreamName, Timestamp};
use serde::{Deserialize, Serialize};

use crate::db::store;
use crate::sql::{AnySession, Row, decode, row};
use crate::{MetaError, PartitionId};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct GroupRow {
    pub id: String,
    pub membership: Membership,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Membership {
    pub protocol_type: String,
    /// It outlasts the members, since one may return under its old id and must then get a new epoch.
    pub generation: u32,
    /// Its last settled generation, if that has members.
    pub members: Option<Bytes>,
}

/// How far a group has come in one partition.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Committed {
    /// The offset to read next.
    pub next: Offset,
    pub metadata: Option<String>,
    /// That of the last record read, if a Kafka client gave it.
    pub leader_epoch: Option<StreamEpoch>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OffsetRow {
    pub id: PartitionId,
    pub name: StreamName,
    pub committed: Committed,
}

/// What one transaction changes in one group. A group with no members and no offsets is removed.
#[derive(Clone, Debug, Default)]
pub struct GroupWrite {
    pub stamp: StreamEpoch,
    /// When the group was last in use.
    pub used: Timestamp,
    pub membership: Option<Membership>,
    /// Whether all its offsets go, before `offsets` apply.
    pub clears_offsets: bool,
    /// `None` removes one.
    pub offsets: BTreeMap<PartitionId, Option<Committed>>,
}

store! {
    /// Consumer groups and their offsets.
    GroupStore
}

impl GroupStore {
    /// A row outlasts its group if the last offsets went with their stream.
    pub async fn group(&self, id: &str) -> Result<Option<GroupRow>, MetaError> {
        let sql = "SELECT id, protocol_type, generation, members FROM pico.consumer_group g WHERE id = $1
                   AND (members IS NOT NULL OR EXISTS (SELECT 1 FROM pico.group_offset WHERE group_id = g.id))";
        self.db.read(sql, row![id]).await?.first_mut().map(read_group).transpose()
    }

    /// Up to `limit` groups in order of id, from `from` on. Their members are cut short.
    pub async fn groups(&self, from: &str, limit: usize) -> Result<Vec<GroupRow>, MetaError> {
        let sql = "SELECT id, protocol_type, generation, substr(members, 1, 300) AS members
                   FROM pico.consumer_group g WHERE id >= $1
                   AND (members IS NOT NULL OR (SELECT 1 FROM pico.group_offset WHERE group_id = g.id LIMIT 1) = 1)
                   ORDER BY id LIMIT $2";
        decode(self.db.read(sql, row![from, limit]).await?, read_group)
    }

    /// Up to `limit` of a group's offsets, in order of partition id from `from` on.
    pub async fn offsets_from(
        &self,
        group: &str,
        from: PartitionId,
        limit: usize,
    ) -> Result<Vec<OffsetRow>, MetaError> {
        let sql = "SELECT o.stream_id, o.part, s.name, o.next_offset, o.metadata, o.leader_epoch
                   FROM pico.group_offset o JOIN pico.stream s ON s.id = o.stream_id AND s.deleted = 0
                   WHERE o.group_id = $1 AND (o.stream_id, o.part) >= ($2, $3)
                   ORDER BY o.stream_id, o.part LIMIT $4";
        decode(
            self.db.read(sql, row![group, from.stream, from.partition, limit]).await?,
            read_offset,
        )
    }

    /// A group's offsets in these distinct streams, in any order.
    pub async fn offsets_in(
        &self,
        group: &str,
        streams: &[StreamName],
    ) -> Result<Vec<OffsetRow>, MetaError> {
        let sql = "SELECT o.stream_id, o.part, s.name, o.next_offset, o.metadata, o.leader_epoch
                   FROM input(wanted, name) JOIN pico.stream s ON s.name = input.name AND s.deleted = 0
                   JOIN pico.group_offset o ON o.group_id = input.wanted AND o.stream_id = s.id";
        let streams = streams.iter().map(|name| row![group, name]).collect();
        decode(self.db.read_bulk(sql, streams).await?, read_offset)
    }

    /// The first `limit` offsets of the groups from `first` to `last`, in order of group, stream id and partition.
    pub async fn positions(
        &self,
        first: &str,
        last: &str,
        limit: usize,
    ) -> Result<Vec<(String, PartitionId, Offset)>, MetaError> {
        let sql = "SELECT group_id, stream_id, part, next_offset FROM pico.group_offset
                   WHERE group_id >= $1 AND group_id <= $2 ORDER BY group_id, stream_id, part LIMIT $3";
        decode(self.db.read(sql, row![first, last, limit]).await?, |row| {
            Ok((row.get("group_id")?, PartitionId::read(row)?, row.get("next_offset")?))
        })
    }

    /// How many records each of these groups has yet to read, as far as checkpoints have told. That is in every partition
    /// of the streams in which it has an offset.
    pub async fn lags(&self, groups: &[&str]) -> Result<Vec<(String, u64)>, MetaError> {
        let sql = "SELECT input.wanted, (
                       SELECT CAST(COALESCE(SUM(GREATEST(0, p.next_offset - GREATEST(p.start_offset, COALESCE((
                           SELECT o.next_offset FROM pico.group_offset o
                           WHERE o.group_id = input.wanted AND o.stream_id = p.stream_id AND o.part = p.part
                       ), 0)))), 0) AS bigint)
                       FROM (
                           SELECT h.stream_id, h.part, h.start_offset, h.next_offset
                           FROM (SELECT DISTINCT stream_id FROM pico.group_offset WHERE group_id = input.wanted LIMIT 10000) AS s
                           CROSS JOIN pico.head h WHERE h.stream_id = s.stream_id LIMIT 10000
                       ) AS p
                   ) AS lag FROM input(wanted)";
        let rows = self.db.read_bulk(sql, groups.iter().map(|group| row![group]).collect()).await?;
        decode(rows, |row| Ok((row.get("wanted")?, row.get("lag")?)))
    }

    /// A page of groups in order of id, each with when it was last written. That is not known of one from format level 1.
    pub async fn last_uses(
        &self,
        after: &str,
        limit: usize,
    ) -> Result<Vec<(String, Option<Timestamp>)>, MetaError> {
        let sql = "SELECT id, used_ms FROM pico.consumer_group WHERE id > $1 ORDER BY id LIMIT $2";
        decode(self.db.read(sql, row![after, limit]).await?, |row| {
            Ok((row.get("id")?, row.get("used_ms")?))
        })
    }

    /// Removes a group with its offsets, if it has no members and was last written before `cutoff`.
    pub async fn expire(
        &self,
        writer: NodeEpoch,
        group: &str,
        cutoff: Timestamp,
    ) -> Result<(), MetaError> {
        let mut session = self.db.write_as(writer).await?;
        let sql = "DELETE FROM pico.consumer_group WHERE id = $1 AND members IS NULL AND used_ms < $2 RETURNING id";
        if !session.query(sql, row![group, cutoff]).await?.is_empty() {
            session.query("DELETE FROM pico.group_offset WHERE group_id = $1", row![group]).await?;
        }
        session.commit().await
    }

    /// Changes groups, but for those that a later coordinator has written. Returns the others.
    pub async fn write_groups(
        &self,
        writer: NodeEpoch,
        writes: &BTreeMap<String, GroupWrite>,
    ) -> Result<BTreeSet<String>, MetaError> {
        let mut session = self.db.change_as(writer).await?;
        let sql = "INSERT INTO pico.consumer_group AS g (id, stamp, protocol_type, used_ms)
                   SELECT id, stamp, '', used FROM input(id, stamp, used) WHERE true
                   ON CONFLICT (id) DO UPDATE SET stamp = excluded.stamp, used_ms = excluded.used_ms WHERE g.stamp <= excluded.stamp
                   RETURNING id";
        let stamps = writes.iter().map(|(id, write)| row![id, write.stamp, write.used]).collect();
        let held: BTreeSet<String> = decode(session.bulk(sql, stamps).await?, |row| row.get("id"))?;
        apply(&mut *session, writes.iter().filter(|(id, _)| held.contains(*id)).collect()).await?;
        session.commit().await.map(|()| held)
    }
}

async fn apply(
    session: &mut AnySession,
    writes: Vec<(&String, &GroupWrite)>,
) -> Result<(), MetaError> {
    let [mut members, mut cleared, mut removed, mut committed, mut shrunk] =
        [const { Vec::new() }; 5];
    for (group, write) in writes {
        if let Some(new) = &write.membership {
            members.push(row![group, &new.protocol_type, new.generation, &new.members]);
        }
        cleared.extend(write.clears_offsets.then(|| row![group]));
        let committed_before = committed.len();
        for (id, offset) in &write.offsets {
            match offset {
                Some(Committed { next, metadata, leader_epoch }) => {
                    let metadata = metadata.clone().map(Bytes::from);
                    committed.push(row![
                        group,
                        id.stream,
                        id.partition,
                        next,
                        metadata,
                        leader_epoch
                    ]);
                }
                None => removed.push(row![group, id.stream, id.partition]),
            }
        }
        shrunk.extend((committed.len() == committed_before).then(|| row![group]));
    }
    let sql = "UPDATE pico.consumer_group AS g
               SET protocol_type = input.kind, generation = input.latest, members = input.encoded
               FROM input(wanted, kind, latest, encoded) WHERE g.id = input.wanted";
    session.bulk(sql, members).await?;
    let sql = "DELETE FROM pico.group_offset WHERE group_id IN (SELECT id FROM input(id))";
    session.bulk(sql, cleared).await?;
    let sql = "DELETE FROM pico.group_offset
               WHERE (group_id, stream_id, part) IN (SELECT a, b, c FROM input(a, b, c))";
    session.bulk(sql, removed).await?;
    let sql = "INSERT INTO pico.group_offset (group_id, stream_id, part, next_offset, metadata, leader_epoch)
               SELECT * FROM input(a, b, c, d, e, f) WHERE true
               ON CONFLICT (group_id, stream_id, part)
               DO UPDATE SET next_offset = excluded.next_offset, metadata = excluded.metadata, leader_epoch = excluded.leader_epoch";
    session.bulk(sql, committed).await?;
    let sql = "DELETE FROM pico.consumer_group AS g
               WHERE g.id IN (SELECT wanted FROM input(wanted)) AND g.members IS NULL
                   AND NOT EXISTS (SELECT 1 FROM pico.group_offset o WHERE o.group_id = g.id)";
    session.bulk(sql, shrunk).await.map(drop)
}

fn read_group(row: &mut Row) -> Result<GroupRow, MetaError> {
    let membership = Membership {
        protocol_type: row.get("protocol_type")?,
        generation: row.get("generation")?,
        members: row.get("members")?,
    };
    Ok(GroupRow { id: row.get("id")?, membership })
}

fn read_offset(row: &mut Row) -> Result<OffsetRow, MetaError> {
    let (id, name, next) = (PartitionId::read(row)?, row.get("name")?, row.get("next_offset")?);
    // It is stored as bytes because Postgres's text cannot hold every string.
    let metadata =
        row.get::<Option<Bytes>>("metadata")?.map(|text| String::from_utf8_lossy(&text).into());
    Ok(OffsetRow {
        id,
        name,
        committed: Committed { next, metadata, leader_epoch: row.get("leader_epoch")? },
    })
}
