//! `Stream::last`: what it returns across gaps, and what it costs.

use std::time::Duration;

use pico_engine::{Append, Position, Stream};
use pico_record::{Offset, Record};
use pico_testkit::{TestNode, World};
use pico_transactions::Ending;

use crate::cleaning::{AT_ONCE, create_configured};
use crate::costs::spent;
use crate::steps::fragment;
use crate::support::*;
use crate::transactions::Producer;

/// What a record counts for in a page, besides its key and body.
const OVERHEAD_BYTES: usize = 16;

type Records = Vec<(u64, String)>;

/// A page's records, and where it begins and ends.
async fn last(
    stream: &Stream,
    count: usize,
    before: Option<u64>,
    max_bytes: usize,
) -> (Records, u64, u64) {
    let page = stream.last(FIRST, count, before.map(Offset), max_bytes).await.unwrap();
    let text = |record: Record<'_>| String::from_utf8(record.body.unwrap().to_vec()).unwrap();
    let records = page.records().map(Result::unwrap).map(|it| (it.offset.0, text(it.record)));
    (records.collect(), page.from().0, page.next().0)
}

/// Each body's key is its first byte.
async fn append_keyed(stream: &Stream, bodies: &[String]) {
    let records = bodies
        .iter()
        .map(String::as_bytes)
        .map(|body| Record { key: Some(&body[..1]), ..Record::of_body(body) });
    stream.append(Append::of(records)).await.unwrap();
}

/// The newest of `all` below `end` that a page may have.
fn newest(all: &Records, count: usize, end: u64, max_bytes: usize) -> Records {
    let (mut page, mut size_bytes) = (Records::new(), 0);
    for record in all.iter().rev().filter(|(offset, _)| *offset < end).take(count) {
        size_bytes += 1 + record.1.len() + OVERHEAD_BYTES;
        if size_bytes > max_bytes && !page.is_empty() {
            break;
        }
        page.insert(0, record.clone());
    }
    page
}

/// Holds single pages, and a scroll back to the start, to a forward read. Returns whether that had a gap.
async fn check(stream: &Stream, random: &mut fastrand::Rng, when: &str) -> bool {
    let tail = stream.tail(FIRST).await.unwrap();
    let all = read_from(stream, FIRST, Position::Start, 1 << 20).await.unwrap();
    let count = [0, 1, 2, 7, 50, usize::MAX][random.usize(..6)];
    let before = random.bool().then(|| random.u64(..tail.next.0 + 3));
    let max_bytes = [0, 100, 4 << 20][random.usize(..3)];
    let end = before.unwrap_or(u64::MAX).clamp(tail.start.0, tail.stable.0);
    let (records, _, next) = last(stream, count, before, max_bytes).await;
    let asked = format!("{when}: {count} before {before:?} in {max_bytes} bytes");
    assert_eq!((records, next), (newest(&all, count, end, max_bytes), end), "{asked}");

    let (mut scrolled, mut before, count) = (Records::new(), None, random.usize(1..40));
    while before != Some(tail.start.0) {
        let (records, from, _) = last(stream, count, before, max_bytes.max(100)).await;
        assert!(before.is_none_or(|before| from < before), "{when}: stuck at {from}");
        (scrolled, before) = ([records, scrolled].concat(), Some(from));
    }
    assert_eq!(scrolled, all, "{when}: scrolling back by {count}");
    (all.len() as u64) < tail.stable - tail.start
}

#[tokio::test(start_paused = true)]
async fn the_last_records_are_the_end_of_a_forward_read() {
    let mut with_gaps = [0; 3];
    for seed in 0..3 {
        let (mut world, tick) = (World::default(), Duration::from_secs(1));
        (world.config.upkeep_interval, world.config.quiet_after) = (tick, tick);
        let (mut random, mut node) = (fastrand::Rng::with_seed(seed), world.start().await);
        create(&node, "/0").await;
        create_configured(&node, "/1", AT_ONCE).await;
        let (mut producer, mut is_open, mut streams) = (Producer::new(&node, "p").await, false, 2);
        for step in 0..150 {
            let index = random.usize(..streams);
            let stream = open(&node, &format!("/{index}")).await;
            let (tail, count) = (stream.tail(FIRST).await.unwrap(), random.usize(1..12));
            let body = |_| format!("{}{step}{}", random.char('a'..='p'), "x".repeat(step % 40));
            let bodies = Vec::from_iter((0..count).map(body));
            match random.u32(..100) {
                0..35 => append_keyed(&stream, &bodies).await,
                35..52 => {
                    let bodies = Vec::from_iter(bodies.iter().map(String::as_str));
                    producer.write(&node, &stream, &bodies).await;
                    is_open = true;
                }
                52..68 if std::mem::take(&mut is_open) => {
                    producer.end(&node, [Ending::Abort, Ending::Commit][step % 3 / 2]).await
                }
                68..82 => node.checkpoint().await.unwrap(),
                82..85 => node.evict().await.unwrap(),
                85..87 => node = world.crash(node).await,
                87..91 => drop(stream.trim(FIRST, tail.start + count as u64).await.unwrap()),
                91..94 if index == 0 && streams == 2 => {
                    fork(&node, &stream, "/2", Some(random.u64(tail.start.0..=tail.stable.0)))
                        .await;
                    streams = 3;
                }
                _ => tokio::time::sleep(tick * 3).await,
            }
            let (stream, when) =
                (open(&node, &format!("/{index}")).await, format!("{seed}/{step}"));
            with_gaps[index] += u32::from(check(&stream, &mut random, &when).await);
        }
    }
    assert!(with_gaps.iter().all(|&checks| checks > 10), "{with_gaps:?}");
}

#[tokio::test(start_paused = true)]
async fn a_page_of_large_records_is_cut_at_its_old_end() {
    let node = World::default().start().await;
    let (stream, mut all) = (create(&node, "/s").await, Records::new());
    for (offset, size_kib) in (0..).zip([1, 700, 1500, 1, 700, 700, 300, 1]) {
        all.push((offset, noise(offset, size_kib << 10)));
        append_keyed(&stream, &[all[offset as usize].1.clone()]).await;
        if offset == 5 {
            node.checkpoint().await.unwrap();
        }
    }
    for (before, max_bytes, expected) in
        [(8, 4 << 20, 0..8), (8, 2 << 20, 3..8), (3, 1 << 20, 2..3)]
    {
        let (records, from, _) = last(&stream, 50, Some(before), max_bytes).await;
        assert_eq!(from, expected.start as u64);
        assert!(records == all[expected], "before {before}, in {max_bytes} bytes");
    }
}

/// What a first read of the last 50 records costs on a node that has nothing cached.
async fn cost_when_cold(world: &World, node: TestNode, expected_from: u64) -> [usize; 3] {
    node.checkpoint().await.unwrap();
    let node = world.crash(node).await;
    spent(&node);
    let (records, ..) = last(&open(&node, "/s").await, 50, None, 4 << 20).await;
    let cost = spent(&node);
    assert_eq!((records.len(), records[0].0), (50, expected_from));
    cost
}

#[tokio::test(start_paused = true)]
async fn the_cost_of_the_last_records_does_not_follow_the_streams_size() {
    let mut costs = Vec::new();
    for checkpoints in [1, 40] {
        let world = World::default();
        let node = world.start().await;
        let (stream, count) =
            (create(&node, "/s").await, if checkpoints == 1 { 100 } else { 2500 });
        let bodies = Vec::from_iter((0..count).map(|seed| noise(seed, 200)));
        for _ in 0..checkpoints {
            append_keyed(&stream, &bodies).await;
            node.checkpoint().await.unwrap();
        }
        costs.push(cost_when_cold(&world, node, checkpoints * count - 50).await);
    }
    assert_eq!(costs, [[3, 1, 0]; 2]);
}

#[tokio::test(start_paused = true)]
async fn the_cost_of_the_last_records_does_not_follow_the_number_of_extents() {
    let mut costs = Vec::new();
    for extents in [200, 20_000] {
        let world = World::default();
        let node = world.start().await;
        let stream = create(&node, "/s").await;
        fragment(&world, &node, &stream, extents).await;
        append_keyed(&stream, &vec!["x".to_owned(); 50]).await;
        costs.push(cost_when_cold(&world, node, extents).await);
    }
    assert_eq!(costs, [[3, 1, 0]; 2]);
}

#[tokio::test(start_paused = true)]
async fn a_long_gap_is_crossed_in_a_few_steps() {
    let world = World::default();
    let node = world.start().await;
    let stream = create_configured(&node, "/s", AT_ONCE).await;
    append_keyed(&stream, &Vec::from_iter(('0'..).take(49).map(String::from))).await;
    for _ in 0..20 {
        append_keyed(&stream, &vec!["z".to_owned(); 5000]).await;
    }
    crate::cleaning::settle(&node).await;
    assert_eq!(bodies(&stream).await.len(), 50);
    let [statements, gets, _] = cost_when_cold(&world, node, 0).await;
    assert!(statements <= 15 && gets <= 2, "{statements} statements and {gets} GETs");
}
