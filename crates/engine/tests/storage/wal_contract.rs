//! What every WAL back end must do, and what the writer makes of it.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use pico_object::Bucket;
use pico_object::object_store::memory::InMemory;
use pico_record::{NodeEpoch, WalPosition};
use pico_runtime::retry;
use pico_testkit::{Fault, Faults, FaultyStore};
use pico_wal::{
    Backend, BucketWal, Entry, FileWal, Frame, Survey, Tuning, WalError, Writer, replay,
};
use tokio::task::JoinHandle;
use tokio::time::Instant;

pub(crate) const EPOCH: NodeEpoch = NodeEpoch(7);

pub(crate) struct Line(pub(crate) String);

impl Entry for Line {
    fn size_bytes(&self) -> usize {
        self.0.len() + 1
    }

    fn encode(&self, out: &mut Vec<u8>) {
        out.extend(self.0.bytes().chain([b'\n']));
    }
}

pub(crate) fn frame(epoch: NodeEpoch, number: u64, text: &str) -> Frame {
    Frame::batch(epoch, WalPosition(number), None, 0, |out| Line(text.to_owned()).encode(out))
}

async fn writer(
    backend: &Arc<dyn Backend>,
    epoch: NodeEpoch,
    tuning: Tuning,
) -> (Arc<Writer<Line>>, JoinHandle<WalError>) {
    backend.create(epoch).await.unwrap();
    let writer = Arc::new(Writer::new(backend.clone(), epoch, tuning));
    (
        writer.clone(),
        tokio::spawn(async move { writer.run(|| Some(Bytes::new()), |_, _| {}).await }),
    )
}

pub(crate) async fn replayed(
    backend: &dyn Backend,
    epoch: NodeEpoch,
    from: u64,
) -> Result<Vec<String>, WalError> {
    let from = WalPosition(from);
    Survey::take(backend, epoch).await?.check(backend, from, from).await?;
    let mut replay = replay(backend, epoch, from);
    let mut lines = Vec::new();
    while let Some(frame) = replay.next().await? {
        lines.extend(str::from_utf8(&frame.payload()).unwrap().lines().map(str::to_owned));
    }
    Ok(lines)
}

pub(crate) async fn contract(backend: Arc<dyn Backend>, tuning: Tuning) {
    let put = async |frame: &Frame| retry("a put", || backend.put_if_absent(frame)).await.unwrap();
    let get = async |number| backend.get(EPOCH, WalPosition(number)).await.unwrap();
    assert_eq!(backend.floor(EPOCH).await, Ok(None));
    assert!(
        matches!(replayed(&*backend, EPOCH, 0).await, Err(WalError::Fatal(_))),
        "a missing WAL is not an empty one"
    );
    backend.create(EPOCH).await.unwrap();

    // A number is written once.
    for (number, text) in (0..).zip(["a", "b", "c"]) {
        assert!(put(&frame(EPOCH, number, text)).await);
    }
    assert!(!put(&frame(EPOCH, 1, "other")).await);
    assert!(!put(&Frame::seal(EPOCH, WalPosition(2))).await);
    assert_eq!((get(1).await, get(3).await), (Some(frame(EPOCH, 1, "b")), None));

    // The floor only rises, and gives away a database that has lost commits.
    for floor in [2, 1] {
        backend.trim(EPOCH, WalPosition(floor)).await.unwrap();
    }
    backend.create(EPOCH).await.unwrap();
    assert_eq!(backend.floor(EPOCH).await, Ok(Some(WalPosition(2))));
    assert!(replayed(&*backend, EPOCH, 1).await.unwrap_err().to_string().contains("lost commits"));

    // A seal ends the log, for every later reader too, and outlives everything else.
    assert!(put(&frame(EPOCH, 3, "d")).await);
    for _ in 0..2 {
        assert_eq!(replayed(&*backend, EPOCH, 2).await.unwrap(), ["c", "d"]);
        assert!(!put(&frame(EPOCH, 4, "zombie")).await);
    }
    backend.discard(EPOCH, WalPosition(4)).await.unwrap();
    assert_eq!(get(3).await, None);
    assert!(!put(&frame(EPOCH, 4, "zombie")).await);
    assert!(get(4).await.unwrap().is_seal());

    // Whenever a seal cuts in on a busy writer, replay has all that the writer acknowledged.
    for round in 0..5 {
        let epoch = NodeEpoch(100 + round);
        let (writer, running) = writer(
            &backend,
            epoch,
            Tuning { batch_interval: Duration::ZERO, batch_max_bytes: 20, ..tuning },
        )
        .await;
        let tickets: Vec<_> = (0..120).map(|line| writer.submit(Line(line.to_string()))).collect();
        tickets[round as usize * 20].durable().await.unwrap();
        let lines = replayed(&*backend, epoch, 0).await.unwrap();
        assert_eq!(writer.submit(Line("late".to_owned())).durable().await, Err(WalError::Sealed));
        assert_eq!(running.await.unwrap(), WalError::Sealed);
        for (line, ticket) in tickets.iter().enumerate() {
            assert_eq!(
                ticket.durable().await.is_ok(),
                lines.get(line) == Some(&line.to_string()),
                "line {line}"
            );
        }
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_local_wal_keeps_the_contract() {
    let folder = tempfile::tempdir().unwrap();
    contract(Arc::new(FileWal::open(folder.path()).unwrap()), FileWal::TUNING).await;
}

fn faulty_bucket() -> (Bucket, Faults) {
    let faults = Faults::default();
    (
        Bucket::new(
            Arc::new(FaultyStore { inner: Arc::new(InMemory::new()), faults: faults.clone() }),
            "test://b",
        ),
        faults,
    )
}

async fn faulty_writer(tuning: Tuning) -> (Arc<Writer<Line>>, Arc<dyn Backend>, Faults) {
    let (bucket, faults) = faulty_bucket();
    let backend: Arc<dyn Backend> = Arc::new(BucketWal::new(bucket));
    let (writer, _) = writer(&backend, EPOCH, tuning).await;
    faults.take_calls();
    (writer, backend, faults)
}

#[tokio::test(start_paused = true)]
async fn the_bucket_wal_keeps_the_contract_when_writes_land_out_of_order() {
    let (bucket, faults) = faulty_bucket();
    let mut random = fastrand::Rng::with_seed(1);
    faults.set(move |_| {
        Fault::Slow(
            Duration::from_millis(random.u64(0..40)),
            Duration::from_millis(random.u64(0..40)),
        )
    });
    contract(Arc::new(BucketWal::new(bucket)), Tuning { in_flight_max: 4, ..BucketWal::TUNING })
        .await;
}

#[tokio::test(start_paused = true)]
async fn a_lost_reply_a_late_write_and_a_409_each_end_in_one_copy() {
    let (writer, backend, faults) = faulty_writer(BucketWal::TUNING).await;
    let trouble =
        [Fault::LoseReply, Fault::Conflict, Fault::Fail, Fault::Late(Duration::from_millis(7))];
    for fault in trouble {
        faults.inject("put", "", fault, 2);
        assert_eq!(writer.submit(Line(format!("{fault:?}"))).durable().await, Ok(()));
    }
    assert_eq!(
        replayed(&*backend, EPOCH, 0).await.unwrap(),
        trouble.map(|fault| format!("{fault:?}"))
    );
}

#[tokio::test(start_paused = true)]
async fn an_idle_wal_writes_at_once_and_a_busy_one_keeps_to_its_rate() {
    let (writer, _, faults) = faulty_writer(BucketWal::TUNING).await;
    faults.inject("put", "", Fault::Slow(Duration::from_millis(25), Duration::ZERO), usize::MAX);
    let began = Instant::now();
    writer.submit(Line("alone".to_owned())).durable().await.unwrap();
    assert_eq!(began.elapsed(), Duration::from_millis(25));
    assert_eq!(faults.take_calls().len(), 1);

    for _ in 0..10_000 {
        writer.submit(Line("busy".to_owned()));
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    assert!(
        (495..=506).contains(&faults.count("put", "")),
        "{} PUTs in 10 s",
        faults.count("put", "")
    );
}

#[tokio::test(start_paused = true)]
async fn a_damaged_batch_in_a_bucket_is_never_taken_for_the_end() {
    let (bucket, _) = faulty_bucket();
    let backend = BucketWal::new(bucket.clone());
    backend.create(EPOCH).await.unwrap();
    let (key, good) = ("wal/7/00000000000000000000", frame(EPOCH, 0, "only").bytes().clone());
    let flipped = (0..good.len())
        .map(|at| Bytes::from([&good[..at], &[good[at] ^ 1], &good[at + 1..]].concat()));
    let cut = (0..good.len()).map(|at| good.slice(..at));
    for damaged in flipped.chain(cut).chain([frame(EPOCH, 1, "misplaced").bytes().clone()]) {
        bucket.put(key, damaged).await.unwrap();
        let error = replayed(&backend, EPOCH, 0).await.unwrap_err().to_string();
        assert!(error.starts_with(&format!("test://b/{key} is corrupt")), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_missing_batch_is_the_end_only_if_it_may_have_been_in_flight() {
    let (writer, backend, faults) = faulty_writer(BucketWal::TUNING).await;
    for line in ["a", "b", "c"] {
        writer.submit(Line(line.to_owned())).durable().await.unwrap();
    }
    faults.inject("put", "00003", Fault::Hold, usize::MAX);
    for line in ["never lands", "lands out of order"] {
        writer.submit(Line(line.to_owned()));
        crate::support::pass(0.1).await;
    }
    let stored = backend.pieces(EPOCH).await.unwrap();
    assert_eq!(stored, [0, 1, 2, 4].map(WalPosition));
    for missing in 0..4 {
        let copy = BucketWal::new(faulty_bucket().0);
        copy.create(EPOCH).await.unwrap();
        for &number in stored.iter().filter(|number| number.0 != missing) {
            copy.put_if_absent(&backend.get(EPOCH, number).await.unwrap().unwrap()).await.unwrap();
        }
        match replayed(&copy, EPOCH, 0).await {
            Ok(lines) => assert!(missing == 3 && lines == ["a", "b", "c"], "{missing}: {lines:?}"),
            Err(error) => assert!(
                missing < 3 && error.to_string().contains(&format!("batch {missing} ")),
                "{error}"
            ),
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_trim_deletes_each_key_once_and_lists_only_after_a_write_got_no_answer() {
    let (writer, backend, faults) = faulty_writer(BucketWal::TUNING).await;
    let append = async || writer.submit(Line("x".to_owned())).durable().await.unwrap();
    for floor in 1..4 {
        append().await;
        backend.trim(EPOCH, WalPosition(floor)).await.unwrap();
    }
    assert_eq!((faults.count("delete", ""), faults.count("list", "")), (3, 0));
    assert_eq!(backend.trim_again_at(EPOCH, WalPosition(3)), None);

    faults.inject("put", "", Fault::Late(Duration::from_secs(900)), 1);
    append().await;
    backend.trim(EPOCH, WalPosition(4)).await.unwrap();
    while let Some(again_at) = backend.trim_again_at(EPOCH, WalPosition(4)) {
        tokio::time::sleep_until(again_at).await;
        backend.trim(EPOCH, WalPosition(4)).await.unwrap();
    }
    assert_eq!((backend.pieces(EPOCH).await.unwrap(), faults.count("delete", "")), (vec![], 5));
}

#[tokio::test(start_paused = true)]
async fn a_store_that_takes_one_write_a_second_to_a_key_passes_the_check() {
    let (bucket, faults) = faulty_bucket();
    let mut written = std::collections::BTreeMap::new();
    faults.set(move |call| match written.get(&call.target) {
        Some(at) if Instant::now() < *at + Duration::from_secs(1) => Fault::Fail,
        _ => {
            written.insert(call.target.clone(), Instant::now());
            Fault::None
        }
    });
    bucket.check_rights(1).await.unwrap();
    assert_eq!(BucketWal::new(bucket.clone()).check_conditional_writes(1).await, Ok(()));
    assert!(bucket.list("").await.unwrap().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_store_that_ignores_the_condition_is_refused() {
    let (bucket, faults) = faulty_bucket();
    let wal = BucketWal::new(bucket.clone());
    assert_eq!(wal.check_conditional_writes(1).await, Ok(()));
    // Always, or only for one of the writes that race.
    for times in [usize::MAX, 2] {
        faults.inject("put", "-0", Fault::IgnoreCondition, times);
        assert!(
            wal.check_conditional_writes(1)
                .await
                .unwrap_err()
                .to_string()
                .contains("--wal postgres://")
        );
    }
    assert!(bucket.list("").await.unwrap().is_empty());
}

#[tokio::test(start_paused = true)]
async fn the_check_of_a_store_outlasts_a_few_closed_connections() {
    let (bucket, faults) = faulty_bucket();
    for verb in ["put", "delete"] {
        faults.inject(verb, "probe/", Fault::Fail, 3);
        assert_eq!(BucketWal::new(bucket.clone()).check_conditional_writes(1).await, Ok(()));
        assert!(bucket.list("").await.unwrap().is_empty());
    }
}

#[tokio::test(start_paused = true)]
async fn a_batch_that_lands_after_the_end_is_shown_to_no_one() {
    let (bucket, faults) = faulty_bucket();
    let writer = Writer::new(Arc::new(BucketWal::new(bucket)), EPOCH, BucketWal::TUNING);
    faults.inject("put", "", Fault::Slow(Duration::from_millis(25), Duration::ZERO), 1);
    let ticket = writer.submit(Line("late".to_owned()));
    let end = async {
        crate::support::pass(0.01).await;
        writer.end(WalError::Sealed);
        crate::support::pass(1.0).await;
    };
    tokio::select! {
        error = writer.run(|| None, |_, _| panic!("it was made visible")) => panic!("{error}"),
        () = end => assert_eq!(ticket.durable().await, Err(WalError::Sealed)),
    }
}
