//! The keeper: the one task that changes the directory. It takes the requests that are waiting, and
//! serves them with one statement or transaction of each kind.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use pico_cluster::State;
use pico_meta::{Head, LoadedPartition, LoadedStream, MetaError, NewStream, PartitionId, settle};
use pico_record::{NodeEpoch, Partition, StreamId, StreamName, Version};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, timeout_at};

use super::evict::{self, Sweep};
use crate::Error;
use crate::shared::Shared;
use crate::state::{Loaded, PartitionState, Status};

const ROUND_REQUESTS: usize = 1000;
const ROUND_NEW_PARTITIONS: u32 = 20_000;

pub(super) struct Request {
    pub(super) job: Job,
    pub(super) reply: oneshot::Sender<Result<Answer, Error>>,
}

pub(super) enum Job {
    Open {
        name: StreamName,
        partition: Partition,
    },
    Create(Box<NewStream>),
    /// Of a stream with one partition.
    Delete {
        name: StreamName,
        id: StreamId,
    },
    MarkClosed(PartitionId),
    Sweep(Sweep),
}

pub(super) enum Answer {
    Found(Arc<Loaded>),
    Created(Arc<Loaded>),
    Done,
    /// Nothing was done, because something changed meanwhile. Start over.
    Again,
}

/// What a round has learned of a name.
enum Finding {
    Stream(Arc<Loaded>),
    /// It was deleted in this round.
    Deleted(StreamId),
    Gone,
    Broken(Error),
}

struct Round<'a> {
    shared: &'a Shared,
    /// Read before any statement, so that what is loaded is no older than the ownership.
    cluster: Arc<State>,
    findings: BTreeMap<StreamName, Finding>,
    /// How many partitions it has loaded.
    added: usize,
}

pub(crate) async fn run(shared: Arc<Shared>) -> Result<(), Error> {
    let mut inbox = shared.directory.inbox.lock().take().expect("there is one keeper");
    let config = &shared.config;
    let mut sweep_at = Instant::now() + config.eviction_interval;
    // How many more partitions may be loaded before a sweep has to make room.
    let mut room = config.loaded_max_partitions;
    loop {
        let mut requests = next_round(&mut inbox, sweep_at).await;
        let mut round = Round {
            shared: &shared,
            cluster: shared.cluster.state(),
            findings: BTreeMap::new(),
            added: 0,
        };
        let sweeps: Vec<_> =
            requests.extract_if(.., |request| matches!(request.job, Job::Sweep(_))).collect();
        round.serve(requests).await?;
        room = room.saturating_sub(round.added);
        for Request { job, reply } in sweeps {
            if let Job::Sweep(sweep) = job {
                evict::sweep(&shared, sweep).await;
            }
            let _ = reply.send(Ok(Answer::Done));
        }
        if room == 0 || Instant::now() >= sweep_at {
            room = evict::make_room(&shared).await;
            sweep_at = Instant::now() + config.eviction_interval;
        }
    }
}

/// Waits for a request, and takes as many with it as fit a round.
async fn next_round(inbox: &mut mpsc::Receiver<Request>, until: Instant) -> Vec<Request> {
    let (mut requests, mut new_partitions) = (Vec::new(), 0);
    let mut next = timeout_at(until, inbox.recv()).await.ok().flatten();
    while let Some(request) = next.take() {
        if let Job::Create(new) = &request.job {
            new_partitions += new.row.settings.partitions;
        }
        requests.push(request);
        if requests.len() < ROUND_REQUESTS && new_partitions < ROUND_NEW_PARTITIONS {
            next = inbox.try_recv().ok();
        }
    }
    requests
}

fn as_loaded(NewStream { row, head, .. }: NewStream) -> LoadedStream {
    let empty = Head { closed: head.closed, ..Head::default() };
    let mut partitions = vec![
        LoadedPartition { head: empty, producers: Vec::new() };
        row.settings.partitions as usize
    ];
    partitions[0].head = head;
    LoadedStream { row, partitions }
}

impl Job {
    /// The partition whose owner it is meant for.
    fn target(&self) -> Option<(&StreamName, Partition)> {
        match self {
            Self::Open { name, partition } => Some((name, *partition)),
            Self::Create(new) => Some((&new.row.name, Partition(0))),
            Self::Delete { name, .. } => Some((name, Partition(0))),
            Self::MarkClosed(_) | Self::Sweep(_) => None,
        }
    }
}

impl Round<'_> {
    async fn serve(&mut self, requests: Vec<Request>) -> Result<(), Error> {
        let jobs = || requests.iter().map(|request| &request.job);
        self.create(jobs()).await?;
        self.load(jobs()).await?;
        self.delete(jobs()).await?;
        let closed =
            jobs().filter_map(|job| if let Job::MarkClosed(id) = job { Some(*id) } else { None });
        let closed: Vec<_> = closed.collect();
        if !closed.is_empty() {
            self.settle(|| self.shared.meta.mark_closed(self.shared.epoch, &closed)).await?;
        }
        for Request { job, reply } in requests {
            let _ = reply.send(self.answer(&job));
        }
        Ok(())
    }

    /// The job's partition, if this node is the one to do it.
    fn accepts<'j>(&self, job: &'j Job) -> Option<(&'j StreamName, Partition)> {
        // Its owner caches no absence, and so finds a stream that was created elsewhere.
        let is_for_any_node =
            matches!(job, Job::Create(new) if new.row.fork.is_some() || new.row.prominent);
        job.target().filter(|(name, partition)| {
            is_for_any_node || self.cluster.served_by(self.shared.epoch, name, *partition).is_some()
        })
    }

    /// Retries a statement until it is settled, and lets callers know while it is failing.
    async fn settle<T, F>(&self, attempt: impl Fn() -> F) -> Result<T, MetaError>
    where
        F: Future<Output = Result<T, MetaError>>,
    {
        let outage = &self.shared.directory.outage;
        let settled = settle("using the catalog", || async {
            attempt().await.inspect_err(|error| outage.note(error))
        })
        .await;
        outage.clear();
        settled
    }

    async fn create(&mut self, jobs: impl Iterator<Item = &Job>) -> Result<(), Error> {
        let mut wanted = BTreeMap::new();
        for job in jobs {
            if let Job::Create(new) = job
                && self.accepts(job).is_some()
                && !self.shared.directory.streams.contains_key(&new.row.name)
            {
                wanted.entry(&new.row.name).or_insert_with(|| NewStream::clone(new));
            }
        }
        let mut groups = vec![Vec::from_iter(wanted.into_values())];
        while let Some(wanted) = groups.pop().filter(|wanted| !wanted.is_empty()) {
            // After a lost reply the retry creates nothing, and the load that follows finds these ids.
            // A stream that another node owns is not retried: that node may have deleted it since,
            // and an id must never come back.
            let is_owned = |new: &&NewStream| {
                self.cluster.served_by(self.shared.epoch, &new.row.name, Partition(0)).is_some()
            };
            let is_retry = AtomicBool::new(false);
            let attempt = || async {
                match is_retry.swap(true, Ordering::Relaxed) {
                    false => self.shared.meta.create(self.shared.epoch, &wanted).await,
                    true => {
                        self.shared
                            .meta
                            .create(
                                self.shared.epoch,
                                &Vec::from_iter(wanted.iter().filter(is_owned).cloned()),
                            )
                            .await
                    }
                }
            };
            match self.settle(attempt).await {
                Ok(created) => {
                    for new in wanted.into_iter().filter(|new| created.contains(&new.row.id)) {
                        self.install(as_loaded(new));
                    }
                }
                // One stream that cannot be created must not take the others down with it.
                Err(MetaError::Corrupt(_) | MetaError::Refused(_)) if wanted.len() > 1 => {
                    groups.extend(wanted.into_iter().map(|new| vec![new]))
                }
                Err(error @ (MetaError::Corrupt(_) | MetaError::Refused(_))) => {
                    self.findings.insert(wanted[0].row.name.clone(), Finding::Broken(error.into()));
                }
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }

    async fn load(&mut self, jobs: impl Iterator<Item = &Job>) -> Result<(), Error> {
        let mut names = BTreeSet::new();
        for job in jobs {
            let Some((name, partition)) = self.accepts(job) else { continue };
            let loaded = self.shared.directory.get(name);
            match loaded.filter(|loaded| loaded.lock().partition(partition).is_some()) {
                Some(loaded) => drop(self.findings.insert(name.clone(), Finding::Stream(loaded))),
                None => drop(names.insert(name.clone())),
            }
        }
        let mut groups = vec![Vec::from_iter(names)];
        while let Some(names) = groups.pop() {
            match self.settle(|| self.read(&names)).await {
                Ok(streams) => streams.into_iter().for_each(|stream| self.install(stream)),
                Err(error @ (MetaError::Fenced | MetaError::Behind(_))) => return Err(error.into()),
                // One stream's bad row must not take the others down with it.
                Err(_) if names.len() > 1 => {
                    groups.extend(names.into_iter().map(|name| vec![name]))
                }
                Err(error) => self.findings.extend(
                    names.into_iter().map(|name| (name, Finding::Broken(error.clone().into()))),
                ),
            }
        }
        Ok(())
    }

    /// Reads streams from a catalog that is known not to have gone back.
    async fn read(&self, names: &[StreamName]) -> Result<Vec<LoadedStream>, MetaError> {
        let Shared { meta, epoch, .. } = self.shared;
        let streams = meta.load_by_name(names).await?;
        if meta.is_exclusive() || streams.is_empty() {
            return Ok(streams);
        }
        // A stream comes to this node through the command log, which this node is witness to, unless
        // another live node has just created it.
        let is_news = |stream: &LoadedStream| {
            let maker = NodeEpoch::of_minted(stream.row.id.0);
            maker != *epoch
                && self.shared.cluster.state().has_yet_to_leave(maker)
                && stream.partitions.iter().any(|stored| stored.head.version == Version(0))
        };
        match streams.iter().any(is_news) {
            true => meta.vouch_for_reads(*epoch).await?,
            false => meta.confirm_reads(*epoch).await?,
        }
        Ok(streams)
    }

    /// Adds to the directory the partitions of a stream that this node owns and has not loaded.
    fn install(&mut self, stream: LoadedStream) {
        let (name, deadline) = (stream.row.name.clone(), stream.row.deadline);
        if stream.row.deleted {
            self.findings.insert(name, Finding::Gone);
            return;
        }
        let known = self.shared.directory.get(&name);
        let loaded = known.unwrap_or_else(|| Arc::new(Loaded::new(stream.row)));
        let mut state = loaded.lock();
        state.deadline.merge(deadline);
        for ((slot, stored), index) in state.partitions.iter_mut().zip(stream.partitions).zip(0..) {
            let stamp = self.cluster.served_by(self.shared.epoch, &name, Partition(index));
            let Some(stamp) = stamp.filter(|_| slot.is_none()) else { continue };
            match PartitionState::new(stored, stamp) {
                Ok(partition) => *slot = Some(partition),
                Err(reason) => {
                    let error = Error::Corrupt(format!(
                        "the catalog's rows for {name} are corrupt: {reason}"
                    ));
                    self.findings.insert(name, Finding::Broken(error));
                    return;
                }
            }
            self.added += 1;
        }
        let serves_any = state.partitions.iter().any(Option::is_some);
        drop(state);
        if serves_any {
            self.shared.directory.streams.insert(name.clone(), loaded.clone());
        }
        self.findings.insert(name, Finding::Stream(loaded));
    }

    /// Deletes the streams that were asked for, and those that turn out to have expired.
    async fn delete(&mut self, jobs: impl Iterator<Item = &Job>) -> Result<(), Error> {
        let asked =
            jobs.filter_map(|job| if let Job::Delete { id, .. } = job { Some(*id) } else { None });
        let (asked, now): (BTreeSet<_>, _) = (asked.collect(), self.shared.now());
        let mut doomed = Vec::new();
        for finding in self.findings.values() {
            let Finding::Stream(loaded) = finding else { continue };
            // Deciding and retiring under one lock leaves no moment for an append to slip in.
            let mut state = loaded.lock();
            let is_mine = matches!(&*state.partitions, [Some(only)] if !only.leaving);
            if is_mine && (asked.contains(&loaded.id) || state.deadline.has_passed(now)) {
                state.retire();
                doomed.push(loaded.clone());
            }
        }
        doomed.sort_by_key(|loaded| loaded.id);
        let mut groups = vec![doomed];
        while let Some(doomed) = groups.pop().filter(|doomed| !doomed.is_empty()) {
            let ids: Vec<_> = doomed.iter().map(|loaded| loaded.id).collect();
            match self.settle(|| self.shared.meta.delete(self.shared.epoch, &ids)).await {
                Ok(()) => doomed.iter().for_each(|loaded| self.remove(loaded)),
                Err(MetaError::Refused(_)) if doomed.len() > 1 => {
                    groups.extend(doomed.into_iter().map(|loaded| vec![loaded]))
                }
                Err(error @ MetaError::Refused(_)) => {
                    doomed[0].lock().status = Status::Serving;
                    self.shared.check_serving().inspect_err(|_| doomed[0].lock().retire())?;
                    self.findings.insert(doomed[0].name.clone(), Finding::Broken(error.into()));
                }
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }

    /// Takes a stream that the catalog no longer has out of the directory.
    fn remove(&mut self, loaded: &Loaded) {
        loaded.lock().status = Status::Deleted;
        self.shared.directory.streams.remove(&loaded.name);
        self.shared.extents.forget(PartitionId { stream: loaded.id, partition: Partition(0) });
        self.findings.insert(loaded.name.clone(), Finding::Deleted(loaded.id));
    }

    fn answer(&self, job: &Job) -> Result<Answer, Error> {
        let Some((name, partition)) = job.target() else { return Ok(Answer::Done) };
        if self.accepts(job).is_none() {
            return Ok(Answer::Again);
        }
        match (job, self.findings.get(name)) {
            (_, Some(Finding::Broken(error))) => Err(error.clone()),
            (_, Some(Finding::Gone)) => Err(Error::Gone(name.clone())),
            (Job::Open { .. }, Some(Finding::Stream(loaded)))
                if partition.0 >= loaded.settings.partitions =>
            {
                Err(Error::NoPartition { partition, count: loaded.settings.partitions })
            }
            (Job::Create(new), Some(Finding::Stream(loaded))) if loaded.id == new.row.id => {
                Ok(Answer::Created(loaded.clone()))
            }
            // It was born expired, or deleted by someone who guessed that it was there.
            (Job::Create(new), Some(Finding::Deleted(id))) if *id == new.row.id => {
                Ok(Answer::Created(Arc::new(Loaded::new(new.row.clone()))))
            }
            (Job::Delete { id, .. }, Some(Finding::Deleted(deleted))) if id == deleted => {
                Ok(Answer::Done)
            }
            (Job::Delete { id, .. }, Some(Finding::Stream(loaded))) if loaded.id != *id => {
                Err(Error::NotFound(name.clone()))
            }
            (_, Some(Finding::Stream(loaded))) => Ok(Answer::Found(loaded.clone())),
            (Job::Create(_), _) | (_, Some(Finding::Deleted(_))) => Ok(Answer::Again),
            (_, None) => Err(Error::NotFound(name.clone())),
        }
    }
}
