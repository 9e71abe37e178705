//! The cluster's state and its parts, as a snapshot stores them.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use pico_record::{ClusterId, NodeEpoch, NodeId, Partition, StreamEpoch, StreamName, Timestamp};
use pico_token::TokenRecord;
use serde::{Deserialize, Serialize};

use crate::{Event, FailedNode, Subscriptions};

/// The cluster's replicated state. It grows with the number of nodes, tokens and subscriptions,
/// never with the number of streams.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct State {
    /// The number of commands applied so far.
    pub applied: u64,
    pub id: Option<ClusterId>,
    pub hash: String,
    /// The format level that nodes write.
    pub format: u32,
    pub secret: Secret,
    pub last_epoch: NodeEpoch,
    /// Rises with each command that changes an owner.
    pub stamp: StreamEpoch,
    /// Every epoch that has joined and not yet left.
    pub nodes: BTreeMap<NodeEpoch, Node>,
    pub shards: Vec<Assignment>,
    /// Partitions that do not follow their shard. Each has an owner.
    pub pins: BTreeMap<StreamName, BTreeMap<Partition, Assignment>>,
    pub frozen: BTreeMap<StreamName, Freeze>,
    /// Tokens by id. Behind an `Arc`, since most commands copy the state without changing them.
    pub tokens: Arc<BTreeMap<String, Arc<TokenRecord>>>,
    #[serde(default, skip_serializing_if = "Subscriptions::is_empty")]
    pub subscriptions: Arc<Subscriptions>,
    /// The last two, newest first. Until there is one, the key that signs webhooks derives from `secret`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub webhook_keys: Vec<WebhookKey>,
    /// The fingerprints of the bootstrap tokens so far. Each is stored only once, so that a revoked one stays so.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub bootstrapped: Arc<BTreeSet<(String, u64)>>,
    /// The last few, oldest first. Below format level 2 there are none, and no failed nodes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub events: Vec<Event>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub failed: Vec<FailedNode>,
}

/// The seed of a key that signs calls to webhooks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WebhookKey {
    pub seed: Secret,
    pub since: Timestamp,
}

/// The key with which nodes sign their calls to each other. Whoever can read the database has it.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Secret(pub [u64; 2]);

/// The identity, addresses and settings that a node announces when it joins.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeInfo {
    pub id: NodeId,
    /// The node's weight in shard placement.
    pub slots: u32,
    /// The URL at which clients reach it.
    pub address: String,
    pub admin_address: Option<String>,
    /// The `host:port` at which Kafka clients reach it.
    pub kafka_address: Option<String>,
    /// The same for the clients of its second Kafka listener, if it has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kafka_external_address: Option<String>,
    /// After this long without a heartbeat, other nodes fence this node, and it stops trusting its
    /// own tails.
    pub timeout_ms: u64,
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
    /// The node cannot serve yet.
    Joining,
    Ready,
    /// The node serves its shards until other nodes take them over.
    Draining,
    /// The node keeps its shards, unserved, until its WAL is recovered.
    Fenced,
}

/// A slice of the space of names: the unit in which streams are placed on nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Shard(pub u16);

impl Shard {
    pub fn index(self) -> usize {
        self.0.into()
    }
}

/// No node has this epoch, so a pin that is released to it is dropped.
pub(crate) const NOWHERE: NodeEpoch = NodeEpoch(0);

/// The owner of a shard or of a pinned partition.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Assignment {
    pub owner: Option<NodeEpoch>,
    pub stamp: StreamEpoch,
    /// The next owner. While this is set no node serves the shard or partition, until the current
    /// owner releases it or leaves.
    pub moving_to: Option<NodeEpoch>,
}

/// A stream that no node may serve for a moment.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Freeze {
    pub by: NodeEpoch,
    pub nonce: u64,
    /// The epochs that may still hold data of the stream outside the catalog.
    pub waiting_for: BTreeSet<NodeEpoch>,
}

impl fmt::Debug for Secret {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Secret")
    }
}
