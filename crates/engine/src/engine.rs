//! The engine's front door: starting, stopping, and finding streams.

use std::fmt;
use std::sync::Arc;

use pico_record::{NodeEpoch, Partition, Settings, StreamEpoch, StreamName, Timestamp};
use tokio::sync::mpsc;

use crate::membership::Rival;
use crate::shared::Shared;
use crate::{
    CheckEvent, Config, Create, Created, Description, Error, Limits, Listing, Stores, Stream,
    check, directory, durability, links, loss, membership, outbox, upkeep,
};

/// A running node. Cloning is cheap. Dropping the last clone stops it as a crash would, which loses
/// nothing, but [`stop`](Self::stop) leaves the next start less to do.
#[derive(Clone)]
pub struct Engine(Arc<Running>);

struct Running(Arc<Shared>);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.end(Error::stopping());
    }
}

impl Engine {
    /// Joins the cluster under a new epoch. Any earlier run of this node is fenced, and what it left
    /// in its WAL is recovered.
    pub async fn start(stores: Stores, config: Config) -> Result<Self, Error> {
        Self::join(stores, config, Rival::Fence).await
    }

    /// Starts again after [`Error::Fenced`], unless another process has this node's id by now.
    /// It accepts no loss, whatever `config` says.
    pub async fn rejoin(stores: Stores, config: Config) -> Result<Self, Error> {
        Self::join(stores, Config { accept_loss: false, ..config }, Rival::Yield).await
    }

    async fn join(stores: Stores, config: Config, rival: Rival) -> Result<Self, Error> {
        let (shared, findings) =
            membership::join(stores, config.within_purge_deadline(), rival).await?;
        let shared = Arc::new(shared);
        let engine = Self(Arc::new(Running(shared.clone())));
        if let Err(error) =
            shared.until_ended(Box::pin(membership::get_ready(&shared, &findings))).await
        {
            // This epoch has written nothing, so it need not be left for the next start to recover.
            let _ = shared.in_time("the metadata database", membership::leave(&shared)).await;
            return Err(error);
        }
        shared.spawn(directory::run);
        shared.spawn(links::run);
        loss::record_now(&shared).await;
        loss::start(&shared);
        durability::start(&shared);
        membership::start(&shared);
        upkeep::start(&shared);
        outbox::start(&shared);
        Ok(engine)
    }

    pub(crate) fn shared(&self) -> &Arc<Shared> {
        &self.0.0
    }

    /// Finds a stream, at the owner of its first partition.
    pub async fn stream(&self, name: &StreamName) -> Result<Stream, Error> {
        self.stream_at(name, Partition(0)).await
    }

    /// Finds a stream, at the owner of `partition`.
    pub async fn stream_at(
        &self,
        name: &StreamName,
        partition: Partition,
    ) -> Result<Stream, Error> {
        let loaded = directory::open(self.shared(), name, partition).await?;
        Ok(Stream::new(self.shared().clone(), loaded))
    }

    /// Creates a stream, all or nothing. One that exists and matches the request is no error.
    pub async fn create(&self, name: &StreamName, request: Create) -> Result<Created, Error> {
        directory::create(self.shared(), name, request).await
    }

    /// Creates an empty stream at any node, and marks it for listings that cannot hold every stream.
    /// Returns the stream of that name whatever its settings, and whether it is new.
    pub async fn create_prominent(
        &self,
        name: &StreamName,
        settings: Settings,
    ) -> Result<(Description, bool), Error> {
        directory::create_anywhere(self.shared(), name, settings).await
    }

    /// The settings that a fork of `source` starts from. Any node can tell.
    pub async fn fork_settings(&self, source: &StreamName) -> Result<Settings, Error> {
        directory::inherited_settings(self.shared(), source).await
    }

    /// A page of the streams whose names begin with `prefix` and sort after `after`.
    pub async fn list(&self, prefix: &str, after: &str, limit: usize) -> Result<Listing, Error> {
        directory::list(self.shared(), prefix, after, limit).await
    }

    /// Moves all that has been acknowledged from the WAL into the bucket and the catalog.
    pub async fn checkpoint(&self) -> Result<(), Error> {
        durability::checkpoint_now(self.shared()).await
    }

    /// Drops from memory every stream that the catalog has in full and no reader is waiting on.
    pub async fn evict(&self) -> Result<(), Error> {
        directory::evict_now(self.shared()).await
    }

    /// Compares the catalog with the bucket, and changes nothing. `deep` reads every object too.
    /// It stops early if `events` is closed.
    pub async fn check(&self, deep: bool, events: mpsc::Sender<CheckEvent>) -> Result<(), Error> {
        check::run(self.shared(), deep, events).await
    }

    /// How many streams are in memory.
    pub fn loaded_streams(&self) -> usize {
        self.shared().directory.len()
    }

    pub fn limits(&self) -> &Limits {
        &self.shared().config.limits
    }

    pub fn epoch(&self) -> NodeEpoch {
        self.shared().epoch
    }

    /// This node's view of the cluster.
    pub fn cluster(&self) -> Arc<pico_cluster::State> {
        self.shared().cluster.state()
    }

    /// A number that no node of this cluster has been given, or will be.
    pub fn mint(&self) -> u64 {
        self.shared().mint()
    }

    /// The metadata store, for services that keep tables of their own beside the catalog.
    pub fn meta(&self) -> &pico_meta::Meta {
        &self.shared().meta
    }

    /// Fails unless this node coordinates what is named `key`. Returns a stamp that is higher than
    /// that of any earlier coordinator.
    pub async fn coordinate(&self, key: &str) -> Result<StreamEpoch, Error> {
        self.check_current()?;
        self.shared().await_route(|state| state.route_key(key)).await
    }

    /// Fails if the others may have fenced this node, so that its view of the cluster may be old.
    pub fn check_current(&self) -> Result<(), Error> {
        self.shared().check_serving().and(self.shared().lease.check())
    }

    /// Resolves when this node no longer coordinates `key` under that stamp.
    pub async fn loss_of(&self, key: &str, stamp: StreamEpoch) {
        let held = pico_cluster::Route::To { owner: self.epoch(), stamp };
        let lost = self
            .shared()
            .cluster
            .wait_for(|state| (state.route_key(key) != held).then_some(Ok(())));
        let _ = self.shared().until_ended(lost).await;
    }

    pub fn now(&self) -> Timestamp {
        self.shared().now()
    }

    /// Resolves, with the reason, when this engine has stopped serving.
    pub async fn ended(&self) -> Error {
        let reason = self.shared().ended().await;
        self.shared().recorder.finished().await;
        reason
    }

    /// Checkpoints and leaves the cluster; [`hand_over`](Self::hand_over) first spares clients the
    /// wait. If this fails or is cancelled, nothing is lost: the next start recovers from the WAL.
    pub async fn stop(&self) -> Result<(), Error> {
        let shared = self.shared();
        let drained = durability::drain(shared).await;
        self.abort().await;
        drained?;
        loss::record_now(shared).await;
        membership::leave(shared).await
    }

    /// Stops at once, as a crash would.
    pub async fn abort(&self) {
        self.shared().end(Error::stopping());
        self.shared().join_tasks().await;
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Engine(epoch {})", self.epoch())
    }
}
