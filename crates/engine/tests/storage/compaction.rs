//! Compaction, and what requests cost, by counting.

use futures_util::future::join_all;
use pico_engine::Engine;
use pico_record::Offset;
use pico_testkit::{Fault, World};

use crate::support::*;

const EXTENTS: &str = "SELECT COUNT(*) FROM pico.extent";

/// Appends to `/s` and to a neighbour in each of some checkpoints, and returns what `/s` holds.
async fn write_slowly(node: &Engine, checkpoints: u64, records: u64, pause: f64) -> Vec<String> {
    let (stream, neighbour) = (create(node, "/s").await, create(node, "/neighbour").await);
    let written: Vec<_> = (0..checkpoints * records).map(|seed| noise(seed, 200)).collect();
    for bodies in written.chunks(records as usize) {
        for body in bodies {
            append(&stream, body).await;
        }
        append(&neighbour, "x").await;
        node.checkpoint().await.unwrap();
        pass(pause).await;
    }
    written
}

#[tokio::test(start_paused = true)]
async fn a_stream_written_across_200_checkpoints_is_read_cold_in_few_gets() {
    let world = World::default();
    let node = world.start().await;
    let written = write_slowly(&node, 200, 5, 1.0).await;
    let extents = number(&world, EXTENTS).await;
    assert!(extents <= 2 * 24, "{extents} extents while it is being written");
    let puts = node.faults.count("put", "data/");
    assert!(puts <= 200 + 200 / 16, "{puts} objects");

    pass(1500.0).await;
    let node = world.crash(node).await;
    node.faults.take_calls();
    assert_eq!(bodies(&open(&node, "/s").await).await, written);
    assert!(node.faults.count("get", "") <= 4, "{} GETs", node.faults.count("get", ""));
    assert_eq!(findings(&node).await, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_message_now_and_then_does_not_rewrite_a_long_history() {
    let world = World::default();
    let node = world.start().await;
    let stream = create(&node, "/s").await;
    append(&stream, &noise(1, 500_000)).await;
    for _ in 0..10 {
        pass(1500.0).await;
        append(&stream, "hello").await;
    }
    pass(1500.0).await;
    assert_eq!(number(&world, EXTENTS).await, 2);
    assert!(
        world
            .bucket()
            .get("data/0000001000000001")
            .await
            .unwrap()
            .is_some_and(|first| first.len() > 500_000)
    );
}

#[tokio::test(start_paused = true)]
async fn text_is_compressed_when_it_is_merged() {
    let world = World::default();
    let node = world.start().await;
    let stream = create(&node, "/s").await;
    for _ in 0..4 {
        append(&stream, &"again and ".repeat(1000)).await;
        node.checkpoint().await.unwrap();
    }
    pass(1500.0).await;
    assert!(data_bytes(&world).await < 1000);
    assert_eq!(bodies(&stream).await, vec!["again and ".repeat(1000); 4]);
}

#[tokio::test(start_paused = true)]
async fn an_input_that_cannot_be_read_commits_nothing_and_deletes_nothing() {
    for fault in [Fault::Fail, Fault::Short] {
        let world = World::default();
        let node = world.start().await;
        node.faults.inject("get", "data/", fault, usize::MAX);
        let written = write_slowly(&node, 20, 1, 0.0).await;
        pass(1500.0).await;
        assert!(node.faults.count("get", "data/") > 0);
        assert_eq!(
            (number(&world, EXTENTS).await, world.bucket().list("data").await.unwrap().len()),
            (40, 20)
        );
        node.faults.heal();
        assert_eq!(bodies(&open(&node, "/s").await).await, written);
    }
}

#[tokio::test(start_paused = true)]
async fn a_damaged_block_stays_and_holds_up_no_other_stream() {
    let world = World::default();
    let node = world.start().await;
    write_slowly(&node, 8, 1, 0.0).await;
    let (key, _) = world.bucket().list("data").await.unwrap().remove(3);
    let mut bytes = world.bucket().get(&key).await.unwrap().unwrap().to_vec();
    bytes[100] ^= 1;
    world.bucket().put(&key, bytes.clone().into()).await.unwrap();
    pass(3000.0).await;
    assert_eq!(number(&world, EXTENTS).await, 8 + 1);
    assert_eq!(world.bucket().get(&key).await.unwrap().unwrap(), bytes);
    assert_eq!(bodies(&open(&node, "/neighbour").await).await.len(), 8);
}

#[tokio::test(start_paused = true)]
async fn a_trim_or_a_delete_during_a_compaction_wins() {
    let world = World::default();
    let node = world.start().await;
    let written = write_slowly(&node, 8, 1, 0.0).await;
    node.faults.take_calls();
    node.faults.inject("get", "data/", Fault::Hold, usize::MAX);
    pass(700.0).await;
    assert!(node.faults.count("get", "data/") > 0, "it is under way");
    let stream = open(&node, "/s").await;
    stream.trim(FIRST, Offset(3)).await.unwrap();
    open(&node, "/neighbour").await.delete().await.unwrap();
    node.checkpoint().await.unwrap();
    node.faults.heal();
    pass(3000.0).await;
    assert_eq!((bodies(&stream).await, findings(&node).await), (written[3..].to_vec(), vec![]));
    assert!(!is_stored(&world, &written[0]).await);
}

#[tokio::test(start_paused = true)]
async fn a_lone_append_is_one_put_and_an_idle_node_leaves_the_bucket_alone() {
    let node = World::default().start().await;
    let stream = create(&node, "/s").await;
    let requests = || ["put", "get", "delete", "list"].map(|verb| node.faults.count(verb, ""));
    node.faults.take_calls();
    append(&stream, "x").await;
    assert_eq!(requests(), [1, 0, 0, 0]);
    pass(100.0).await;
    node.faults.take_calls();
    pass(7200.0).await;
    assert_eq!(requests(), [0; 4]);
}

#[tokio::test(start_paused = true)]
async fn fifty_thousand_streams_need_no_more_puts_than_one() {
    let mut puts = Vec::new();
    for count in [1, 50_000] {
        let node = World { tuning: pico_wal::BucketWal::TUNING, ..World::default() }.start().await;
        let names: Vec<_> = (0..count).map(|index| format!("/{index}")).collect();
        let mut streams = Vec::new();
        for names in names.chunks(1000) {
            streams.extend(join_all(names.iter().map(|name| create(&node, name))).await);
        }
        node.faults.take_calls();
        let appends: Vec<_> = streams
            .iter()
            .cycle()
            .take(50_000)
            .map(|stream| in_background(stream, of(&["the same bytes"])))
            .collect();
        assert!(join_all(appends).await.into_iter().all(|appended| appended.unwrap().is_ok()));
        node.checkpoint().await.unwrap();
        pass(1.0).await;
        puts.push(node.faults.count("put", ""));
    }
    assert!(puts[1] <= puts[0], "{puts:?}");
}
