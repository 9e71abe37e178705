//! This node's WAL and its memtable: where an entry goes once it is admitted, until a checkpoint.
//!
//! Locks are taken in this order, and none is held across I/O:
//!
//! - to log an entry: its stream, or several in order of id, then the WAL writer's queue;
//! - to make a batch readable: the links' queue, then the watchers, then the memtable, then each stream in turn.

mod holds;
mod memtable;
mod room;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::Bytes;
use pico_meta::{Closure, Decisions, PartitionId, Progress};
use pico_record::Partition;
use pico_wal::{Backend, Ticket, WalError, Writer};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

pub(crate) use self::holds::{Hold, Holds};
pub(crate) use self::memtable::Memtable;
pub(crate) use self::room::{ENTRY_OVERHEAD_BYTES, Reservation};
use crate::disk::Disk;
use crate::error::Error;
use crate::links::{self, Links};
use crate::member::Member;
use crate::state::{CatalogEntry, Entry, Loaded, Locked, PartitionState, Serving};
use crate::stores::Stores;
use crate::watchers::Watchers;

/// How long an entry that no one waits for is kept back, in the hope of company.
const LINGER: Duration = Duration::from_millis(100);

/// On a crowded node, a partition with this many active producers takes no new one.
const CROWDED_PRODUCERS_MAX: usize = 64;

pub(crate) struct Log {
    member: Arc<Member>,
    pub(crate) backend: Arc<dyn Backend>,
    pub(crate) writer: Writer<Logged>,
    pub(crate) memtable: Memtable,
    pub(crate) disk: Arc<Disk>,
    pub(crate) watchers: Arc<Watchers>,
    /// Gets permits for the weight of each producer that is new to its partition.
    pub(crate) new_producers: Semaphore,
    /// Whether the producers of partitions that cannot be evicted have taken all the memory for them.
    pub(crate) is_crowded: AtomicBool,
    /// A permit for each byte of large appends that may be in the WAL's queue, and how many there are.
    large_turns: (Arc<Semaphore>, usize),
}

/// An entry on its way through the WAL.
#[expect(clippy::large_enum_variant, reason = "the largest is the usual one")]
pub(crate) enum Logged {
    Partition {
        loaded: Arc<Loaded>,
        entry: Entry,
        /// What it has reserved in the memtable.
        reserved_bytes: usize,
        _turn: Option<OwnedSemaphorePermit>,
    },
    /// The entries of an atomic append, each with its stream. They share a batch, and become readable at once.
    Together { streams: Vec<Arc<Loaded>>, entries: Vec<Entry>, reserved_bytes: usize },
    /// Entries that only a replay reads: a [`CatalogEntry`], or those that are prepared.
    Encoded(Bytes),
}

impl pico_wal::Entry for Logged {
    fn size_bytes(&self) -> usize {
        match self {
            Self::Partition { entry, .. } => entry.size_bytes(),
            Self::Together { entries, .. } => entries.iter().map(Entry::size_bytes).sum(),
            Self::Encoded(bytes) => bytes.len(),
        }
    }

    fn encode(&self, out: &mut Vec<u8>) {
        match self {
            Self::Partition { entry, .. } => entry.encode(out),
            Self::Together { entries, .. } => entries.iter().for_each(|entry| entry.encode(out)),
            Self::Encoded(bytes) => out.extend_from_slice(bytes),
        }
    }
}

impl Log {
    pub(crate) fn new(member: &Arc<Member>, stores: &Stores, disk: Arc<Disk>) -> Arc<Self> {
        // Enough to keep the WAL busy: the batches in flight, and one that is filling.
        let large_bytes = (stores.tuning.batch_max_bytes * (stores.tuning.in_flight_max + 1))
            .min(member.config.memtable_max_bytes / 3)
            .clamp(1, u32::MAX as usize);
        let log = Arc::new(Self {
            member: member.clone(),
            backend: stores.wal.clone(),
            writer: Writer::new(stores.wal.clone(), member.epoch, stores.tuning)
                .repeating_slow_writes(member.config.node_timeout() / 4),
            memtable: Memtable::new(&member.config, stores, disk.step_max_bytes()),
            disk,
            watchers: Arc::default(),
            new_producers: Semaphore::new(0),
            is_crowded: AtomicBool::new(false),
            large_turns: (Arc::new(Semaphore::new(large_bytes)), large_bytes),
        });
        let ending = log.clone();
        member.tasks.on_end(move |reason| ending.end(reason));
        log
    }

    /// Writes batches, and makes each readable once it is durable.
    pub(crate) async fn run(self: Arc<Self>, links: Arc<Links>) -> Result<(), Error> {
        let member = &self.member;
        let on_durable = |position, entries| {
            let all = &member.cluster.state().subscriptions;
            links.noting(|growth| {
                let grown = |name: &_, id, offsets| links::note(growth, all, name, id, offsets);
                self.memtable.commit(position, entries, &self.watchers.lock(), grown);
            });
        };
        let mut encoded = (Progress::default(), Progress::default().encode());
        let progress = || {
            let progress = member.meta.commits.progress(member.epoch);
            if progress != encoded.0 {
                encoded = (progress, progress.encode());
            }
            // At level 1 the node that recovers this WAL may be one that cannot read evidence.
            (member.format_level() >= 2).then(|| encoded.1.clone())
        };
        Err(self.writer.run(progress, on_durable).await.into())
    }

    /// Fails if new records of this size would leave a local disk without its reserve.
    pub(crate) fn check_room(&self, size_bytes: usize) -> Result<(), Error> {
        self.disk.admit(size_bytes, || self.memtable.size_bytes().0)
    }

    pub(crate) fn check_writable(&self) -> Result<(), Error> {
        let refusal = |cause| Error::Unavailable(format!("the WAL cannot be written: {cause}"));
        self.writer.outage().map(refusal).map_or(Ok(()), Err)
    }

    /// Logs an encoded [`CatalogEntry`]. At format level 1 there are none.
    pub(crate) fn repeat_change(&self, entry: Bytes) -> Option<Ticket> {
        (self.member.format_level() >= 2).then(|| self.writer.submit(Logged::Encoded(entry)))
    }

    /// Likewise, for a change that is answered at once. A new stream's first append then shares its write.
    pub(crate) fn repeat_change_in_passing(&self, entry: Bytes) {
        if self.member.format_level() >= 2 {
            self.writer.submit_in_passing(Logged::Encoded(entry), LINGER);
        }
    }

    /// Logs decisions that the catalog has. What is logged later is durable only with them.
    pub(crate) fn repeat_decisions(&self, decisions: &Decisions) -> Ticket {
        self.writer.submit(Logged::Encoded(CatalogEntry::encode_decisions(decisions)))
    }

    /// Admits the entries of an atomic append, each for the stream at its index, and hands them to the WAL.
    pub(crate) fn log_together(
        &self,
        locked: &mut Locked<'_>,
        streams: &[Arc<Loaded>],
        entries: Vec<Entry>,
        reserved_bytes: usize,
    ) -> Ticket {
        const STAYS: &str = "a partition stays while it is locked or held";
        let partitions = Vec::from_iter(entries.iter().map(|entry| entry.id.partition));
        for (loaded, entry) in streams.iter().zip(&entries) {
            self.admit(locked.state(loaded).partition(entry.id.partition).expect(STAYS), entry);
        }
        let ticket = self.writer.submit(Logged::Together {
            streams: streams.to_vec(),
            entries,
            reserved_bytes,
        });
        for (loaded, index) in streams.iter().zip(partitions) {
            locked.state(loaded).partition(index).expect(STAYS).ticket = Some(ticket.clone());
        }
        ticket
    }

    /// How many active producers a partition may have.
    pub(crate) fn producers_max(&self) -> usize {
        let max = self.member.config.producers_max;
        if self.is_crowded.load(Ordering::Relaxed) { max.min(CROWDED_PRODUCERS_MAX) } else { max }
    }

    fn admit(&self, partition: &mut PartitionState, entry: &Entry) {
        let known = partition.producers.weight();
        partition.admit(entry);
        self.new_producers.add_permits(partition.producers.weight() - known);
    }

    /// Has a large append wait before it joins the WAL's queue, so that a small one finds few bytes ahead of it there.
    pub(crate) async fn take_turn(&self, room: &mut Reservation<'_>) -> Result<(), Error> {
        let (turns, max_bytes) = &self.large_turns;
        let turn = turns.clone().acquire_many_owned(room.size_bytes().min(*max_bytes) as u32);
        room.turn = self.member.tasks.in_time("the WAL", turn).await?.ok();
        Ok(())
    }

    /// Whether appends are waiting, for room or for a turn.
    pub(crate) fn is_backed_up(&self) -> bool {
        self.memtable.is_full() || self.large_turns.0.available_permits() == 0
    }

    /// Waits for room for an entry, unless it could not be stored anyway.
    pub(crate) async fn reserve(&self, size_bytes: usize) -> Result<Reservation<'_>, Error> {
        self.check_writable()?;
        if size_bytes > 0 {
            self.check_room(size_bytes)?;
        }
        self.memtable.reserve(size_bytes, self.member.config.request_timeout).await
    }

    /// Waits for the caller's own entry.
    pub(crate) async fn written(&self, ticket: Option<Ticket>) -> Result<(), Error> {
        let Some(ticket) = ticket else { return Ok(()) };
        match timeout(self.member.config.request_timeout, ticket.durable()).await {
            Ok(durable) => durable.map_err(Error::of_ticket),
            Err(_) => {
                let cause = self.writer.outage();
                Err(Error::Unsettled(
                    cause.unwrap_or_else(|| "the WAL is taking too long".to_owned()),
                ))
            }
        }
    }

    /// Waits for other callers' entries, on which an answer rests.
    pub(crate) async fn durable(&self, ticket: Option<Ticket>) -> Result<(), Error> {
        self.written(ticket).await.map_err(|error| match error {
            Error::Unsettled(cause) | Error::WalFailed(cause) => Error::Unavailable(cause),
            error => error,
        })
    }

    /// Waits until every entry that has joined the WAL is durable.
    pub(crate) async fn flush(&self) -> Result<(), Error> {
        match self.writer.last_ticket() {
            Some(ticket) => Ok(ticket.durable().await?),
            None => Ok(()),
        }
    }

    /// Takes no more entries, and acknowledges none of those in flight.
    pub(crate) fn end(&self, reason: &Error) {
        self.writer.end(WalError::Transient(reason.to_string()));
        self.memtable.close();
    }
}

impl Serving<'_> {
    /// The partition's next entry, which as yet changes nothing.
    pub(crate) fn next_entry(&self, partition: Partition) -> Entry {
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
            begins: None,
            prepared: None,
            is_snapshot: false,
            batches: Bytes::new(),
        }
    }

    /// Admits an entry and hands it to the WAL. From here nothing can take it back.
    pub(crate) fn log(
        &mut self,
        log: &Log,
        entry: Entry,
        mut room: Option<Reservation<'_>>,
    ) -> Ticket {
        log.admit(self.partition, &entry);
        let renews = entry.deadline.is_some();
        let ticket = log.writer.submit(Logged::Partition {
            loaded: self.loaded.clone(),
            entry,
            _turn: room.as_mut().and_then(|room| room.turn.take()),
            reserved_bytes: room.map_or(0, Reservation::keep),
        });
        if renews {
            self.deadline.ticket = Some(ticket.clone());
        }
        self.partition.ticket.insert(ticket).clone()
    }

    /// Renews an idle TTL for a reader, who must wait for the ticket before answering. These
    /// entries reserve no memory: a stream makes at most one a second.
    pub(crate) fn renew(&mut self, log: &Log, partition: Partition) -> Option<Ticket> {
        if let Some(deadline) = self.deadline.renew(self.loaded.settings.expiry, self.now) {
            self.log(log, Entry { deadline: Some(deadline), ..self.next_entry(partition) }, None);
        }
        self.deadline.ticket.clone()
    }
}
