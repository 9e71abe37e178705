//! What a stream is, at any node and without loading it.

use std::collections::BTreeMap;

use pico_meta::{LoadedStream, MetaError, StreamRow};
use pico_record::{Offset, Partition, Settings, StreamId, StreamName};

use crate::state::{Loaded, Status};
use crate::{Engine, Error, Listed};

/// A stream that existed a moment ago. One whose idle TTL has just run out may still be described.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Description {
    pub id: StreamId,
    pub name: StreamName,
    pub settings: Settings,
}

impl From<&Loaded> for Description {
    fn from(loaded: &Loaded) -> Self {
        Self { id: loaded.id, name: loaded.name.clone(), settings: loaded.settings.clone() }
    }
}

impl From<Listed> for Description {
    fn from(Listed { id, name, settings, .. }: Listed) -> Self {
        Self { id, name, settings }
    }
}

impl Engine {
    /// Those of these streams that exist. Streams that are being served here need no query.
    pub async fn describe(
        &self,
        names: impl IntoIterator<Item = StreamName>,
    ) -> Result<BTreeMap<StreamName, Description>, Error> {
        let (shared, now) = (self.shared(), self.now());
        let is_current = |loaded: &Loaded| {
            let state = loaded.lock();
            state.status == Status::Serving
                && !state.deadline.has_passed(now)
                && state.partitions.iter().flatten().any(|partition| !partition.leaving)
        };
        let (mut found, mut others) = (Vec::new(), Vec::new());
        for name in names {
            match shared.directory.get(&name).filter(|loaded| is_current(loaded)) {
                Some(loaded) => found.push(Description::from(&*loaded)),
                None => others.push(name),
            }
        }
        found.extend(self.describe_rows(shared.meta.rows_by_name(&others)).await?);
        Ok(found.into_iter().map(|stream| (stream.name.clone(), stream)).collect())
    }

    /// The stream of this name.
    pub async fn describe_one(&self, name: &StreamName) -> Result<Description, Error> {
        let found = self.describe([name.clone()]).await?.remove(name);
        found.ok_or_else(|| Error::NotFound(name.clone()))
    }

    /// Those of these streams that exist, in any order.
    pub async fn describe_ids(&self, ids: &[StreamId]) -> Result<Vec<Description>, Error> {
        self.describe_rows(self.shared().meta.rows_by_id(ids)).await
    }

    /// The oldest streams that came from [`create_prominent`](Self::create_prominent).
    pub async fn describe_prominent(&self, limit: usize) -> Result<Vec<Description>, Error> {
        self.describe_rows(self.shared().meta.prominent_rows(limit)).await
    }

    /// Where each partition of these streams ends. For one that another node serves, that is as
    /// of its last checkpoint.
    pub async fn tails(
        &self,
        names: &[StreamName],
    ) -> Result<BTreeMap<StreamName, (StreamId, Vec<Offset>)>, Error> {
        let shared = self.shared();
        let stored =
            shared.in_time("the metadata database", shared.meta.load_by_name(names)).await??;
        let tails = |LoadedStream { row, partitions }| {
            let loaded = shared.directory.get(&row.name).filter(|loaded| loaded.id == row.id);
            let tails = (0..).map(Partition).zip(partitions).map(|(index, stored)| {
                let here =
                    loaded.as_ref().and_then(|it| Some(it.lock().partition(index)?.durable.next));
                here.unwrap_or_default().max(stored.head.next)
            });
            (row.name, (row.id, tails.collect()))
        };
        Ok(stored.into_iter().filter(|stream| !stream.row.deleted).map(tails).collect())
    }

    async fn describe_rows(
        &self,
        rows: impl Future<Output = Result<Vec<StreamRow>, MetaError>>,
    ) -> Result<Vec<Description>, Error> {
        let rows = self.shared().in_time("the metadata database", rows).await??;
        let now = self.now();
        let exists =
            |row: &StreamRow| !row.deleted && row.settings.expiry.at().is_none_or(|at| now < at);
        let describe = |StreamRow { id, name, settings, .. }| Description { id, name, settings };
        Ok(rows.into_iter().filter(exists).map(describe).collect())
    }
}
