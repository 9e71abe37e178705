//! The write path. Under the stream's lock, [`admit`] decides an append and its [`Entry`] joins the
//! WAL. From there nothing can take it back, a cancelled request included.

mod admit;
mod append;
mod entry;
mod limits;
mod submit;

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use pico_meta::outbox::Mark;
use pico_meta::{Closure, PartitionId};
use pico_record::{BatchBuilder, Offset, Partition, Record, Timestamp};
use pico_wal::Ticket;

pub(crate) use self::entry::Entry;
pub use self::limits::Limits;
pub use self::submit::Submitted;
use crate::shared::Shared;
use crate::state::{Loaded, Serving};

/// One atomic write: records, a close, or both. Start from [`Append::of`] or `Append::default()`.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Append {
    pub partition: Partition,
    pub records: BatchBuilder,
    /// Closes the stream for good, after the records.
    pub close: bool,
    /// Makes a retry safe.
    pub producer: Option<ProducerTag>,
    /// Appends only if the partition ends here, counting appends in flight.
    pub expect_next: Option<Offset>,
    /// Appends only if this sorts after the last one given, by its bytes.
    pub writer_seq: Option<Bytes>,
    /// Appends only if the partition's outbox mark is the start of this, and moves it to the end.
    pub(crate) outbox_rows: Option<Range<Mark>>,
}

impl Append {
    pub const MAX_RECORDS: u64 = 1_000_000;
    /// Of a producer's id, and of a writer's sequence token.
    pub const MAX_TOKEN_BYTES: usize = 512;

    pub fn of<'a>(records: impl IntoIterator<Item = Record<'a>>) -> Self {
        Self { records: records.into_iter().collect(), ..Self::default() }
    }
}

/// Identifies one request of an idempotent producer. `seq` counts requests, from 0 in each epoch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ProducerTag {
    pub id: Arc<str>,
    pub epoch: u64,
    pub seq: u64,
}

/// A durable append.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Appended {
    /// The first record's offset and the records' timestamp, if this request wrote any.
    pub written: Option<(Offset, Timestamp)>,
    /// The offset after the append. For a duplicate that is no longer remembered, the end.
    pub next: Offset,
    pub closed: bool,
    pub duplicate: bool,
    /// The highest sequence number that the request's producer has used.
    pub producer_seq: Option<u64>,
}

/// An entry on its way through the WAL.
pub(crate) struct Logged {
    pub(crate) loaded: Arc<Loaded>,
    pub(crate) entry: Entry,
    /// What it has reserved in the memtable.
    pub(crate) reserved_bytes: usize,
}

impl pico_wal::Entry for Logged {
    fn size_bytes(&self) -> usize {
        self.entry.size_bytes()
    }

    fn encode(&self, out: &mut Vec<u8>) {
        self.entry.encode(out);
    }
}

impl Serving<'_> {
    /// The partition's next entry, which as yet changes nothing.
    fn next_entry(&self, partition: Partition) -> Entry {
        let head = &self.partition.pending;
        Entry {
            id: PartitionId { stream: self.loaded.id, partition },
            epoch: self.partition.epoch,
            version: head.version + 1,
            time: self.now.max(head.appended),
            next: head.next,
            close: Closure::Open,
            start: None,
            deadline: None,
            producer: None,
            writer_seq: None,
            outbox_mark: None,
            batches: Bytes::new(),
        }
    }

    fn log(&mut self, shared: &Shared, entry: Entry, reserved_bytes: usize) -> Ticket {
        self.partition.admit(&entry);
        let renews = entry.deadline.is_some();
        let ticket =
            shared.wal.submit(Logged { loaded: self.loaded.clone(), entry, reserved_bytes });
        if renews {
            self.deadline.ticket = Some(ticket.clone());
        }
        self.partition.ticket.insert(ticket).clone()
    }

    /// Renews an idle TTL for a reader, who must wait for the ticket before answering. These
    /// entries reserve no memory: a stream makes at most one a second.
    pub(crate) fn renew(&mut self, shared: &Shared, partition: Partition) -> Option<Ticket> {
        if let Some(deadline) = self.deadline.renew(self.loaded.settings.expiry, self.now) {
            self.log(shared, Entry { deadline: Some(deadline), ..self.next_entry(partition) }, 0);
        }
        self.deadline.ticket.clone()
    }
}
