//! Large appends leave room for small ones, and what clients make the engine hold stays within its bounds.

use std::time::Duration;

use futures_util::future::join_all;
use pico_engine::{Error, Position};
use pico_record::Offset;
use pico_runtime::Budget;
use pico_testkit::{Fault, World};

use crate::support::*;

const MIB: usize = 1 << 20;

/// Its WAL takes one batch at a time, and has room in its queue for one append of a MiB.
fn with_a_narrow_wal() -> World {
    let mut world = World::default();
    (world.tuning.in_flight_max, world.tuning.batch_max_bytes) = (1, MIB / 2);
    world
}

fn slow(seconds: f64) -> Fault {
    Fault::Slow(Duration::from_secs_f64(seconds), Duration::ZERO)
}

#[tokio::test(start_paused = true)]
async fn a_small_append_waits_for_one_large_write_however_many_are_coming() {
    let node = with_a_narrow_wal().start().await;
    let (large, small) = (create(&node, "/large").await, create(&node, "/small").await);
    pass(1.0).await;
    node.faults.inject("put", "wal", slow(0.1), usize::MAX);
    let body = "x".repeat(MIB);
    let crowd = Vec::from_iter((0..16).map(|_| in_background(&large, of(&[&body]))));
    pass(0.05).await;
    append(&small, "x").await;
    assert!(large.tail(FIRST).await.unwrap().next <= Offset(2));
    assert!(join_all(crowd).await.into_iter().all(|appended| appended.unwrap().is_ok()));
}

#[tokio::test(start_paused = true)]
async fn a_small_append_finds_room_in_a_memtable_that_large_ones_are_waiting_for() {
    let mut world = World::default();
    world.config.memtable_max_bytes = 8 * MIB;
    let node = world.start().await;
    let stream = create(&node, "/s").await;
    node.faults.inject("put", "data", Fault::Fail, usize::MAX);
    let body = "x".repeat(MIB);
    let crowd = Vec::from_iter((0..16).map(|_| in_background(&stream, of(&[&body]))));
    pass(1.0).await;
    assert_eq!(append(&stream, "x").await.next, Offset(7));
    assert_eq!(crowd.iter().filter(|task| !task.is_finished()).count(), 10);

    node.faults.heal();
    assert!(join_all(crowd).await.into_iter().all(|appended| appended.unwrap().is_ok()));
    node.checkpoint().await.unwrap();
    assert_eq!(node.operator().vitals().memtable_bytes, 0);
}

#[tokio::test(start_paused = true)]
async fn a_small_request_that_overtakes_its_producers_large_one_waits_for_it() {
    let node = with_a_narrow_wal().start().await;
    let (other, stream) = (create(&node, "/other").await, create(&node, "/s").await);
    pass(1.0).await;
    node.faults.inject("put", "wal", slow(3.0), 1);
    let body = "x".repeat(MIB);
    let ahead = in_background(&other, of(&[&body]));
    let requests = [tagged(&[&body], "p", 0, 0), tagged(&["small"], "p", 0, 1)];
    let ends = join_all(requests.map(|request| in_background(&stream, request))).await;
    let ends = Vec::from_iter(ends.into_iter().map(|it| it.unwrap().unwrap().next));
    assert_eq!(ends, [Offset(1), Offset(2)]);
    ahead.await.unwrap().unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_page_is_not_fetched_until_it_has_room_and_gives_that_back() {
    let node = World::default().start().await;
    let stream = create(&node, "/s").await;
    for seed in 0..2 {
        append(&stream, &noise(seed, MIB)).await;
    }
    node.checkpoint().await.unwrap();
    let budget = Budget::new(MIB, MIB / 2);
    let reader = || stream.clone().charging(Some(&budget.account()));
    let first = reader().read(FIRST, Position::Start, 1).await.unwrap();
    assert!(budget.size_bytes().0 > 2 * MIB);

    node.evict().await.unwrap();
    pass(1.0).await;
    node.faults.take_calls();
    let second = Position::At(Offset(1));
    assert!(matches!(reader().read(FIRST, second, 1).await, Err(Error::Unavailable(_))));
    assert!(reader().waiting_for_room(false).read(FIRST, second, 1).await.unwrap().is_empty());
    assert_eq!(node.faults.count("get", "data"), 0);
    drop(first);
    assert_eq!(reader().read(FIRST, second, 1).await.unwrap().next(), Offset(2));
    assert_eq!(budget.size_bytes().0, 0);
}

#[tokio::test(start_paused = true)]
async fn streams_with_many_producers_are_evicted_and_still_know_them() {
    let mut world = World::default();
    world.config.loaded_max_partitions = 1000;
    let node = world.start().await;
    let request = |producer| tagged(&["x"], &format!("p{producer}"), 0, 0);
    for index in 0..20 {
        let stream = create(&node, &format!("/s/{index}")).await;
        let appends = (0..300).map(|producer| stream.append(request(producer)));
        assert!(join_all(appends).await.iter().all(Result::is_ok));
        pass(0.1).await;
    }
    assert!(node.loaded_streams() <= 8, "{}", node.loaded_streams());
    assert!(open(&node, "/s/0").await.append(request(7)).await.unwrap().duplicate);
}

#[tokio::test(start_paused = true)]
async fn new_producers_are_refused_while_those_that_cannot_be_evicted_fill_the_memory() {
    let mut world = World::default();
    world.config.loaded_max_partitions = 500;
    let node = world.start().await;
    let (busy, quiet) = (create(&node, "/busy").await, create(&node, "/quiet").await);
    node.faults.inject("put", "data", Fault::Fail, usize::MAX);
    let request = |producer, seq| tagged(&["x"], &format!("p{producer}"), 0, seq);
    let mut known = 0;
    while busy.append(request(known, 0)).await.is_ok() {
        known += 1;
        assert!(known < 2000);
    }
    assert!(known > 1000, "{known}");
    busy.append(request(0, 1)).await.unwrap();
    quiet.append(request(known, 0)).await.unwrap();

    node.faults.heal();
    pass(20.0).await;
    for producer in 0..100 {
        quiet.append(request(producer, 0)).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn producers_with_long_ids_fill_the_memory_sooner() {
    let mut world = World::default();
    world.config.loaded_max_partitions = 500;
    let node = world.start().await;
    let stream = create(&node, "/s").await;
    node.faults.inject("put", "data", Fault::Fail, usize::MAX);
    let mut known = 0;
    while stream.append(tagged(&["x"], &format!("{known:x<512}"), 0, 0)).await.is_ok() {
        known += 1;
        assert!(known < 400);
    }
    assert!(known > 200, "{known}");
}

#[tokio::test(start_paused = true)]
async fn streams_with_many_producers_are_loaded_a_few_at_a_time_and_hold_up_no_other() {
    let mut world = World::default();
    world.config.loaded_max_partitions = 1000;
    let request = |producer| tagged(&["x"], &format!("p{producer}"), 0, 0);
    let names = Vec::from_iter((0..=20).map(|index| format!("/s/{index:02}")));
    let node = world.start().await;
    for (index, name) in names.iter().enumerate() {
        let stream = create(&node, name).await;
        let appends = (0..if index < 20 { 300 } else { 3 }).map(|it| stream.append(request(it)));
        assert!(join_all(appends).await.iter().all(Result::is_ok));
        node.checkpoint().await.unwrap();
    }
    drop(node);

    let node = world.start().await;
    let repeat = async |name: &String| {
        let stream = open(&node, name).await;
        let loaded = node.loaded_streams();
        assert!(stream.append(request(2)).await.unwrap().duplicate);
        loaded
    };
    let loaded = join_all(names.iter().map(repeat)).await;
    assert!(loaded[20] <= 2 && loaded.iter().all(|&count| count <= 9), "{loaded:?}");
}
