//! Transactions that commit and roll back at random, while nodes are killed and streams moved.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use futures_util::future::join_all;
use pico_testkit::Minio;
use rustix::process::Signal;

use super::{Inside, drained, on_each_version};
use crate::harness::{bodies, eventually};

on_each_version!(exactly_the_committed_records_arrive);

const STREAMS: usize = 6;

#[derive(Default)]
struct Stage {
    is_over: AtomicBool,
    /// Ticks at each begin and after each commit.
    clock: AtomicU64,
}

/// When it began and had committed, and how many records it has in each stream.
type Committed = (std::ops::Range<u64>, [usize; STREAMS]);

async fn write(sql: tokio_postgres::Client, stage: Arc<Stage>, seed: u64) -> Vec<Committed> {
    let (mut random, mut committed) = (fastrand::Rng::with_seed(seed), Vec::new());
    while !stage.is_over.load(Ordering::SeqCst) {
        let (began, mut counts) = (stage.clock.fetch_add(1, Ordering::SeqCst), [0; STREAMS]);
        sql.batch_execute("BEGIN").await.unwrap();
        for _ in 0..random.usize(1..8) {
            let stream = random.usize(..STREAMS);
            let pause = if random.u8(..50) == 0 { 0.3 } else { 0.005 };
            let append = format!(
                "SELECT pico.append('/s/{stream}', '{began} {}'), pg_sleep({pause})",
                counts[stream]
            );
            sql.batch_execute(&append).await.unwrap();
            counts[stream] += 1;
        }
        let commits = random.u8(..4) > 0;
        sql.batch_execute(if commits { "COMMIT" } else { "ROLLBACK" }).await.unwrap();
        committed
            .extend(commits.then(|| (began..stage.clock.fetch_add(1, Ordering::SeqCst), counts)));
    }
    committed
}

async fn exactly_the_committed_records_arrive(version: u32) {
    let minio = Minio::start().await;
    let inside = Inside::serving(version, &minio, "").await;
    let mut others = Vec::new();
    for id in [2, 3] {
        others.push(
            inside
                .neighbour(
                    &minio,
                    &format!("--node-id {id} --wal-upload-interval-ms {}", 50 * id * id),
                )
                .await,
        );
    }
    let (node, stage) = (&inside.node, Arc::<Stage>::default());
    for stream in 0..STREAMS {
        node.pico(&format!("create /s/{stream}")).await.ok();
    }
    let mut writers = Vec::new();
    for seed in 0..6 {
        writers.push(tokio::spawn(write(
            inside.postgres.connect().await.unwrap(),
            stage.clone(),
            seed,
        )));
    }
    let progress = async || {
        let from = stage.clock.load(Ordering::SeqCst);
        eventually(async || stage.clock.load(Ordering::SeqCst) > from + 60).await;
    };
    let mut random = fastrand::Rng::with_seed(version.into());
    for round in 0..5 {
        for stream in 0..STREAMS {
            let transfer = format!("admin transfer /s/{stream} --to-node {}", random.usize(1..=3));
            eventually(async || node.pico(&transfer).await.code == Some(0)).await;
        }
        node.pipe(b"http\nhttp\n", "append /s/0").await.ok();
        progress().await;
        let victim = &mut others[round % 2];
        victim.stop(Signal::KILL).await;
        // Once, the others have to notice for themselves.
        if round == 2 {
            eventually(async || {
                inside.postgres.query("SELECT count(*) FROM pico.nodes").await == "2"
            })
            .await;
        }
        victim.start().await;
    }
    stage.is_over.store(true, Ordering::SeqCst);
    let committed = Vec::from_iter(join_all(writers).await.into_iter().flat_map(Result::unwrap));
    drained(&inside.postgres).await;
    assert_eq!(inside.postgres.query("SELECT count(*) FROM pico.undeliverable").await, "0");

    for stream in 0..STREAMS {
        let has_records = committed.iter().filter(|(_, counts)| counts[stream] > 0);
        let mut due = BTreeMap::from_iter(
            has_records.map(|(time, counts)| (time.start, (time.end, counts[stream]))),
        );
        assert!(due.len() > 10);
        let (mut records, mut latest_begin) =
            (bodies(&node.stream(&format!("/s/{stream}"))).await.into_iter(), 0);
        while let Some(first) = records.find(|body| body != "http") {
            let began: u64 = first.strip_suffix(" 0").expect(&first).parse().unwrap();
            let (ended, count) = due.remove(&began).expect("it was committed, and comes once");
            for index in 1..count {
                assert_eq!(
                    records.next().unwrap(),
                    format!("{began} {index}"),
                    "a transaction stays together"
                );
            }
            assert!(ended > latest_begin, "{began} had committed before an earlier one began");
            latest_begin = latest_begin.max(began);
        }
        assert_eq!(due, BTreeMap::new(), "these were lost");
    }
}
