//! Several nodes: the hazards of handoff and failover, one at a time. `crates/sim` mixes them.

use std::time::Duration;

use pico_cluster::{Cluster, Command};
use pico_engine::{Config, Engine, Error, Position};
use pico_meta::sql::Access;
use pico_record::{NodeId, Offset};
use pico_testkit::{Fault, Faults, TestNode, World};

use crate::support::*;

/// Two nodes at the default pace, and `/s`, which the first one owns.
async fn pair() -> (World, TestNode, TestNode) {
    pair_with(|_| {}).await
}

async fn pair_with(set: impl FnOnce(&mut Config)) -> (World, TestNode, TestNode) {
    let mut world = World::default();
    set(&mut world.config);
    (world.config.heartbeat_interval, world.config.node.timeout_ms) =
        (Duration::from_millis(500), 3000);
    world.config.snapshot_commands = 2;
    let one = world.start().await;
    create(&one, "/s").await;
    let two = world.start_node(2).await;
    pass(1.0).await;
    transfer(&one, 1).await;
    (world, one, two)
}

async fn transfer(engine: &Engine, to: i32) {
    engine.operator().transfer(&name("/s"), FIRST, NodeId(to)).await.unwrap();
    pass(0.5).await;
}

fn cut_sql(node: &TestNode) {
    node.faults.inject("begin", "", Fault::Fail, usize::MAX);
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_comes_back_has_its_present_tail_and_producers() {
    let (_world, one, two) = pair().await;
    let at_one = open(&one, "/s").await;
    at_one.append(tagged(&["a"], "p", 0, 0)).await.unwrap();
    two.operator().inspect(&name("/s"), FIRST).await.unwrap();
    let mut epochs = vec![one.cluster().assignment(&name("/s"), FIRST).stamp];
    transfer(&one, 2).await;
    epochs.push(one.cluster().assignment(&name("/s"), FIRST).stamp);
    assert!(
        matches!(at_one.append(of(&["x"])).await, Err(Error::NotOwner(owner)) if owner.id == NodeId(2))
    );
    open(&two, "/s").await.append(tagged(&["b"], "p", 0, 1)).await.unwrap();

    transfer(&two, 1).await;
    epochs.push(one.cluster().assignment(&name("/s"), FIRST).stamp);
    assert!(at_one.append(tagged(&["b"], "p", 0, 1)).await.unwrap().duplicate);
    assert_eq!(at_one.append(tagged(&["c"], "p", 0, 2)).await.unwrap().next, Offset(3));
    assert!(epochs[0] < epochs[1] && epochs[1] < epochs[2], "{epochs:?}");
}

#[tokio::test(start_paused = true)]
async fn a_node_cut_off_from_sql_withholds_its_tail_and_then_acknowledges_nothing() {
    let (_world, zombie, two) = pair().await;
    let stream = open(&zombie, "/s").await;
    cut_sql(&zombie);
    two.faults.inject("get", "wal/", Fault::Hold, usize::MAX);
    pass(4.0).await;
    append(&stream, "in time").await;
    assert!(matches!(stream.tail(FIRST).await, Err(Error::Unavailable(_))));
    for position in [Position::End, Position::At(Offset(9))] {
        assert!(matches!(stream.read(FIRST, position, 1).await, Err(Error::Unavailable(_))));
    }

    two.faults.heal();
    let successor = open(&two, "/s").await;
    append(&successor, "after").await;
    pass(1500.0).await;
    assert!(stream.append(of(&["too late"])).await.is_err());
    assert_eq!(bodies(&successor).await, ["in time", "after"]);
}

#[tokio::test(start_paused = true)]
async fn a_node_whose_wal_stalls_resigns_unless_all_do() {
    let (_world, one, two) = pair().await;
    let stream = open(&one, "/s").await;
    let other = (0..)
        .map(|index| format!("/{index}"))
        .find(|other| two.cluster().served_by(two.epoch(), &name(other), FIRST).is_some());
    let other = create(&two, &other.unwrap()).await;
    for (node, stream) in [(&one, &stream), (&two, &other)] {
        node.faults.inject("put", "", Fault::Fail, usize::MAX);
        in_background(stream, of(&["stalled"]));
    }
    pass(60.0).await;
    assert_eq!(one.cluster().nodes.len(), 2);
    two.faults.heal();
    assert_eq!(one.ended().await, Error::Fenced);
    assert_eq!(append(&open(&two, "/s").await, "x").await.next, Offset(1));
}

#[tokio::test(start_paused = true)]
async fn an_outage_of_sql_fences_no_one() {
    let (_world, one, two) = pair().await;
    for node in [&one, &two] {
        cut_sql(node);
    }
    pass(60.0).await;
    one.faults.heal();
    pass(2.0).await;
    two.faults.heal();
    pass(10.0).await;
    assert!(one.cluster().is_live(two.epoch()) && two.cluster().is_live(one.epoch()));
}

#[tokio::test(start_paused = true)]
async fn a_stream_released_to_a_dead_node_finds_another() {
    let (_world, one, two) = pair().await;
    append(&open(&one, "/s").await, "x").await;
    one.faults.inject("put", "data/", Fault::Hold, usize::MAX);
    transfer(&one, 2).await;
    two.abort().await;
    pass(5.0).await;
    one.faults.heal();
    assert_eq!(bodies(&open(&one, "/s").await).await, ["x"]);
    assert!(one.cluster().pins.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_writer_that_slept_through_a_truncation_cannot_refill_the_log() {
    let (world, one, _two) = pair().await;
    let paused = Cluster::new(world.stores(&Faults::default()).await.unwrap().meta);
    let seen = paused.refresh().await.unwrap();
    for to in [2, 1, 2, 1] {
        transfer(&one, to).await;
    }
    pass(10.0).await;
    assert!(
        number(&world, "SELECT MIN(log_index) FROM pico.command").await > seen.applied as i64 + 1
    );
    assert_eq!(paused.attempt(&seen, &Command::Drain { epoch: one.epoch() }).await, Ok(false));
    assert_eq!(paused.refresh().await.unwrap(), one.cluster());

    let mut session = world.database.begin(Access::Write).await.unwrap();
    session
        .run("UPDATE pico.snapshot SET body = replace(body, 'ready', 'fenced')", vec![vec![]])
        .await
        .unwrap();
    session.commit().await.unwrap();
    let error = world.start_with(Faults::default()).await.err().unwrap().to_string();
    assert!(error.contains("the snapshot at command"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn a_wal_that_cannot_be_recovered_takes_no_survivor_down() {
    let (world, one, two) = pair().await;
    append(&open(&one, "/s").await, "x").await;
    one.abort().await;
    let (bucket, key) = (world.bucket(), "wal/1/00000000000000000000");
    let good = bucket.get(key).await.unwrap().unwrap();
    bucket.put(key, good.slice(1..)).await.unwrap();
    pass(30.0).await;
    assert!(matches!(two.stream(&name("/s")).await, Err(Error::Unavailable(_))));
    bucket.put(key, good).await.unwrap();
    pass(11.0).await;
    assert_eq!(bodies(&open(&two, "/s").await).await, ["x"]);
}

#[tokio::test(start_paused = true)]
async fn a_node_that_can_log_but_not_checkpoint_resigns_once_it_is_full() {
    let (_world, one, two) = pair_with(|config| config.memtable_max_bytes = 100_000).await;
    let stream = open(&one, "/s").await;
    one.faults.inject("put", "data/", Fault::Fail, usize::MAX);
    append(&stream, &noise(1, 60_000)).await;
    pass(60.0).await;
    assert!(two.cluster().is_live(one.epoch()));
    assert!(stream.append(of(&[&noise(2, 60_000)])).await.is_err());
    assert_eq!(one.ended().await, Error::Fenced);
    assert_eq!(bodies(&open(&two, "/s").await).await, [noise(1, 60_000)]);
}

#[tokio::test(start_paused = true)]
async fn a_fork_whose_reply_was_lost_does_not_come_back_under_its_old_id() {
    let (_world, one, two) = pair().await;
    let mut names = (0..).map(|index| format!("/fork/{index}"));
    let forked = names
        .find(|other| two.cluster().served_by(two.epoch(), &name(other), FIRST).is_some())
        .unwrap();
    let (source, mut is_lost) = (open(&one, "/s").await, false);
    one.faults.set(move |call| match call.verb {
        "commit"
            if call.target.contains("INSERT INTO pico.stream ")
                && !std::mem::replace(&mut is_lost, true) =>
        {
            Fault::LoseReply
        }
        "begin" if is_lost && call.target == "Write" => Fault::Hold,
        _ => Fault::None,
    });
    let (created, deleted) = tokio::join!(fork(&one, &source, &forked, None), async {
        pass(1.0).await;
        let stream = open(&two, &forked).await;
        stream.delete().await.unwrap();
        one.faults.heal();
        stream.id()
    });
    assert_ne!(created.id(), deleted);
}

#[tokio::test(start_paused = true)]
async fn a_zombie_does_not_take_its_successors_trim_for_damage() {
    let (_world, zombie, two) = pair().await;
    let stream = open(&zombie, "/s").await;
    append(&stream, "x").await;
    zombie.checkpoint().await.unwrap();
    zombie.faults.inject("query", "pico.heartbeat", Fault::Fail, usize::MAX);
    pass(5.0).await;
    open(&two, "/s").await.trim(FIRST, Offset(1)).await.unwrap();
    two.checkpoint().await.unwrap();
    assert!(matches!(stream.read(FIRST, Position::Start, 1).await, Err(Error::Unavailable(_))));
}
