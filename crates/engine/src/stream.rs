//! A handle on one stream. Its methods are spread over the modules that do their work.

use std::fmt;
use std::sync::Arc;

use pico_record::{Offset, Partition, Settings, StreamId, StreamName};

use crate::shared::Shared;
use crate::state::{Loaded, Serving};
use crate::{Error, directory};

/// One stream, for as long as it exists. If its name is deleted and created again, the handle does
/// not follow: it reports [`Error::NotFound`].
#[derive(Clone)]
pub struct Stream {
    pub(crate) shared: Arc<Shared>,
    pub(crate) loaded: Arc<Loaded>,
}

/// The durable bounds of a partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Tail {
    /// The oldest offset kept.
    pub start: Offset,
    /// The offset that the next record gets.
    pub next: Offset,
    pub closed: bool,
}

impl From<&pico_meta::Head> for Tail {
    fn from(head: &pico_meta::Head) -> Self {
        Self { start: head.start, next: head.next, closed: head.closed.is_closed() }
    }
}

impl Stream {
    pub(crate) fn new(shared: Arc<Shared>, loaded: Arc<Loaded>) -> Self {
        Self { shared, loaded }
    }

    pub fn id(&self) -> StreamId {
        self.loaded.id
    }

    pub fn name(&self) -> &StreamName {
        &self.loaded.name
    }

    /// As they were when the handle was made.
    pub fn settings(&self) -> &Settings {
        &self.loaded.settings
    }

    /// A partition's bounds. Asking does not renew an idle TTL.
    pub async fn tail(&self, partition: Partition) -> Result<Tail, Error> {
        let tail = self
            .with_partition(partition, |serving| Tail::from(&serving.partition.durable))
            .await?;
        self.shared.lease.check().map(|()| tail)
    }

    /// Runs `work` under the stream's lock, loading the partition again if it was let go.
    pub(crate) async fn with_partition<T>(
        &self,
        partition: Partition,
        work: impl FnOnce(Serving<'_>) -> T,
    ) -> Result<T, Error> {
        let mut reloaded = None;
        loop {
            let loaded = reloaded.as_ref().unwrap_or(&self.loaded);
            {
                let now = self.shared.now();
                let mut state = loaded.lock();
                if let Some(serving) = state.serving(loaded, partition, now) {
                    return Ok(work(serving));
                }
            }
            let found = Box::pin(directory::open(&self.shared, self.name(), partition)).await?;
            if found.id != self.id() {
                return Err(Error::NotFound(self.name().clone()));
            }
            reloaded = Some(found);
        }
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Stream({}, id {})", self.name(), self.id())
    }
}
