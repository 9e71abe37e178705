//! Which streams are loaded. Requests look here first, and ask the [`keeper`] on a miss.
//!
//! Only the keeper adds or removes a stream, one round of requests at a time. So loads, creates,
//! deletes and evictions share statements and never race, and absence is never cached.

mod change;
mod create;
mod describe;
mod evict;
mod fork;
mod keeper;
mod list;

use std::sync::Arc;
use std::time::Duration;

use dashmap::DashMap;
use foldhash::fast::FixedState;
use parking_lot::Mutex;
use pico_meta::PartitionId;
use pico_record::{Partition, Settings, StreamId, StreamName};
use pico_runtime::{Backoff, Outage};
use tokio::sync::{mpsc, oneshot};

pub use self::create::{Create, Created};
pub(crate) use self::create::{create, create_anywhere};
pub use self::describe::Description;
pub(crate) use self::evict::{evacuate, evict_now};
pub use self::fork::Fork;
pub(crate) use self::fork::inherited_settings;
pub(crate) use self::keeper::run;
use self::keeper::{Answer, Job, Request};
pub(crate) use self::list::list;
pub use self::list::{Listed, Listing};
use crate::shared::Shared;
use crate::state::Loaded;
use crate::{Error, Stream};

/// With a create's inline body at most, this bounds the queue in bytes too.
const QUEUE_REQUESTS: usize = 2048;

pub(crate) struct Directory {
    streams: DashMap<StreamName, Arc<Loaded>, FixedState>,
    requests: mpsc::Sender<Request>,
    /// Until the keeper takes it.
    inbox: Mutex<Option<mpsc::Receiver<Request>>>,
    outage: Outage,
}

impl Directory {
    pub(crate) fn new(seed: u64) -> Self {
        let (requests, inbox) = mpsc::channel(QUEUE_REQUESTS);
        let streams = DashMap::with_hasher_and_shard_amount(FixedState::with_seed(seed), 64);
        Self { streams, requests, inbox: Mutex::new(Some(inbox)), outage: Outage::default() }
    }

    pub(crate) fn get(&self, name: &StreamName) -> Option<Arc<Loaded>> {
        self.streams.get(name).map(|loaded| loaded.clone())
    }

    pub(crate) fn len(&self) -> usize {
        self.streams.len()
    }

    pub(crate) fn is_failing(&self) -> bool {
        self.outage.cause().is_some()
    }

    pub(crate) fn retire_all(&self) {
        self.streams.iter().for_each(|loaded| loaded.lock().retire());
    }

    /// Hands the keeper a job, and waits for as long as it takes.
    async fn submit(&self, job: Job) -> Result<Answer, Error> {
        let (reply, answer) = oneshot::channel();
        self.requests.send(Request { job, reply }).await.map_err(|_| Error::stopping())?;
        answer.await.map_err(|_| Error::Unsettled(Error::stopping().to_string()))?
    }
}

/// Hands the keeper a job for a caller who cannot wait for ever.
async fn ask(shared: &Shared, job: Job) -> Result<Answer, Error> {
    shared.check_serving()?;
    if let Some(cause) = shared.directory.outage.cause() {
        return Err(Error::Unavailable(cause));
    }
    let writes = !matches!(job, Job::Open { .. });
    let answer =
        tokio::time::timeout(shared.config.request_timeout, shared.directory.submit(job)).await;
    let slow = || {
        shared
            .directory
            .outage
            .cause()
            .unwrap_or_else(|| "the metadata database is taking too long".to_owned())
    };
    match answer.unwrap_or_else(|_| Err(Error::Unsettled(slow()))) {
        Err(Error::Unsettled(cause)) if !writes => Err(Error::Unavailable(cause)),
        answer => answer,
    }
}

/// The stream of this name, with `partition` ready to serve.
pub(crate) async fn open(
    shared: &Arc<Shared>,
    name: &StreamName,
    partition: Partition,
) -> Result<Arc<Loaded>, Error> {
    let is_serving =
        |loaded: &Arc<Loaded>| loaded.lock().serving(loaded, partition, shared.now()).is_some();
    match shared.directory.get(name).filter(is_serving) {
        Some(loaded) => Ok(loaded),
        None => Box::pin(load(shared, name, partition)).await,
    }
}

async fn load(
    shared: &Arc<Shared>,
    name: &StreamName,
    partition: Partition,
) -> Result<Arc<Loaded>, Error> {
    let mut backoff =
        Backoff::between("loading a stream", Duration::from_millis(2), Duration::from_millis(50));
    let give_up = tokio::time::Instant::now() + shared.config.request_timeout;
    loop {
        await_ownership(shared, name, partition).await?;
        if let Answer::Found(loaded) =
            ask(shared, Job::Open { name: name.clone(), partition }).await?
        {
            let now = shared.now();
            if loaded.lock().serving(&loaded, partition, now).is_some() {
                return Ok(loaded);
            }
            if loaded.settings.partitions > 1 && loaded.lock().deadline.has_passed(now) {
                change::expire_partitioned(shared, &loaded).await?;
            }
        }
        if tokio::time::Instant::now() >= give_up {
            return Err(Error::Unavailable(format!("{name} is being moved or changed")));
        }
        backoff.pause().await;
    }
}

/// A stream's id and settings, at any node. One that has expired may still be found.
async fn look_up(shared: &Shared, name: &StreamName) -> Result<(StreamId, Settings), Error> {
    let load = shared.meta.rows_by_name(std::slice::from_ref(name));
    match shared.in_time("the metadata database", load).await??.pop() {
        None => Err(Error::NotFound(name.clone())),
        Some(row) if row.deleted => Err(Error::Gone(name.clone())),
        Some(row) => Ok((row.id, row.settings)),
    }
}

/// Waits until some node serves the partition, and fails unless that is this one.
async fn await_ownership(
    shared: &Shared,
    name: &StreamName,
    partition: Partition,
) -> Result<(), Error> {
    shared.await_route(|state| state.route(name, partition)).await.map(drop)
}

/// Brings a durable close to the catalog ahead of its checkpoint, so that listings show it.
pub(crate) async fn mark_closed(stream: &Stream, partition: Partition) -> Result<(), Error> {
    let loaded =
        stream.shared.directory.get(stream.name()).filter(|loaded| loaded.id == stream.id());
    // A stream that is no longer loaded was saved first, or deleted.
    let Some(loaded) = loaded else { return Ok(()) };
    if loaded.lock().partition(partition).is_none_or(|partition| partition.saved.closed) {
        return Ok(());
    }
    let marked =
        ask(&stream.shared, Job::MarkClosed(PartitionId { stream: loaded.id, partition })).await;
    marked.map_err(|error| {
        Error::Unsettled(format!("the close is not yet in the catalog: {error}"))
    })?;
    if let Some(partition) = loaded.lock().partition(partition) {
        partition.saved.closed = true;
    }
    Ok(())
}
