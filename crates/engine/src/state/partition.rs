//! One partition, at three stages: what was admitted, what is durable, and what the catalog has.
//!
//! Appends are decided against the first. Readers and answers see only the second.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use pico_meta::{Head, LoadedPartition};
use pico_object::Aborted;
use pico_record::{Batch, Malformed, Offset, StoredBatch, StreamEpoch, Timestamp, Version};
use pico_wal::Ticket;
use tokio::sync::SetOnce;

use super::Entry;
use super::Producers;

/// This many producers take no more memory than a partition.
pub(crate) const PRODUCERS_PER_PARTITION: usize = 2;

/// Fires once. A partition only has one while someone waits.
pub(crate) type Signal = Arc<SetOnce<()>>;

#[derive(Debug)]
pub(crate) struct PartitionState {
    pub(crate) epoch: StreamEpoch,
    /// With every entry that has joined the WAL.
    pub(crate) pending: Head,
    pub(crate) producers: Producers,
    /// Of the last entry, until that is durable.
    pub(crate) ticket: Option<Ticket>,
    pub(crate) durable: Head,
    /// The durable batches from `saved.next` on: this partition's share of the memtable.
    pub(crate) batches: VecDeque<StoredBatch>,
    /// The transactions whose abort markers are among `batches`.
    pub(crate) aborted: Aborted,
    /// The producers whose transactions are being looked up, so that they can begin here.
    pub(crate) entering: Vec<(u64, Weak<()>)>,
    /// While an atomic append that is prepared here awaits its decision, all other requests wait for this.
    pub(crate) hold: Option<Signal>,
    pub(crate) unsaved_deadline: Option<Timestamp>,
    pub(crate) saved: Saved,
    /// Whether the next checkpoint knows that it has changed.
    pub(crate) listed: bool,
    /// It takes no more requests, and goes once it is saved.
    pub(crate) leaving: bool,
    /// Readers at the tail.
    pub(crate) on_durable: Option<Signal>,
    /// Appends that arrived ahead of their producer's earlier ones.
    pub(crate) on_admitted: Option<Signal>,
}

/// What the catalog has.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Saved {
    pub(crate) version: Version,
    pub(crate) start: Offset,
    pub(crate) next: Offset,
    /// The extents below this have all their aborted ranges.
    pub(crate) stable: Offset,
    pub(crate) appended: Timestamp,
    pub(crate) closed: bool,
}

impl From<&Head> for Saved {
    fn from(head: &Head) -> Self {
        Self {
            version: head.version,
            start: head.start,
            next: head.next,
            stable: head.stable(),
            appended: head.appended,
            closed: head.closed.is_closed(),
        }
    }
}

impl PartitionState {
    pub(crate) fn new(stored: LoadedPartition, epoch: StreamEpoch) -> Result<Self, Malformed> {
        Ok(Self {
            epoch,
            producers: Producers::decode(stored.producers)?,
            saved: Saved::from(&stored.head),
            pending: stored.head.clone(),
            durable: stored.head,
            ticket: None,
            batches: VecDeque::new(),
            aborted: Aborted::default(),
            entering: Vec::new(),
            hold: None,
            unsaved_deadline: None,
            listed: false,
            leaving: false,
            on_durable: None,
            on_admitted: None,
        })
    }

    /// For how many partitions it counts, against the bound on those that are loaded.
    pub(crate) fn weight(&self) -> usize {
        1 + self.producers.weight() / PRODUCERS_PER_PARTITION
    }

    /// An entry has joined the WAL.
    pub(crate) fn admit(&mut self, entry: &Entry) {
        assert_eq!(entry.version, self.pending.version + 1, "entries are admitted in order");
        debug_assert!(entry.next >= self.pending.next, "a partition's end never moves back");
        entry.advance(&mut self.pending);
        if self.producers.record(entry, self.durable.version) {
            fire(&mut self.on_admitted);
        }
    }

    /// An entry that was admitted is durable.
    pub(crate) fn commit(&mut self, entry: Entry) -> Result<(), Malformed> {
        assert_eq!(entry.version, self.durable.version + 1, "entries become durable in order");
        assert!(entry.version <= self.pending.version, "only an admitted entry becomes durable");
        if let Some((index, true)) = entry.ending(&self.durable) {
            let open = self.durable.open[index];
            self.aborted.extend([(open.producer, open.first..self.durable.next)]);
        }
        entry.advance(&mut self.durable);
        if self.durable.version == self.pending.version {
            self.ticket = None;
        }
        self.unsaved_deadline = self.unsaved_deadline.max(entry.deadline);
        let mut bytes = entry.batches;
        while !bytes.is_empty() {
            let batch = Batch::split_from(&mut bytes)?;
            self.batches.push_back(StoredBatch { appended: entry.time, batch });
        }
        fire(&mut self.on_durable);
        Ok(())
    }

    /// The catalog has caught up with `head`.
    pub(crate) fn mark_saved(&mut self, head: &Head) {
        assert!(head.version <= self.durable.version, "the catalog holds only what is durable");
        self.saved = Saved { closed: self.saved.closed || head.closed.is_closed(), ..head.into() };
        self.batches.drain(..self.index_of(head.next));
        self.batches.shrink_to_fit();
        self.aborted.retain(|offsets| offsets.end >= head.next);
    }

    /// The index in `batches` of the first that ends after `offset`.
    pub(crate) fn index_of(&self, offset: Offset) -> usize {
        self.batches.partition_point(|stored| stored.batch.end() <= offset)
    }

    /// Whether the catalog has all of it, so that nothing is lost by forgetting it.
    pub(crate) fn is_clean(&self) -> bool {
        self.saved.version == self.pending.version && self.hold.is_none()
    }

    pub(crate) fn has_readers(&self) -> bool {
        self.on_durable.as_ref().is_some_and(|signal| Arc::strong_count(signal) > 1)
    }

    pub(crate) fn release_hold(&mut self) {
        fire(&mut self.hold);
    }

    pub(crate) fn wake_all(&mut self) {
        fire(&mut self.on_durable);
        fire(&mut self.on_admitted);
    }
}

fn fire(signal: &mut Option<Signal>) {
    if let Some(signal) = signal.take() {
        let _ = signal.set(());
    }
}
