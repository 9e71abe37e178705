//! A page of a partition's batches, and how it is filled.

use pico_object::Aborted;
use pico_record::{Batch, Offset, StoredRecord, StreamName};
use pico_runtime::Charge;

use super::Tail;
use super::charging::COPIES;
use crate::error::{Error, bad_batch};
use crate::state::PartitionState;

/// A page ends once it has passed over this much that was aborted, even if it has no record yet.
const SKIPPED_MAX_BYTES: usize = 4 << 20;

/// What a reader sees of Kafka's transactions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum View {
    /// The records below the stable offset that were not aborted.
    Committed,
    /// Every batch below the stable offset. The reader drops the aborted ones.
    Stable,
    Whole,
}

impl View {
    pub fn end(self, tail: Tail) -> Offset {
        if self == Self::Whole { tail.next } else { tail.stable }
    }
}

/// Some of a partition's records, and how the partition stood when they were read.
#[derive(Clone, Debug)]
pub struct Page {
    name: StreamName,
    view: View,
    from: Offset,
    pub(super) next: Offset,
    /// Where its view ends, or where it was asked to.
    pub(super) end: Offset,
    tail: Tail,
    batches: Vec<Batch>,
    pub(super) size_bytes: usize,
    skipped_bytes: usize,
    /// Those of its batches that were aborted, and the ranges that the catalog's extents may lack.
    aborted: Aborted,
    /// The extents below this had all their aborted ranges when the read began.
    pub(super) settled_to: Offset,
    /// Whether it ends where it is, for want of memory.
    pub(super) is_cut: bool,
    charge: Charge,
}

impl Page {
    /// An empty page, which will not go past `until`.
    pub(super) fn new(
        name: StreamName,
        view: View,
        partition: &PartitionState,
        from: Offset,
        until: Offset,
    ) -> Self {
        let (mut tail, saved) = (Tail::from(&partition.durable), partition.saved);
        let end = view.end(tail).max(from);
        if view == View::Committed {
            tail.next = end;
        }
        let unsaved = partition.aborted.iter().filter(|(_, offsets)| offsets.start < saved.next);
        let aborted = if from < saved.next { unsaved.collect() } else { Aborted::default() };
        let (batches, settled_to) = (Vec::new(), saved.stable);
        Self {
            name,
            view,
            from,
            next: from,
            end: end.min(until).max(from),
            tail,
            batches,
            size_bytes: 0,
            skipped_bytes: 0,
            aborted,
            settled_to,
            is_cut: false,
            charge: Charge::default(),
        }
    }

    /// Where it begins.
    pub fn from(&self) -> Offset {
        self.from
    }

    /// Where the next page begins.
    pub fn next(&self) -> Offset {
        self.next
    }

    /// While a Kafka transaction is open, its `next` is where reads end for now.
    pub fn tail(&self) -> Tail {
        self.tail
    }

    /// Whether it covers no offset. One that does may still have no record, on a compacted partition or one that has
    /// had transactions.
    pub fn is_empty(&self) -> bool {
        self.from == self.next
    }

    pub(super) fn is_last(&self) -> bool {
        self.next >= self.end
    }

    /// About what its records take.
    pub fn size_bytes(&self) -> usize {
        self.batches.iter().map(|batch| batch.as_bytes().len()).sum()
    }

    /// The first may begin before [`from`](Self::from).
    pub fn batches(&self) -> &[Batch] {
        &self.batches
    }

    /// Where the transaction of one of its batches began, if that was aborted.
    #[doc(hidden)]
    pub fn aborted_since(&self, batch: &Batch) -> Option<Offset> {
        self.aborted.covering(batch)
    }

    pub fn records(&self) -> impl Iterator<Item = Result<StoredRecord<'_>, Error>> {
        let records = self.batches.iter().flat_map(|batch| batch.records(self.from));
        let records =
            records.take_while(|record| !record.as_ref().is_ok_and(|it| it.offset >= self.end));
        records.map(|record| record.map_err(|reason| bad_batch(&self.name, reason)))
    }

    /// The page is complete, and keeps what it needs of the room that was taken to read it.
    pub(super) fn charged(self, mut charge: Charge) -> Self {
        charge.settle(COPIES * self.size_bytes());
        Self { charge, ..self }
    }

    /// Lets go of its records, and keeps their room.
    #[doc(hidden)]
    pub fn into_charge(self) -> Charge {
        self.charge
    }

    /// The same page, with none of its records.
    pub(super) fn emptied(self) -> Self {
        Self { next: self.from, batches: Vec::new(), size_bytes: 0, is_cut: true, ..self }
    }

    pub(super) fn wants_more(&self, max_bytes: usize) -> bool {
        !self.is_last()
            && !self.is_cut
            && self.size_bytes < max_bytes.max(1)
            && self.skipped_bytes < SKIPPED_MAX_BYTES
    }

    /// Adds the next batch, given the aborted ranges of the place that it comes from.
    pub(super) fn push(&mut self, batch: Batch, aborted: &Aborted) {
        // Cleaning may have left nothing between the page and the end of its view.
        let batch = if batch.start() >= self.end { Batch::gap(self.end) } else { batch };
        self.next = batch.end().min(self.end);
        if let Some(producer) = batch.transactional_producer() {
            let since = aborted.covering(&batch).or_else(|| self.aborted.covering(&batch));
            if self.view == View::Committed && (since.is_some() || batch.is_marker()) {
                self.skipped_bytes += batch.as_bytes().len();
                return;
            }
            self.aborted.extend(since.map(|since| (producer, since..batch.end())));
        }
        // Some Kafka clients stall on a batch with no records, so only the last is ever such a one.
        self.batches.pop_if(|last| last.count() == 0);
        // Neither that nor a batch that the reader enters part way may use up the page.
        if batch.start() >= self.from && batch.count() > 0 {
            self.size_bytes += batch.as_bytes().len();
        }
        self.batches.push(batch);
    }

    /// Puts before this page the records of the one that ends where it begins, from `from` on.
    pub(super) fn after(mut self, earlier: Self, from: Offset) -> Self {
        let mut batches = earlier.batches;
        batches.retain(|batch| batch.end() > from && batch.count() > 0);
        // Both may have the batch in which they meet.
        let covered = batches.last().map_or(Offset(0), Batch::end);
        batches.extend(self.batches.drain(..).filter(|batch| batch.end() > covered));
        Self { from, batches, ..self }
    }

    /// Decompresses its batches, and lets go of those that no longer fit.
    pub(super) fn inflated(mut self, max_bytes: usize) -> Result<Self, Error> {
        let next = self.next;
        (self.next, self.size_bytes, self.skipped_bytes, self.is_cut) = (self.from, 0, 0, false);
        for batch in std::mem::take(&mut self.batches) {
            if !self.wants_more(max_bytes) {
                return Ok(self);
            }
            self.push(
                batch.inflated().map_err(|reason| bad_batch(&self.name, reason))?,
                &Aborted::default(),
            );
        }
        Ok(Self { next, ..self })
    }

    /// Adds batches from the memtable, and returns whether more are wanted from the bucket.
    pub(super) fn fill(&mut self, partition: &PartitionState, max_bytes: usize) -> bool {
        if self.next >= partition.saved.next {
            for stored in partition.batches.range(partition.index_of(self.next)..) {
                if !self.wants_more(max_bytes) {
                    break;
                }
                self.push(stored.batch.clone(), &partition.aborted);
            }
            return false;
        }
        self.wants_more(max_bytes)
    }
}
