//! This node's life in the cluster: joining it, doing what its state asks, and leaving it.

mod duties;
mod format_level;
mod liveness;

use pico_cluster::{Cluster, Command, Node, NodeStatus, State, placement};
use pico_meta::EpochProfile;
use pico_record::{NodeEpoch, WalPosition};
use tokio::time::Instant;

pub(crate) use self::duties::start;
pub(crate) use self::liveness::start as start_heartbeats;
use crate::config::Config;
use crate::error::Error;
use crate::evidence::{self, Findings};
use crate::journal::Journal;
use crate::member::Member;
use crate::peers;
use crate::recovery::{Recovery, discard_wal};
use crate::stores::{Stores, check_not_restoring};
use pico_runtime::retry;
use pico_wal::Backend;

/// What to do about a live process that has this node's id.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Rival {
    Fence,
    Yield,
}

/// Takes a new epoch, unless a store has lost data. It looks before it joins, so that a refusal changes
/// nothing. With [`Config::accept_loss`] it joins all the same, and returns what it found.
pub(crate) async fn join(
    stores: &Stores,
    config: Config,
    rival: Rival,
) -> Result<(Member, Findings), Error> {
    let cluster = Cluster::of_member(stores.meta.clone(), config.clock);
    check_not_restoring(&stores.meta).await?;
    let findings = retry("comparing the stores", || evidence::find(stores, &cluster)).await?;
    let before = cluster.state();
    if config.accept_loss {
        adopt(stores, &findings).await?;
    } else {
        // Another node's damaged WAL holds up that node's streams alone.
        let concerns_this_node = |(epoch, loss): &&(NodeEpoch, Error)| {
            matches!(loss, Error::LostData(_))
                || before
                    .nodes
                    .get(epoch)
                    .is_some_and(|other| is_predecessor(stores, &config, other))
        };
        if let Some((_, loss)) = findings.losses.iter().find(concerns_this_node) {
            return Err(loss.clone().with_way_out());
        }
    }
    let first = NodeEpoch(
        before.last_epoch.max(findings.foreign.last().copied().unwrap_or_default()).0 + 1,
    );
    // What a node has in memory no longer fits a store that went back, so accepting that fences them all.
    let is_damaged = |epoch| {
        findings.losses.iter().any(|(of, loss)| *of == epoch && matches!(loss, Error::Corrupt(_)))
    };
    let is_replaced = |epoch, other: &Node| {
        is_predecessor(stores, &config, other)
            || findings.is_store_behind()
            || (config.accept_loss && is_damaged(epoch))
    };
    let epoch = enter(&cluster, &config, first, rival, is_replaced).await?;
    Ok((Member::new(config, epoch, stores.meta.clone(), cluster), findings))
}

/// Logs a join under an epoch of at least `first`, which fences the live ones that it replaces.
pub(crate) async fn enter(
    cluster: &Cluster,
    config: &Config,
    first: NodeEpoch,
    rival: Rival,
    is_replaced: impl Fn(NodeEpoch, &Node) -> bool,
) -> Result<NodeEpoch, Error> {
    let (nonce, node) = (config.seed, &config.node);
    let mine = |state: &State| {
        state.nodes.range(first..).find(|(_, node)| node.nonce == nonce).map(|(epoch, _)| *epoch)
    };
    let join = |state: &State| {
        let replaced = state
            .nodes
            .iter()
            .filter(|(epoch, other)| state.is_live(**epoch) && is_replaced(**epoch, other));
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
    mine(&*cluster.propose(join).await?).ok_or(Error::Replaced)
}

/// The lock on an exclusive store proves that all who came before are gone, whatever their id.
fn is_predecessor(stores: &Stores, config: &Config, other: &Node) -> bool {
    other.info.id == config.node.id || stores.meta.is_exclusive()
}

/// Gives rows to the epochs that the database has forgotten, since the join will hide that it had.
async fn adopt(stores: &Stores, findings: &Findings) -> Result<(), Error> {
    const DOING: &str = "recording forgotten epochs";
    for &epoch in &findings.foreign {
        let has_wal =
            retry(DOING, || stores.wal.floor(epoch)).await.is_ok_and(|floor| floor.is_some());
        let location = has_wal.then(|| stores.wal.location());
        retry(DOING, || stores.meta.epochs.adopt_epoch(epoch, location.as_deref())).await?;
    }
    Ok(())
}

/// Claims this epoch, opens its WAL, recovers those of this node's earlier runs, and asks for its share.
pub(crate) async fn get_ready(
    member: &Member,
    stores: &Stores,
    recovery: &Recovery,
    findings: &Findings,
) -> Result<(), Error> {
    let (joined, state, epoch) = (Instant::now(), member.cluster.state(), member.epoch);
    if !member.meta.is_exclusive() {
        peers::check_same_database(member).await?;
    }
    retry("claiming an epoch", || evidence::claim(&stores.bucket, epoch, member.config.seed))
        .await?;
    if let Some(cause) = &findings.broken_journal {
        tracing::warn!(
            "the journal begins anew, and no restore is possible until it has an image: {cause}"
        );
        recovery.journal.restart().await?;
    }
    open_wal(member, &*stores.wal).await?;
    peers::check_wal_is_reached(member, &*stores.wal).await?;
    describe(member).await?;
    if member.config.accept_loss {
        recovery.accept_loss(findings, joined).await?;
    }
    for other in state.with_status(NodeStatus::Fenced) {
        if other < epoch && is_predecessor(stores, &member.config, &state.nodes[&other]) {
            let recovered = retry("recovering a WAL", || recovery.recover(other, joined)).await;
            recovered.map_err(Error::with_way_out)?;
        }
    }
    format_level::raise(member).await?;
    // A restore replays the WALs of the epochs that the journal knows.
    recovery.journal.flush().await?;
    let ready = |state: &State| match state.status(epoch)? {
        NodeStatus::Joining => Some(Command::Ready { epoch }),
        _ => placement::plan(state),
    };
    if member.cluster.propose(ready).await?.is_live(epoch) { Ok(()) } else { Err(Error::Fenced) }
}

async fn describe(member: &Member) -> Result<(), Error> {
    let node = &member.config.node;
    let profile = EpochProfile {
        node: node.id,
        address: &node.address,
        admin_address: node.admin_address.as_deref(),
        kafka_address: node.kafka_address.as_deref(),
        record_max_bytes: member.config.limits.record_bytes,
    };
    Ok(retry("describing this node", || member.meta.epochs.describe_epoch(member.epoch, profile))
        .await?)
}

async fn open_wal(member: &Member, wal: &dyn Backend) -> Result<(), Error> {
    let epoch = member.epoch;
    retry("opening the WAL", || wal.create(epoch)).await?;
    let location = wal.location();
    Ok(retry("opening the WAL", || member.meta.epochs.open_wal(epoch, &location)).await?)
}

/// Leaves the cluster. The catalog must hold all that this epoch has acknowledged.
pub(crate) async fn leave(member: &Member, journal: &Journal) -> Result<(), Error> {
    journal.flush().await?;
    let end = depart(member).await?;
    // A restore then has no WAL to ask for.
    journal.flush().await?;
    if let Some(end) = end {
        discard_wal(member, &*journal.stores.wal, member.epoch, end).await;
    }
    Ok(())
}

/// Logs that this epoch has left. Returns where its WAL ends, if that may now be freed.
pub(crate) async fn depart(member: &Member) -> Result<Option<WalPosition>, Error> {
    let (epoch, at) = (member.epoch, member.now());
    member
        .cluster
        .propose(|state| state.is_live(epoch).then_some(Command::Leave { epoch, at }))
        .await?;
    let row = retry("leaving", || member.meta.epochs.epoch(epoch)).await?;
    // If it was fenced first, its successor may be reading the WAL.
    Ok(row.filter(|row| row.ended.is_some()).and_then(|row| row.wal).map(|(_, end)| end))
}
