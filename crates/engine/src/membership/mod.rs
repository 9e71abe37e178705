//! This node's life in the cluster: joining it, doing what its state asks, and leaving it.

mod duties;
mod liveness;
mod operator;

use std::sync::Arc;

use pico_cluster::{Cluster, Command, NodeStatus, State, placement};
use pico_meta::{EpochProfile, settle};
use pico_record::NodeEpoch;
use pico_runtime::Backoff;
use pico_wal::Backend;

pub(crate) use self::duties::start;
pub(crate) use self::liveness::Lease;
pub use self::operator::PartitionView;
use crate::durability::{discard_wal, recover};
use crate::shared::Shared;
use crate::{Config, Error, Stores};

/// What to do about a live process that has this node's id.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Rival {
    Fence,
    Yield,
}

/// Takes a new epoch.
pub(crate) async fn join(stores: Stores, config: Config, rival: Rival) -> Result<Shared, Error> {
    let cluster = Cluster::new(stores.meta.clone());
    let (nonce, node) = (config.seed, &config.node);
    let first = next_epoch(&stores, &cluster).await?;
    let mine = |state: &State| {
        state.nodes.range(first..).find(|(_, node)| node.nonce == nonce).map(|(epoch, _)| *epoch)
    };
    // The lock on an exclusive store proves that all who came before are gone, whatever their id.
    let is_replaced =
        |other: &pico_cluster::Node| other.info.id == node.id || stores.meta.is_exclusive();
    let join = |state: &State| {
        let replaced = state
            .nodes
            .iter()
            .filter(|(epoch, other)| state.is_live(**epoch) && is_replaced(other));
        let (epoch, replaces) =
            (NodeEpoch(state.last_epoch.0 + 1), replaced.map(|(epoch, _)| *epoch).collect());
        let yields = rival == Rival::Yield && state.epoch_of(node.id).is_some();
        (mine(state).is_none() && !yields).then(|| Command::Join {
            epoch,
            nonce,
            node: node.clone(),
            replaces,
        })
    };
    let epoch = mine(&*cluster.propose(join).await?).ok_or(Error::Replaced)?;
    Ok(Shared::new(stores, config, cluster, epoch))
}

/// The epoch that the next node to join gets. If that has a WAL already, the database has forgotten
/// it. This looks before joining, since each join would bring a restart closer to not noticing.
async fn next_epoch(stores: &Stores, cluster: &Cluster) -> Result<NodeEpoch, Error> {
    let mut taken = None;
    loop {
        let state = settle("reading the command log", || cluster.refresh()).await?;
        let next = NodeEpoch(state.last_epoch.0 + 1);
        if pico_wal::retry("opening the WAL", || stores.wal.floor(next)).await?.is_none() {
            return Ok(next);
        }
        // The first time, another node may just have joined.
        if taken.replace(next) == Some(next) {
            return Err(lost_commits(&*stores.wal, next));
        }
    }
}

fn lost_commits(wal: &dyn Backend, epoch: NodeEpoch) -> Error {
    Error::Unusable(format!(
        "{wal} already holds a WAL for epoch {epoch}, which is new to the metadata database: \
         it has lost commits (an old backup, or a standby that lagged?)"
    ))
}

/// Opens this epoch's WAL, recovers those of this node's earlier runs, and asks for its share.
pub(crate) async fn get_ready(shared: &Arc<Shared>) -> Result<(), Error> {
    liveness::start(shared).await?;
    open_wal(shared).await?;
    describe(shared).await?;
    let (state, epoch) = (shared.cluster.state(), shared.epoch);
    let is_predecessor = |other: &NodeEpoch| {
        state.nodes[other].info.id == shared.config.node.id || shared.meta.is_exclusive()
    };
    for predecessor in
        state.with_status(NodeStatus::Fenced).filter(|&other| other < epoch).filter(is_predecessor)
    {
        let mut backoff = Backoff::new("recovering a WAL");
        loop {
            match recover(shared, predecessor).await {
                Err(error @ Error::Unavailable(_)) => backoff.wait(&error).await,
                recovered => break recovered?,
            }
        }
    }
    let ready = |state: &State| match state.status(epoch)? {
        NodeStatus::Joining => Some(Command::Ready { epoch }),
        _ => placement::plan(state),
    };
    if shared.cluster.propose(ready).await?.is_live(epoch) { Ok(()) } else { Err(Error::Fenced) }
}

async fn describe(shared: &Shared) -> Result<(), Error> {
    let node = &shared.config.node;
    let profile = EpochProfile {
        node: node.id,
        address: &node.address,
        admin_address: node.admin_address.as_deref(),
        kafka_address: node.kafka_address.as_deref(),
        record_max_bytes: shared.config.limits.record_bytes,
    };
    Ok(settle("describing this node", || shared.meta.describe_epoch(shared.epoch, profile)).await?)
}

async fn open_wal(shared: &Shared) -> Result<(), Error> {
    let (wal, epoch) = (&shared.wal_backend, shared.epoch);
    if pico_wal::retry("opening the WAL", || wal.floor(epoch)).await?.is_some() {
        return Err(lost_commits(&**wal, epoch));
    }
    pico_wal::retry("opening the WAL", || wal.create(epoch)).await?;
    let location = wal.to_string();
    Ok(settle("opening the WAL", || shared.meta.open_wal(epoch, &location)).await?)
}

/// Leaves the cluster. The catalog must hold all that this epoch has acknowledged.
pub(crate) async fn leave(shared: &Shared) -> Result<(), Error> {
    let (epoch, at) = (shared.epoch, shared.now());
    shared
        .cluster
        .propose(|state| state.is_live(epoch).then_some(Command::Leave { epoch, at }))
        .await?;
    let row = shared.meta.epochs().await?.into_iter().find(|row| row.epoch == epoch);
    // If it was fenced first, its successor may be reading the WAL.
    if let Some((_, end)) = row.filter(|row| row.ended.is_some()).and_then(|row| row.wal) {
        discard_wal(shared, epoch, end).await;
    }
    Ok(())
}
