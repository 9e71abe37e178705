//! Members that fall silent, or that hold up a round.

use super::*;

#[test]
fn a_silent_member_is_removed_exactly_when_its_session_ends() {
    let mut group = ClockedGroup::stable();
    assert_eq!(group.pass(SESSION_SEC - 1), Some(1));
    assert_eq!((group.heartbeat("a"), group.members()), (Ok(()), vec!["a", "b"]));
    assert_eq!(group.pass(1), Some(SESSION_SEC - 1));
    assert_eq!(group.heartbeat("a"), Err(GroupError::Rebalancing));
    assert_eq!(group.heartbeat("b"), Err(GroupError::UnknownMember));
}

#[test]
fn a_heartbeat_from_another_generation_does_not_extend_a_session() {
    let mut group = ClockedGroup::stable();
    group.pass_with_heartbeats(SESSION_SEC - 1, &["a"]);
    let stale = Caller { generation: 1, ..group.caller("b") };
    assert_eq!(group.heartbeat_as(stale), Err(GroupError::IllegalGeneration));
    group.pass(1);
    assert_eq!(group.members(), ["a"]);
}

#[test]
fn a_round_goes_on_without_members_that_never_join_and_keeps_one_that_waits_past_its_session() {
    let mut group = ClockedGroup::stable();
    let mut patient = group.join("c");
    group.pass_with_heartbeats(REBALANCE_SEC - 1, &["a", "b"]);
    assert!(is_unanswered(&mut patient));
    group.pass(1);
    let view = answer(patient).unwrap().group;
    assert_eq!((view.generation, view.leader.as_str(), group.members()), (3, "c", vec!["c"]));
}

#[test]
fn a_round_lasts_as_long_as_its_most_patient_member_allows() {
    let mut slow = newcomer(&["range"]);
    slow.profile.rebalance_timeout = Duration::from_secs(2 * REBALANCE_SEC);
    let mut group = ClockedGroup::stable_with(slow);
    let mut leader = group.rejoin("a");
    group.pass_with_heartbeats(2 * REBALANCE_SEC - 1, &["b"]);
    assert!(is_unanswered(&mut leader));
    group.pass(1);
    assert_eq!(answer(leader).unwrap().group.members.len(), 1);
}

#[test]
fn a_member_that_hangs_up_while_it_waits_loses_its_session() {
    let mut group = ClockedGroup::stable();
    drop(group.rejoin("a"));
    group.pass_with_heartbeats(SESSION_SEC, &["b"]);
    assert_eq!(group.members(), ["b"]);
}

#[test]
fn a_leader_that_never_assigns_is_removed_when_the_round_ends() {
    let mut group = ClockedGroup::assigning(newcomer(&["range"]));
    let mut follower = group.sync("b").unwrap();
    group.pass_with_heartbeats(REBALANCE_SEC - 1, &["a"]);
    assert!(is_unanswered(&mut follower));
    group.pass(1);
    assert_eq!((answer(follower), group.members()), (Err(GroupError::Rebalancing), vec!["b"]));
}
