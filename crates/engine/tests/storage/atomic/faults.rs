//! An atomic append across nodes, stopped at each step. Until `Prepare` has reached the second node, only `/a` is
//! prepared. Once `End` is on its way, the append is decided.

use std::time::Duration;

use pico_engine::Position;
use pico_record::{NodeId, Offset};
use pico_testkit::Fault;
use tokio::time::timeout;

use super::{DECISIONS, Nodes, parts};
use crate::support::*;

#[tokio::test(start_paused = true)]
async fn whoever_has_seen_one_part_sees_the_other_though_its_wal_is_slow() {
    let nodes = Nodes::start().await;
    nodes.hold("End", &[2]);
    let appending = nodes.begin("x").await;
    nodes.all[1].faults.inject("put", "wal/", Fault::Hold, usize::MAX);
    nodes.heal();
    pass(0.1).await;
    assert_eq!(bodies(&nodes.open("/a").await).await, ["x"]);
    let slow = nodes.open("/b").await;
    let read = timeout(Duration::from_millis(200), slow.read(FIRST, Position::Start, 1)).await;
    assert!(read.is_err(), "it was read without its part");
    nodes.all[1].faults.heal();
    assert_eq!(bodies(&slow).await, ["x"]);
    appending.await.unwrap().unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_crash_before_the_decision_leaves_nothing_and_uses_no_offset() {
    for crashed in [&[3][..], &[3, 1]] {
        let mut nodes = Nodes::start().await;
        nodes.hold("Prepare", &[2]);
        let appending = nodes.begin("x").await;
        for &id in crashed {
            nodes.crash(id).await;
        }
        appending.await.unwrap().unwrap_err();
        assert_eq!(append(&nodes.open("/a").await, "plain").await.next, Offset(1));
        nodes.crash(1).await;
        assert_eq!(nodes.both().await, ["plain", ""]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_leader_starts_over_if_an_owner_has_given_up_or_has_crashed() {
    for has_crashed in [false, true] {
        let mut nodes = Nodes::start().await;
        nodes.hold("Prepare", &[2]);
        let appending = nodes.begin("x").await;
        if has_crashed {
            nodes.crash(1).await;
        }
        append(&nodes.open("/a").await, "plain").await;
        nodes.heal();
        let appended = appending.await.unwrap().unwrap();
        assert_eq!([appended[0].start, appended[1].start], [Offset(1), Offset(0)]);
        assert_eq!(nodes.both().await, ["plain x", "x"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_crash_after_the_decision_leaves_every_part_once() {
    for untold in [&[2][..], &[1, 2]] {
        for crashed in [&[3][..], &[2], &[3, 2, 1]] {
            let mut nodes = Nodes::start().await;
            nodes.hold("End", untold);
            nodes.begin("x").await;
            for &id in crashed {
                nodes.crash(id).await;
            }
            assert_eq!(nodes.both().await, ["x", "x"], "{untold:?} {crashed:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_decision_stays_for_an_owner_that_may_need_it_and_no_longer() {
    let mut nodes = Nodes::start().await;
    nodes.hold("End", &[2]);
    let appending = nodes.begin("x").await;
    nodes.all[1].abort().await;
    for node in &nodes.all {
        node.faults.inject("get", "wal/", Fault::Hold, usize::MAX);
    }
    appending.await.unwrap().unwrap();
    pass(12.0).await;
    assert_eq!(number(&nodes.world, DECISIONS).await, 1);
    nodes.all.iter().for_each(|node| node.faults.heal());
    pass(1.0).await;
    assert_eq!(nodes.both().await, ["x", "x"]);
    for id in 1..=3 {
        nodes.crash(id).await;
    }
    pass(12.0).await;
    assert_eq!(number(&nodes.world, DECISIONS).await, 0);
}

#[tokio::test(start_paused = true)]
async fn whoever_lets_go_of_the_wal_or_the_partition_waits_for_what_is_held() {
    for way in ["checkpoint", "evict", "transfer", "stop"] {
        let mut nodes = Nodes::start().await;
        nodes.hold("End", &[2]);
        let appending = nodes.begin("x").await;
        let owner = &nodes.all[1];
        match way {
            "checkpoint" => owner.checkpoint().await.unwrap(),
            "evict" => owner.evict().await.unwrap(),
            "stop" => owner.stop().await.unwrap(),
            _ => {
                owner.operator().transfer(&name("/b"), FIRST, NodeId(1)).await.unwrap();
                pass(0.5).await;
                assert_eq!(bodies(&open(&nodes.all[0], "/b").await).await, ["x"]);
            }
        }
        nodes.crash(2).await;
        appending.await.unwrap().unwrap();
        assert_eq!(nodes.both().await, ["x", "x"], "{way}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_is_deleted_while_it_is_held_takes_its_part_with_it() {
    let mut nodes = Nodes::start().await;
    let doomed = nodes.open("/b").await;
    nodes.hold("End", &[2]);
    let appending = nodes.begin("x").await;
    doomed.delete().await.unwrap();
    // Its pin went with it.
    nodes.create("/b", 2).await;
    append(&nodes.open("/b").await, "new").await;
    nodes.heal();
    appending.await.unwrap().unwrap();
    nodes.crash(2).await;
    assert_eq!(nodes.both().await, ["x", "new"]);
}

#[tokio::test(start_paused = true)]
async fn an_answer_that_is_lost_doubles_nothing() {
    for request in ["Prepare", "End"] {
        let nodes = Nodes::start().await;
        nodes.switchboard.faults().inject("call", request, Fault::LoseReply, 1);
        nodes.all[2].append_all(parts(&["/a", "/b"], "x"), None).await.unwrap();
        assert_eq!(nodes.both().await, ["x", "x"], "{request}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_restore_has_every_part_if_any_owner_has_logged_the_decision_and_else_none() {
    for (request, held, expected) in
        [("Prepare", &[2][..], ""), ("End", &[1, 2], ""), ("End", &[1], "x"), ("End", &[2], "x")]
    {
        let nodes = Nodes::start().await;
        nodes.hold(request, held);
        nodes.begin("x").await;
        let world = nodes.lose_database().await;
        restore(&world).await.unwrap().unwrap();
        let node = world.start().await;
        for stream in ["/a", "/b"] {
            let found = bodies(&open(&node, stream).await).await.join(" ");
            assert_eq!(found, expected, "{stream}, without {request} at {held:?}");
        }
    }
}
