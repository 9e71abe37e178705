//! The cluster's state, and the pure function that advances it.

use std::collections::{BTreeMap, BTreeSet};

use pico_record::{ClusterId, NodeEpoch, NodeId, StreamEpoch, StreamName};
use serde::{Deserialize, Serialize};

use crate::Command;

/// Its size follows the number of nodes, never the number of streams.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct State {
    /// How many commands made it.
    pub applied: u64,
    pub id: Option<ClusterId>,
    pub hash: String,
    /// The newest stored format that nodes may write.
    pub format: u32,
    pub last_epoch: NodeEpoch,
    /// Rises with each command that changes an owner.
    pub stamp: StreamEpoch,
    /// Every epoch that has joined and not yet left.
    pub nodes: BTreeMap<NodeEpoch, Node>,
    pub shards: Vec<Assignment>,
    pub frozen: BTreeMap<StreamName, Freeze>,
}

/// What a node says of itself when it joins.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeInfo {
    pub id: NodeId,
    /// Its weight in placement.
    pub slots: u32,
    /// The URL at which clients reach it.
    pub address: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Node {
    pub info: NodeInfo,
    pub nonce: u64,
    pub status: NodeStatus,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NodeStatus {
    Live,
    /// It keeps what it owns, unserved, until its WAL is recovered.
    Fenced,
}

/// The owner of a shard.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Assignment {
    pub owner: Option<NodeEpoch>,
    pub stamp: StreamEpoch,
}

/// A stream that no node may serve for a moment.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Freeze {
    pub by: NodeEpoch,
    pub nonce: u64,
    /// The epochs that may still hold some of it outside the catalog.
    pub waiting_for: BTreeSet<NodeEpoch>,
}

impl State {
    pub fn apply(&mut self, command: Command) {
        self.applied += 1;
        match command {
            Command::Found { id, hash, shard_count, format } => {
                (self.id, self.hash, self.format) = (Some(id), hash, format);
                self.shards = vec![Assignment::default(); shard_count.into()];
            }
            Command::Join { epoch, nonce, node, replaces } => {
                replaces.into_iter().for_each(|replaced| self.fence(replaced));
                self.last_epoch = epoch;
                self.nodes.insert(epoch, Node { info: node, nonce, status: NodeStatus::Live });
            }
            Command::Leave { epoch, .. } => self.leave(epoch),
            Command::Assign { shards } => {
                self.stamp.0 += 1;
                for (shard, owner) in shards {
                    self.shards[shard.index()] =
                        Assignment { owner: Some(owner), stamp: self.stamp };
                }
            }
            Command::Freeze { name, by, nonce } => {
                let waiting_for = self.nodes.keys().copied().collect();
                self.frozen.insert(name, Freeze { by, nonce, waiting_for });
            }
            Command::Evacuated { name, epoch } => {
                if let Some(freeze) = self.frozen.get_mut(&name) {
                    freeze.waiting_for.remove(&epoch);
                }
            }
            Command::Thaw { name } => drop(self.frozen.remove(&name)),
        }
    }

    fn fence(&mut self, epoch: NodeEpoch) {
        if let Some(node) = self.nodes.get_mut(&epoch) {
            node.status = NodeStatus::Fenced;
        }
        // Its change to a frozen stream has committed by now, or never will.
        self.frozen.retain(|_, freeze| freeze.by != epoch);
    }

    fn leave(&mut self, epoch: NodeEpoch) {
        self.fence(epoch);
        self.nodes.remove(&epoch);
        for shard in &mut self.shards {
            shard.owner.take_if(|owner| *owner == epoch);
        }
        for freeze in self.frozen.values_mut() {
            freeze.waiting_for.remove(&epoch);
        }
    }

    pub fn is_live(&self, epoch: NodeEpoch) -> bool {
        self.nodes.get(&epoch).is_some_and(|node| node.status != NodeStatus::Fenced)
    }

    /// The epochs whose WAL awaits recovery.
    pub fn fenced(&self) -> impl Iterator<Item = NodeEpoch> {
        self.nodes.keys().copied().filter(|&epoch| !self.is_live(epoch))
    }
}
