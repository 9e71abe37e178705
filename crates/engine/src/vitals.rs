//! How a node is doing, and what its cluster holds. Nothing here visits every stream.

use std::time::Duration;

use pico_meta::{Census, MetaError};
use pico_record::{StreamId, StreamName};

use crate::{Engine, Error, hottest};

/// What a node can tell of itself without asking anyone.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Vitals {
    pub loaded_streams: usize,
    pub memtable_bytes: usize,
    pub memtable_max_bytes: usize,
    /// Whether each of the WAL, the bucket and the database has been failing for a while.
    pub outages: [(&'static str, bool); 3],
    /// Whether appends and creates are refused, to keep the reserve of a local disk.
    pub is_disk_full: bool,
    /// The streams that took most records here in the last [`Self::RATE_WINDOW`], with their rates.
    pub hottest: Vec<(StreamName, f64)>,
}

impl Vitals {
    pub const RATE_WINDOW: Duration = hottest::WINDOW;
}

impl Engine {
    pub fn vitals(&self) -> Vitals {
        let shared = self.shared();
        let (memtable_bytes, memtable_max_bytes) = shared.memtable.size_bytes();
        Vitals {
            loaded_streams: self.loaded_streams(),
            memtable_bytes,
            memtable_max_bytes,
            outages: [
                ("wal", shared.wal.outage().is_some()),
                ("bucket", shared.upload_outage.cause().is_some()),
                ("sql", shared.directory.is_failing() || shared.lease.check().is_err()),
            ],
            is_disk_full: shared.disk.is_full(),
            hottest: shared.memtable.hottest.lock().rates(),
        }
    }

    pub async fn census(&self) -> Result<Census, Error> {
        self.ask(self.meta().census()).await
    }

    /// As of their last checkpoints. Among very many streams, it can miss one.
    pub async fn largest_streams(&self, count: usize) -> Result<Vec<(StreamName, u64)>, Error> {
        self.ask(self.meta().largest_streams(count)).await
    }

    /// As of its last checkpoint.
    pub async fn stored_bytes(&self, stream: StreamId) -> Result<u64, Error> {
        self.ask(self.meta().stored_bytes(stream)).await
    }

    async fn ask<T>(&self, query: impl Future<Output = Result<T, MetaError>>) -> Result<T, Error> {
        Ok(self.shared().in_time("the metadata database", query).await??)
    }
}
