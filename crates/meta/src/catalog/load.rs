//! Loading streams with their heads and, for whoever is to append to them, their producers.

use std::collections::BTreeMap;

use pico_record::{Partition, StreamId, StreamName};

use super::heads::head_columns;
use super::streams::select_rows;
use super::{Head, PartitionId, ProducerRow, StreamRow, StreamStore};
use crate::MetaError;
use crate::sql::{Access, AnySession, Row, row};

/// A stream with no more producers than this is never put off.
const FEW_PRODUCERS: usize = 32;
/// Where [`StreamStore::load_to_serve`] stops counting those of a partition. Its statement has the same number.
const MANY_PRODUCERS: usize = 256;

/// A stream and its heads.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LoadedStream {
    pub row: StreamRow,
    /// By index. A deleted stream has none.
    pub partitions: Vec<LoadedPartition>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LoadedPartition {
    pub head: Head,
    /// Those that were asked for.
    pub producers: Vec<ProducerRow>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Loads {
    pub streams: Vec<LoadedStream>,
    /// The streams that exist, and whose producers did not fit. They must be asked for again.
    pub deferred: Vec<StreamName>,
}

/// Streams whose rows are being read.
#[derive(Default)]
struct Loading {
    rows: BTreeMap<StreamId, StreamRow>,
    partitions: BTreeMap<PartitionId, LoadedPartition>,
}

/// Rows, each with a head.
macro_rules! select_streams {
    ($rest:literal) => {
        select_rows!(", h.part, ", head_columns!(), $rest)
    };
}

const BY_ID: &str = select_streams!(
    " FROM input(id) JOIN pico.stream s ON s.id = input.id
      LEFT JOIN pico.head h ON h.stream_id = s.id"
);

impl StreamStore {
    /// The streams of these distinct names that exist, in order of id, without their producers.
    pub async fn load_by_name(&self, names: &[StreamName]) -> Result<Vec<LoadedStream>, MetaError> {
        let sql = select_streams!(
            " FROM input(name) JOIN pico.stream s ON s.name = input.name
              LEFT JOIN pico.head h ON h.stream_id = s.id"
        );
        let keys = names.iter().map(|name| row![name]).collect();
        Loading::of(self.db.read_bulk(sql, keys).await?)?.finish()
    }

    /// The streams of these distinct ids that exist, in order of id, without their producers.
    pub async fn load_by_id(&self, ids: &[StreamId]) -> Result<Vec<LoadedStream>, MetaError> {
        let keys = ids.iter().map(|id| row![id]).collect();
        Loading::of(self.db.read_bulk(BY_ID, keys).await?)?.finish()
    }

    /// Like [`load_by_id`](Self::load_by_id), with those of these distinct producers that exist.
    pub async fn load_to_replay(
        &self,
        ids: &[StreamId],
        producers: &[(PartitionId, impl AsRef<str>)],
    ) -> Result<Vec<LoadedStream>, MetaError> {
        let mut session = self.db.database.begin(Access::Read).await?;
        let keys = ids.iter().map(|id| row![id]).collect();
        let mut loading = Loading::of(session.bulk(BY_ID, keys).await?)?;
        let sql = "SELECT p.stream_id, p.part, p.id, p.state, p.used_ms FROM input(stream_id, part, id)
                   JOIN pico.producer p ON p.stream_id = input.stream_id AND p.part = input.part AND p.id = input.id";
        let keys = producers.iter().map(|(at, id)| row![at.stream, at.partition, id.as_ref()]);
        loading.add_producers(session.bulk(sql, keys.collect()).await?)?;
        loading.finish()
    }

    /// Like [`load_by_name`](Self::load_by_name), with all their producers. Once the first of `names` have brought
    /// `producers_max`, the others are loaded only if they have few.
    pub async fn load_to_serve(
        &self,
        names: &[StreamName],
        producers_max: usize,
    ) -> Result<Loads, MetaError> {
        if names.is_empty() {
            return Ok(Loads::default());
        }
        let mut session = self.db.database.begin(Access::Read).await?;
        let sql = select_streams!(
            ", (SELECT count(*) FROM (SELECT 1 FROM pico.producer p
                    WHERE p.stream_id = h.stream_id AND p.part = h.part LIMIT 256) AS counted) AS producers
              FROM input(name) JOIN pico.stream s ON s.name = input.name
              LEFT JOIN pico.head h ON h.stream_id = s.id"
        );
        let (mut loading, mut written) =
            (Loading::default(), BTreeMap::<_, (Vec<_>, usize)>::new());
        for mut row in session.bulk(sql, names.iter().map(|name| row![name]).collect()).await? {
            let Some(id) = loading.add(&mut row)? else { continue };
            if let at_least @ 1.. = row.get::<u64>("producers")? {
                let (ids, sum) = written.entry(loading.rows[&id.stream].name.clone()).or_default();
                ids.push(id);
                *sum += at_least as usize;
            }
        }
        let (mut count, mut together, mut deferred) = (0, Vec::new(), Vec::new());
        for (name, (ids, at_least)) in names.iter().filter_map(|name| written.remove_entry(name)) {
            if at_least > FEW_PRODUCERS && count >= producers_max {
                loading.rows.remove(&ids[0].stream);
                deferred.push(name);
            } else if at_least >= MANY_PRODUCERS {
                count += loading.add_producers(producers_of(&mut *session, &ids).await?)?;
            } else {
                count += at_least;
                together.extend(ids);
            }
        }
        loading.add_producers(producers_of(&mut *session, &together).await?)?;
        Ok(Loads { streams: loading.finish()?, deferred })
    }
}

async fn producers_of(
    session: &mut AnySession,
    partitions: &[PartitionId],
) -> Result<Vec<Row>, MetaError> {
    let sql = "SELECT p.stream_id, p.part, p.id, p.state, p.used_ms FROM input(stream_id, part)
               JOIN pico.producer p ON p.stream_id = input.stream_id AND p.part = input.part";
    let keys = partitions.iter().map(|id| row![id.stream, id.partition]).collect();
    session.bulk(sql, keys).await
}

impl Loading {
    fn of(rows: Vec<Row>) -> Result<Self, MetaError> {
        let mut loading = Self::default();
        rows.into_iter().try_for_each(|mut row| loading.add(&mut row).map(drop))?;
        Ok(loading)
    }

    /// Takes a row of `select_streams`, and returns the partition whose head it has.
    fn add(&mut self, row: &mut Row) -> Result<Option<PartitionId>, MetaError> {
        let stream = StreamRow::read(row)?;
        let id = row.get::<Option<_>>("part")?;
        let id = id.map(|partition| PartitionId { stream: stream.id, partition });
        if let Some(id) = id {
            let loaded = LoadedPartition { head: Head::read(row)?, producers: Vec::new() };
            self.partitions.insert(id, loaded);
        }
        self.rows.insert(stream.id, stream);
        Ok(id)
    }

    /// Returns how many they are.
    fn add_producers(&mut self, rows: Vec<Row>) -> Result<usize, MetaError> {
        let count = rows.len();
        for mut row in rows {
            if let Some(loaded) = self.partitions.get_mut(&PartitionId::read(&mut row)?) {
                loaded.producers.push(ProducerRow {
                    id: row.get("id")?,
                    state: row.get("state")?,
                    used: row.get("used_ms")?,
                });
            }
        }
        Ok(count)
    }

    fn finish(mut self) -> Result<Vec<LoadedStream>, MetaError> {
        let assemble = |row: StreamRow| {
            let ids = (0..if row.deleted { 0 } else { row.settings.partitions })
                .map(|index| PartitionId { stream: row.id, partition: Partition(index) });
            match ids.map(|id| self.partitions.remove(&id)).collect() {
                Some(partitions) => Ok(LoadedStream { row, partitions }),
                None => Err(MetaError::Corrupt(format!("stream {} lacks a head", row.name))),
            }
        };
        self.rows.into_values().map(assemble).collect()
    }
}
