//! Shards follow the nodes' weights, by the fewest moves.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;

fn counts(state: &State) -> Vec<(NodeEpoch, usize)> {
    state
        .nodes
        .keys()
        .map(|&epoch| (epoch, state.holdings(|held| held.owner == Some(epoch)).0.len()))
        .collect()
}

/// Plans and releases, and returns how many shards changed hands.
fn settle(state: &mut State) -> usize {
    let Some(command) = plan(state) else { return 0 };
    let before = state.shards.clone();
    state.apply(command);
    assert_eq!(plan(state), None, "one plan is enough");
    release_all(state);
    assert_eq!(plan(state), None);
    let moved = before.iter().zip(&state.shards).filter(|(old, new)| old.owner != new.owner);
    moved.inspect(|(old, new)| assert!(new.stamp > old.stamp)).count()
}

fn seeded(cases: u32) -> Config {
    let rng_seed = RngSeed::Fixed(0x7069_636f);
    Config { cases, rng_seed, failure_persistence: None, ..Config::default() }
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn shards_follow_weights_and_only_the_surplus_moves(steps in prop::collection::vec((0..3u8, 0..8usize, 0..6u32), 1..20)) {
        let mut state = founded(1024);
        for (kind, pick, slots) in steps {
            match (kind, state.nodes.keys().nth(pick).copied()) {
                (0, Some(epoch)) => state.apply(Command::Leave { epoch, at: Timestamp(0) }),
                (1, Some(epoch)) => state.apply(Command::SetSlots { epoch, slots }),
                _ => {
                    add_ready_node(&mut state, slots);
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

#[test]
fn a_node_that_is_still_joining_is_given_nothing() {
    let mut state = founded(4);
    let epoch = add_joining_node(&mut state, 1);
    assert_eq!(plan(&state), None);
    apply(&mut state, Command::Ready { epoch });
    assert_eq!(settle(&mut state), 4);
}

#[test]
fn a_draining_node_hands_over_even_to_a_node_with_no_slots() {
    let mut state = two_nodes();
    apply(&mut state, Command::SetSlots { epoch: TWO, slots: 0 });
    assert_eq!(plan(&state), None);
    apply(&mut state, Command::Drain { epoch: ONE });
    settle(&mut state);
    assert_eq!(counts(&state), [(ONE, 0), (TWO, 4)]);
}

#[test]
fn a_draining_node_takes_free_shards_when_no_node_is_ready() {
    let mut state = two_nodes();
    apply(&mut state, Command::Drain { epoch: TWO });
    leave(&mut state, ONE);
    settle(&mut state);
    assert_eq!(counts(&state), [(TWO, 4)]);
}

#[test]
fn nothing_moves_from_one_draining_node_to_another() {
    let mut state = two_nodes();
    assert_eq!(settle(&mut state), 2);
    apply(&mut state, Command::Drain { epoch: ONE });
    apply(&mut state, Command::Drain { epoch: TWO });
    assert_eq!(plan(&state), None);
}

#[test]
fn a_fenced_nodes_shards_are_placed_only_once_it_has_left() {
    let mut state = two_nodes();
    fence(&mut state, ONE);
    assert_eq!(plan(&state), None);
    leave(&mut state, ONE);
    settle(&mut state);
    assert_eq!(counts(&state), [(TWO, 4)]);
}
