//! What the engine's tasks and handles share, and the life of those tasks.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use pico_cluster::{Cluster, Route, State};
use pico_meta::{Meta, Steward};
use pico_object::{BlockCache, Bucket};
use pico_record::{NodeEpoch, StreamEpoch, Timestamp};
use pico_runtime::Outage;
use pico_wal::{Backend, Tuning, WalError, Writer};
use tokio::sync::{Semaphore, SetOnce};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::directory::Directory;
use crate::disk::Disk;
use crate::durability::Memtable;
use crate::links::Links;
use crate::loss::Recorder;
use crate::membership::Lease;
use crate::read::ExtentCache;
use crate::write::Logged;
use crate::{Config, Error, Stores};

const DETACHED_MAX_WRITES: usize = 256;

/// One node epoch.
pub(crate) struct Shared {
    pub(crate) config: Config,
    pub(crate) epoch: NodeEpoch,
    pub(crate) meta: Meta,
    pub(crate) bucket: Bucket,
    pub(crate) cluster: Cluster,
    pub(crate) wal_backend: Arc<dyn Backend>,
    pub(crate) wal: Writer<Logged>,
    pub(crate) directory: Directory,
    pub(crate) memtable: Memtable,
    pub(crate) links: Links,
    /// Held while served partitions are saved, so that none is in two saves at once.
    pub(crate) saving: tokio::sync::Mutex<()>,
    /// Of uploads to the bucket.
    pub(crate) upload_outage: Outage,
    pub(crate) blocks: Arc<BlockCache>,
    pub(crate) extents: ExtentCache,
    pub(crate) lease: Lease,
    pub(crate) disk: Disk,
    pub(crate) recorder: Recorder,
    tuning: Tuning,
    serial: AtomicU64,
    random: Mutex<fastrand::Rng>,
    /// Why this epoch no longer serves.
    ended: SetOnce<Error>,
    cancel: CancellationToken,
    tasks: TaskTracker,
    /// Bounds the writes that may have outlived their callers.
    detached: Arc<Semaphore>,
}

impl Shared {
    pub(crate) fn new(
        stores: Stores,
        mut config: Config,
        cluster: Cluster,
        epoch: NodeEpoch,
    ) -> Self {
        let disk = Disk::under(&stores);
        config.checkpoint_bytes = config.checkpoint_bytes.min(disk.step_max_bytes());
        Self {
            epoch,
            cluster,
            wal: Writer::new(stores.wal.clone(), epoch, stores.tuning)
                .repeating_slow_writes(config.node_timeout() / 4),
            disk,
            recorder: Recorder::default(),
            tuning: stores.tuning,
            directory: Directory::new(config.seed),
            memtable: Memtable::new(&config, &stores),
            links: Links::default(),
            saving: tokio::sync::Mutex::new(()),
            upload_outage: Outage::default(),
            blocks: BlockCache::new(stores.bucket.clone(), config.block_cache_bytes),
            extents: ExtentCache::new(),
            lease: Lease::new(stores.meta.is_exclusive()),
            serial: AtomicU64::new(0),
            random: Mutex::new(fastrand::Rng::with_seed(config.seed ^ epoch.mint(0))),
            ended: SetOnce::new(),
            cancel: CancellationToken::new(),
            tasks: TaskTracker::new(),
            detached: Arc::new(Semaphore::new(DETACHED_MAX_WRITES)),
            meta: stores.meta,
            bucket: stores.bucket,
            wal_backend: stores.wal,
            config,
        }
    }

    pub(crate) fn stores(&self) -> Stores {
        let (meta, bucket, wal) =
            (self.meta.clone(), self.bucket.clone(), self.wal_backend.clone());
        Stores { meta, bucket, wal, tuning: self.tuning }
    }

    pub(crate) fn now(&self) -> Timestamp {
        self.config.clock.now()
    }

    /// Fails if new records of this size would leave a local disk without its reserve.
    pub(crate) fn check_room(&self, size_bytes: usize) -> Result<(), Error> {
        self.disk.admit(size_bytes, || self.memtable.size_bytes().0)
    }

    /// An id that no node has used or will use.
    pub(crate) fn mint(&self) -> u64 {
        self.epoch.mint(self.serial.fetch_add(1, Ordering::Relaxed))
    }

    /// Which objects this node looks after.
    pub(crate) fn steward(&self) -> Steward {
        Steward {
            epoch: self.epoch,
            of_departed: self.cluster.state().steward() == Some(self.epoch),
        }
    }

    /// Waits until `route` leads to some node, and fails unless that is this one.
    pub(crate) async fn await_route(
        &self,
        route: impl Fn(&State) -> Route,
    ) -> Result<StreamEpoch, Error> {
        let routed = self.cluster.wait_for(|state| match route(state) {
            Route::To { owner, stamp } if owner == self.epoch => Some(Ok(stamp)),
            Route::To { owner, .. } => {
                Some(Err(Error::NotOwner(Box::new(state.nodes[&owner].info.clone()))))
            }
            Route::Wait => None,
        });
        self.in_time("an owner", routed).await?
    }

    pub(crate) fn random(&self) -> u64 {
        self.random.lock().u64(..)
    }

    /// Runs a task until it is done or the epoch ends. If it fails, the epoch ends.
    pub(crate) fn spawn<F>(self: &Arc<Self>, task: impl FnOnce(Arc<Self>) -> F)
    where
        F: Future<Output = Result<(), Error>> + Send + 'static,
    {
        let (shared, task) = (self.clone(), task(self.clone()));
        self.tasks.spawn(async move {
            if let Some(Err(error)) = shared.cancel.run_until_cancelled(task).await {
                shared.end(error);
            }
        });
    }

    /// Runs a write to its end even if its caller goes away, and waits for it for a while.
    pub(crate) async fn detach<T: Send + 'static>(
        &self,
        write: impl Future<Output = Result<T, Error>> + Send + 'static,
    ) -> Result<T, Error> {
        let turn =
            self.in_time("other changes to finish", self.detached.clone().acquire_owned()).await?;
        let write = async move {
            let _turn = turn;
            write.await
        };
        let task = self.tasks.spawn(self.cancel.clone().run_until_cancelled_owned(write));
        match tokio::time::timeout(self.config.request_timeout, task).await {
            Ok(Ok(Some(Err(Error::Fenced)))) => Err(Error::Unsettled(Error::Fenced.to_string())),
            Ok(Ok(Some(result))) => result,
            Ok(_) => Err(Error::Unsettled(Error::stopping().to_string())),
            Err(_) => Err(Error::Unsettled("it is taking too long".to_owned())),
        }
    }

    /// Stops at once, as a crash would, but tells everyone who is waiting.
    pub(crate) fn end(&self, reason: Error) {
        self.wal.end(WalError::Transient(reason.to_string()));
        let _ = self.ended.set(reason);
        self.cancel.cancel();
        self.memtable.close();
        self.directory.retire_all();
    }

    pub(crate) async fn ended(&self) -> Error {
        self.ended.wait().await.clone()
    }

    /// Runs `work`, unless the epoch ends first.
    pub(crate) async fn until_ended<T>(
        &self,
        work: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        tokio::select! {
            biased;
            done = work => done,
            reason = self.ended() => Err(reason),
        }
    }

    pub(crate) fn check_serving(&self) -> Result<(), Error> {
        self.ended.get().map_or(Ok(()), |reason| Err(reason.refusal()))
    }

    /// After [`end`](Self::end), waits until no task is left.
    pub(crate) async fn join_tasks(&self) {
        self.tasks.close();
        self.tasks.wait().await;
    }

    /// Gives something that has no effect a while to finish.
    pub(crate) async fn in_time<T>(
        &self,
        waiting_for: &str,
        work: impl Future<Output = T>,
    ) -> Result<T, Error> {
        tokio::select! {
            biased;
            done = tokio::time::timeout(self.config.request_timeout, work) => {
                done.map_err(|_| Error::Unavailable(format!("timed out waiting for {waiting_for}")))
            }
            reason = self.ended() => Err(reason.refusal()),
        }
    }
}
