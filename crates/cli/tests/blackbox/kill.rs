//! SIGKILL, again and again, under retrying idempotent producers and live readers.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use pico_client::{Ack, Client, Position, ProducerOptions, Record, Settings, Stream};
use tokio::task::JoinHandle;

use crate::harness::{Node, bodies, eventually, in_time};

/// Checkpoints follow each other closely, so that kills land in all their steps.
pub(crate) const BUSY: &str = "--wal-upload-interval-ms 30 --wal-upload-threshold 40000";
const PRODUCERS_PER_STREAM: usize = 2;

fn body(producer: usize, number: u64) -> String {
    format!("{producer}:{number}:{}", "x".repeat(number as usize * 37 % 300))
}

/// Producers and a live reader on each of some streams.
pub(crate) struct Workload {
    streams: Vec<Written>,
    stop: Arc<AtomicBool>,
}

struct Written {
    stream: Stream,
    acknowledged: Arc<AtomicU64>,
    producers: Vec<JoinHandle<Vec<Ack>>>,
    reader: JoinHandle<Vec<String>>,
}

async fn produce(
    stream: Stream,
    index: usize,
    acknowledged: Arc<AtomicU64>,
    stop: Arc<AtomicBool>,
) -> Vec<Ack> {
    let acks = Arc::<Mutex<Vec<Ack>>>::default();
    let (mut options, sink) = (ProducerOptions::default(), acks.clone());
    options.batch_max_records = 1 + 4 * index as u64;
    options.on_ack = Box::new(move |ack| {
        acknowledged.fetch_add(1, Ordering::SeqCst);
        sink.lock().push(ack);
    });
    let mut producer = stream.producer(options);
    for number in (0..).take_while(|_| !stop.load(Ordering::SeqCst)) {
        producer.send(Record::of_body(body(index, number).as_bytes())).await.unwrap();
    }
    producer.flush().await.unwrap();
    std::mem::take(&mut acks.lock())
}

async fn follow(stream: Stream) -> Vec<String> {
    let (mut reader, mut seen) = (stream.follow(Position::Start), Vec::new());
    while let Some(page) = reader.next().await.unwrap() {
        seen.extend(
            page.records
                .into_iter()
                .map(|record| String::from_utf8(record.body.unwrap().into()).unwrap()),
        );
    }
    seen
}

impl Workload {
    pub(crate) async fn start(client: &Client, streams: usize) -> Self {
        let stop = Arc::<AtomicBool>::default();
        let start = async |index| {
            let (stream, acknowledged) = (
                client.stream(format!("/load/{index}").parse().unwrap()),
                Arc::<AtomicU64>::default(),
            );
            stream.create(Settings::default()).await.unwrap();
            let producer = |index| {
                tokio::spawn(produce(stream.clone(), index, acknowledged.clone(), stop.clone()))
            };
            let producers = (0..PRODUCERS_PER_STREAM).map(producer).collect();
            Written {
                reader: tokio::spawn(follow(stream.clone())),
                stream,
                acknowledged,
                producers,
            }
        };
        Self { streams: join_all((0..streams).map(start)).await, stop }
    }

    /// Waits until every stream has taken more appends.
    pub(crate) async fn progress(&self) {
        let counts =
            || self.streams.iter().map(|written| written.acknowledged.load(Ordering::SeqCst));
        let before: Vec<_> = counts().collect();
        eventually(async || {
            assert!(
                !self
                    .streams
                    .iter()
                    .flat_map(|written| &written.producers)
                    .any(JoinHandle::is_finished)
            );
            counts().zip(&before).all(|(now, before)| now > before + 12)
        })
        .await;
    }

    /// Checks that every record is stored once, in order, at the offset that was acknowledged, and
    /// that the live readers saw the same.
    pub(crate) async fn verify(self) {
        self.stop.store(true, Ordering::SeqCst);
        for Written { stream, producers, reader, .. } in self.streams {
            let acks = in_time(join_all(producers)).await;
            stream.close().await.unwrap();
            let stored = bodies(&stream).await;
            let mut count = 0;
            for (producer, acks) in acks.into_iter().map(Result::unwrap).enumerate() {
                assert!(acks.is_sorted_by_key(|ack| ack.appended.start));
                for (number, offset) in
                    acks.iter().flat_map(|ack| ack.records.clone().zip(ack.appended.start.0..))
                {
                    assert_eq!(
                        stored.get(offset as usize),
                        Some(&body(producer, number)),
                        "{} at {offset}",
                        stream.name()
                    );
                    count += 1;
                }
            }
            assert_eq!(stored.len(), count, "{} has records twice", stream.name());
            assert!(
                in_time(reader).await.unwrap() == stored,
                "a live reader of {} saw other records",
                stream.name()
            );
        }
    }
}

/// Kills a node under load, now and then while it is still recovering. `between` runs while it is down.
pub(crate) async fn kill_repeatedly(
    node: &mut Node,
    kills: u64,
    mut between: impl FnMut(&mut Node),
) {
    let workload = Workload::start(&Client::new(&node.url).unwrap(), 3).await;
    let mut random = fastrand::Rng::with_seed(kills);
    for round in 0..kills {
        workload.progress().await;
        tokio::time::sleep(Duration::from_millis(random.u64(0..150))).await;
        node.stop(rustix::process::Signal::KILL).await;
        between(node);
        if round % 3 == 2 {
            let mut recovering = node.serve().spawn().unwrap();
            tokio::time::sleep(Duration::from_millis(random.u64(5..80))).await;
            recovering.kill().await.unwrap();
        }
        node.start().await;
    }
    workload.progress().await;
    workload.verify().await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn every_acknowledged_record_survives_sigkill_exactly_once() {
    let mut node = Node::started(BUSY).await;
    kill_repeatedly(&mut node, 20, |_| {}).await;
    assert!(node.log().contains("recovered"), "no kill left anything in the WAL");
}
