//! What is in memory for a loaded stream. One lock guards it all, and is never held across I/O.

mod admit;
mod catalog_entry;
mod deadline;
mod entry;
mod partition;
mod producers;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use pico_meta::{ForkPoint, StreamRow};
use pico_record::{Partition, Settings, StreamId, StreamName, Timestamp};

pub(crate) use self::admit::{Admission, admit};
pub(crate) use self::catalog_entry::CatalogEntry;
pub(crate) use self::deadline::Deadline;
pub(crate) use self::entry::Entry;
pub(crate) use self::partition::{PRODUCERS_PER_PARTITION, PartitionState, Signal};
pub(crate) use self::producers::{ProducerLimit, Producers, Verdict, of_atomic_appends};
use crate::hottest::Tally;

/// A stream that this node serves some partitions of.
pub(crate) struct Loaded {
    pub(crate) id: StreamId,
    pub(crate) name: StreamName,
    /// They only change while no node has the stream loaded.
    pub(crate) settings: Settings,
    pub(crate) created: Timestamp,
    pub(crate) fork: Option<ForkPoint>,
    state: Mutex<StreamState>,
}

pub(crate) struct StreamState {
    pub(crate) status: Status,
    /// Whether it was used since eviction last looked.
    pub(crate) used: bool,
    pub(crate) deadline: Deadline,
    pub(crate) tally: Tally,
    /// By index. `None` for those that this node does not serve.
    pub(crate) partitions: Box<[Option<PartitionState>]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Status {
    Serving,
    /// Evicted, or about to be deleted: ask the directory again. Checkpoints still save its
    /// records, since a crash can undo a delete that has not committed.
    Retired,
    Deleted,
}

/// A partition that may be used, under its stream's lock.
pub(crate) struct Serving<'a> {
    pub(crate) loaded: &'a Arc<Loaded>,
    pub(crate) partition: &'a mut PartitionState,
    pub(crate) deadline: &'a mut Deadline,
    pub(crate) now: Timestamp,
}

impl Loaded {
    /// A stream with none of its partitions yet.
    pub(crate) fn new(row: StreamRow) -> Self {
        let state = StreamState {
            status: Status::Serving,
            used: true,
            tally: Tally::default(),
            deadline: Deadline::new(row.deadline),
            partitions: (0..row.settings.partitions).map(|_| None).collect(),
        };
        Self {
            id: row.id,
            name: row.name,
            settings: row.settings,
            created: row.created,
            fork: row.fork,
            state: Mutex::new(state),
        }
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, StreamState> {
        self.state.lock()
    }
}

/// Several streams, locked together. Everyone locks in order of id, so that no two wait for each other.
pub(crate) struct Locked<'a>(Vec<(&'a Loaded, MutexGuard<'a, StreamState>)>);

impl<'a> Locked<'a> {
    pub(crate) fn new(streams: &'a [Arc<Loaded>]) -> Self {
        let mut streams = Vec::from_iter(streams.iter().map(|loaded| &**loaded));
        streams.sort_unstable_by_key(|loaded| Self::rank(loaded));
        streams.dedup_by_key(|loaded| Self::rank(loaded));
        Self(streams.into_iter().map(|loaded| (loaded, loaded.lock())).collect())
    }

    /// A stream that was evicted and loaded again may be among them twice.
    fn rank(loaded: &Loaded) -> (StreamId, *const Loaded) {
        (loaded.id, loaded)
    }

    pub(crate) fn state(&mut self, loaded: &Loaded) -> &mut StreamState {
        let index = self.0.binary_search_by_key(&Self::rank(loaded), |(it, _)| Self::rank(it));
        &mut self.0[index.expect("it is among those that are locked")].1
    }
}

impl StreamState {
    pub(crate) fn partition(&mut self, partition: Partition) -> Option<&mut PartitionState> {
        self.partitions.get_mut(partition.0 as usize)?.as_mut()
    }

    /// The partition, unless the directory has to be asked first.
    pub(crate) fn serving<'a>(
        &'a mut self,
        loaded: &'a Arc<Loaded>,
        partition: Partition,
        now: Timestamp,
    ) -> Option<Serving<'a>> {
        let partition = self.partitions.get_mut(partition.0 as usize)?.as_mut()?;
        if self.status != Status::Serving || partition.leaving || self.deadline.has_passed(now) {
            return None;
        }
        self.used = true;
        Some(Serving { loaded, partition, deadline: &mut self.deadline, now })
    }

    /// Takes the stream out of service, and sends those who wait on it back to the directory.
    pub(crate) fn retire(&mut self) {
        if self.status == Status::Serving {
            self.status = Status::Retired;
        }
        self.partitions.iter_mut().flatten().for_each(PartitionState::wake_all);
    }
}
