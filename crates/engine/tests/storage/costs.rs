//! What things cost in statements and requests. `docs/performance.md` quotes these counts.

use futures_util::future::join_all;
use pico_engine::Position;
use pico_record::Offset;
use pico_testkit::{TestNode, World};

use crate::support::*;

/// Statements, GETs and PUTs since the last call, but for the cluster's own polling.
pub(crate) fn spent(node: &TestNode) -> [usize; 3] {
    let mut calls = node.faults.take_calls();
    calls.retain(|call| {
        !["pico.heartbeat", "pico.command"].iter().any(|table| call.target.contains(table))
    });
    let count = |verb| calls.iter().filter(|call| call.is(verb, "")).count();
    [count("statement") + count("query"), count("get"), count("put")]
}

#[tokio::test(start_paused = true)]
async fn appends_checkpoints_and_reads_cost_what_they_are_said_to() {
    let node = World::default().start().await;
    let names = Vec::from_iter((0..1000).map(|index| format!("/s/{index}")));
    let streams = join_all(names.iter().map(|name| create(&node, name))).await;
    pass(1.0).await;
    spent(&node);
    let mut costs = Vec::new();
    join_all(streams.iter().map(|stream| append(stream, "x"))).await;
    costs.push(("1,000 appends at once", spent(&node)));
    bodies(&streams[0]).await;
    costs.push(("a read of recent records", spent(&node)));
    node.checkpoint().await.unwrap();
    costs.push(("a checkpoint of 1,000 streams", spent(&node)));
    node.evict().await.unwrap();
    pass(1.0).await;
    spent(&node);
    for what in ["a first read of an idle stream", "another"] {
        bodies(&open(&node, "/s/7").await).await;
        costs.push((what, spent(&node)));
    }
    let expected = [
        ("1,000 appends at once", [0, 0, 1]),
        ("a read of recent records", [0, 0, 0]),
        ("a checkpoint of 1,000 streams", [32, 1, 2]),
        ("a first read of an idle stream", [3, 1, 0]),
        ("another", [0, 0, 0]),
    ];
    assert_eq!(costs, expected);
}

#[tokio::test(start_paused = true)]
async fn statements_and_requests_do_not_follow_the_number_of_streams() {
    let node = World::default().start().await;
    node.faults.take_calls();
    let names: Vec<_> = (0..3000).map(|index| format!("/s/{index}")).collect();
    let streams = join_all(names.iter().map(|name| create(&node, name))).await;
    join_all(streams.iter().map(|stream| append(stream, "x"))).await;
    node.checkpoint().await.unwrap();
    node.evict().await.unwrap();
    assert_eq!(node.loaded_streams(), 0);
    assert!(join_all(streams.iter().map(|stream| stream.delete())).await.iter().all(Result::is_ok));
    let counts = ["statement", "commit", "put"].map(|verb| node.faults.count(verb, ""));
    assert!(counts[0] < 600 && counts[1] < 100 && counts[2] < 50, "{counts:?}");
}

#[tokio::test(start_paused = true)]
async fn a_lone_read_fetches_little_and_a_replay_reads_ahead() {
    let node = World::default().start().await;
    let stream = create(&node, "/s").await;
    let body = noise(1, 64 << 10);
    for _ in 0..320 {
        append(&stream, &body).await;
    }
    node.checkpoint().await.unwrap();
    pass(1.0).await;
    node.faults.take_calls();
    stream.read(FIRST, Position::At(Offset(300)), 65536).await.unwrap();
    pass(1.0).await;
    assert_eq!(node.faults.count("get", "data/"), 1);
    assert_eq!(bodies(&stream).await.len(), 320);
    let gets = node.faults.count("get", "data/");
    assert!(gets <= 30, "{gets} GETs for 160 blocks");
    assert_eq!(node.faults.count("list", ""), 0);
}

#[tokio::test(start_paused = true)]
async fn what_is_read_ahead_stays_in_a_full_cache_until_it_is_wanted() {
    let mut world = World::default();
    // So small that it reads ahead only to the end of a window, which makes two GETs for each.
    world.config.block_cache_bytes = 8 << 20;
    let node = world.start().await;
    let (stream, body) = (create(&node, "/s").await, noise(1, 64 << 10));
    for _ in 0..320 {
        append(&stream, &body).await;
    }
    node.checkpoint().await.unwrap();
    pass(1.0).await;
    node.faults.take_calls();
    assert_eq!(bodies(&stream).await.len(), 320);
    let gets = node.faults.count("get", "data/");
    assert!(gets <= 45, "{gets} GETs for 20 windows");
}
