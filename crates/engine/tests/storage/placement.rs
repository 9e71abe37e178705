//! Shards follow the nodes' weights, by the fewest moves.

use pico_cluster::{Command, NodeInfo, Secret, State, placement};
use pico_record::{ClusterId, NodeEpoch, NodeId, Timestamp};
use proptest::prelude::*;

fn counts(state: &State) -> Vec<(NodeEpoch, usize)> {
    state
        .nodes
        .keys()
        .map(|&epoch| (epoch, state.holdings(|held| held.owner == Some(epoch)).0.len()))
        .collect()
}

/// Plans and releases, and returns how many shards changed hands.
fn settle(state: &mut State) -> usize {
    let Some(command) = placement::plan(state) else { return 0 };
    let before = state.shards.clone();
    state.apply(command);
    assert_eq!(placement::plan(state), None, "one plan is enough");
    let (shards, pins) = state.holdings(|held| held.moving_to.is_some());
    state.apply(Command::Release { shards, pins });
    assert_eq!(placement::plan(state), None);
    let moved = before.iter().zip(&state.shards).filter(|(old, new)| old.owner != new.owner);
    moved.inspect(|(old, new)| assert!(new.stamp > old.stamp)).count()
}

proptest! {
    #![proptest_config(pico_testkit::seeded(100))]

    #[test]
    fn shards_follow_weights_and_only_the_surplus_moves(steps in prop::collection::vec((0..3u8, 0..8usize, 0..6u32), 1..20)) {
        let mut state = State::default();
        state.apply(Command::Found { id: ClusterId(1), hash: String::new(), shard_count: 1024, format: 1, secret: Secret([0, 0]) });
        for (kind, pick, slots) in steps {
            match (kind, state.nodes.keys().nth(pick).copied()) {
                (0, Some(epoch)) => state.apply(Command::Leave { epoch, at: Timestamp(0) }),
                (1, Some(epoch)) => state.apply(Command::SetSlots { epoch, slots }),
                _ => {
                    let epoch = NodeEpoch(state.last_epoch.0 + 1);
                    let node = NodeInfo { id: NodeId(epoch.0 as i32), slots, address: String::new(), admin_address: None, kafka_address: None, timeout_ms: 1 };
                    state.apply(Command::Join { epoch, nonce: 0, node, replaces: vec![] });
                    state.apply(Command::Ready { epoch });
                }
            }
            let before = counts(&state);
            let moved = settle(&mut state);
            let after = counts(&state);
            let gained: usize = before.iter().zip(&after).map(|(old, new)| new.1.saturating_sub(old.1)).sum();
            prop_assert_eq!(moved, gained, "no node both gives and takes");
            let total: u32 = state.nodes.values().map(|node| node.info.slots).sum();
            for (epoch, count) in after {
                let share = if total == 0 { 1.0 / state.nodes.len() as f64 } else { f64::from(state.nodes[&epoch].info.slots) / f64::from(total) };
                prop_assert!((count as f64 - 1024.0 * share).abs() < 1.0, "{count} for a share of {share}");
            }
        }
    }
}
