//! The two rounds of a rebalance, and the generations that they make.

use super::*;

/// The protocol that a group settles on. The first list is its leader's.
fn elected(preferences: &[&[&str]]) -> String {
    let mut group = ClockedGroup::empty();
    let mut waiting = Vec::new();
    for (index, protocols) in preferences.iter().enumerate() {
        waiting.push(group.join_with(&index.to_string(), newcomer(protocols)).unwrap());
    }
    let view = answer(group.rejoin_with("0", newcomer(preferences[0])).unwrap()).unwrap().group;
    assert_eq!(view.members.len(), waiting.len());
    view.protocol
}

#[test]
fn a_generation_begins_when_the_last_member_has_joined_again() {
    let mut group = ClockedGroup::stable();
    let (mut third, mut first) = (group.join("c"), group.rejoin("a"));
    assert!(is_unanswered(&mut third) && is_unanswered(&mut first));
    assert_eq!(group.heartbeat("b"), Err(GroupError::Rebalancing));
    let second = group.rejoin("b");
    let views = [first, second, third].map(|later| answer(later).unwrap().group);
    assert!(views.iter().all(|view| view.generation == 3 && view.leader == "a"));
    assert_eq!(views.map(|view| view.members.len()), [3, 0, 0], "only the leader gets the list");
}

#[test]
fn members_vote_among_the_protocols_that_all_know_and_the_leader_breaks_ties() {
    let (range, sticky): (&[&str], &[&str]) = (&["range", "sticky"], &["sticky", "range"]);
    assert_eq!(elected(&[range, sticky, sticky]), "sticky");
    assert_eq!(elected(&[range, range, &["sticky"]]), "sticky");
    assert_eq!(elected(&[range, sticky]), "range");
    assert_eq!(elected(&[sticky, range]), "sticky");
}

#[test]
fn the_leader_stays_leader_until_it_leaves() {
    let mut group = ClockedGroup::empty();
    answer(group.join("z")).unwrap();
    let _waiting = group.join("a");
    assert_eq!(answer(group.rejoin("z")).unwrap().group.leader, "z");
    group.leave("z", None).unwrap();
    assert_eq!(answer(group.rejoin("a")).unwrap().group.leader, "a");
}

#[test]
fn a_follower_waits_for_the_leaders_assignments_and_its_own_are_ignored() {
    let mut group = ClockedGroup::assigning(newcomer(&["range"]));
    let mut follower = group.sync("b").unwrap();
    assert!(is_unanswered(&mut follower) && !group.group.is_unsaved);
    assert_eq!(answer(group.sync("a").unwrap()).unwrap(), "a gives a");
    assert_eq!(answer(follower).unwrap(), "a gives b");
    assert_eq!((group.stage(), group.group.is_unsaved), ((Phase::Stable, 2), true));
    assert_eq!(answer(group.sync("b").unwrap()).unwrap(), "a gives b");
}

#[test]
fn a_member_that_the_leader_leaves_out_loses_its_old_assignment() {
    let mut group = ClockedGroup::stable();
    let _waiting = (group.rejoin("a"), group.rejoin("b"));
    let (leader, shares) = (group.caller("a"), vec![("stranger".to_owned(), Bytes::from("x"))]);
    answer(group.group.sync(leader, shares, group.now).unwrap()).unwrap();
    assert_eq!(answer(group.sync("b").unwrap()), Ok(Bytes::new()));
    assert_eq!(group.members(), ["a", "b"]);
}

#[test]
fn a_newcomer_sends_those_who_wait_for_assignments_back_to_join() {
    let mut group = ClockedGroup::assigning(newcomer(&["range"]));
    let follower = group.sync("b").unwrap();
    let _waiting = group.join("c");
    assert_eq!(answer(follower), Err(GroupError::Rebalancing));
    assert_eq!(group.sync("a").err(), Some(GroupError::Rebalancing));
}

#[test]
fn a_member_of_another_generation_is_refused() {
    let mut group = ClockedGroup::stable();
    for generation in [1, 3] {
        let caller = Caller { generation, ..group.caller("b") };
        assert_eq!(group.heartbeat_as(caller), Err(GroupError::IllegalGeneration));
        let refusal = group.group.sync(caller, Vec::new(), group.now).err();
        assert_eq!(refusal, Some(GroupError::IllegalGeneration));
    }
}

#[test]
fn the_generation_wraps_to_1() {
    let mut group = ClockedGroup::empty();
    group.group.generation = i32::MAX;
    assert_eq!(answer(group.join("a")).unwrap().group.generation, 1);
}

#[test]
fn a_member_that_leaves_while_it_waits_is_told_so() {
    let mut group = ClockedGroup::stable();
    let waiting = group.rejoin("a");
    group.leave("a", None).unwrap();
    assert_eq!(answer(waiting).err(), Some(GroupError::UnknownMember));
    assert_eq!(group.leave("a", None), Err(GroupError::UnknownMember));
}

#[test]
fn the_last_member_to_leave_ends_the_generation_and_that_is_to_be_saved() {
    let mut group = ClockedGroup::stable();
    group.group.is_unsaved = false;
    group.leave("a", None).unwrap();
    assert_eq!((group.stage(), group.group.is_unsaved), ((Phase::PreparingRebalance, 2), false));
    group.leave("b", None).unwrap();
    assert_eq!((group.stage(), group.group.is_unsaved), ((Phase::Empty, 3), true));
    assert_eq!(group.pass(0), None);
}
