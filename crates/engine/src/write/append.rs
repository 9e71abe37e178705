//! Appending and trimming: the waiting and the I/O around [`admit`].
//!
//! Every answer, a refusal included, waits until the state that it rests on is durable.

use std::time::Duration;

use pico_record::{NewBatches, Offset, Partition};
use pico_wal::Ticket;
use tokio::time::{Instant, timeout, timeout_at};

use super::Entry;
use super::admit::{Admission, admit};
use crate::durability::Reservation;
use crate::state::{Crowd, Serving, Signal};
use crate::{Append, Appended, Error, Rejection, Stream, directory};

/// A producer's request that overtook its predecessors waits for them for this long…
const REORDER_WAIT: Duration = Duration::from_secs(1);
/// …if no more than this many are missing.
const REORDER_MAX_REQUESTS: u64 = 1024;

/// The answer to an append, which may be given once its ticket is durable.
pub(super) struct Decision {
    pub(super) answer: Result<Appended, Rejection>,
    ticket: Option<Ticket>,
    wrote: bool,
}

enum Attempt {
    Decided(Decision),
    Early(Signal),
}

impl Stream {
    /// Appends atomically, and returns once that is durable.
    pub async fn append(&self, mut request: Append) -> Result<Appended, Error> {
        check(&request)?;
        let mut batches = std::mem::take(&mut request.records).finish(self.shared.now());
        self.shared.config.limits.check_records(&batches, self.settings())?;
        let mut patience = None;
        let decision = loop {
            let room = self.reserve(batches.memory_bytes()).await?;
            let may_wait = patience.is_none_or(|until| Instant::now() < until);
            let attempt = |serving: Serving<'_>| {
                self.attempt(serving, &request, &mut batches, room, may_wait)
            };
            match self.with_partition(request.partition, attempt).await?? {
                Attempt::Decided(decision) => break decision,
                Attempt::Early(signal) => {
                    let until = *patience.get_or_insert_with(|| Instant::now() + REORDER_WAIT);
                    let _ = timeout_at(until, signal.wait()).await;
                }
            }
        };
        let appended = self.conclude(decision).await?;
        if request.close && appended.closed {
            Box::pin(directory::mark_closed(self, request.partition)).await?;
        }
        Ok(appended)
    }

    pub(super) async fn conclude(&self, decision: Decision) -> Result<Appended, Error> {
        let Decision { answer, ticket, wrote } = decision;
        if wrote {
            self.written(ticket).await?
        } else {
            self.settled(ticket).await?
        }
        // A successor may have taken the very append whose absence is the reason for a refusal.
        answer.map_err(|rejection| self.shared.lease.check().err().unwrap_or(rejection.into()))
    }

    fn attempt(
        &self,
        serving: Serving<'_>,
        request: &Append,
        batches: &mut NewBatches,
        room: Reservation<'_>,
        may_wait: bool,
    ) -> Result<Attempt, Error> {
        if request.close && serving.loaded.settings.partitions > 1 {
            return Err(Error::Invalid(
                "a stream with several partitions cannot be closed".to_owned(),
            ));
        }
        let partition = &mut *serving.partition;
        let crowd = Crowd { max: self.shared.config.producers_max, now: serving.now };
        let verdict = request.producer.as_ref().map(|tag| partition.producers.judge(tag, crowd));
        Ok(match admit(&partition.pending, verdict, request, batches.count() > 0) {
            Err(rejection) if may_wait && is_slightly_early(rejection, request) => {
                Attempt::Early(partition.on_admitted.get_or_insert_default().clone())
            }
            admission => {
                Attempt::Decided(self.carry_out(serving, admission, request, batches, room))
            }
        })
    }

    /// Logs an append, if it was admitted.
    pub(super) fn carry_out(
        &self,
        mut serving: Serving<'_>,
        admission: Result<Admission, Rejection>,
        request: &Append,
        batches: &mut NewBatches,
        room: Reservation<'_>,
    ) -> Decision {
        let without_writing =
            |answer| Decision { answer, ticket: serving.partition.ticket.clone(), wrote: false };
        match admission {
            Ok(Admission::Write) => {}
            Ok(Admission::Done(appended)) => return without_writing(Ok(appended)),
            Err(rejection) => return without_writing(Err(rejection)),
        }
        let (blank, has_records) = (serving.next_entry(request.partition), batches.count() > 0);
        let (start, stamped) = (blank.next, batches.timestamp().unwrap_or(serving.now));
        let time = stamped.max(serving.partition.pending.appended);
        let entry = Entry {
            time,
            next: start + batches.count(),
            close: Entry::closure(request.close, request.producer.is_some()),
            deadline: serving.deadline.renew(serving.loaded.settings.expiry, serving.now),
            producer: request.producer.clone(),
            // A copy, since the original may pin the buffer of a whole request.
            writer_seq: request.writer_seq.as_deref().map(bytes::Bytes::copy_from_slice),
            outbox_mark: request.outbox_rows.as_ref().map(|rows| rows.end),
            batches: std::mem::take(batches).assign(start, time, blank.epoch),
            ..blank
        };
        let appended = Appended {
            written: has_records.then_some((start, time)),
            next: entry.next,
            closed: request.close,
            duplicate: false,
            producer_seq: request.producer.as_ref().map(|tag| tag.seq),
        };
        let ticket = serving.log(&self.shared, entry, room.keep());
        Decision { answer: Ok(appended), ticket: Some(ticket), wrote: true }
    }

    /// Discards the records below `before`, or all of them, and returns the resulting start.
    pub async fn trim(&self, partition: Partition, before: Offset) -> Result<Offset, Error> {
        let room = self.reserve(0).await?;
        let trim = |mut serving: Serving<'_>| {
            let start = before.min(serving.partition.pending.next);
            // If nothing is written, nothing proves that the end is still there.
            if start < before {
                self.shared.lease.check()?;
            }
            if start > serving.partition.pending.start {
                let entry = Entry { start: Some(start), ..serving.next_entry(partition) };
                serving.log(&self.shared, entry, room.keep());
            }
            Ok::<_, Error>((serving.partition.pending.start, serving.partition.ticket.clone()))
        };
        let (start, ticket) = self.with_partition(partition, trim).await??;
        self.written(ticket).await.map(|()| start)
    }

    pub(super) async fn reserve(&self, size_bytes: usize) -> Result<Reservation<'_>, Error> {
        if let Some(cause) = self.shared.wal.outage() {
            return Err(Error::Unavailable(format!("the WAL cannot be written: {cause}")));
        }
        if size_bytes > 0 {
            self.shared.check_room(size_bytes)?;
        }
        self.shared.memtable.reserve(size_bytes, self.shared.config.request_timeout).await
    }

    /// Waits for the caller's own entry.
    async fn written(&self, ticket: Option<Ticket>) -> Result<(), Error> {
        let Some(ticket) = ticket else { return Ok(()) };
        match timeout(self.shared.config.request_timeout, ticket.durable()).await {
            Ok(durable) => durable.map_err(Error::of_ticket),
            Err(_) => {
                let cause = self.shared.wal.outage();
                Err(Error::Unsettled(
                    cause.unwrap_or_else(|| "the WAL is taking too long".to_owned()),
                ))
            }
        }
    }

    /// Waits for other callers' entries, on which an answer rests.
    pub(crate) async fn settled(&self, ticket: Option<Ticket>) -> Result<(), Error> {
        self.written(ticket).await.map_err(|error| match error {
            Error::Unsettled(cause) | Error::WalFailed(cause) => Error::Unavailable(cause),
            error => error,
        })
    }
}

fn is_slightly_early(rejection: Rejection, request: &Append) -> bool {
    match rejection {
        Rejection::Gap { expected, received } => received - expected <= REORDER_MAX_REQUESTS,
        Rejection::EpochNotAtZero => {
            request.producer.as_ref().is_some_and(|tag| tag.seq <= REORDER_MAX_REQUESTS)
        }
        _ => false,
    }
}

fn check(request: &Append) -> Result<(), Error> {
    const MAX: usize = Append::MAX_TOKEN_BYTES;
    let bad_id = |id: &str| id.is_empty() || id.len() > MAX || id.contains(char::is_control);
    if request.records.count() == 0 && !request.close {
        Err(Error::Invalid(
            "an append needs at least one record, unless it closes the stream".to_owned(),
        ))
    } else if request.producer.as_ref().is_some_and(|tag| bad_id(&tag.id)) {
        Err(Error::Invalid(format!(
            "a producer's id is 1 to {MAX} bytes, with no control characters"
        )))
    } else if request.writer_seq.as_ref().is_some_and(|token| token.len() > MAX) {
        Err(Error::Invalid(format!("a writer's sequence token has at most {MAX} bytes")))
    } else {
        Ok(())
    }
}
