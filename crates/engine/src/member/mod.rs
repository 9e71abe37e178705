//! This node as a member of the cluster, for one epoch: who it is, what it owns, and whether it may still act.

mod gate;
mod heartbeat;
mod tasks;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use pico_cluster::{Cluster, Route, State, placement};
use pico_meta::{Meta, MetaError, ObjectOwner};
use pico_record::{NodeEpoch, StreamEpoch, StreamName, Timestamp};
use tokio::time::timeout;

use self::gate::Gate;
pub use self::gate::Pass;
pub(crate) use self::heartbeat::Heartbeat;
pub(crate) use self::tasks::Tasks;
use crate::config::Config;
use crate::error::Error;

pub(crate) struct Member {
    pub(crate) config: Config,
    pub(crate) epoch: NodeEpoch,
    pub(crate) meta: Meta,
    pub(crate) cluster: Cluster,
    pub(crate) heartbeat: Heartbeat,
    pub(crate) tasks: Arc<Tasks>,
    pub(crate) gate: Arc<Gate>,
    serial: AtomicU64,
    random: Mutex<fastrand::Rng>,
}

impl Member {
    pub(crate) fn new(config: Config, epoch: NodeEpoch, meta: Meta, cluster: Cluster) -> Self {
        Self {
            heartbeat: Heartbeat::new(meta.is_exclusive()),
            tasks: Arc::new(Tasks::new(config.request_timeout)),
            gate: Arc::default(),
            serial: AtomicU64::new(0),
            random: Mutex::new(fastrand::Rng::with_seed(config.seed ^ epoch.mint(0))),
            config,
            epoch,
            meta,
            cluster,
        }
    }

    pub(crate) fn now(&self) -> Timestamp {
        self.config.clock.now()
    }

    /// Whether this is the one node that does the work which belongs to no stream.
    pub(crate) fn does_cluster_upkeep(&self) -> bool {
        self.cluster.state().first_shard_owner() == Some(self.epoch)
    }

    pub(crate) fn format_level(&self) -> u32 {
        self.cluster.state().format
    }

    /// Fails while the cluster is below format level 2, with a message that begins with `refusal`.
    pub(crate) async fn check_level_2(&self, refusal: &str) -> Result<(), Error> {
        match self.format_level() {
            2.. => Ok(()),
            level => self.query(self.meta.epochs.check_level_2(level, refusal)).await,
        }
    }

    /// Waits until no backup holds up commits that concern several partitions.
    pub(crate) async fn pass_gate(&self) -> Result<Pass, Error> {
        self.tasks.in_time("a backup", self.gate.enter()).await
    }

    /// Reads from the metadata database, for a caller who cannot wait for ever.
    pub(crate) async fn query<T>(
        &self,
        read: impl Future<Output = Result<T, MetaError>>,
    ) -> Result<T, Error> {
        Ok(self.tasks.in_time("the metadata database", read).await??)
    }

    /// Fails unless what was just read came from a database that has lost none of this node's commits.
    pub(crate) async fn confirm_reads(&self) -> Result<(), Error> {
        self.query(self.meta.commits.confirm_reads(self.epoch)).await
    }

    /// An id that no node has used or will use.
    pub(crate) fn mint(&self) -> u64 {
        self.epoch.mint(self.serial.fetch_add(1, Ordering::Relaxed))
    }

    /// Which objects this node looks after.
    pub(crate) fn object_owner(&self) -> ObjectOwner {
        ObjectOwner { epoch: self.epoch, includes_departed: self.does_cluster_upkeep() }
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
        self.tasks.in_time("an owner", routed).await?
    }

    /// Drops the pins of deleted streams, and asks the database nothing if they have none. It cannot fail a delete:
    /// upkeep finds the pins that are left.
    pub(crate) async fn unpin(&self, deleted: &[&StreamName]) {
        if placement::unpin(&self.cluster.state(), deleted).is_some() {
            let unpinned = self.cluster.propose(|state| placement::unpin(state, deleted));
            let _ = timeout(self.config.node_timeout(), unpinned).await;
        }
    }

    pub(crate) fn random(&self) -> u64 {
        self.random.lock().u64(..)
    }
}
