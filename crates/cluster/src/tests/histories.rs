//! Random histories of commands, each of which a node could have proposed in the state before it.

use fastrand::Rng;

use super::*;

const STREAMS: [&str; 4] = ["/a", "/b", "/c", "/d"];
const NODES_MAX: usize = 5;

fn partitions() -> impl Iterator<Item = (StreamName, Partition)> {
    STREAMS.into_iter().flat_map(|stream| [0, 1].map(|index| (name(stream), Partition(index))))
}

/// A random command, unless the one that was drawn is not valid in this state.
fn propose(state: &State, rng: &mut Rng) -> Option<Command> {
    let (stream, number) = (name(rng.choice(STREAMS)?), rng.u64(..3));
    let Some(epoch) = rng.choice(state.nodes.keys().copied()) else {
        return Some(join(state, 1, Vec::new()));
    };
    let (status, is_live) = (state.nodes[&epoch].status, state.is_live(epoch));
    let is_ready = status == NodeStatus::Ready;
    match rng.u8(..30) {
        0..3 => {
            let replaces = if is_live && rng.u8(..4) == 0 { vec![epoch] } else { Vec::new() };
            (state.nodes.len() < NODES_MAX).then(|| join(state, rng.u32(..3), replaces))
        }
        3..8 => (status == NodeStatus::Joining).then_some(Command::Ready { epoch }),
        8 => (is_ready || status == NodeStatus::Draining)
            .then_some(Command::SetSlots { epoch, slots: number as u32 }),
        9 => (is_ready && state.has_successor(epoch)).then_some(Command::Drain { epoch }),
        10 => is_live.then_some(Command::Fence { epoch, silent_at: 0 }),
        11..13 => (!is_live || rng.bool()).then_some(Command::Leave { epoch, at: Timestamp(0) }),
        13..17 => plan(state),
        17..20 => {
            let partition = Partition(rng.u32(..2));
            let is_elsewhere = matches!(state.route(&stream, partition), Route::To { owner, .. } if owner != epoch);
            let command = Command::Transfer { name: stream, partition, to: epoch };
            (is_ready && is_elsewhere).then_some(command)
        }
        20..25 => {
            // An owner releases what it saw moving, which may be only some of what is moving now.
            let (mut shards, mut pins) =
                state.holdings(|held| held.owner == Some(epoch) && held.moving_to.is_some());
            shards.retain(|_| rng.u8(..4) > 0);
            pins.retain(|_| rng.u8(..4) > 0);
            is_live.then_some(Command::Release { shards, pins })
        }
        25..28 => is_live.then_some(match state.frozen.get(&stream) {
            None => Command::Freeze { name: stream, by: epoch, nonce: number },
            Some(frozen) if frozen.waiting_for.is_empty() => Command::Thaw { name: stream },
            Some(_) => Command::Evacuated { name: stream, epoch },
        }),
        28 => Some(match number.to_string() {
            id if state.tokens.contains_key(&id) => Command::RevokeToken { id },
            id => issue(&id, state.applied as i64, Some(state.applied as i64 + 50)),
        }),
        _ => {
            let new = subscription(number, &format!("/{number}"), Some("**"), &[]);
            Some(match state.subscriptions.numbered(number) {
                Some(old) => Command::Unsubscribe { name: old.name() },
                None => Command::Subscribe { subscription: Arc::new(new) },
            })
        }
    }
}

/// Runs a history, and shows `check` each command with the states before and after it.
fn run(seed: u64, mut check: impl FnMut(&State, &Command, &State)) -> State {
    let (mut state, mut rng) = (founded(8), Rng::with_seed(seed));
    state.format += (seed % 2) as u32;
    while state.applied < 150 {
        if let Some(command) = propose(&state, &mut rng) {
            let before = state.clone();
            events::log(&mut state, before.applied as i64, command.clone());
            check(&before, &command, &state);
        }
    }
    state
}

#[test]
fn a_partition_changes_owner_only_when_given_up_and_then_at_a_higher_stamp() {
    let mut pin_moves = 0;
    for seed in 0..100 {
        run(seed, |before, command, after| {
            for (stream, partition) in partitions() {
                let [old, new] = [before, after].map(|state| state.assignment(&stream, partition));
                assert!(new.stamp >= old.stamp, "seed {seed}: {command:?} lowered a stamp");
                if new.owner != old.owner {
                    let is_given_up = match command {
                        Command::Release { .. } => old.moving_to.is_some(),
                        Command::Leave { epoch, .. } => old.owner == Some(*epoch),
                        _ => old.owner.is_none(),
                    };
                    assert!(
                        is_given_up && new.stamp > old.stamp,
                        "seed {seed}: {command:?} made {new:?} of {old:?}"
                    );
                    pin_moves += usize::from(before.pins != after.pins);
                }
            }
        });
    }
    assert!(pin_moves > 0, "the histories never reach a pin");
}

#[test]
fn a_node_that_loads_a_snapshot_reaches_the_same_state_as_one_that_read_the_log() {
    for seed in 0..10 {
        run(seed, |before, command, after| {
            let dated = command.clone().dated(before, Timestamp(before.applied as i64));
            let (snapshot, logged) =
                (serde_json::to_string(before).unwrap(), serde_json::to_string(&dated).unwrap());
            let mut loaded: State = serde_json::from_str(&snapshot).unwrap();
            loaded.apply(serde_json::from_str(&logged).unwrap());
            assert_eq!(&loaded, after, "seed {seed}: {command:?}");
        });
    }
}

#[test]
fn after_any_history_recovery_and_placement_serve_every_partition() {
    for seed in 100..200 {
        let mut state = run(seed, |_, _, _| {});
        for epoch in Vec::from_iter(state.with_status(NodeStatus::Fenced)) {
            leave(&mut state, epoch);
        }
        for stream in Vec::from_iter(state.frozen.keys().cloned()) {
            apply(&mut state, Command::Thaw { name: stream });
        }
        if state.nodes.values().all(|node| node.status == NodeStatus::Joining) {
            add_ready_node(&mut state, 1);
        }
        release_all(&mut state);
        if let Some(command) = plan(&state) {
            apply(&mut state, command);
            release_all(&mut state);
        }
        assert_eq!(plan(&state), None, "seed {seed}");
        for (stream, partition) in partitions() {
            assert_ne!(state.route(&stream, partition), Route::Wait, "seed {seed}: {state:?}");
        }
    }
}
