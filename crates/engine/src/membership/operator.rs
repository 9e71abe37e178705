//! What an operator, or a node that is stopping, asks of the cluster. Any node can be asked.

use pico_cluster::{Assignment, Command, NodeInfo, NodeStatus, Route, State};
use pico_meta::PartitionId;
use pico_record::{NodeEpoch, NodeId, Offset, Partition, Settings, StreamId, StreamName};

use crate::{Engine, Error, Tail};

/// Pins are part of the state that every node holds and every snapshot stores.
const PINS_MAX: usize = 4096;

/// One partition, as an operator sees it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PartitionView {
    pub stream: StreamId,
    pub settings: Settings,
    pub assignment: Assignment,
    pub tail: Tail,
    /// Whether this node is its owner. Otherwise `tail` may lag by a checkpoint.
    pub is_current: bool,
    pub is_loaded: bool,
    /// In the bucket.
    pub stored_bytes: u64,
}

impl Engine {
    /// Begins to move a partition to a node, and pins it there.
    pub async fn transfer(
        &self,
        name: &StreamName,
        partition: Partition,
        to: NodeId,
    ) -> Result<(), Error> {
        self.inspect(name, partition).await?;
        self.command(|state| {
            let (to, held) = (serving(state, to)?, state.assignment(name, partition));
            let is_pinned = state.pins.get(name).is_some_and(|pins| pins.contains_key(&partition));
            let obstacle = if held.moving_to.or(held.owner) == Some(to) {
                return Ok(None);
            } else if state.status(to) == Some(NodeStatus::Draining) {
                "that node is draining".to_owned()
            } else if state.route(name, partition) == Route::Wait {
                "it is being moved or changed already".to_owned()
            } else if !is_pinned && state.all_pins().count() >= PINS_MAX {
                format!("{PINS_MAX} partitions are pinned, which is the limit; draining a node unpins those that it has")
            } else {
                return Ok(Some(Command::Transfer { name: name.clone(), partition, to }));
            };
            Err(Error::Conflict(format!("{name} cannot be transferred now: {obstacle}")))
        })
        .await
    }

    /// Sets a node's weight until it next starts, and ends its draining.
    pub async fn set_slots(&self, node: NodeId, slots: u32) -> Result<(), Error> {
        self.command(|state| {
            let epoch = serving(state, node)?;
            let node = &state.nodes[&epoch];
            Ok(((node.status, node.info.slots) != (NodeStatus::Ready, slots))
                .then_some(Command::SetSlots { epoch, slots }))
        })
        .await
    }

    /// Begins to move all that a node has to the others.
    pub async fn drain(&self, node: NodeId) -> Result<(), Error> {
        self.command(|state| {
            let epoch = serving(state, node)?;
            match (state.status(epoch), state.has_successor(epoch)) {
                (Some(NodeStatus::Draining), _) => Ok(None),
                (_, true) => Ok(Some(Command::Drain { epoch })),
                (_, false) => Err(Error::Conflict(format!(
                    "no other node is there to take the streams of node {node}"
                ))),
            }
        })
        .await
    }

    /// Drains this node, and returns once it has nothing left, or no one to give it to.
    pub async fn hand_over(&self) -> Result<(), Error> {
        let (shared, epoch) = (self.shared(), self.epoch());
        let is_done = |state: &State| !state.is_live(epoch) || !state.has_successor(epoch);
        let drain = |state: &State| {
            (!is_done(state) && state.status(epoch) == Some(NodeStatus::Ready))
                .then_some(Command::Drain { epoch })
        };
        let handed_over = async {
            if !is_done(&shared.cluster.state()) {
                shared.cluster.propose(drain).await?;
            }
            shared
                .cluster
                .wait_for(|state| (is_done(state) || !state.owns_any(epoch)).then_some(Ok(())))
                .await
        };
        shared.until_ended(handed_over).await
    }

    /// Logs what `decide` asks for, until it asks for nothing or refuses. It must ask for nothing
    /// once its own command has been applied.
    pub async fn command(
        &self,
        decide: impl Fn(&State) -> Result<Option<Command>, Error>,
    ) -> Result<(), Error> {
        let shared = self.shared();
        let proposed = shared.cluster.propose(|state| decide(state).ok()?);
        let state = shared
            .in_time("the metadata database", proposed)
            .await
            .map_err(|error| Error::Unsettled(error.to_string()))??;
        decide(&state).map(drop)
    }

    /// Brings this node's view up to date, and returns whether the database let it.
    pub async fn catch_up(&self) -> bool {
        let shared = self.shared();
        let refresh =
            tokio::time::timeout(shared.config.heartbeat_interval, shared.cluster.refresh());
        shared.lease.check().is_ok() && matches!(refresh.await, Ok(Ok(_)))
    }

    /// Resolves when a node that owned something is no longer live.
    pub async fn departure_of(&self, node: &NodeInfo) {
        let is_there = |state: &State| {
            state
                .epoch_of(node.id)
                .is_some_and(|epoch| state.nodes[&epoch].info.address == node.address)
        };
        self.until_cluster(|state| !is_there(state)).await;
    }

    /// Resolves when this node's view of the cluster is as wanted.
    pub async fn until_cluster(&self, is_wanted: impl Fn(&State) -> bool) {
        self.shared().cluster.wait_for(|state| is_wanted(state).then_some(())).await;
    }

    /// What this node knows of a partition, without loading it.
    pub async fn inspect(
        &self,
        name: &StreamName,
        partition: Partition,
    ) -> Result<PartitionView, Error> {
        let shared = self.shared();
        let cluster = shared.cluster.state();
        let loaded = shared.directory.get(name).and_then(|loaded| {
            let tail = Tail::from(&loaded.lock().partition(partition)?.durable);
            Some((loaded.id, tail))
        });
        let look = async {
            let stored = shared.meta.load_by_name(std::slice::from_ref(name)).await?.pop();
            let stored = stored
                .filter(|stored| !stored.row.deleted)
                .ok_or_else(|| Error::NotFound(name.clone()))?;
            let count = stored.row.settings.partitions;
            let head = &stored
                .partitions
                .get(partition.0 as usize)
                .ok_or(Error::NoPartition { partition, count })?
                .head;
            let id = PartitionId { stream: stored.row.id, partition };
            let loaded = loaded.filter(|(stream, _)| *stream == id.stream);
            Ok(PartitionView {
                stream: id.stream,
                assignment: cluster.assignment(name, partition),
                tail: loaded.map_or(head.into(), |(_, tail)| tail),
                is_current: cluster.served_by(shared.epoch, name, partition).is_some()
                    && shared.lease.check().is_ok(),
                is_loaded: loaded.is_some(),
                stored_bytes: shared
                    .meta
                    .stored_bytes_from(&[(id, Offset(0))])
                    .await?
                    .remove(&id)
                    .unwrap_or(0),
                settings: stored.row.settings,
            })
        };
        shared.in_time("the metadata database", look).await?
    }
}

fn serving(state: &State, node: NodeId) -> Result<NodeEpoch, Error> {
    match state.epoch_of(node).ok_or(Error::NoNode(node))? {
        epoch if state.status(epoch) == Some(NodeStatus::Joining) => {
            Err(Error::Conflict(format!("node {node} is still starting")))
        }
        epoch => Ok(epoch),
    }
}
