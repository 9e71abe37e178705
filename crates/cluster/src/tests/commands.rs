//! What each command does to the state.

use super::*;

fn waiting_for(state: &State, stream: &str) -> Vec<NodeEpoch> {
    state.frozen[&name(stream)].waiting_for.iter().copied().collect()
}

/// `two_nodes`, with `/a` pinned to `TWO` at stamp 2.
fn pinned() -> State {
    let mut state = two_nodes();
    transfer(&mut state, "/a", TWO);
    release_all(&mut state);
    state
}

#[test]
fn founding_makes_shards_that_no_one_owns() {
    let state = founded(4);
    assert_eq!((state.applied, state.id, state.format), (1, Some(ClusterId(193)), 1));
    assert_eq!(state.shards, [Assignment::default(); 4]);
    assert_eq!((state.first_shard_owner(), route(&state, "/a")), (None, Route::Wait));
}

#[test]
fn a_join_fences_the_epochs_that_it_replaces() {
    let mut state = two_nodes();
    let command = join(&state, 1, vec![ONE]);
    apply(&mut state, command);
    assert_eq!(
        [1, 2, 3].map(|epoch| state.status(NodeEpoch(epoch))),
        [NodeStatus::Fenced, NodeStatus::Ready, NodeStatus::Joining].map(Some)
    );
    assert_eq!((state.epoch_of(NodeId(1)), state.epoch_of(NodeId(2))), (None, Some(TWO)));
}

#[test]
fn an_epoch_too_new_to_be_known_has_yet_to_leave() {
    let mut state = two_nodes();
    leave(&mut state, TWO);
    assert_eq!(
        [1, 2, 3].map(|epoch| state.has_yet_to_leave(NodeEpoch(epoch))),
        [true, false, true]
    );
}

#[test]
fn setting_slots_ends_draining() {
    let mut state = two_nodes();
    apply(&mut state, Command::Drain { epoch: TWO });
    assert!(!state.has_successor(ONE));
    apply(&mut state, Command::SetSlots { epoch: TWO, slots: 5 });
    assert!(state.has_successor(ONE));
    assert_eq!(state.nodes[&TWO].info.slots, 5);
}

#[test]
fn an_owned_shard_changes_hands_only_when_it_is_released() {
    let mut state = two_nodes();
    assert_eq!(route(&state, "/a"), served(ONE, 1));
    assign_all(&mut state, TWO);
    assert_eq!((state.first_shard_owner(), route(&state, "/a")), (Some(ONE), Route::Wait));
    release_all(&mut state);
    assert_eq!((state.first_shard_owner(), route(&state, "/a")), (Some(TWO), served(TWO, 3)));
}

#[test]
fn a_shard_released_to_a_node_that_is_no_longer_ready_is_left_free() {
    for command in [
        Command::Drain { epoch: TWO },
        Command::Fence { epoch: TWO, silent_at: 0 },
        Command::Leave { epoch: TWO, at: Timestamp(0) },
    ] {
        let mut state = two_nodes();
        assign_all(&mut state, TWO);
        apply(&mut state, command.clone());
        release_all(&mut state);
        assert!(state.shards.iter().all(|shard| shard.owner.is_none()), "after {command:?}");
    }
}

#[test]
fn a_fenced_node_keeps_its_shards_unserved_until_it_leaves() {
    let mut state = two_nodes();
    fence(&mut state, ONE);
    assert_eq!((state.owns_any(ONE), route(&state, "/a")), (true, Route::Wait));
    leave(&mut state, ONE);
    assert_eq!((state.owns_any(ONE), state.status(ONE)), (false, None));
}

#[test]
fn leaving_completes_the_moves_that_had_begun() {
    let mut state = two_nodes();
    assign_all(&mut state, TWO);
    leave(&mut state, ONE);
    assert_eq!(route(&state, "/a"), served(TWO, 3));
}

#[test]
fn a_transfer_moves_one_partition_and_leaves_its_shard() {
    let mut state = two_nodes();
    let shards = state.shards.clone();
    transfer(&mut state, "/a", TWO);
    assert_eq!(route(&state, "/a"), Route::Wait);
    assert_eq!(state.route(&name("/a"), Partition(1)), served(ONE, 1));
    release_all(&mut state);
    assert_eq!(route(&state, "/a"), served(TWO, 2));
    assert_eq!(state.shards, shards);
}

#[test]
fn a_transfer_back_to_the_shards_owner_unpins_at_a_higher_stamp() {
    let mut state = pinned();
    transfer(&mut state, "/a", ONE);
    release_all(&mut state);
    assert_eq!((state.pins.len(), route(&state, "/a")), (0, served(ONE, 3)));
}

#[test]
fn a_draining_node_gives_its_pins_back_to_their_shards() {
    let mut state = pinned();
    apply(&mut state, Command::Drain { epoch: TWO });
    assert_eq!(route(&state, "/a"), Route::Wait);
    release_all(&mut state);
    assert_eq!((state.pins.len(), route(&state, "/a")), (0, served(ONE, 3)));
}

#[test]
fn a_node_that_leaves_gives_its_pins_back_to_their_shards() {
    let mut state = pinned();
    leave(&mut state, TWO);
    assert_eq!((state.pins.len(), route(&state, "/a")), (0, served(ONE, 3)));
}

#[test]
fn a_freeze_waits_for_every_node_that_owns_something() {
    let mut state = two_nodes();
    freeze(&mut state, "/b", TWO);
    assert_eq!(waiting_for(&state, "/b"), [ONE]);

    let mut state = pinned();
    freeze(&mut state, "/b", ONE);
    assert_eq!(waiting_for(&state, "/b"), [ONE, TWO]);
    apply(&mut state, Command::Evacuated { name: name("/b"), epoch: ONE });
    assert_eq!(waiting_for(&state, "/b"), [TWO]);
}

#[test]
fn a_freeze_waits_for_a_fenced_node_until_its_wal_is_recovered() {
    let mut state = two_nodes();
    freeze(&mut state, "/a", TWO);
    fence(&mut state, ONE);
    assert_eq!(waiting_for(&state, "/a"), [ONE]);
    leave(&mut state, ONE);
    assert!(waiting_for(&state, "/a").is_empty());
}

#[test]
fn a_freeze_ends_with_a_thaw_or_with_the_node_that_made_it() {
    for end in [Command::Thaw { name: name("/a") }, Command::Fence { epoch: TWO, silent_at: 0 }] {
        let mut state = two_nodes();
        freeze(&mut state, "/a", TWO);
        assert_eq!((route(&state, "/a"), route(&state, "/b")), (Route::Wait, served(ONE, 1)));
        apply(&mut state, end);
        assert_eq!(route(&state, "/a"), served(ONE, 1));
    }
}

#[test]
fn a_deleted_streams_pin_is_dropped_from_format_level_2_even_while_it_moves() {
    let (mut state, deleted) = (pinned(), name("/a"));
    assert_eq!(crate::placement::unpin(&state, &[&deleted]), None);
    apply(&mut state, Command::Raise { format: 2 });
    let third = add_ready_node(&mut state, 0);
    transfer(&mut state, "/a", third);
    let command = crate::placement::unpin(&state, &[&deleted, &name("/b")]).unwrap();
    assert_eq!(command, Command::Unpin { names: vec![deleted.clone()] });
    apply(&mut state, command);
    assert_eq!(crate::placement::unpin(&state, &[&deleted]), None);
    release_all(&mut state);
    assert_eq!((state.pins.len(), route(&state, "/a")), (0, served(ONE, 3)));
}

#[test]
fn the_raise_takes_tokens_with_no_issuer_for_bootstrap_tokens() {
    let mut state = founded(4);
    let root = Token::generate("root").unwrap().record(Scope::root(), Timestamp(0), None);
    apply(&mut state, Command::IssueToken { record: root.clone().into() });
    apply(&mut state, issue("ci", 0, None));
    assert!(state.bootstrapped.is_empty(), "nodes at level 1 could not read that");
    apply(&mut state, Command::Raise { format: 2 });
    apply(&mut state, Command::RevokeToken { id: "root".to_owned() });
    assert_eq!(*state.bootstrapped, [root.fingerprint()].into());
}

#[test]
fn issuing_a_token_drops_those_that_had_expired() {
    let mut state = founded(4);
    for (id, expires_ms) in [("dead", Some(50)), ("dying", Some(51)), ("lasting", None)] {
        apply(&mut state, issue(id, 0, expires_ms));
    }
    apply(&mut state, issue("new", 50, None));
    assert_eq!(Vec::from_iter(state.tokens.keys()), ["dying", "lasting", "new"]);
}

#[test]
fn revoking_a_token_leaves_earlier_views_as_they_were() {
    let mut state = founded(4);
    apply(&mut state, issue("ci", 0, None));
    let earlier = state.clone();
    apply(&mut state, Command::RevokeToken { id: "ci".to_owned() });
    assert_eq!((earlier.tokens.len(), state.tokens.len()), (1, 0));
}

#[test]
fn a_command_that_this_version_does_not_know_is_refused() {
    let read = |json: &str| serde_json::from_str::<Command>(json).ok();
    assert_eq!(read(r#"{"ready":{"epoch":1}}"#), Some(Command::Ready { epoch: ONE }));
    assert_eq!(read(r#"{"ready":{"epoch":1,"zone":"a"}}"#), None);
    assert_eq!(read(r#"{"split":{"shard":1}}"#), None);
}

#[test]
#[should_panic(expected = "has an owner that has left")]
fn a_shard_of_a_departed_node_breaks_the_invariants() {
    let mut state = two_nodes();
    state.nodes.remove(&ONE);
    state.assert_invariants();
}
