//! This node's parts of an atomic append. They are judged together, under their streams' locks. If they are all that
//! it has, they are logged at once. Otherwise they are *prepared*: logged to no effect, with their partitions held.

use std::sync::Arc;

use futures_util::future::try_join_all;
use pico_meta::Decisions;
use pico_meta::outbox::Mark;
use pico_record::{NewBatches, Offset, Partition, StreamId, StreamName};
use pico_wal::Ticket;
use serde::{Deserialize, Serialize};

use super::Streams;
use super::append::entry_of;
use crate::error::{Error, Rejection};
use crate::log::{ENTRY_OVERHEAD_BYTES, Hold, Logged, Reservation};
use crate::request::{Append, PartAppended, ProducerTag};
use crate::state::{
    Admission, Entry, Loaded, Locked, ProducerLimit, Serving, Signal, Verdict, admit,
};

/// A part whose stream and partition are known, and whose records are checked.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Share {
    /// Its place among the append's parts.
    pub(crate) index: usize,
    pub(crate) name: StreamName,
    /// `None` until the stream is created.
    pub(crate) stream: Option<StreamId>,
    pub(crate) partition: Partition,
    /// They travel apart from the rest.
    #[serde(skip)]
    pub(crate) batches: NewBatches,
    pub(crate) close: bool,
    pub(crate) expect_next: Option<Offset>,
    pub(crate) producer: Option<ProducerTag>,
    pub(crate) outbox_mark: Option<Mark>,
}

/// Why a node has not done its part in a transaction.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Failure {
    /// Of the part with this index.
    Rejected(usize, Rejection),
    /// Some of the parts are stored already, and others are not.
    Differs,
    /// A stream or its owner is not as was thought. Nothing is done, so start over.
    Changed(String),
    Unavailable(String),
    Unsettled(String),
    Broken(String),
    Invalid(String),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error {
            Error::NotFound(_) | Error::Gone(_) | Error::NotOwner(_) | Error::Conflict(_) => {
                Self::Changed(error.to_string())
            }
            Error::Unsettled(cause) | Error::WalFailed(cause) => Self::Unsettled(cause),
            Error::Corrupt(cause) | Error::Unusable(cause) => Self::Broken(cause),
            _ => Self::Unavailable(error.to_string()),
        }
    }
}

/// Parts that are admitted, and the entries of those that change something, each with its stream.
#[derive(Default)]
struct Admitted {
    appended: Vec<PartAppended>,
    streams: Vec<Arc<Loaded>>,
    entries: Vec<Entry>,
}

/// Why parts cannot be admitted yet, or at all.
enum Obstacle {
    Unloaded,
    Held(Signal),
    Refused(Failure),
}

/// Entries that await their decision. Their partitions are held until [`end`](Self::end) is called.
pub(crate) struct Prepared {
    streams: Vec<Arc<Loaded>>,
    entries: Vec<Entry>,
    reserved_bytes: usize,
    hold: Hold,
}

impl Streams {
    /// Appends all of `shares` or none, in one write to the WAL. After a refusal they still have their batches.
    pub(crate) async fn append_together(
        &self,
        shares: &mut [Share],
    ) -> Result<Vec<PartAppended>, Failure> {
        let mut room = Some(self.reserve_for(shares).await?);
        let appended = loop {
            let (streams, _pass) = (self.open_all(shares).await?, self.member.pass_gate().await?);
            let obstacle = {
                let mut locked = Locked::new(&streams);
                match self.admit_all(&mut locked, &streams, shares) {
                    Ok(Admitted { appended, entries, .. }) if entries.is_empty() => {
                        break (appended, None);
                    }
                    Ok(Admitted { appended, streams, entries }) => {
                        let reserved_bytes = room.take().map_or(0, Reservation::keep);
                        break (
                            appended,
                            Some(self.log.log_together(
                                &mut locked,
                                &streams,
                                entries,
                                reserved_bytes,
                            )),
                        );
                    }
                    Err(obstacle) => obstacle,
                }
            };
            drop(_pass);
            Box::pin(self.overcome(obstacle, true)).await?;
        };
        match appended.1 {
            None => self.log.durable(self.log.writer.last_ticket()).await?,
            ticket => self.log.written(ticket).await?,
        }
        for share in shares.iter().filter(|share| share.close) {
            Box::pin(self.directory.mark_closed(
                &share.name,
                share.stream.unwrap_or_default(),
                share.partition,
            ))
            .await?;
        }
        Ok(appended.0)
    }

    /// Prepares all of `shares` or none, for the append `id`. What they would come to stands once the ticket is durable.
    /// Unless it `waits`, a partition that is held fails it.
    pub(crate) async fn prepare(
        &self,
        id: u64,
        shares: &mut [Share],
        waits: bool,
    ) -> Result<(Vec<PartAppended>, Option<Prepared>, Option<Ticket>), Failure> {
        let room = self.reserve_for(shares).await?;
        loop {
            let streams = self.open_all(shares).await?;
            let hold = self.log.memtable.add_hold()?;
            let admitted = {
                let mut locked = Locked::new(&streams);
                self.admit_all(&mut locked, &streams, shares).inspect(|admitted| {
                    for (loaded, entry) in admitted.streams.iter().zip(&admitted.entries) {
                        let partition = locked.state(loaded).partition(entry.id.partition);
                        partition.expect("it is being served").hold = Some(Signal::default());
                    }
                })
            };
            if !admitted.as_ref().is_ok_and(|admitted| !admitted.entries.is_empty()) {
                self.log.memtable.end_hold(&hold, Vec::new());
            }
            match admitted {
                Ok(Admitted { appended, entries, .. }) if entries.is_empty() => {
                    return Ok((appended, None, self.log.writer.last_ticket()));
                }
                Ok(Admitted { appended, streams, entries }) => {
                    let mut encoded =
                        Vec::with_capacity(entries.iter().map(Entry::size_bytes).sum());
                    entries.iter().for_each(|entry| {
                        Entry { prepared: Some(id), ..entry.clone() }.encode(&mut encoded)
                    });
                    let ticket = self.log.writer.submit(Logged::Encoded(encoded.into()));
                    return Ok((
                        appended,
                        Some(Prepared { streams, entries, reserved_bytes: room.keep(), hold }),
                        Some(ticket),
                    ));
                }
                Err(obstacle) => self.overcome(obstacle, waits).await?,
            }
        }
    }

    async fn reserve_for(&self, shares: &[Share]) -> Result<Reservation<'_>, Error> {
        self.log
            .reserve(
                shares
                    .iter()
                    .map(|share| share.batches.memory_bytes() + ENTRY_OVERHEAD_BYTES)
                    .sum(),
            )
            .await
    }

    /// The stream of each share. This waits for no move, which may itself be waiting for the append's other parts.
    async fn open_all(&self, shares: &[Share]) -> Result<Vec<Arc<Loaded>>, Failure> {
        let cluster = self.member.cluster.state();
        let open = async |Share { name, stream, partition, .. }: &Share| {
            if cluster.served_by(self.member.epoch, name, *partition).is_none() {
                return Err(Failure::Changed(format!("{name} is being moved or changed")));
            }
            let loaded = self.directory.open(name, *partition).await?;
            if Some(loaded.id) == *stream {
                Ok(loaded)
            } else {
                Err(Error::NotFound(name.clone()).into())
            }
        };
        try_join_all(Vec::from_iter(shares.iter().map(open))).await
    }

    /// Returns when it is worth trying again.
    async fn overcome(&self, obstacle: Obstacle, waits: bool) -> Result<(), Failure> {
        match obstacle {
            Obstacle::Unloaded => Ok(()),
            Obstacle::Held(_) if !waits => {
                Err(Failure::Changed("another atomic append is in the way".to_owned()))
            }
            Obstacle::Held(hold) => Ok(self
                .member
                .tasks
                .in_time("another atomic append", hold.wait())
                .await
                .map(drop)?),
            // A refusal rests on what is durable, and a successor may have taken the append whose absence is its reason.
            Obstacle::Refused(failure) => {
                self.log.durable(self.log.writer.last_ticket()).await?;
                self.member.heartbeat.check()?;
                Err(failure)
            }
        }
    }

    /// Judges every share, and only then makes their entries.
    fn admit_all(
        &self,
        locked: &mut Locked<'_>,
        streams: &[Arc<Loaded>],
        shares: &mut [Share],
    ) -> Result<Admitted, Obstacle> {
        let now = self.member.now();
        let limit = ProducerLimit { max: self.log.producers_max(), now };
        let mut admissions = Vec::with_capacity(shares.len());
        for (share, loaded) in shares.iter().zip(streams) {
            let serving = locked
                .state(loaded)
                .serving(loaded, share.partition, now)
                .ok_or(Obstacle::Unloaded)?;
            if let Some(hold) = &serving.partition.hold {
                return Err(Obstacle::Held(hold.clone()));
            }
            let (request, verdict) = share.judge(&serving, limit);
            let admission =
                admit(&serving.partition.pending, verdict, &request, share.batches.count() > 0);
            admissions.push((
                admission.map_err(|it| Obstacle::Refused(Failure::Rejected(share.index, it)))?,
                request,
            ));
        }
        let is_duplicate = |(admission, _): &(Admission, _)| matches!(admission, Admission::Done(done) if done.duplicate);
        if admissions.iter().any(is_duplicate)
            && admissions.iter().any(|(admission, _)| *admission == Admission::Write)
        {
            return Err(Obstacle::Refused(Failure::Differs));
        }
        let mut admitted = Admitted::default();
        for ((share, loaded), (admission, request)) in
            shares.iter_mut().zip(streams).zip(admissions)
        {
            let (count, partition) = (share.batches.count(), share.partition);
            let (next, timestamp, closed, duplicate) = match admission {
                Admission::Done(done) => (done.next, None, done.closed, done.duplicate),
                Admission::Write => {
                    let mut serving = locked
                        .state(loaded)
                        .serving(loaded, partition, now)
                        .expect("it was a moment ago");
                    serving.renew(&self.log, partition);
                    let entry =
                        admitted.entries.push_mut(entry_of(&serving, &request, &mut share.batches));
                    admitted.streams.push(loaded.clone());
                    (entry.next, (count > 0).then_some(entry.time), share.close, false)
                }
            };
            let start = Offset(next.0.saturating_sub(count));
            admitted.appended.push(PartAppended {
                partition,
                start,
                next,
                timestamp,
                closed,
                duplicate,
            });
        }
        Ok(admitted)
    }
}

impl Share {
    /// What it asks of its partition, and whether that has had it before.
    fn judge(
        &self,
        serving: &Serving<'_>,
        limit: ProducerLimit,
    ) -> (Append, Option<Result<Verdict, Rejection>>) {
        let (partition, taken) = (&serving.partition, serving.partition.pending.outbox_mark);
        let verdict = match self.outbox_mark.is_some_and(|mark| mark <= taken) {
            true => Some(Ok(Verdict::Duplicate { last_seq: 0, next: None })),
            false => self.producer.as_ref().map(|tag| partition.producers.judge_part(tag, limit)),
        };
        let request = Append {
            partition: self.partition,
            close: self.close,
            producer: self.producer.clone(),
            expect_next: self.expect_next,
            outbox_rows: self.outbox_mark.map(|mark| taken..mark),
            ..Append::default()
        };
        (request, verdict)
    }
}

impl Prepared {
    /// Logs the entries for real, after the decision that commits them, or else drops them. A replay then needs no
    /// decision, so that can be forgotten.
    pub(crate) async fn end(self, all: &Streams, commit: Option<&Decisions>) -> Result<(), Error> {
        let (Self { streams, entries, reserved_bytes, hold }, log) = (self, &all.log);
        let held = Vec::from_iter(
            streams.iter().cloned().zip(entries.iter().map(|entry| entry.id.partition)),
        );
        let closing = Vec::from_iter(entries.iter().map(|entry| entry.close.is_closed()));
        match commit {
            Some(decision) => {
                log.repeat_decisions(decision);
                let ticket =
                    log.log_together(&mut Locked::new(&streams), &streams, entries, reserved_bytes);
                // Readers go on waiting until they can see it, since they may have seen another owner's part.
                ticket.durable().await.map_err(Error::of_ticket)?;
            }
            None => log.memtable.give_back(reserved_bytes),
        }
        for (loaded, index) in &held {
            loaded.lock().partition(*index).expect("a partition that is held stays").release_hold();
        }
        log.memtable.end_hold(&hold, commit.map_or(Vec::new(), |_| held.clone()));
        for ((loaded, index), _) in
            held.iter().zip(closing).filter(|(_, closes)| *closes && commit.is_some())
        {
            // Listings otherwise show the close from the next checkpoint on.
            let _ = all.directory.mark_closed(&loaded.name, loaded.id, *index).await;
        }
        Ok(())
    }
}
