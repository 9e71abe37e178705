//! Decides which node should own which shard.

use crate::{Command, Shard, State};

/// The command that gives every shard an owner, if one lacks it.
pub fn plan(state: &State) -> Option<Command> {
    let owner = state.nodes.keys().copied().find(|&epoch| state.is_live(epoch))?;
    let free = state.shards.iter().zip(0..).filter(|(shard, _)| shard.owner.is_none());
    let shards: Vec<_> = free.map(|(_, index)| (Shard(index), owner)).collect();
    (!shards.is_empty()).then_some(Command::Assign { shards })
}
