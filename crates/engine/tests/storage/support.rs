use std::time::Duration;

use bytes::Bytes;
use pico_engine::{Append, Appended, Create, Engine, Error, Position, ProducerTag, Stream};
use pico_record::{
    Batch, BatchBuilder, Offset, Partition, Record, Settings, StoredBatch, StreamEpoch, StreamName,
    Timestamp,
};

pub(crate) const FIRST: Partition = Partition(0);

pub(crate) fn name(text: &str) -> StreamName {
    text.parse().unwrap()
}

pub(crate) async fn pass(seconds: f64) {
    tokio::time::sleep(Duration::from_secs_f64(seconds)).await;
}

pub(crate) async fn create(engine: &Engine, stream: &str) -> Stream {
    create_with(engine, stream, |_| {}).await
}

pub(crate) async fn create_with(
    engine: &Engine,
    stream: &str,
    set: impl FnOnce(&mut Settings),
) -> Stream {
    let mut request = Create::default();
    set(&mut request.settings);
    engine.create(&name(stream), request).await.unwrap().stream
}

pub(crate) async fn open(engine: &Engine, stream: &str) -> Stream {
    engine.stream(&name(stream)).await.unwrap()
}

pub(crate) fn of(bodies: &[&str]) -> Append {
    Append::of(bodies.iter().map(|body| Record::of_body(body.as_bytes())))
}

pub(crate) fn tagged(bodies: &[&str], id: &str, epoch: u64, seq: u64) -> Append {
    let mut request = of(bodies);
    request.producer = Some(ProducerTag { id: id.into(), epoch, seq });
    request
}

pub(crate) fn closing(mut request: Append) -> Append {
    request.close = true;
    request
}

pub(crate) async fn append(stream: &Stream, body: &str) -> Appended {
    stream.append(of(&[body])).await.unwrap()
}

pub(crate) fn in_background(
    stream: &Stream,
    request: Append,
) -> tokio::task::JoinHandle<Result<Appended, Error>> {
    let stream = stream.clone();
    tokio::spawn(async move { stream.append(request).await })
}

/// Every record from a position on, with its offset, read in pages of `page_bytes`.
pub(crate) async fn read_from(
    stream: &Stream,
    partition: Partition,
    mut position: Position,
    page_bytes: usize,
) -> Result<Vec<(u64, String)>, Error> {
    let mut records = Vec::new();
    loop {
        let page = stream.read(partition, position, page_bytes).await?;
        for stored in page.records() {
            let stored = stored?;
            records.push((
                stored.offset.0,
                String::from_utf8_lossy(stored.record.body.unwrap()).into_owned(),
            ));
        }
        if page.next() == page.tail().next {
            return Ok(records);
        }
        position = Position::At(page.next());
    }
}

pub(crate) async fn bodies(stream: &Stream) -> Vec<String> {
    read_from(stream, FIRST, Position::Start, 65536)
        .await
        .unwrap()
        .into_iter()
        .map(|(_, body)| body)
        .collect()
}

pub(crate) fn split(mut bytes: Bytes) -> Vec<Batch> {
    std::iter::from_fn(|| (!bytes.is_empty()).then(|| Batch::split_from(&mut bytes).unwrap()))
        .collect()
}

pub(crate) fn stored_batches(
    start: u64,
    time: i64,
    bodies: &[impl AsRef<[u8]>],
) -> Vec<StoredBatch> {
    let builder: BatchBuilder = bodies.iter().map(|body| Record::of_body(body.as_ref())).collect();
    let bytes =
        builder.finish(Timestamp(time)).assign(Offset(start), Timestamp(time), StreamEpoch(1));
    split(bytes).into_iter().map(|batch| StoredBatch { appended: Timestamp(time), batch }).collect()
}

/// Text that does not compress much.
pub(crate) fn noise(seed: u64, size_bytes: usize) -> String {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..size_bytes).map(|_| random.char('!'..='~')).collect()
}
