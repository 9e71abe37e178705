//! How many extent rows streams keep, and how many a statement looks at.

use futures_util::future::join_all;
use pico_engine::Create;
use pico_meta::{INLINE, Searched};
use pico_record::{Offset, Record};
use pico_testkit::{Faults, TestNode, World};

use crate::support::*;

const EXTENTS: &str = "SELECT COUNT(*) FROM pico.extent";
const INLINE_EXTENTS: &str = "SELECT COUNT(*) FROM pico.extent WHERE object_id = 0";

async fn create_with_records(node: &TestNode, numbers: std::ops::Range<usize>) {
    let create = async |number| {
        let mut request = Create::default();
        request.records = [Record::of_body(b"first")].into_iter().collect();
        node.create(&name(&format!("/{number}")), request).await.unwrap();
    };
    join_all(numbers.map(create)).await;
}

#[tokio::test(start_paused = true)]
async fn slow_streams_with_retention_keep_four_rows_each_and_lose_records_on_time() {
    let world = World::default();
    let node = world.start().await;
    let mut streams = Vec::new();
    for number in 0..10 {
        let name = format!("/{number}");
        streams.push(create_with(&node, &name, |it| it.retention.age_ms = Some(180_000)).await);
    }
    let mut rows = Vec::new();
    for (stream, second) in streams.iter().cycle().zip(0..400) {
        append(stream, &noise(second, 256)).await;
        node.checkpoint().await.unwrap();
        pass(1.0).await;
        if second >= 240 {
            rows.push(number(&world, EXTENTS).await);
            let tail = stream.tail(FIRST).await.unwrap();
            assert!((18..=25).contains(&(tail.next - tail.start)), "{tail:?} at {second} s");
        }
    }
    assert!(rows.iter().sum::<i64>() <= 4 * 10 * rows.len() as i64, "{rows:?}");
    assert_eq!(findings(&node).await, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_crowd_of_slow_streams_is_merged_after_four_checkpoints() {
    let world = World::default();
    let node = world.start().await;
    let names = Vec::from_iter((0..2500).map(|number| format!("/{number}")));
    let streams = join_all(names.iter().map(|name| create(&node, name))).await;
    for body in ["a", "b", "c", "d"] {
        join_all(streams.iter().map(|stream| append(stream, body))).await;
        node.checkpoint().await.unwrap();
        pass(10.0).await;
    }
    assert_eq!(number(&world, EXTENTS).await, 2500);
    assert_eq!(bodies(&streams[1234]).await, ["a", "b", "c", "d"]);
}

#[tokio::test(start_paused = true)]
async fn an_extent_that_was_merged_and_moved_still_loses_its_records_by_age() {
    let world = World::default();
    let node = world.start().await;
    let stream = create_with(&node, "/s", |it| it.retention.age_ms = Some(4_000_000)).await;
    for (seed, size_bytes) in [(0, 20_000), (1, 100), (2, 100)] {
        append(&stream, &noise(seed, size_bytes)).await;
        pass(1000.0).await;
    }
    assert_eq!(number(&world, EXTENTS).await, 1);
    for start in 0..=3 {
        pass(900.0).await;
        assert_eq!(stream.tail(FIRST).await.unwrap().start, Offset(start));
        pass(100.0).await;
    }
}

#[tokio::test(start_paused = true)]
async fn many_first_records_leave_the_catalog_at_once_and_a_few_wait_for_more() {
    let world = World::default();
    let node = world.start().await;
    create_with_records(&node, 0..10).await;
    pass(11.0).await;
    assert_eq!(number(&world, INLINE_EXTENTS).await, 10);
    create_with_records(&node, 10..2100).await;
    pass(6.0).await;
    assert_eq!((number(&world, INLINE_EXTENTS).await, node.faults.count("put", "data/")), (0, 1));
    assert_eq!(bodies(&open(&node, "/7").await).await, ["first"]);
}

#[tokio::test(start_paused = true)]
async fn a_search_for_candidates_stops_after_a_page_of_rows_even_if_it_finds_none() {
    let world = World::default();
    let node = world.start().await;
    create_with_records(&node, 0..25).await;
    let meta = world.stores(&Faults::default()).await.unwrap().meta;
    let (mut searched, mut pages) = (Some(Searched::default()), 0);
    while let Some(after) = searched {
        let found;
        (found, searched) =
            meta.compaction.candidates(INLINE, after, 1 << 20, false, 10).await.unwrap();
        assert!(found.is_empty());
        pages += 1;
    }
    assert_eq!(pages, 3);
}
