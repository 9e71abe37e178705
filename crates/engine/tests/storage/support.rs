use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use pico_engine::{
    Append, Appended, CheckEvent, Create, Engine, Error, Fork, Position, ProducerTag, Restored,
    Stream,
};
use pico_meta::sql::{Access, Value};
use pico_record::{
    Batch, BatchBuilder, NodeId, Offset, Partition, Record, Settings, StoredBatch, StreamEpoch,
    StreamName, Timestamp,
};
use pico_testkit::{Faults, Switchboard, TestNode, World};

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

fn split(mut bytes: Bytes) -> Vec<Batch> {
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

/// The first column of a query's first row.
pub(crate) async fn number(world: &World, sql: &'static str) -> i64 {
    let rows = world
        .database
        .begin(Access::Read)
        .await
        .unwrap()
        .run(sql, vec![vec![]])
        .await
        .unwrap()
        .rows;
    let Value::Integer(number) = rows[0][0] else { panic!("{sql}") };
    number.unwrap_or(0)
}

/// Commits a statement behind the nodes' backs.
pub(crate) async fn execute(world: &World, sql: &'static str) {
    let mut session = world.database.begin(Access::Write).await.unwrap();
    session.run(sql, vec![vec![]]).await.unwrap();
    session.commit().await.unwrap();
}

pub(crate) async fn data_bytes(world: &World) -> u64 {
    world.bucket().list("data").await.unwrap().iter().map(|(_, size_bytes)| size_bytes).sum()
}

/// What a deep check finds.
pub(crate) async fn findings(engine: &Engine) -> Vec<String> {
    let (sender, mut events) = tokio::sync::mpsc::channel(1 << 20);
    engine.operator().check(true, sender).await.unwrap();
    let finding = |event| match event {
        CheckEvent::Damage(what) | CheckEvent::Leak(what) => Some(what),
        _ => None,
    };
    std::iter::from_fn(|| events.try_recv().ok()).filter_map(finding).collect()
}

/// Whether any object or row holds `text`, compressed or not.
pub(crate) async fn is_stored(world: &World, text: &str) -> bool {
    let mut places = Vec::new();
    for (key, _) in world.bucket().list("").await.unwrap() {
        let bytes = world.bucket().get(&key).await.unwrap().unwrap_or_default();
        for entry in pico_object::read_index(Default::default(), &bytes).unwrap_or_default() {
            let stored = &bytes[entry.extent.byte_range(0..0).start as usize..];
            let blocks = pico_object::Block::decode_run(stored, &entry.extent.blocks);
            places.extend(
                blocks
                    .flat_map(|block| block.unwrap().batches())
                    .map(|stored| stored.batch.as_bytes().to_vec()),
            );
        }
        // The content of a segment or of a part of an image is one zstd frame, which a checksum follows.
        if let Some(at) = bytes.windows(4).position(|window| window == [0x28, 0xb5, 0x2f, 0xfd])
            && bytes.starts_with(b"PICJ")
        {
            places.push(zstd::decode_all(&bytes[at..bytes.len() - 4]).unwrap());
        }
        places.push(bytes.into());
    }
    let mut session = world.database.begin(Access::Read).await.unwrap();
    for row in session.run("SELECT inline FROM pico.extent", vec![vec![]]).await.unwrap().rows {
        if let Value::Bytes(Some(bytes)) = &row[0] {
            places.push(bytes.to_vec());
        }
    }
    places.iter().any(|place| place.windows(text.len()).any(|window| window == text.as_bytes()))
}

pub(crate) async fn fork(
    engine: &Engine,
    source: &Stream,
    stream: &str,
    offset: Option<u64>,
) -> Stream {
    let (mut request, mut fork) = (Create::default(), Fork::of(source.name().clone()));
    fork.offset = offset.map(Offset);
    request.fork = Some(fork);
    engine.create(&name(stream), request).await.unwrap().stream
}

/// The same bucket, with an empty database.
pub(crate) fn without_database(world: &World) -> World {
    World { database: World::default().database, ..world.clone() }
}

pub(crate) async fn restore(world: &World) -> Result<Option<Restored>, Error> {
    let stores = world.stores_to_restore(&Faults::default()).await?;
    Engine::restore(&stores, &world.config, |_, _| {}).await
}

/// Nodes 1 and 2, which can call each other and have shared out the shards.
pub(crate) async fn two_nodes(world: &mut World) -> [TestNode; 2] {
    let peers = Arc::new(Switchboard::default());
    world.config.peers = Some(peers.clone());
    let one = world.start().await;
    peers.connect(NodeId(1), &one);
    let two = world.start_node(2).await;
    peers.connect(NodeId(2), &two);
    pass(30.0).await;
    [one, two]
}
