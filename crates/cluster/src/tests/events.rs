//! The last events, and the list of failed nodes.

use super::*;
use crate::EventKind::{self, *};
use crate::events::{EVENTS_MAX, FAILED_MAX};

const FIRST_NODE: NodeId = NodeId(1);
const SECOND_NODE: NodeId = NodeId(2);

fn at_level_2() -> State {
    let mut state = two_nodes();
    apply(&mut state, Command::Raise { format: 2 });
    state
}

/// Logs a command as a serving node does, at this time.
pub(super) fn log(state: &mut State, at_ms: i64, command: Command) {
    let command = command.dated(state, Timestamp(at_ms));
    apply(state, command);
}

fn kinds(state: &State) -> Vec<EventKind> {
    state.events.iter().map(|event| event.kind).collect()
}

fn failures(state: &State) -> Vec<(i32, i64)> {
    state.failed.iter().map(|failed| (failed.id.0, failed.at.0)).collect()
}

/// The first node starts again, and fences its live epoch if it has one.
fn restart(state: &mut State, at_ms: i64) -> NodeEpoch {
    let mut command = join(state, 1, Vec::from_iter(state.epoch_of(FIRST_NODE)));
    if let Command::Join { node, .. } = &mut command {
        node.id = FIRST_NODE;
    }
    log(state, at_ms, command);
    state.last_epoch
}

#[test]
fn a_failed_node_is_listed_from_its_first_failure_until_it_is_ready_again() {
    let mut state = at_level_2();
    log(&mut state, 10, Command::Fence { epoch: ONE, silent_at: 0 });
    log(&mut state, 20, Command::Leave { epoch: ONE, at: Timestamp(20) });
    let placement = plan(&state).unwrap();
    log(&mut state, 30, placement);
    let takeover = Moved { from: None, to: SECOND_NODE, shards: 4, pins: 0 };
    assert_eq!(kinds(&state), [Failed { node: FIRST_NODE }, takeover]);

    restart(&mut state, 40);
    let epoch = restart(&mut state, 50);
    assert_eq!(failures(&state), [(1, 10)]);
    log(&mut state, 60, Command::Ready { epoch });
    assert_eq!(failures(&state), []);
    assert_eq!(kinds(&state)[2..], [Failed { node: FIRST_NODE }, Joined { node: FIRST_NODE }]);
}

#[test]
fn a_dismissed_node_is_no_longer_listed() {
    let mut state = at_level_2();
    for epoch in [ONE, TWO] {
        log(&mut state, 10, Command::Fence { epoch, silent_at: 0 });
    }
    log(&mut state, 20, Command::Dismiss { node: FIRST_NODE });
    assert_eq!(failures(&state), [(2, 10)]);
    assert_eq!(kinds(&state).last(), Some(&Dismissed { node: FIRST_NODE }));
}

#[test]
fn a_node_that_drains_and_stops_has_not_failed_and_its_moves_name_no_stream() {
    let mut state = at_level_2();
    transfer(&mut state, "/pinned", TWO);
    log(&mut state, 10, Command::Drain { epoch: ONE });
    let placement = plan(&state).unwrap();
    log(&mut state, 20, placement);
    assert!(!state.is_drained(ONE));
    let (shards, pins) = state.holdings(|held| held.moving_to.is_some());
    log(&mut state, 30, Command::Release { shards, pins });
    assert!(state.is_drained(ONE));

    let mut alone = state.clone();
    fence(&mut alone, TWO);
    assert!(!alone.is_drained(ONE), "the cluster needs its last node");

    log(&mut state, 40, Command::Leave { epoch: ONE, at: Timestamp(40) });
    let moved = Moved { from: Some(FIRST_NODE), to: SECOND_NODE, shards: 4, pins: 1 };
    assert_eq!(kinds(&state), [Draining { node: FIRST_NODE }, moved, Stopped { node: FIRST_NODE }]);
    assert_eq!(failures(&state), []);
    assert!(!serde_json::to_string(&state).unwrap().contains("pinned"));
}

#[test]
fn only_the_newest_events_and_failures_are_kept() {
    let mut state = at_level_2();
    for at_ms in 0..300 {
        let epoch = add_joining_node(&mut state, 1);
        log(&mut state, at_ms, Command::Fence { epoch, silent_at: 0 });
        leave(&mut state, epoch);
    }
    assert_eq!(state.events[0].at.0, 300 - EVENTS_MAX as i64);
    assert_eq!(state.failed[0].at.0, 300 - FAILED_MAX as i64);
}

#[test]
fn a_command_is_dated_only_from_format_level_2_and_keeps_its_effects() {
    let fence = Command::Fence { epoch: ONE, silent_at: 3 };
    assert_eq!(fence.clone().dated(&two_nodes(), Timestamp(5)), fence);

    let dated = fence.clone().dated(&at_level_2(), Timestamp(5));
    assert_eq!(
        serde_json::to_string(&dated).unwrap(),
        r#"{"dated":{"at":5,"command":{"fence":{"epoch":1,"silent_at":3}}}}"#
    );
    assert_eq!(dated.epoch_changes(), fence.epoch_changes());
    let release = Command::Release { shards: Vec::new(), pins: vec![(name("/a"), FIRST)] };
    assert!(release.dated(&at_level_2(), Timestamp(5)).names_a_stream());
}
