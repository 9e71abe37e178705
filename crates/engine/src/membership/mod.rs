//! This node's life in the cluster: joining it, doing what its state asks, and leaving it.

mod duties;
mod format_level;
mod liveness;
mod operator;

use std::sync::Arc;

use pico_cluster::{Cluster, Command, Node, NodeStatus, State, placement};
use pico_meta::{EpochProfile, settle};
use pico_record::NodeEpoch;
use tokio::time::Instant;

pub(crate) use self::duties::start;
pub(crate) use self::liveness::Lease;
pub use self::operator::PartitionView;
use crate::durability::{discard_wal, recover};
use crate::error::retry;
use crate::loss::{self, Findings};
use crate::shared::Shared;
use crate::{Config, Error, Stores, peers};

/// What to do about a live process that has this node's id.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Rival {
    Fence,
    Yield,
}

/// Takes a new epoch, unless a store has lost data. It looks before it joins, so that a refusal changes
/// nothing. With [`Config::accept_loss`] it joins all the same, and returns what it found.
pub(crate) async fn join(
    stores: Stores,
    config: Config,
    rival: Rival,
) -> Result<(Shared, Findings), Error> {
    let cluster = Cluster::new(stores.meta.clone());
    let (nonce, node) = (config.seed, &config.node);
    let findings = retry("comparing the stores", || loss::find(&stores, &cluster)).await?;
    let before = cluster.state();
    if config.accept_loss {
        adopt(&stores, &findings).await?;
    } else {
        // Another node's damaged WAL holds up that node's streams alone.
        let concerns_this_node = |(epoch, loss): &&(NodeEpoch, Error)| {
            matches!(loss, Error::LostData(_))
                || before
                    .nodes
                    .get(epoch)
                    .is_some_and(|other| is_predecessor(&stores, &config, other))
        };
        if let Some((_, loss)) = findings.losses.iter().find(concerns_this_node) {
            return Err(loss.clone().with_way_out());
        }
    }
    let first = NodeEpoch(
        before.last_epoch.max(findings.foreign.last().copied().unwrap_or_default()).0 + 1,
    );
    let mine = |state: &State| {
        state.nodes.range(first..).find(|(_, node)| node.nonce == nonce).map(|(epoch, _)| *epoch)
    };
    // What a node has in memory no longer fits a store that went back, so accepting that fences them all.
    let is_replaced =
        |other: &Node| is_predecessor(&stores, &config, other) || findings.is_store_behind();
    let join = |state: &State| {
        let replaced = state
            .nodes
            .iter()
            .filter(|(epoch, other)| state.is_live(**epoch) && is_replaced(other));
        let (epoch, replaces) = (
            first.max(NodeEpoch(state.last_epoch.0 + 1)),
            replaced.map(|(epoch, _)| *epoch).collect(),
        );
        let yields = rival == Rival::Yield && state.epoch_of(node.id).is_some();
        (mine(state).is_none() && !yields).then(|| Command::Join {
            epoch,
            nonce,
            node: node.clone(),
            replaces,
        })
    };
    let epoch = mine(&*cluster.propose(join).await?).ok_or(Error::Replaced)?;
    Ok((Shared::new(stores, config, cluster, epoch), findings))
}

/// The lock on an exclusive store proves that all who came before are gone, whatever their id.
fn is_predecessor(stores: &Stores, config: &Config, other: &Node) -> bool {
    other.info.id == config.node.id || stores.meta.is_exclusive()
}

/// Gives rows to the epochs that the database has forgotten, since the join will hide that it had.
async fn adopt(stores: &Stores, findings: &Findings) -> Result<(), Error> {
    const DOING: &str = "recording forgotten epochs";
    for &epoch in &findings.foreign {
        let has_wal = pico_wal::retry(DOING, || stores.wal.floor(epoch))
            .await
            .is_ok_and(|floor| floor.is_some());
        let location = has_wal.then(|| stores.wal.location());
        settle(DOING, || stores.meta.adopt_epoch(epoch, location.as_deref())).await?;
    }
    Ok(())
}

/// Claims this epoch, opens its WAL, recovers those of this node's earlier runs, and asks for its share.
pub(crate) async fn get_ready(shared: &Arc<Shared>, findings: &Findings) -> Result<(), Error> {
    let (joined, state, epoch) = (Instant::now(), shared.cluster.state(), shared.epoch);
    liveness::start(shared).await?;
    shared.disk.make_room(0);
    if !shared.meta.is_exclusive() {
        peers::check_same_database(shared).await?;
    }
    retry("claiming an epoch", || loss::claim(&shared.bucket, epoch, shared.config.seed)).await?;
    open_wal(shared).await?;
    peers::check_wal_is_reached(shared).await?;
    describe(shared).await?;
    if shared.config.accept_loss {
        loss::accept(shared, findings, joined).await?;
    }
    for other in state.with_status(NodeStatus::Fenced) {
        if other < epoch && is_predecessor(&shared.stores(), &shared.config, &state.nodes[&other]) {
            let recovered = retry("recovering a WAL", || recover(shared, other, joined)).await;
            recovered.map_err(Error::with_way_out)?;
        }
    }
    format_level::raise(shared).await?;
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
    pico_wal::retry("opening the WAL", || wal.create(epoch)).await?;
    let location = wal.location();
    Ok(settle("opening the WAL", || shared.meta.open_wal(epoch, &location)).await?)
}

/// Leaves the cluster. The catalog must hold all that this epoch has acknowledged.
pub(crate) async fn leave(shared: &Shared) -> Result<(), Error> {
    let (epoch, at) = (shared.epoch, shared.now());
    shared
        .cluster
        .propose(|state| state.is_live(epoch).then_some(Command::Leave { epoch, at }))
        .await?;
    let row = shared.meta.epoch(epoch).await?;
    // If it was fenced first, its successor may be reading the WAL.
    if let Some((_, end)) = row.filter(|row| row.ended.is_some()).and_then(|row| row.wal) {
        discard_wal(shared, &*shared.wal_backend, epoch, end).await;
    }
    Ok(())
}
