//! Stream rows: finding them, listing them, and changing their settings.

use pico_record::{
    Configs, Expiry, NodeEpoch, Offset, Partition, Settings, StreamId, StreamName, Timestamp,
};

use super::heads::{self, head_columns};
use super::{Head, PartitionId, cleaning};
use crate::MetaError;
use crate::capture::Importance;
use crate::db::store;
use crate::sql::{Row, Value, decode, row};

/// What a stream is, apart from its records.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StreamRow {
    pub id: StreamId,
    pub name: StreamName,
    pub settings: Settings,
    pub created: Timestamp,
    /// It has not expired before this time. Its owner's WAL may know of a later one.
    pub deadline: Option<Timestamp>,
    pub fork: Option<ForkPoint>,
    /// It comes first in a listing that cannot hold every stream.
    pub listed_first: bool,
    /// Deleted, but keeping its name for as long as it has forks.
    pub deleted: bool,
}

/// Where a fork left its source, as it was asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ForkPoint {
    pub source: StreamId,
    pub offset: Offset,
    pub sub_offset: u64,
}

/// A stream, and the head of its first partition as of the last checkpoint.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ListedStream {
    pub row: StreamRow,
    pub head: Head,
    pub attributes: Option<String>,
    /// The name of the stream that it was forked from.
    pub source: Option<StreamName>,
}

/// A stream that may have expired. Only its owner knows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Overdue {
    deadline: Timestamp,
    id: StreamId,
    pub name: StreamName,
}

macro_rules! select_rows {
    ($($rest:expr),*) => {
        concat!(
            "SELECT s.id, s.name, s.content_type, s.partitions, s.ttl_sec, s.expires_at_ms,
                s.retention_ms, s.retention_bytes, s.created_ms, s.deadline_ms,
                s.fork_source, s.fork_offset, s.fork_sub_offset, s.prominent, s.deleted, s.configs",
            $($rest),*
        )
    };
}

pub(super) use select_rows;

/// Rows, each with all that a listing shows.
macro_rules! select_listed {
    ($streams:literal) => {
        select_rows!(
            ", ",
            head_columns!(),
            ", (SELECT body FROM pico.attribute WHERE stream_id = s.id) AS attributes,
               (SELECT f.name FROM pico.stream f WHERE f.id = s.fork_source) AS source FROM ",
            $streams,
            " JOIN pico.head h ON h.stream_id = s.id AND h.part = 0 ORDER BY s.name"
        )
    };
}

/// The lowest name under `prefix` that sorts after `after`. It is one bound, so that the index scan starts at the right
/// one. No name holds a byte as low as 1, so the first name after `after` is at least that.
pub(super) fn first_after(prefix: &str, after: &str) -> String {
    prefix.to_owned().max(format!("{after}\u{1}"))
}

/// A text that sorts after all names under `prefix`, and before or as all other names after them.
pub(super) fn end_of(prefix: &str) -> String {
    let mut end = prefix.trim_end_matches(char::MAX).to_owned();
    // Every name begins with a slash, and so is under the empty prefix's end too.
    let next = end.pop().and_then(|last| (last..=char::MAX).nth(1)).unwrap_or(char::MAX);
    end.push(next);
    end
}

impl ListedStream {
    fn read(row: &mut Row) -> Result<Self, MetaError> {
        Ok(Self {
            row: StreamRow::read(row)?,
            head: Head::read(row)?,
            attributes: row.get("attributes")?,
            source: row.get("source")?,
        })
    }
}

fn stored_configs(settings: &Settings) -> Option<&Configs> {
    Some(&settings.configs).filter(|configs| !configs.is_empty())
}

impl StreamRow {
    /// The row of a new stream, which has no forks.
    pub(super) fn values(&self) -> Vec<Value> {
        let Self { id, name, settings, created, deadline, fork, listed_first, deleted } = self;
        row![
            id,
            name,
            settings.content_type,
            settings.partitions,
            settings.expiry.ttl_sec(),
            settings.expiry.at(),
            settings.retention.age_ms,
            settings.retention.size_bytes,
            created,
            deadline,
            fork.map(|fork| fork.source),
            fork.map(|fork| fork.offset),
            fork.map(|fork| fork.sub_offset),
            listed_first,
            0,
            deleted,
            stored_configs(settings),
        ]
    }

    pub(super) fn read(row: &mut Row) -> Result<Self, MetaError> {
        let (id, name) = (row.get("id")?, row.get("name")?);
        let mut settings = Settings::of_type(row.get("content_type")?);
        settings.partitions = row.get("partitions")?;
        settings.expiry = Expiry::new(row.get("ttl_sec")?, row.get("expires_at_ms")?)
            .map_err(|error| MetaError::Corrupt(format!("stream {name}: {error}")))?;
        (settings.retention.age_ms, settings.retention.size_bytes) =
            (row.get("retention_ms")?, row.get("retention_bytes")?);
        settings.configs = row.get::<Option<_>>("configs")?.unwrap_or_default();
        let (created, deadline) = (row.get("created_ms")?, row.get("deadline_ms")?);
        let fork =
            match (row.get("fork_source")?, row.get("fork_offset")?, row.get("fork_sub_offset")?) {
                (Some(source), Some(offset), Some(sub_offset)) => {
                    Some(ForkPoint { source, offset, sub_offset })
                }
                _ => None,
            };
        let (listed_first, deleted) = (row.get("prominent")?, row.get("deleted")?);
        Ok(Self { id, name, settings, created, deadline, fork, listed_first, deleted })
    }
}

store! {
    /// Streams: their rows, and creating and deleting them.
    StreamStore
}

impl StreamStore {
    /// Just the rows of those of these names that exist, in any order.
    pub async fn rows_by_name(&self, names: &[StreamName]) -> Result<Vec<StreamRow>, MetaError> {
        let sql = select_rows!(" FROM input(name) JOIN pico.stream s ON s.name = input.name");
        let names = names.iter().map(|name| row![name]).collect();
        decode(self.db.read_bulk(sql, names).await?, StreamRow::read)
    }

    /// Just the rows of those of these ids that exist, in any order.
    pub async fn rows_by_id(&self, ids: &[StreamId]) -> Result<Vec<StreamRow>, MetaError> {
        let sql = select_rows!(" FROM input(id) JOIN pico.stream s ON s.id = input.id");
        let ids = ids.iter().map(|id| row![id]).collect();
        decode(self.db.read_bulk(sql, ids).await?, StreamRow::read)
    }

    /// The rows of the oldest `limit` streams that are listed first.
    pub async fn rows_listed_first(&self, limit: usize) -> Result<Vec<StreamRow>, MetaError> {
        let sql = select_rows!(" FROM pico.stream s WHERE s.prominent = 1 ORDER BY s.id LIMIT $1");
        decode(self.db.read(sql, row![limit]).await?, StreamRow::read)
    }

    /// Up to `limit` streams whose names begin with `prefix` and sort after `after`, by their bytes.
    pub async fn list(
        &self,
        prefix: &str,
        after: &str,
        limit: usize,
    ) -> Result<Vec<ListedStream>, MetaError> {
        // Until it has statistics, Postgres takes `= 0` to be rare and would sort the whole table.
        // So the page is chosen before the join, and by `<> 1`.
        let sql = select_listed!(
            "(SELECT * FROM pico.stream WHERE name >= $1 AND name < $3 AND deleted <> 1 ORDER BY name LIMIT $2) s"
        );
        let values = row![first_after(prefix, after), limit, end_of(prefix)];
        decode(self.db.read(sql, values).await?, ListedStream::read)
    }

    /// Those of these streams that exist, as a listing shows them, in any order.
    pub async fn list_ids(&self, ids: &[StreamId]) -> Result<Vec<ListedStream>, MetaError> {
        let sql = select_listed!("input(id) JOIN pico.stream s ON s.id = input.id");
        decode(
            self.db.read_bulk(sql, ids.iter().map(|id| row![id]).collect()).await?,
            ListedStream::read,
        )
    }

    /// Streams whose deadline has passed, as far as the catalog knows, in order from `after`.
    pub async fn overdue(
        &self,
        now: Timestamp,
        after: Option<&Overdue>,
        limit: usize,
    ) -> Result<Vec<Overdue>, MetaError> {
        let sql = "SELECT deadline_ms, id, name FROM pico.stream
                   WHERE deadline_ms <= $1 AND (deadline_ms, id) > ($2, $3) ORDER BY deadline_ms, id LIMIT $4";
        let (deadline, id) =
            after.map_or((Timestamp(-1), StreamId(0)), |last| (last.deadline, last.id));
        decode(self.db.read(sql, row![now, deadline, id, limit]).await?, |row| {
            Ok(Overdue {
                deadline: row.get("deadline_ms")?,
                id: row.get("id")?,
                name: row.get("name")?,
            })
        })
    }

    /// Frees the names of deleted streams that still have forks, by naming them for their ids.
    pub async fn rename_deleted(
        &self,
        writer: NodeEpoch,
        streams: &[StreamId],
    ) -> Result<(), MetaError> {
        let sql = "UPDATE pico.stream AS s SET name = input.name FROM input(wanted, name) WHERE s.id = input.wanted AND deleted = 1";
        let values = streams.iter().map(|id| row![id, format!("/.deleted/{id}")]);
        self.db.write(writer, sql, values.collect()).await.map(drop)
    }

    /// Sets a stream's partition count, retention and configs, adding empty heads as needed.
    pub async fn alter(
        &self,
        writer: NodeEpoch,
        stream: StreamId,
        settings: &Settings,
        now: Timestamp,
    ) -> Result<(), MetaError> {
        let mut session = self.db.begin_counted(writer, Importance::Urgent).await?;
        let ids = (0..settings.partitions)
            .map(|index| PartitionId { stream, partition: Partition(index) });
        // Cleaning commits under these locks, and only with the configs that it began with.
        let kept = heads::lock(&mut *session, ids.clone().collect()).await?;
        let sql = "UPDATE pico.stream
                   SET partitions = GREATEST(partitions, $2), retention_ms = $3, retention_bytes = $4, configs = $5
                   WHERE id = $1 AND deleted = 0 RETURNING id";
        let retention = settings.retention;
        let values = row![
            stream,
            settings.partitions,
            retention.age_ms,
            retention.size_bytes,
            stored_configs(settings)
        ];
        if !session.query(sql, values).await?.is_empty() {
            let written = kept
                .iter()
                .filter(|(_, offsets)| settings.configs.is_compacted() && !offsets.is_empty());
            cleaning::review(
                &mut *session,
                written.map(|(id, offsets)| (*id, offsets.end)).collect(),
                now,
            )
            .await?;
            let empty = Head::default();
            heads::insert(&mut *session, ids.clone().map(|id| (id, &empty)).collect()).await?;
            let limited = ids.filter(|_| retention.is_limited());
            heads::schedule_retention(&mut *session, limited.map(|id| (id, now)).collect()).await?;
        }
        session.commit().await
    }
}

#[cfg(test)]
mod tests {
    use super::end_of;

    #[test]
    fn the_end_of_a_prefix_bounds_exactly_the_names_under_it() {
        let names = [
            "/a",
            "/a/b",
            "/a0",
            "/a\u{d7ff}z",
            "/a\u{e000}",
            "/a\u{10ffff}",
            "/a\u{10ffff}z",
            "/b",
        ];
        for prefix in ["", "/", "/a/", "/a\u{d7ff}", "\u{10ffff}"].into_iter().chain(names) {
            for name in names {
                assert_eq!(
                    (prefix..&end_of(prefix)).contains(&name),
                    name.starts_with(prefix),
                    "{prefix} {name}"
                );
            }
        }
    }
}
