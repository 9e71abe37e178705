//! The commands of the log. They are stored as JSON, and a node refuses one that it does not know.

use pico_meta::EpochChange;
use pico_record::{ClusterId, NodeEpoch, StreamName, Timestamp};
use serde::{Deserialize, Serialize};

use crate::{NodeInfo, Shard};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Command {
    /// The first command: what every node must agree on for ever.
    Found {
        id: ClusterId,
        hash: String,
        shard_count: u16,
        format: u32,
    },
    /// A process starts, and fences those that it replaces. `nonce` lets it recognise this command.
    Join {
        epoch: NodeEpoch,
        nonce: u64,
        node: NodeInfo,
        replaces: Vec<NodeEpoch>,
    },
    /// The catalog holds all that an epoch acknowledged. What it owned is free.
    Leave {
        epoch: NodeEpoch,
        at: Timestamp,
    },
    /// Gives shards that have no owner one.
    Assign {
        shards: Vec<(Shard, NodeEpoch)>,
    },
    /// Every node is to let go of a stream, so that `by` can change it in the catalog alone.
    Freeze {
        name: StreamName,
        by: NodeEpoch,
        nonce: u64,
    },
    /// An epoch has checkpointed and evicted a frozen stream.
    Evacuated {
        name: StreamName,
        epoch: NodeEpoch,
    },
    Thaw {
        name: StreamName,
    },
}

impl Command {
    /// What it does to the rows that fence the catalog.
    pub(crate) fn epoch_changes(&self) -> Vec<EpochChange> {
        match self {
            Self::Join { epoch, replaces, .. } => {
                let fences = replaces.iter().copied().map(EpochChange::Fence);
                fences.chain([EpochChange::Begin(*epoch)]).collect()
            }
            Self::Leave { epoch, at } => vec![EpochChange::Recovered(*epoch, *at)],
            _ => Vec::new(),
        }
    }
}
