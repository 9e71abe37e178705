//! Consumer groups over real engines, with time paused.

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
pub(crate) struct SubscriptionApi {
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

impl SubscriptionApi {
    pub(crate) fn new(engine: &Engine, id: &str) -> Self {
        Self { groups: Groups::new(2), engine: engine.clone(), id: GroupId::new(id).unwrap() }
    }

    pub(crate) async fn join(&self, join: Join) -> Result<Joined, GroupError> {
        self.groups.join(self.engine.coordinator(), &self.id, join).await
    }

    async fn begin_joining(&self, join: Join) -> JoinHandle<Result<Joined, GroupError>> {
        let subscriptions = self.clone();
        let joining = tokio::spawn(async move { subscriptions.join(join).await });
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
        let offsets =
            [(id, Some(Committed { next: Offset(next), metadata: Some("a\0b".to_owned()) }))];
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
    async fn settle_two(&self, instance: Option<&str>) -> (Joined, Joined) {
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
async fn a_rebalance_picks_a_common_protocol_and_fences_the_last_generation() {
    let node = World::default().start().await;
    create(&node, "/a").await;
    let subscriptions = SubscriptionApi::new(&node, "g");
    let (leader, follower) = subscriptions.settle_two(None).await;
    assert_eq!(
        (&*leader.group.protocol, leader.group.members.len(), follower.group.members.len()),
        ("sticky", 2, 0)
    );
    assert_eq!(
        subscriptions.join(request(None, None, &["range"])).await.unwrap_err(),
        GroupError::InconsistentProtocol
    );
    assert_eq!(subscriptions.commit(None, "/a", 1).await, Err(GroupError::NotEmpty));
    assert_eq!(
        subscriptions.groups.delete(&node, &subscriptions.id).await,
        Err(GroupError::NotEmpty)
    );

    subscriptions.groups.leave(&node, &subscriptions.id, &leader.member, None).await.unwrap();
    assert_eq!(subscriptions.commit(Some(&leader), "/a", 2).await, Err(GroupError::UnknownMember));
    assert_eq!(subscriptions.commit(Some(&follower), "/a", 3).await, Ok(()));
    let heir = subscriptions.join(request(Some(&follower), None, &["sticky"])).await.unwrap();
    assert_eq!(
        subscriptions.commit(Some(&follower), "/a", 4).await,
        Err(GroupError::IllegalGeneration)
    );
    assert_eq!(subscriptions.commit(Some(&heir), "/a", 5).await, Err(GroupError::Rebalancing));
    assert_eq!((heir.group.leader, subscriptions.offsets().await), (heir.member, vec![3]));
}

#[tokio::test(start_paused = true)]
async fn members_that_fall_silent_or_hold_up_a_round_are_dropped() {
    let node = World::default().start().await;
    let subscriptions = SubscriptionApi::new(&node, "g");
    let (leader, _silent) = subscriptions.settle_two(None).await;
    pass(9.0).await;
    assert_eq!(subscriptions.beat(&leader).await, Ok(()));
    pass(2.0).await;
    assert_eq!(subscriptions.beat(&leader).await, Err(GroupError::Rebalancing));

    // It goes on beating and never joins, while another waits for longer than its own session.
    let patient = subscriptions.begin_joining(request(None, None, &["sticky"])).await;
    while subscriptions.beat(&leader).await == Err(GroupError::Rebalancing) {
        pass(3.0).await;
    }
    let idle_leader = patient.await.unwrap().unwrap();
    assert_eq!(idle_leader.group.members.len(), 1);
    for _ in 0..11 {
        let _ = subscriptions.beat(&idle_leader).await;
        pass(3.0).await;
    }
    assert_eq!(subscriptions.phase().await, Err(GroupError::NotFound));
}

#[tokio::test(start_paused = true)]
async fn a_newcomer_that_hangs_up_is_given_nothing() {
    let node = World::default().start().await;
    let subscriptions = SubscriptionApi::new(&node, "g");
    let first = subscriptions.join(request(None, None, &["range"])).await.unwrap();
    subscriptions.begin_joining(request(None, None, &["range"])).await.abort();
    pass(0.1).await;
    assert_eq!(
        subscriptions
            .join(request(Some(&first), None, &["range"]))
            .await
            .unwrap()
            .group
            .members
            .len(),
        1
    );
}

#[tokio::test(start_paused = true)]
async fn a_static_member_comes_back_without_a_rebalance_and_fences_its_past() {
    let node = World::default().start().await;
    let subscriptions = SubscriptionApi::new(&node, "g");
    let (leader, before) = subscriptions.settle_two(Some("pod-1")).await;
    let after = subscriptions.join(request(None, Some("pod-1"), &["sticky"])).await.unwrap();
    assert_eq!((after.group.generation, after.is_assigned), (before.group.generation, true));
    assert_eq!(subscriptions.sync(&after).await.unwrap(), before.member);
    assert_eq!(subscriptions.beat(&leader).await, Ok(()));
    let past = Caller { instance: Some("pod-1"), ..caller(&before) };
    assert_eq!(
        subscriptions.groups.heartbeat(&node, &subscriptions.id, past).await,
        Err(GroupError::Fenced)
    );
    subscriptions.groups.leave(&node, &subscriptions.id, "", Some("pod-1")).await.unwrap();
    assert_eq!(subscriptions.beat(&leader).await, Err(GroupError::Rebalancing));
}

#[tokio::test(start_paused = true)]
async fn a_static_member_whose_restart_was_not_saved_is_not_fenced_by_the_next_coordinator() {
    let world = World::default();
    let node = world.start().await;
    let (_, saved) = SubscriptionApi::new(&node, "g").settle_two(Some("pod-1")).await;
    pass(1.0).await;
    let node = world.crash(node).await;
    let subscriptions = SubscriptionApi::new(&node, "g");
    let unsaved = Caller { member: "later", instance: Some("pod-1"), ..caller(&saved) };
    let beat = || subscriptions.groups.heartbeat(&node, &subscriptions.id, unsaved);
    assert_eq!(beat().await, Err(GroupError::UnknownMember));
    subscriptions.beat(&saved).await.unwrap();
    assert_eq!(beat().await, Err(GroupError::Fenced));
}

#[tokio::test(start_paused = true)]
async fn members_and_offsets_outlive_their_coordinator_but_not_their_stream() {
    let world = World::default();
    let node = world.start().await;
    create(&node, "/a").await;
    let subscriptions = SubscriptionApi::new(&node, "g");
    let (leader, follower) = subscriptions.settle_two(None).await;
    subscriptions.commit(Some(&leader), "/a", 7).await.unwrap();
    let node = world.crash(node).await;
    assert!(matches!(
        subscriptions.beat(&leader).await,
        Err(GroupError::Engine(Error::Unavailable(_)))
    ));

    let subscriptions = SubscriptionApi::new(&node, "g");
    assert_eq!(subscriptions.offsets().await, [7]);
    assert_eq!(subscriptions.sync(&follower).await.unwrap(), follower.member);
    assert_eq!(subscriptions.commit(Some(&leader), "/a", 8).await, Ok(()));
    open(&node, "/a").await.delete().await.unwrap();
    create(&node, "/a").await;
    assert_eq!(
        (
            subscriptions.offsets().await,
            number(&world, "SELECT COUNT(*) FROM pico.group_offset").await
        ),
        (vec![], 0)
    );
}

#[tokio::test(start_paused = true)]
async fn a_late_commit_of_a_coordinator_that_has_handed_over_does_not_land() {
    let mut world = World::default();
    world.config.heartbeat_interval = Duration::from_millis(100);
    let one = world.start_node(1).await;
    create(&one, "/a").await;
    let old = SubscriptionApi::new(&one, "g");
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
    let new = SubscriptionApi::new(&two, "g");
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
    let subscriptions = SubscriptionApi::new(&node, "g");
    subscriptions.commit(None, "/a", 0).await.unwrap();
    node.faults.take_calls();
    node.faults.inject(
        "commit",
        "",
        Fault::Slow(Duration::from_millis(5), Duration::ZERO),
        usize::MAX,
    );
    futures_util::future::try_join_all(
        (1..=100).map(|next| subscriptions.commit(None, "/a", next)),
    )
    .await
    .unwrap();
    assert!((1..=3).contains(&node.faults.count("statement", "INSERT INTO pico.group_offset")));
    assert_eq!(subscriptions.offsets().await, [100]);

    let join = async |id: &str| {
        SubscriptionApi { id: GroupId::new(id).unwrap(), ..subscriptions.clone() }
            .join(request(None, None, &["range"]))
            .await
    };
    assert!(join("x").await.is_ok() && join("y").await.is_ok());
    assert!(matches!(join("z").await, Err(GroupError::Full(_))));
}
