//! The memtable's accounts: which partitions have changed, and when a checkpoint is due.
//! The batches themselves lie with their partitions.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use pico_meta::PartitionId;
use pico_metrics::METRICS;
use pico_record::{Offset, Partition, StreamName, WalPosition};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout, timeout_at};

use super::room::{Reservation, Room, Taken};
use super::{Hold, Holds, Logged};
use crate::config::Config;
use crate::error::Error;
use crate::hottest::Hottest;
use crate::state::{Entry, Loaded, Locked, Signal, StreamState};
use crate::stores::Stores;
use crate::watchers::Index;

/// A survivor must load and commit each changed partition before it can serve any, so where there
/// can be one, checkpoints keep their number down. The age keeps that to one checkpoint a second.
const FAILOVER_PARTITIONS: usize = 5000;
const FAILOVER_AGE: Duration = Duration::from_secs(1);

/// However short a stream's `max.compaction.lag.ms`, it brings on checkpoints no more often than this.
const CLEANING_AGE_MIN: Duration = Duration::from_secs(5);

pub(crate) struct Memtable {
    room: Room,
    limits: Limits,
    current: Mutex<Current>,
    changed: Notify,
}

/// What each durable WAL batch changes.
struct Current {
    generation: Generation,
    hottest: Hottest,
    holds: Holds,
}

struct Limits {
    size_bytes: usize,
    partitions: usize,
    /// With this many, the age limit falls to [`FAILOVER_AGE`].
    partitions_in_time: usize,
    wal_batches: u64,
    age: Duration,
}

/// All that became durable between two checkpoints.
#[derive(Default)]
pub(crate) struct Generation {
    pub(crate) dirty: Vec<(Arc<Loaded>, Partition)>,
    /// Those that were there at its end. It may have their prepared entries, and lack their real ones.
    pub(crate) holds: Holds,
    /// The position after its last WAL batch, if it has one.
    pub(crate) position: Option<WalPosition>,
    reserved: Taken,
    /// Of the entries that take room in the WAL alone.
    encoded_bytes: usize,
    wal_batches: u64,
    since: Option<Instant>,
    /// The least `max.compaction.lag.ms` among its streams. Only what was checkpointed can be cleaned.
    cleaning_lag: Option<Duration>,
    demanded: bool,
    done: Signal,
}

impl Memtable {
    pub(crate) fn new(config: &Config, stores: &Stores, step_max_bytes: usize) -> Self {
        let room = Room::new(config.memtable_max_bytes);
        let limits = Limits {
            size_bytes: config
                .checkpoint_bytes
                .min(step_max_bytes)
                .min(room.max_bytes / 5 * 2)
                .max(1),
            partitions: config.checkpoint_partitions,
            partitions_in_time: if stores.meta.is_exclusive() {
                usize::MAX
            } else {
                FAILOVER_PARTITIONS
            },
            wal_batches: stores.tuning.replay_max_batches,
            age: config.checkpoint_interval,
        };
        let current = Mutex::new(Current {
            generation: Generation::default(),
            hottest: Hottest::new(),
            holds: Holds::default(),
        });
        Self { room, limits, current, changed: Notify::new() }
    }

    /// The streams that took most records of late, with their rates.
    pub(crate) fn hottest(&self) -> Vec<(StreamName, f64)> {
        self.current.lock().hottest.rates()
    }

    /// Waits for room.
    pub(crate) async fn reserve(
        &self,
        size_bytes: usize,
        patience: Duration,
    ) -> Result<Reservation<'_>, Error> {
        let needed = self.room.needed(size_bytes);
        if let Some(room) = self.room.try_take(needed) {
            return Ok(room);
        }
        // What is in the way may be too little to make a checkpoint due by itself.
        if needed.size_bytes > self.room.large_max_bytes - self.limits.size_bytes {
            self.demand_checkpoint();
        }
        match timeout(patience, self.room.take(needed)).await {
            Ok(room) => room.map_err(|_| Error::stopping()),
            Err(_) => Err(Error::Unavailable(
                "the memtable is full, because checkpoints are failing or cannot keep up"
                    .to_owned(),
            )),
        }
    }

    /// Refuses all further entries.
    pub(crate) fn close(&self) {
        self.room.close();
    }

    /// Gives back room that was kept for an entry which is not to be.
    pub(crate) fn give_back(&self, reserved_bytes: usize) {
        self.room.give_back(self.room.kept(reserved_bytes));
    }

    /// Notes a hold, before its entries are logged. None is added once this is closed.
    pub(crate) fn add_hold(&self) -> Result<Hold, Error> {
        let holds = &mut self.current.lock().holds;
        if self.room.is_closed() { Err(Error::stopping()) } else { Ok(holds.add()) }
    }

    pub(crate) fn end_hold(&self, hold: &Hold, written: Vec<(Arc<Loaded>, Partition)>) {
        self.current.lock().holds.remove(hold);
        let _ = hold.set(written);
    }

    pub(crate) fn holds(&self) -> Holds {
        self.current.lock().holds.clone()
    }

    /// Makes the entries of a durable WAL batch readable, and tells `grown` the offsets that each makes stable.
    pub(crate) fn commit(
        &self,
        position: WalPosition,
        entries: Vec<Logged>,
        watchers: &Index,
        mut grown: impl FnMut(&StreamName, PartitionId, Range<Offset>),
    ) {
        let Current { generation: current, hottest, .. } = &mut *self.current.lock();
        let age = self.age_limit(current);
        let (mut all_records, mut all_bytes) = (0, 0);
        hottest.tick();
        let mut apply = |loaded: &Arc<Loaded>, state: &mut StreamState, entry: Entry| {
            let id = entry.id;
            let partition =
                state.partition(id.partition).expect("a partition with entries in flight stays");
            let (records, stable) =
                (entry.next - partition.durable.next, partition.durable.stable());
            (all_records, all_bytes) = (all_records + records, all_bytes + entry.batches.len());
            if records > 0 || entry.close.is_closed() {
                watchers.changed(&loaded.name, id.partition);
            }
            partition.commit(entry).expect("this node built these batches");
            grown(&loaded.name, id, stable..partition.durable.stable());
            if !std::mem::replace(&mut partition.listed, true) {
                let lag = loaded.settings.configs.cleaning().map(|cleaning| cleaning.max_lag);
                current.cleaning_lag = current.cleaning_lag.into_iter().chain(lag).min();
                current.dirty.push((loaded.clone(), id.partition));
            }
            hottest.count(&loaded.name, &mut state.tally, records);
        };
        for logged in entries {
            match logged {
                Logged::Partition { loaded, entry, reserved_bytes, .. } => {
                    apply(&loaded, &mut loaded.lock(), entry);
                    current.reserved += self.room.kept(reserved_bytes);
                }
                Logged::Together { streams, entries, reserved_bytes } => {
                    let mut locked = Locked::new(&streams);
                    streams
                        .iter()
                        .zip(entries)
                        .for_each(|(loaded, entry)| apply(loaded, locked.state(loaded), entry));
                    current.reserved += self.room.kept(reserved_bytes);
                }
                Logged::Encoded(bytes) => current.encoded_bytes += bytes.len(),
            }
        }
        METRICS.appended_records.inc_by(all_records);
        METRICS.appended_bytes.inc_by(all_bytes as u64);
        current.position = Some(position);
        current.wal_batches += 1;
        if current.since.is_none() || self.is_due(current) || self.age_limit(current) < age {
            current.since.get_or_insert_with(Instant::now);
            self.changed.notify_one();
        }
    }

    fn age_limit(&self, generation: &Generation) -> Duration {
        let is_many = generation.dirty.len() >= self.limits.partitions_in_time;
        let lag = generation.cleaning_lag.unwrap_or(Duration::MAX).max(CLEANING_AGE_MIN);
        self.limits.age.min(if is_many { FAILOVER_AGE } else { lag })
    }

    /// What it holds, and what it may.
    pub(crate) fn size_bytes(&self) -> (usize, usize) {
        (self.room.taken_bytes(), self.room.max_bytes)
    }

    /// Whether appends are waiting for room.
    pub(crate) fn is_full(&self) -> bool {
        self.room.is_full()
    }

    fn is_due(&self, generation: &Generation) -> bool {
        generation.demanded
            || generation.reserved.size_bytes + generation.encoded_bytes >= self.limits.size_bytes
            || generation.dirty.len() >= self.limits.partitions
            || generation.wal_batches >= self.limits.wal_batches
            // Someone is waiting for room, who has been given all that there is.
            || (generation.reserved.size_bytes > 0 && self.is_full())
    }

    /// Makes a checkpoint due. The signal fires when it is done.
    pub(crate) fn demand_checkpoint(&self) -> Signal {
        let current = &mut self.current.lock().generation;
        current.demanded = true;
        self.changed.notify_one();
        current.done.clone()
    }

    /// Waits until a checkpoint is due, and starts a new generation.
    pub(crate) async fn take_when_due(&self) -> Generation {
        loop {
            let due_at = {
                let Current { generation: current, holds, .. } = &mut *self.current.lock();
                let due_at =
                    current.since.and_then(|since| since.checked_add(self.age_limit(current)));
                if self.is_due(current) || due_at.is_some_and(|due_at| due_at <= Instant::now()) {
                    return Generation { holds: holds.clone(), ..std::mem::take(current) };
                }
                due_at
            };
            match due_at {
                Some(due_at) => drop(timeout_at(due_at, self.changed.notified()).await),
                None => self.changed.notified().await,
            }
        }
    }

    pub(crate) fn release(&self, saved: Generation) {
        self.room.give_back(saved.reserved);
        let _ = saved.done.set(());
    }
}
