//! Appending and trimming: the waiting and the I/O around [`admit`].
//!
//! Every answer, a refusal included, waits until the state that it rests on is durable.

use pico_meta::outbox::Mark;
use pico_record::{NewBatches, Offset, Partition};
use pico_wal::Ticket;

use super::Stream;
use super::overtaking::Patience;
use crate::error::{Error, Rejection};
use crate::log::Reservation;
use crate::request::{Append, Appended, check_closable};
use crate::state::{Admission, Entry, ProducerLimit, Serving, Signal, admit};

/// A body of no more than this is copied before it has room.
const UNRESERVED_MAX_BYTES: usize = 16 << 10;

/// From [`Stream::room_for`].
#[doc(hidden)]
pub struct Room<'a>(Option<Reservation<'a>>);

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
    pub async fn append(&self, request: Append) -> Result<Appended, Error> {
        self.append_in(Room(None), request).await
    }

    /// Waits for room for the records in a body of this size, so that they are not copied only to wait.
    #[doc(hidden)]
    pub async fn room_for(&self, body_bytes: usize) -> Result<Room<'_>, Error> {
        if body_bytes <= UNRESERVED_MAX_BYTES {
            return Ok(Room(None));
        }
        let size_bytes = body_bytes + body_bytes / 512 + Append::MAX_TOKEN_BYTES + 512;
        Ok(Room(Some(Box::pin(self.streams.log.reserve(size_bytes)).await?)))
    }

    /// Like [`append`](Self::append), in room that was taken beforehand.
    #[doc(hidden)]
    pub async fn append_in(
        &self,
        Room(mut taken): Room<'_>,
        mut request: Append,
    ) -> Result<Appended, Error> {
        request.check()?;
        if request.snapshot {
            Box::pin(self.streams.member.check_level_2("no record can be a snapshot")).await?;
        }
        let mut batches = std::mem::take(&mut request.records).finish(self.streams.member.now());
        self.streams.member.config.limits.check_records(&batches, self.settings())?;
        let (log, mut patience) = (&self.streams.log, Patience::default());
        let size_bytes =
            batches.memory_bytes() + request.producer.as_ref().map_or(0, |tag| tag.id.len());
        let decision = loop {
            let mut room = match taken.take().and_then(|room| room.fitted(size_bytes)) {
                Some(room) => room,
                None => log.reserve(size_bytes).await?,
            };
            self.take_turn(request.partition, &mut room).await?;
            let attempt = |serving: Serving<'_>| {
                self.attempt(serving, &request, &mut batches, room, &patience)
            };
            match self.with_partition(request.partition, attempt).await?? {
                Attempt::Decided(decision) => break decision,
                Attempt::Early(admitted) => {
                    patience.wait(&admitted, log, self.streams.member.config.request_timeout).await
                }
            }
        };
        let appended = self.conclude(decision).await?;
        if request.close && appended.closed {
            Box::pin(self.streams.directory.mark_closed(self.name(), self.id(), request.partition))
                .await?;
        }
        Ok(appended)
    }

    /// A large append first waits for its partition, since its turn holds up those of other streams.
    pub(super) async fn take_turn(
        &self,
        partition: Partition,
        room: &mut Reservation<'_>,
    ) -> Result<(), Error> {
        if room.is_large() {
            self.with_partition(partition, |_| ()).await?;
            Box::pin(self.streams.log.take_turn(room)).await?;
        }
        Ok(())
    }

    /// The partition's outbox mark, once that is durable.
    pub(crate) async fn outbox_mark(&self, partition: Partition) -> Result<Mark, Error> {
        let look = |serving: Serving<'_>| {
            (serving.partition.pending.outbox_mark, serving.partition.ticket.clone())
        };
        let (mark, ticket) = self.with_partition(partition, look).await?;
        self.streams.log.durable(ticket).await.map(|()| mark)
    }

    pub(super) async fn conclude(&self, decision: Decision) -> Result<Appended, Error> {
        let Decision { answer, ticket, wrote } = decision;
        if wrote {
            self.streams.log.written(ticket).await?
        } else {
            self.streams.log.durable(ticket).await?
        }
        // A successor may have taken the very append whose absence is the reason for a refusal.
        answer.map_err(|rejection| {
            self.streams.member.heartbeat.check().err().unwrap_or(rejection.into())
        })
    }

    fn attempt(
        &self,
        serving: Serving<'_>,
        request: &Append,
        batches: &mut NewBatches,
        room: Reservation<'_>,
        patience: &Patience,
    ) -> Result<Attempt, Error> {
        if request.close {
            check_closable(&serving.loaded.settings)?;
        }
        let partition = &mut *serving.partition;
        let limit = ProducerLimit { max: self.streams.log.producers_max(), now: serving.now };
        let verdict = request.producer.as_ref().map(|tag| partition.producers.judge(tag, limit));
        Ok(match admit(&partition.pending, verdict, request, batches.count() > 0) {
            Err(rejection) if patience.allows(rejection, request) => {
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
        let has_records = batches.count() > 0;
        let entry = Entry {
            deadline: serving.deadline.renew(serving.loaded.settings.expiry, serving.now),
            ..entry_of(&serving, request, batches)
        };
        let appended = Appended {
            written: has_records.then_some((serving.partition.pending.next, entry.time)),
            next: entry.next,
            closed: request.close,
            duplicate: false,
            producer_seq: request.producer.as_ref().map(|tag| tag.seq),
        };
        let ticket = serving.log(&self.streams.log, entry, Some(room));
        Decision { answer: Ok(appended), ticket: Some(ticket), wrote: true }
    }

    /// Discards the records below `before`, or all of them, and returns the resulting start.
    pub async fn trim(&self, partition: Partition, before: Offset) -> Result<Offset, Error> {
        let room = self.streams.log.reserve(0).await?;
        let trim = |mut serving: Serving<'_>| {
            let start = before.min(serving.partition.pending.next);
            // If nothing is written, nothing proves that the end is still there.
            if start < before {
                self.streams.member.heartbeat.check()?;
            }
            if start > serving.partition.pending.start {
                let entry = Entry { start: Some(start), ..serving.next_entry(partition) };
                serving.log(&self.streams.log, entry, Some(room));
            }
            Ok::<_, Error>((serving.partition.pending.start, serving.partition.ticket.clone()))
        };
        let (start, ticket) = self.with_partition(partition, trim).await??;
        self.streams.log.written(ticket).await.map(|()| start)
    }
}

/// The entry of an append that was admitted. It takes the batches.
pub(super) fn entry_of(serving: &Serving<'_>, request: &Append, batches: &mut NewBatches) -> Entry {
    let blank = serving.next_entry(request.partition);
    // Never before its admission, since a watch takes all that is stamped before a time to be in the WAL by then.
    let time = batches.timestamp().unwrap_or_default().max(blank.time);
    Entry {
        time,
        next: blank.next + batches.count(),
        close: Entry::closure(request.close, request.producer.is_some()),
        producer: request.producer.clone(),
        // A copy, since the original may pin the buffer of a whole request.
        writer_seq: request.writer_seq.as_deref().map(bytes::Bytes::copy_from_slice),
        outbox_mark: request.outbox_rows.as_ref().map(|rows| rows.end),
        begins: request.begins,
        start: request.trim.then_some(blank.next),
        is_snapshot: request.snapshot,
        batches: std::mem::take(batches).assign(blank.next, time, blank.epoch),
        ..blank
    }
}
