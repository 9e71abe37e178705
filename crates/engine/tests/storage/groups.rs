//! Consumer groups over real engines, with time paused: their timers, their rows in SQL, and their
//! coordinators. `pico-groups` tests the rules of joining and rebalancing.

use std::time::Duration;

use bytes::Bytes;
use pico_engine::{Engine, Error};
use pico_groups::{
    Caller, Committed, GroupError, GroupId, Groups, Join, Joined, PartitionId, Phase, Profile,
    Protocol,
};
use pico_record::{NodeId, Offset};
use pico_testkit::{Fault, World};
use tokio::task::JoinHandle;

use crate::support::*;

/// One group, through one node.
#[derive(Clone)]
pub(crate) struct TestGroup {
    groups: Groups,
    engine: Engine,
    id: GroupId,
}

pub(crate) fn request(member: Option<&Joined>, instance: Option<&str>, protocols: &[&str]) -> Join {
    let protocol = |name: &&str| Protocol { name: name.to_string(), metadata: "topics".into() };
    let profile = Profile {
        instance: instance.map(str::to_owned),
        client_id: "client".to_owned(),
        client_host: "/127.0.0.1".to_owned(),
        session_timeout: Duration::from_secs(10),
        rebalance_timeout: Duration::from_secs(30),
        protocols: protocols.iter().map(protocol).collect(),
    };
    Join {
        member: member.map(|joined| joined.member.clone()),
        protocol_type: "consumer".to_owned(),
        profile,
    }
}

fn caller(joined: &Joined) -> Caller<'_> {
    Caller { member: &joined.member, instance: None, generation: joined.group.generation }
}

impl TestGroup {
    pub(crate) fn new(engine: &Engine, id: &str) -> Self {
        Self {
            groups: Groups::new(2, Default::default()),
            engine: engine.clone(),
            id: GroupId::new(id).unwrap(),
        }
    }

    pub(crate) async fn join(&self, join: Join) -> Result<Joined, GroupError> {
        self.groups.join(self.engine.coordinator(), &self.id, join).await
    }

    async fn begin_joining(&self, join: Join) -> JoinHandle<Result<Joined, GroupError>> {
        let team = self.clone();
        let joining = tokio::spawn(async move { team.join(join).await });
        pass(0.1).await;
        joining
    }

    /// As a leader, it gives each member that member's id.
    pub(crate) async fn sync(&self, joined: &Joined) -> Result<Bytes, GroupError> {
        let shares =
            joined.group.members.iter().map(|member| (member.id.clone(), member.id.clone().into()));
        self.groups
            .sync(self.engine.coordinator(), &self.id, caller(joined), shares.collect())
            .await
    }

    async fn beat(&self, joined: &Joined) -> Result<(), GroupError> {
        self.groups.heartbeat(self.engine.coordinator(), &self.id, caller(joined)).await
    }

    async fn commit(
        &self,
        joined: Option<&Joined>,
        stream: &str,
        next: u64,
    ) -> Result<(), GroupError> {
        let id = PartitionId {
            stream: self.engine.describe_one(&name(stream)).await?.id,
            partition: FIRST,
        };
        let offsets = [(
            id,
            Some(Committed {
                next: Offset(next),
                metadata: Some("a\0b".to_owned()),
                leader_epoch: None,
            }),
        )];
        self.groups
            .commit(self.engine.coordinator(), &self.id, joined.map(caller), offsets.into())
            .await
    }

    async fn offsets(&self) -> Vec<u64> {
        let rows = self.groups.offsets(self.engine.coordinator(), &self.id, None).await.unwrap();
        rows.iter().map(|row| row.committed.next.0).collect()
    }

    async fn phase(&self) -> Result<Phase, GroupError> {
        self.groups.describe(self.engine.coordinator(), &self.id).await.map(|view| view.phase)
    }

    /// A leader and a follower, both with their assignments.
    async fn form_with_two(&self, instance: Option<&str>) -> (Joined, Joined) {
        let alone = self.join(request(None, None, &["range", "sticky"])).await.unwrap();
        let second = self.begin_joining(request(None, instance, &["sticky"])).await;
        assert_eq!(self.beat(&alone).await, Err(GroupError::Rebalancing));
        let leader = self.join(request(Some(&alone), None, &["range", "sticky"])).await.unwrap();
        let follower = second.await.unwrap().unwrap();
        let (theirs, ours) = tokio::join!(self.sync(&follower), self.sync(&leader));
        assert_eq!(
            (theirs.unwrap(), ours.unwrap()),
            (follower.member.clone().into(), leader.member.clone().into())
        );
        (leader, follower)
    }
}

#[tokio::test(start_paused = true)]
async fn a_refused_commit_stores_nothing_and_a_group_with_members_cannot_be_deleted() {
    let node = World::default().start().await;
    create(&node, "/a").await;
    let team = TestGroup::new(&node, "g");
    let (leader, follower) = team.form_with_two(None).await;
    assert_eq!(team.commit(Some(&follower), "/a", 1).await, Ok(()));
    team.groups.leave(node.coordinator(), &team.id, &leader.member, None).await.unwrap();
    assert_eq!(team.commit(Some(&leader), "/a", 2).await, Err(GroupError::UnknownMember));
    assert_eq!(team.groups.delete(node.coordinator(), &team.id).await, Err(GroupError::NotEmpty));
    assert_eq!(team.offsets().await, [1]);
}

#[tokio::test(start_paused = true)]
async fn the_coordinator_ends_sessions_on_time_and_forgets_a_group_with_nothing_left() {
    let node = World::default().start().await;
    let team = TestGroup::new(&node, "g");
    let (leader, _silent) = team.form_with_two(None).await;
    pass(9.0).await;
    assert_eq!(team.beat(&leader).await, Ok(()));
    pass(2.0).await;
    assert_eq!(team.beat(&leader).await, Err(GroupError::Rebalancing));

    // No request comes while the newcomer waits, so only the coordinator's timer can answer it.
    let newcomer = team.join(request(None, None, &["sticky"])).await.unwrap();
    assert_eq!(newcomer.group.members.len(), 1);
    pass(13.0).await;
    assert_eq!(team.phase().await, Err(GroupError::NotFound));
}

#[tokio::test(start_paused = true)]
async fn a_static_member_whose_restart_was_not_saved_is_not_fenced_by_the_next_coordinator() {
    let world = World::default();
    let node = world.start().await;
    let (_, saved) = TestGroup::new(&node, "g").form_with_two(Some("pod-1")).await;
    pass(1.0).await;
    let node = world.crash(node).await;
    let team = TestGroup::new(&node, "g");
    let unsaved = Caller { member: "later", instance: Some("pod-1"), ..caller(&saved) };
    let beat = || team.groups.heartbeat(node.coordinator(), &team.id, unsaved);
    assert_eq!(beat().await, Err(GroupError::UnknownMember));
    team.beat(&saved).await.unwrap();
    assert_eq!(beat().await, Err(GroupError::Fenced));
}

#[tokio::test(start_paused = true)]
async fn members_and_offsets_outlive_their_coordinator_but_not_their_stream() {
    let world = World::default();
    let node = world.start().await;
    create(&node, "/a").await;
    let team = TestGroup::new(&node, "g");
    let (leader, follower) = team.form_with_two(None).await;
    team.commit(Some(&leader), "/a", 7).await.unwrap();
    let node = world.crash(node).await;
    assert!(matches!(team.beat(&leader).await, Err(GroupError::Engine(Error::Unavailable(_)))));

    let team = TestGroup::new(&node, "g");
    assert_eq!(team.offsets().await, [7]);
    assert_eq!(team.sync(&follower).await.unwrap(), follower.member);
    assert_eq!(team.commit(Some(&leader), "/a", 8).await, Ok(()));
    open(&node, "/a").await.delete().await.unwrap();
    create(&node, "/a").await;
    assert_eq!(
        (team.offsets().await, number(&world, "SELECT COUNT(*) FROM pico.group_offset").await),
        (vec![], 0)
    );
}

#[tokio::test(start_paused = true)]
async fn a_late_commit_of_a_coordinator_that_has_handed_over_does_not_land() {
    let mut world = World::default();
    world.config.heartbeat_interval = Duration::from_millis(100);
    let one = world.start_node(1).await;
    create(&one, "/a").await;
    let old = TestGroup::new(&one, "g");
    old.commit(None, "/a", 1).await.unwrap();
    let two = world.start_node(2).await;
    one.operator().set_slots(NodeId(2), 0).await.unwrap();
    pass(2.0).await;
    old.commit(None, "/a", 2).await.unwrap();

    let stamp = one.coordinator().coordinate("g").await.unwrap();
    one.operator().set_slots(NodeId(2), 1).await.unwrap();
    one.operator().drain(NodeId(1)).await.unwrap();
    pass(2.0).await;
    assert!(matches!(old.commit(None, "/a", 3).await, Err(GroupError::Engine(Error::NotOwner(_)))));
    let new = TestGroup::new(&two, "g");
    new.commit(None, "/a", 9).await.unwrap();
    let late = pico_meta::GroupWrite { stamp, clears_offsets: true, ..Default::default() };
    let written = one
        .coordinator()
        .meta()
        .groups
        .write_groups(one.epoch(), &[("g".to_owned(), late)].into())
        .await
        .unwrap();
    assert_eq!((written.len(), new.offsets().await), (0, vec![9]));
}

#[tokio::test(start_paused = true)]
async fn commits_share_transactions_and_only_groups_with_members_count_against_the_limit() {
    let node = World::default().start().await;
    create(&node, "/a").await;
    let team = TestGroup::new(&node, "g");
    team.commit(None, "/a", 0).await.unwrap();
    node.faults.take_calls();
    node.faults.inject(
        "commit",
        "",
        Fault::Slow(Duration::from_millis(5), Duration::ZERO),
        usize::MAX,
    );
    futures_util::future::try_join_all((1..=100).map(|next| team.commit(None, "/a", next)))
        .await
        .unwrap();
    assert!((1..=3).contains(&node.faults.count("statement", "INSERT INTO pico.group_offset")));
    assert_eq!(team.offsets().await, [100]);

    let join = async |id: &str| {
        TestGroup { id: GroupId::new(id).unwrap(), ..team.clone() }
            .join(request(None, None, &["range"]))
            .await
    };
    assert!(join("x").await.is_ok() && join("y").await.is_ok());
    assert!(matches!(join("z").await, Err(GroupError::Busy(_))));
}
