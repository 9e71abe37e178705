//! What operators are told of the past: the last events, and the nodes that failed and have not returned.
//!
//! Nothing is decided by these. They name no stream, so a deleted stream's name cannot linger here.

use pico_record::{NodeEpoch, NodeId, Timestamp};
use serde::{Deserialize, Serialize};

pub(crate) const EVENTS_MAX: usize = 100;
/// Nodes that take a new id at each start would otherwise add up for ever.
pub(crate) const FAILED_MAX: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Event {
    /// By the clock of the node that logged the command.
    pub at: Timestamp,
    pub kind: EventKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EventKind {
    /// The node became ready.
    Joined {
        node: NodeId,
    },
    /// The node was fenced, for its silence or by a later start.
    Failed {
        node: NodeId,
    },
    /// The node left of its own accord.
    Stopped {
        node: NodeId,
    },
    Dismissed {
        node: NodeId,
    },
    Draining {
        node: NodeId,
    },
    Weighted {
        node: NodeId,
        slots: u32,
    },
    /// Shards and pins got a new owner. `from` is `None` if they had none, as after a failure.
    Moved {
        from: Option<NodeId>,
        to: NodeId,
        shards: u32,
        pins: u32,
    },
    Restored,
}

/// A node that was fenced, and has neither become ready again nor been dismissed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FailedNode {
    pub id: NodeId,
    /// The last of its epochs to be fenced.
    pub epoch: NodeEpoch,
    pub address: String,
    /// When the first of them was.
    pub at: Timestamp,
}
