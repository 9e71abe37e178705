//! Which streams are loaded. Requests look here first, and queue a [`Job`] on a miss.
//!
//! Each kind of job has its own queue, served a round at a time, so that jobs share statements. A round
//! claims the names that it works on. So the load, create, delete and eviction of one stream never race,
//! and absence is never cached.

mod claims;
mod evict;
mod extent_cache;
mod freeze;
mod job;
mod loaded;
mod queue;
mod round;

use std::sync::Arc;
use std::time::Duration;

use pico_meta::PartitionId;
use pico_record::{Partition, StreamId, StreamName};
use pico_runtime::Backoff;
use tokio::sync::{Mutex, Notify, RwLock};
use tokio::time::timeout;

use self::claims::Claims;
use self::extent_cache::ExtentCache;
use self::job::Kind;
pub(crate) use self::job::{Answer, Job};
use self::loaded::LoadedStreams;
use self::queue::Queue;
use crate::error::Error;
use crate::journal::Journal;
use crate::log::Log;
use crate::member::Member;
use crate::state::Loaded;

pub(crate) struct Directory {
    member: Arc<Member>,
    log: Arc<Log>,
    journal: Arc<Journal>,
    streams: LoadedStreams,
    /// By [`Kind`].
    queues: Vec<Queue>,
    claims: Claims,
    /// Rounds share this. A handover takes it whole, to outwait those that began with an older view.
    rounds: RwLock<()>,
    /// How many more partitions may be loaded before some have to be evicted.
    room: Mutex<usize>,
    crowded: Notify,
    pub(crate) extents: ExtentCache,
}

impl Directory {
    pub(crate) fn start(member: &Arc<Member>, log: Arc<Log>, journal: Arc<Journal>) -> Arc<Self> {
        let (queues, inboxes): (_, Vec<_>) = Kind::ALL.iter().map(|_| Queue::new()).unzip();
        let directory = Arc::new(Self {
            member: member.clone(),
            log,
            journal,
            streams: LoadedStreams::new(member.config.seed),
            queues,
            claims: Claims::default(),
            rounds: RwLock::new(()),
            room: Mutex::new(member.config.loaded_max_partitions),
            crowded: Notify::new(),
            extents: ExtentCache::new(member.config.memory),
        });
        for ((kind, name), inbox) in Kind::ALL.into_iter().zip(inboxes) {
            member.tasks.spawn(name, queue::run(directory.clone(), kind, inbox));
        }
        member.tasks.spawn("eviction", directory.clone().keep_evicting());
        member.tasks.in_background(directory.clone().count_producers());
        let ending = directory.clone();
        member
            .tasks
            .on_end(move |_| ending.streams.iter().for_each(|loaded| loaded.lock().retire()));
        directory
    }

    pub(crate) fn get(&self, name: &StreamName) -> Option<Arc<Loaded>> {
        self.streams.get(name)
    }

    /// The loaded streams whose names begin with `prefix`.
    pub(crate) fn under(&self, prefix: &str) -> Vec<Arc<Loaded>> {
        self.streams.under(prefix)
    }

    pub(crate) fn len(&self) -> usize {
        self.streams.len()
    }

    /// Why the catalog has been failing for a while, if it has.
    pub(crate) fn outage(&self) -> Option<String> {
        self.queues.iter().find_map(|queue| queue.outage.cause())
    }

    fn queue(&self, kind: Kind) -> &Queue {
        &self.queues[kind as usize]
    }

    /// Why a job of this kind would only wait. Another queue's trouble counts if it shows that the whole database
    /// is away, as when plain loads fail, or heartbeats do too.
    fn outage_for(&self, kind: Kind) -> Option<String> {
        let is_away = self.member.heartbeat.check().is_err();
        let mut telling = Kind::ALL
            .into_iter()
            .filter(|&(other, _)| is_away || other == kind || other == Kind::Open);
        telling.find_map(|(other, _)| self.queue(other).outage.cause())
    }

    /// Queues a job, and waits for as long as it takes.
    pub(crate) async fn submit(&self, job: Job) -> Result<Answer, Error> {
        self.queue(job.kind()).submit(job).await
    }

    /// Queues a job for a caller who cannot wait for ever.
    pub(crate) async fn ask(&self, job: Job) -> Result<Answer, Error> {
        self.member.tasks.check_serving()?;
        let (kind, outage) = (job.kind(), &self.queue(job.kind()).outage);
        if let Some(cause) = self.outage_for(kind) {
            return Err(Error::Unavailable(cause));
        }
        let answer = timeout(self.member.config.request_timeout, self.submit(job)).await;
        let slow = || {
            outage.cause().unwrap_or_else(|| "the metadata database is taking too long".to_owned())
        };
        match answer.unwrap_or_else(|_| Err(Error::Unsettled(slow()))) {
            Err(Error::Unsettled(cause)) if kind == Kind::Open => Err(Error::Unavailable(cause)),
            answer => answer,
        }
    }

    /// The stream of this name, with `partition` ready to serve.
    pub(crate) async fn open(
        &self,
        name: &StreamName,
        partition: Partition,
    ) -> Result<Arc<Loaded>, Error> {
        let is_serving = |loaded: &Arc<Loaded>| {
            loaded.lock().serving(loaded, partition, self.member.now()).is_some()
        };
        match self.get(name).filter(is_serving) {
            Some(loaded) => Ok(loaded),
            None => Box::pin(self.load(name, partition)).await,
        }
    }

    async fn load(&self, name: &StreamName, partition: Partition) -> Result<Arc<Loaded>, Error> {
        let mut backoff = Backoff::between(
            "loading a stream",
            Duration::from_millis(2),
            Duration::from_millis(50),
        );
        let give_up = tokio::time::Instant::now() + self.member.config.request_timeout;
        loop {
            self.await_ownership(name, partition).await?;
            if let Answer::Found(loaded) =
                self.ask(Job::Open { name: name.clone(), partition }).await?
            {
                let now = self.member.now();
                if loaded.lock().serving(&loaded, partition, now).is_some() {
                    return Ok(loaded);
                }
                if loaded.settings.partitions > 1 && loaded.lock().deadline.has_passed(now) {
                    self.expire_partitioned(&loaded).await?;
                }
            }
            if tokio::time::Instant::now() >= give_up {
                return Err(Error::Unavailable(format!("{name} is being moved or changed")));
            }
            backoff.pause().await;
        }
    }

    /// Waits until some node serves the partition, and fails unless that is this one.
    pub(crate) async fn await_ownership(
        &self,
        name: &StreamName,
        partition: Partition,
    ) -> Result<(), Error> {
        self.member.await_route(|state| state.route(name, partition)).await.map(drop)
    }

    /// Returns once a restore would not bring back a stream that the catalog was seen to lack.
    pub(crate) async fn confirm_absence(&self) -> Result<(), Error> {
        self.member.confirm_reads().await?;
        self.member.tasks.in_time("the bucket", self.journal.flush_urgent()).await?
    }

    /// Brings a durable close to the catalog ahead of its checkpoint, so that listings show it.
    pub(crate) async fn mark_closed(
        &self,
        name: &StreamName,
        id: StreamId,
        partition: Partition,
    ) -> Result<(), Error> {
        let loaded = self.get(name).filter(|loaded| loaded.id == id);
        // A stream that is no longer loaded was saved first, or deleted.
        let Some(loaded) = loaded else { return Ok(()) };
        if loaded.lock().partition(partition).is_none_or(|partition| partition.saved.closed) {
            return Ok(());
        }
        let marked = self.ask(Job::MarkClosed(PartitionId { stream: loaded.id, partition })).await;
        marked.map_err(|error| {
            Error::Unsettled(format!("the close is not yet in the catalog: {error}"))
        })?;
        if let Some(partition) = loaded.lock().partition(partition) {
            partition.saved.closed = true;
        }
        Ok(())
    }
}
