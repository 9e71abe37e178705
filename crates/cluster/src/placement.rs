//! Decides which node should own which shard: shares by weight, reached by the fewest moves.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use pico_record::{NodeEpoch, StreamName};

use crate::state::NOWHERE;
use crate::{Command, NodeStatus, Shard, State};

/// The command that brings the shards into balance, unless they are, or will be once those that
/// are moving have arrived.
pub fn plan(state: &State) -> Option<Command> {
    let weights = weights(state);
    // A fenced node's shards can go nowhere until its WAL is recovered.
    let placeable = || {
        state
            .shards
            .iter()
            .zip((0..).map(Shard))
            .filter(|(held, _)| held.owner.is_none_or(|owner| state.is_live(owner)))
    };
    let mut counts: BTreeMap<_, i64> = weights.keys().map(|&epoch| (epoch, 0)).collect();
    for (held, _) in placeable() {
        if let Some(count) = held.moving_to.or(held.owner).and_then(|epoch| counts.get_mut(&epoch))
        {
            *count += 1;
        }
    }
    let mut wanting = shortfalls(&weights, &counts, placeable().count() as u64);
    // Nothing is gained by moving from one draining node to another.
    let all_are_draining = state.with_status(NodeStatus::Ready).next().is_none();
    let mut shards = Vec::new();
    for (held, shard) in placeable().filter(|(held, _)| held.moving_to.is_none()) {
        let giver = held.owner.filter(|owner| wanting.contains_key(owner));
        let has_nowhere_to_go = held.owner.is_some() && all_are_draining;
        if has_nowhere_to_go || giver.is_some_and(|giver| wanting[&giver] >= 0) {
            continue;
        }
        let (&taker, wanted) =
            wanting.iter_mut().max_by_key(|(epoch, wanted)| (**wanted, Reverse(**epoch)))?;
        if *wanted > 0 {
            *wanted -= 1;
            shards.push((shard, taker));
            giver.inspect(|giver| *wanting.entry(*giver).or_default() += 1);
        }
    }
    (!shards.is_empty()).then_some(Command::Assign { shards })
}

/// The command that drops the pins of these deleted streams, if any has one that is not on its way out.
pub fn unpin(state: &State, deleted: &[&StreamName]) -> Option<Command> {
    let is_pinned = |name: &&StreamName| {
        let pins = state.pins.get(*name);
        pins.is_some_and(|pins| pins.values().any(|pin| pin.moving_to != Some(NOWHERE)))
    };
    let names = Vec::from_iter(deleted.iter().copied().filter(is_pinned).cloned());
    (state.format >= 2 && !names.is_empty()).then_some(Command::Unpin { names })
}

/// Nodes with no slots, and after them nodes that are draining, get shards only if no one else can.
fn weights(state: &State) -> BTreeMap<NodeEpoch, u64> {
    let slots = |epoch| (epoch, u64::from(state.nodes[&epoch].info.slots));
    let choices: [BTreeMap<_, _>; 3] = [
        state.with_status(NodeStatus::Ready).map(slots).filter(|(_, slots)| *slots > 0).collect(),
        state.with_status(NodeStatus::Ready).map(|epoch| (epoch, 1)).collect(),
        state.with_status(NodeStatus::Draining).take(1).map(|epoch| (epoch, 1)).collect(),
    ];
    choices.into_iter().find(|weights| !weights.is_empty()).unwrap_or_default()
}

/// How many shards each node lacks of its share, or has too many if negative.
fn shortfalls(
    weights: &BTreeMap<NodeEpoch, u64>,
    counts: &BTreeMap<NodeEpoch, i64>,
    total: u64,
) -> BTreeMap<NodeEpoch, i64> {
    let sum: u64 = weights.values().sum();
    let rounded_down = |(epoch, weight): (&NodeEpoch, &u64)| {
        (*epoch, (total * weight / sum) as i64 - counts[epoch])
    };
    let mut wanting: Vec<_> = weights.iter().map(rounded_down).collect();
    // What rounding leaves over stays with nodes that have it already.
    let left_over = total - weights.values().map(|weight| total * weight / sum).sum::<u64>();
    wanting.sort_by_key(|(epoch, wanted)| {
        ((total * weights[epoch]).is_multiple_of(sum), *wanted >= 0)
    });
    wanting.iter_mut().take(left_over as usize).for_each(|(_, wanted)| *wanted += 1);
    wanting.into_iter().collect()
}
