//! The commands of the log. They are stored as JSON, and a node refuses one that it does not know.

use std::sync::Arc;

use pico_meta::EpochChange;
use pico_record::{ClusterId, NodeEpoch, NodeId, Partition, StreamEpoch, StreamName, Timestamp};
use pico_token::TokenRecord;
use serde::{Deserialize, Serialize};

use crate::{NodeInfo, Secret, Shard, State, Subscription, WebhookKey};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Command {
    /// The first command: what every node must agree on for ever.
    Found {
        id: ClusterId,
        hash: String,
        shard_count: u16,
        format: u32,
        secret: Secret,
    },
    /// A process starts, and fences those that it replaces. `nonce` lets it recognise this command.
    Join {
        epoch: NodeEpoch,
        nonce: u64,
        node: NodeInfo,
        replaces: Vec<NodeEpoch>,
    },
    /// An epoch has its WAL, and may be given streams.
    Ready {
        epoch: NodeEpoch,
    },
    /// Sets an epoch's weight, and ends its draining.
    SetSlots {
        epoch: NodeEpoch,
        slots: u32,
    },
    /// Tells an epoch to hand over all its shards and pins.
    Drain {
        epoch: NodeEpoch,
    },
    /// An epoch has stayed at this count of heartbeats for too long.
    Fence {
        epoch: NodeEpoch,
        silent_at: u64,
    },
    /// The catalog holds all that an epoch acknowledged. What it owned is free.
    Leave {
        epoch: NodeEpoch,
        at: Timestamp,
    },
    /// Takes a node off the list of those that have failed.
    Dismiss {
        node: NodeId,
    },
    /// Gives shards an owner: at once if they have none, and else when theirs releases them.
    Assign {
        shards: Vec<(Shard, NodeEpoch)>,
    },
    /// Pins a partition to a node, once its owner releases it.
    Transfer {
        name: StreamName,
        partition: Partition,
        to: NodeEpoch,
    },
    /// These streams are gone. Their pins are dropped as their owners release them.
    Unpin {
        names: Vec<StreamName>,
    },
    /// The owner of these moving shards and pins has checkpointed and evicted them.
    Release {
        shards: Vec<Shard>,
        pins: Vec<(StreamName, Partition)>,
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
    /// Adds a token, and drops those that had expired when it was created.
    IssueToken {
        record: Arc<TokenRecord>,
    },
    /// Likewise, and notes for ever that it is a bootstrap token.
    Bootstrap {
        record: Arc<TokenRecord>,
    },
    RevokeToken {
        id: String,
    },
    /// Adds a subscription, or changes the one of that name.
    Subscribe {
        subscription: Arc<Subscription>,
    },
    Unsubscribe {
        name: String,
    },
    RotateWebhookKey {
        key: WebhookKey,
    },
    /// Raises the format level, once no live or fenced epoch is below it.
    Raise {
        format: u32,
    },
    /// The log was restored, and may lack its last commands. Stream epochs skip all that those gave out.
    Restored {
        stamp: StreamEpoch,
    },
    /// Changes nothing. The last command outlives a snapshot, so this follows one that must not.
    Blank,
    /// Another command with the time at which it was logged, so that what it does is kept as events.
    Dated {
        at: Timestamp,
        command: Box<Command>,
    },
}

impl Command {
    /// Adds the time to a command that can make events, unless some node of the cluster could not read that.
    pub fn dated(self, state: &State, at: Timestamp) -> Self {
        let makes_events = matches!(
            self,
            Self::Join { .. }
                | Self::Ready { .. }
                | Self::SetSlots { .. }
                | Self::Drain { .. }
                | Self::Fence { .. }
                | Self::Leave { .. }
                | Self::Dismiss { .. }
                | Self::Assign { .. }
                | Self::Release { .. }
                | Self::Restored { .. }
        );
        match makes_events && state.format >= 2 {
            true => Self::Dated { at, command: Box::new(self) },
            false => self,
        }
    }

    pub(crate) fn names_a_stream(&self) -> bool {
        self.removes_a_name()
            || matches!(
                self,
                Self::Transfer { .. }
                    | Self::Unpin { .. }
                    | Self::Freeze { .. }
                    | Self::Evacuated { .. }
            )
    }

    /// Whether the state may have a stream's name before it, and not after it.
    pub(crate) fn removes_a_name(&self) -> bool {
        match self {
            Self::Dated { command, .. } => command.removes_a_name(),
            Self::Release { pins, .. } => !pins.is_empty(),
            other => matches!(other, Self::Thaw { .. }),
        }
    }

    /// The changes that this command makes to the epoch rows, which fence writes to the catalog.
    pub(crate) fn epoch_changes(&self) -> Vec<EpochChange> {
        match self {
            Self::Join { epoch, nonce, replaces, .. } => {
                let fences = replaces
                    .iter()
                    .flat_map(|&old| [EpochChange::Fence(old), EpochChange::Replaced(old)]);
                fences.chain([EpochChange::Begin(*epoch, *nonce)]).collect()
            }
            Self::Fence { epoch, silent_at } => {
                vec![EpochChange::StillSilent(*epoch, *silent_at), EpochChange::Fence(*epoch)]
            }
            Self::Leave { epoch, at } => vec![EpochChange::Recovered(*epoch, *at)],
            Self::Dated { command, .. } => command.epoch_changes(),
            _ => Vec::new(),
        }
    }
}
