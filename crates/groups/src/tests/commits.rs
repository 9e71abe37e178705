//! Who may commit offsets, and when.

use super::*;

fn commit(group: &mut ClockedGroup, member: Option<&'static str>) -> Result<(), GroupError> {
    let caller = member.map(|member| group.caller(member));
    group.group.allow_commit(caller, group.now)
}

#[test]
fn an_outsider_may_commit_only_while_the_group_has_no_members() {
    assert_eq!(commit(&mut ClockedGroup::empty(), None), Ok(()));
    assert_eq!(commit(&mut ClockedGroup::stable(), None), Err(GroupError::NotEmpty));
}

#[test]
fn a_member_may_commit_until_its_generation_ends_and_again_once_it_is_assigned() {
    let mut group = ClockedGroup::stable();
    group.leave("a", None).unwrap();
    assert_eq!(commit(&mut group, Some("a")), Err(GroupError::UnknownMember));
    assert_eq!(commit(&mut group, Some("b")), Ok(()));

    let earlier = Some(group.caller("b"));
    answer(group.rejoin("b")).unwrap();
    assert_eq!(group.group.allow_commit(earlier, group.now), Err(GroupError::IllegalGeneration));
    assert_eq!(commit(&mut group, Some("b")), Err(GroupError::Rebalancing));
    answer(group.sync("b").unwrap()).unwrap();
    assert_eq!(commit(&mut group, Some("b")), Ok(()));
}

#[test]
fn a_commit_counts_as_a_heartbeat() {
    let mut group = ClockedGroup::stable();
    group.pass(SESSION_SEC - 1);
    commit(&mut group, Some("b")).unwrap();
    group.pass(1);
    assert_eq!(group.members(), ["b"]);
}
