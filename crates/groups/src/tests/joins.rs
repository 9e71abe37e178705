//! Who is let in, and which joins begin a rebalance.

use super::*;
use crate::group::Member;

#[test]
fn the_first_member_leads_generation_1_at_once() {
    let joined = answer(ClockedGroup::empty().join("a")).unwrap();
    assert_eq!((joined.member.as_str(), joined.group.leader.as_str()), ("a", "a"));
    assert_eq!((joined.group.phase, joined.group.generation), (Phase::CompletingRebalance, 1));
    assert!(!joined.is_assigned);
}

#[test]
fn a_member_id_that_the_group_never_gave_out_is_refused() {
    let mut group = ClockedGroup::stable();
    let refusal = group.rejoin_with("stranger", newcomer(&["range"])).err();
    assert_eq!((refusal, group.stage()), (Some(GroupError::UnknownMember), (Phase::Stable, 2)));
}

#[test]
fn a_member_with_no_protocol_in_common_is_refused_and_disturbs_no_one() {
    let mut group = ClockedGroup::stable();
    let other_type = Join { protocol_type: "connect".to_owned(), ..newcomer(&["range"]) };
    for join in [newcomer(&["sticky"]), newcomer(&[]), other_type] {
        assert_eq!(group.join_with("c", join).err(), Some(GroupError::InconsistentProtocol));
    }
    assert_eq!((group.stage(), group.members()), ((Phase::Stable, 2), vec!["a", "b"]));
}

#[test]
fn a_lone_member_may_change_its_protocol_and_its_type() {
    let mut group = ClockedGroup::empty();
    answer(group.join("a")).unwrap();
    let changed = Join { protocol_type: "connect".to_owned(), ..newcomer(&["sticky"]) };
    let view = answer(group.rejoin_with("a", changed).unwrap()).unwrap().group;
    assert_eq!(
        (view.protocol_type.as_str(), view.protocol.as_str(), view.generation),
        ("connect", "sticky", 2)
    );
}

#[test]
fn a_session_time_out_is_from_a_second_to_half_an_hour() {
    for (timeout_ms, is_legal) in
        [(999, false), (1000, true), (1_800_000, true), (1_800_001, false)]
    {
        let mut join = newcomer(&["range"]);
        join.profile.session_timeout = Duration::from_millis(timeout_ms);
        let expected = (!is_legal).then_some(GroupError::InvalidSessionTimeout);
        assert_eq!(ClockedGroup::empty().join_with("a", join).err(), expected, "{timeout_ms} ms");
    }
}

#[test]
fn labels_that_cannot_be_stored_and_too_many_protocols_are_refused() {
    let refusal = |join: Join| ClockedGroup::empty().join_with("a", join).err();
    let untyped = Join { protocol_type: String::new(), ..newcomer(&["range"]) };
    for join in [untyped, newcomer(&["a\nb"]), newcomer(&["range"; 17])] {
        assert_eq!(refusal(join), Some(GroupError::InconsistentProtocol));
    }
    assert_eq!(refusal(newcomer(&["range"; 16])), None);
    let mut join = pod();
    join.profile.instance = Some("x".repeat(256));
    assert!(matches!(refusal(join), Some(GroupError::Invalid(_))));
}

#[test]
fn a_full_group_refuses_newcomers_but_not_its_members() {
    let mut group = ClockedGroup::stable();
    for index in 2..10_000 {
        let member = Member::new(newcomer(&["range"]).profile, Bytes::new(), group.now);
        group.group.members.insert(format!("member-{index}"), member);
    }
    assert!(matches!(group.join_with("c", newcomer(&["range"])), Err(GroupError::Full(_))));
    assert!(answer(group.rejoin("b")).is_ok());
}

#[test]
fn a_follower_that_joins_again_unchanged_keeps_the_generation() {
    let mut group = ClockedGroup::stable();
    let joined = answer(group.rejoin("b")).unwrap();
    assert_eq!((joined.group.generation, joined.is_assigned), (2, true));
    assert_eq!(group.heartbeat("a"), Ok(()));
}

#[test]
fn a_follower_with_new_metadata_begins_a_rebalance() {
    let mut group = ClockedGroup::stable();
    let mut changed = newcomer(&["range"]);
    changed.profile.protocols[0].metadata = "more topics".into();
    let mut later = group.rejoin_with("b", changed).unwrap();
    assert!(is_unanswered(&mut later));
    let view = answer(group.rejoin("a")).unwrap().group;
    assert_eq!(view.generation, 3);
    assert_eq!(view.members[1].metadata, "more topics");
}

#[test]
fn a_leader_that_joins_again_begins_a_rebalance_only_once_it_has_assigned() {
    let mut group = ClockedGroup::assigning(newcomer(&["range"]));
    let repeated = answer(group.rejoin("a")).unwrap();
    assert_eq!((repeated.group.generation, repeated.group.members.len()), (2, 2));
    answer(group.sync("a").unwrap()).unwrap();
    assert!(is_unanswered(&mut group.rejoin("a")));
    assert_eq!(group.stage(), (Phase::PreparingRebalance, 2));
}

#[test]
fn a_second_join_takes_the_place_of_one_that_is_waiting() {
    let mut group = ClockedGroup::stable();
    let (first, second) = (group.rejoin("a"), group.rejoin("a"));
    assert_eq!(answer(first).err(), Some(GroupError::Superseded));
    answer(group.rejoin("b")).unwrap();
    assert_eq!(answer(second).unwrap().group.generation, 3);
}

#[test]
fn a_newcomer_that_hangs_up_is_left_out_of_the_generation() {
    let mut group = ClockedGroup::empty();
    answer(group.join("a")).unwrap();
    drop(group.join("b"));
    answer(group.rejoin("a")).unwrap();
    assert_eq!((group.stage(), group.members()), ((Phase::CompletingRebalance, 2), vec!["a"]));
}
