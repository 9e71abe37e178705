//! Questions about the cluster's nodes, and what each holds.

use pico_record::{NodeEpoch, NodeId, Partition, StreamName};

use crate::{Assignment, NodeStatus, Shard, State};

impl State {
    pub fn status(&self, epoch: NodeEpoch) -> Option<NodeStatus> {
        self.nodes.get(&epoch).map(|node| node.status)
    }

    pub fn is_live(&self, epoch: NodeEpoch) -> bool {
        self.status(epoch).is_some_and(|status| status != NodeStatus::Fenced)
    }

    /// Whether an epoch is a member, or is too new for this view to know.
    pub fn has_yet_to_leave(&self, epoch: NodeEpoch) -> bool {
        epoch > self.last_epoch || self.nodes.contains_key(&epoch)
    }

    /// The epochs that have a status, oldest first.
    pub fn with_status(&self, status: NodeStatus) -> impl Iterator<Item = NodeEpoch> {
        self.nodes.iter().filter(move |(_, node)| node.status == status).map(|(epoch, _)| *epoch)
    }

    /// The owner of the first shard looks after what belongs to no node in particular.
    pub fn first_shard_owner(&self) -> Option<NodeEpoch> {
        self.shards.first()?.owner
    }

    pub fn id_of(&self, epoch: NodeEpoch) -> Option<NodeId> {
        self.nodes.get(&epoch).map(|node| node.info.id)
    }

    /// Whether another node could take over from this one.
    pub fn has_successor(&self, epoch: NodeEpoch) -> bool {
        self.with_status(NodeStatus::Ready).any(|other| other != epoch)
    }

    /// Whether an epoch has handed over all that it had, and the cluster can do without it.
    pub fn is_drained(&self, epoch: NodeEpoch) -> bool {
        self.status(epoch) == Some(NodeStatus::Draining)
            && !self.owns_any(epoch)
            && self.has_successor(epoch)
    }

    /// The live epoch of a node.
    pub fn epoch_of(&self, id: NodeId) -> Option<NodeEpoch> {
        self.nodes
            .iter()
            .find(|(epoch, node)| node.info.id == id && self.is_live(**epoch))
            .map(|(epoch, _)| *epoch)
    }

    pub fn all_pins(&self) -> impl Iterator<Item = (&StreamName, Partition, &Assignment)> {
        self.pins.iter().flat_map(|(name, pins)| {
            pins.iter().map(move |(partition, pin)| (name, *partition, pin))
        })
    }

    /// The shards and the pins that `is_wanted` picks.
    pub fn holdings(
        &self,
        is_wanted: impl Fn(&Assignment) -> bool,
    ) -> (Vec<Shard>, Vec<(StreamName, Partition)>) {
        let shards = self.shards.iter().zip(0..).filter(|(shard, _)| is_wanted(shard));
        let pins = self.all_pins().filter(|(.., pin)| is_wanted(pin));
        (
            shards.map(|(_, index)| Shard(index)).collect(),
            pins.map(|(name, partition, _)| (name.clone(), partition)).collect(),
        )
    }

    pub fn owns_any(&self, epoch: NodeEpoch) -> bool {
        self.shards
            .iter()
            .chain(self.all_pins().map(|(.., pin)| pin))
            .any(|held| held.owner == Some(epoch))
    }
}
