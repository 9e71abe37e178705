//! Pins every stored format: a fixed history must leave exactly these bytes and rows.

use pico_engine::Part;
use pico_journal::Header;
use pico_meta::Ending;
use pico_meta::sql::{Access, Value};
use pico_object::{Compression, Label, ObjectWriter};
use pico_record::{Expiry, HeaderBuffer, ObjectId, Offset, Partition, Record};
use pico_testkit::{KafkaBatch, World, assert_golden};
use pico_wal::{Backend, FileWal};
use serde_json::json;

use crate::attributes::create_described;
use crate::groups::{TestGroup, request};
use crate::produced::produce;
use crate::support::*;
use crate::transactions::Producer;
use crate::wal_contract::{EPOCH, frame};

fn golden(file: &str, bytes: &[u8]) {
    assert_golden(format!("{}/tests/golden/{file}.hex", env!("CARGO_MANIFEST_DIR")), bytes);
}

fn stored(file: &str) -> Option<Vec<u8>> {
    let hex =
        std::fs::read_to_string(format!("{}/tests/golden/{file}.hex", env!("CARGO_MANIFEST_DIR")))
            .ok()?;
    Some(hex.split_whitespace().map(|byte| u8::from_str_radix(byte, 16).unwrap()).collect())
}

async fn golden_cell(world: &World, file: &str, sql: &'static str) {
    let mut session = world.database.begin(Access::Read).await.unwrap();
    let Value::Bytes(Some(bytes)) = &session.run(sql, vec![vec![]]).await.unwrap().rows[0][0]
    else {
        panic!("{sql}")
    };
    golden(file, bytes);
}

#[tokio::test(start_paused = true)]
async fn beside_a_node_at_level_1_only_that_format_is_written() {
    let world = World::at_level_1().await;
    let node = world.start().await;
    let stream =
        create_with(&node, "/golden", |settings| settings.expiry = Expiry::Idle { ttl_sec: 100 })
            .await;
    pass(1.0).await;
    let mut headers = HeaderBuffer::default();
    headers.push("h", Some(b"v"));
    let mut request = closing(tagged(&["trimmed"], "producer", 2, 0));
    request.records.push(Record {
        key: Some(b"key"),
        headers: headers.headers(),
        body: Some(b"body"),
    });
    request.records.push(Record::default());
    request.writer_seq = Some("token".into());
    stream.append(request).await.unwrap();
    stream.trim(FIRST, Offset(1)).await.unwrap();

    let bucket = world.bucket();
    let get = async |key: &str| bucket.get(key).await.unwrap().unwrap();
    golden("wal-append", &get("wal/1/00000000000000000000").await);
    golden("wal-trim", &get("wal/1/00000000000000000001").await);
    let node = world.crash(node).await;
    golden("wal-seal", &get("wal/1/00000000000000000002").await);
    golden("wal-floor", &get("wal/1/floor").await);
    golden("data-object", &get(&bucket.list("data").await.unwrap()[0].0).await);

    golden_cell(&world, "producer-state", "SELECT state FROM pico.producer").await;
    golden_cell(&world, "block-index", "SELECT blocks FROM pico.extent").await;
    let mut session = world.database.begin(Access::Read).await.unwrap();
    let found = session
        .run("SELECT body FROM pico.command WHERE log_index = 1", vec![vec![]])
        .await
        .unwrap();
    let expected =
        r#"{"found":{"id":193,"hash":"xxh3-64","shard_count":1024,"format":1,"secret":[1,2]}}"#;
    assert_eq!(found.rows, [[Value::Text(Some(expected.to_owned()))]]);
    let shards =
        [0, 1].map(|partition| node.cluster().shard(stream.name(), Partition(partition)).0);
    golden("shards", &shards.map(u16::to_be_bytes).concat());
}

#[tokio::test(start_paused = true)]
async fn the_formats_of_level_2_are_unchanged() {
    let world = World::default();
    let node = world.start().await;
    let stream = create(&node, "/golden").await;
    append(&stream, "first").await;
    append(&stream, "second").await;
    let bucket = world.bucket();
    let get = async |key: &str| bucket.get(key).await.unwrap().unwrap();
    golden("wal-evidence", &get("wal/1/00000000000000000001").await);
    let mut request = pico_engine::Create::default();
    request.records.push(Record::of_body(b"body"));
    node.create(&name("/other"), request).await.unwrap().stream.delete().await.unwrap();
    let (create, delete) =
        (get("wal/1/00000000000000000002").await, get("wal/1/00000000000000000003").await);
    golden("wal-catalog", &[create, delete].concat());
    node.stop().await.unwrap();
    golden("claim", &get("claims/00000000000000000001").await);
    golden("progress", &get("progress/1").await);

    let folder = tempfile::tempdir().unwrap();
    let wal = FileWal::open(folder.path()).unwrap();
    wal.create(EPOCH).await.unwrap();
    wal.put_if_absent(&frame(EPOCH, 0, "x")).await.unwrap();
    golden("wal-floor-segment", &std::fs::read(folder.path().join("7/floor")).unwrap());
}

/// zstd may compress differently one day, so this pins what must stay readable.
#[test]
fn a_compressed_object_stays_readable() {
    let batches = stored_batches(5, 1, &["again and ".repeat(40)]);
    let path = format!("{}/tests/golden/data-object-zstd.hex", env!("CARGO_MANIFEST_DIR"));
    if !std::path::Path::new(&path).exists() {
        let mut writer = ObjectWriter::new(ObjectId(1), Compression::WherePays, 0);
        writer.add(
            &Label { stream: Default::default(), partition: FIRST, name: name("/z") },
            Offset(5),
            &batches,
        );
        assert_golden(&path, &bytes::Bytes::from(writer.finish()));
    }
    let object = stored("data-object-zstd").unwrap();
    let extent = pico_object::read_index(ObjectId(1), &object).unwrap().remove(0).extent;
    assert!(extent.stored_bytes() < extent.raw_bytes());
    let block =
        pico_object::Block::decode_run(&object[8..], &extent.blocks).next().unwrap().unwrap();
    assert_eq!(block.batches().collect::<Vec<_>>(), batches);
}

#[tokio::test(start_paused = true)]
async fn what_kafka_clients_leave_in_the_catalog_is_unchanged() {
    let world = World::default();
    let node = world.start().await;
    let stream = create(&node, "/golden").await;
    produce(&stream, &KafkaBatch::numbered(7, 1, 300).of(&["a", "b"])).await.unwrap();
    let team = TestGroup::new(&node, "group");
    team.sync(&team.join(request(None, Some("pod"), &["range"])).await.unwrap()).await.unwrap();
    node.checkpoint().await.unwrap();
    pass(1.0).await;
    golden_cell(&world, "batch-producer-state", "SELECT state FROM pico.producer WHERE id = '\t7'")
        .await;
    golden_cell(&world, "group-members", "SELECT members FROM pico.consumer_group").await;
}

async fn golden_text(world: &World, file: &str, sql: &'static str) {
    let mut session = world.database.begin(Access::Read).await.unwrap();
    let Value::Text(Some(text)) = &session.run(sql, vec![vec![]]).await.unwrap().rows[0][0] else {
        panic!("{sql}")
    };
    golden(file, text.as_bytes());
}

/// All the batches that the first epoch's WAL still has.
async fn whole_wal(world: &World) -> Vec<u8> {
    let (bucket, mut bytes) = (world.bucket(), Vec::new());
    let mut keys = bucket.list("wal/1").await.unwrap();
    keys.sort();
    for (key, _) in keys.iter().filter(|(key, _)| !key.ends_with("floor")) {
        bytes.extend(bucket.get(key).await.unwrap().unwrap());
    }
    bytes
}

#[tokio::test(start_paused = true)]
async fn what_a_transaction_leaves_is_unchanged() {
    let world = World::default();
    let node = world.start().await;
    let stream = create(&node, "/golden").await;
    let mut producer = Producer::new(&node, "id").await;
    producer.write(&node, &stream, &["aborted"]).await;
    producer.end(&node, Ending::Abort).await;
    producer.write(&node, &stream, &["open"]).await;
    producer.send_offset(&node, &stream, 7).await;
    golden("wal-transaction", &whole_wal(&world).await);
    node.checkpoint().await.unwrap();
    golden_cell(&world, "open-transactions", "SELECT open_transactions FROM pico.head").await;
    golden_text(&world, "aborted-ranges", "SELECT aborted FROM pico.extent").await;
    golden_text(&world, "transaction-state", "SELECT state FROM pico.transactional_id").await;
}

/// One that creates a stream is prepared and decided, even on one node.
#[tokio::test(start_paused = true)]
async fn what_an_atomic_append_leaves_in_the_wal_is_unchanged() {
    let world = World::default();
    let node = world.start().await;
    let mut part = Part::of(name("/golden"), [Record::of_body(b"body")]);
    part.create = Some(Default::default());
    node.append_all(vec![part], tagged(&[], "producer", 2, 5).producer).await.unwrap();
    golden("wal-prepared", &whole_wal(&world).await);
}

#[tokio::test(start_paused = true)]
async fn what_attributes_and_a_snapshot_leave_in_the_wal_is_unchanged() {
    let world = World::default();
    let node = world.start().await;
    let stream = create_described(&node, "/golden", json!({ "title": "é" })).await;
    stream.merge_attributes(&json!({ "done": true }), None).await.unwrap();
    golden("wal-attributes", &whole_wal(&world).await);

    let world = World::default();
    let node = world.start().await;
    let (stream, mut request) = (create(&node, "/golden").await, of(&["state"]));
    append(&stream, "edit").await;
    (request.snapshot, request.trim) = (true, true);
    stream.append(request).await.unwrap();
    golden("wal-snapshot", &whole_wal(&world).await);
}

/// These are compressed too. Together they make a bucket, which must restore.
#[tokio::test(start_paused = true)]
async fn an_image_and_a_segment_stay_restorable() {
    if stored("journal-segment").is_none() {
        let mut world = World::default();
        world.config.image_min_bytes = 0;
        let node = world.start().await;
        let mut request = pico_engine::Create::default();
        request.records.push(Record::of_body(b"body"));
        node.create(&name("/golden"), request).await.unwrap();
        node.checkpoint().await.unwrap();
        pass(6.0).await;
        let bucket = world.bucket();
        for (file, folder) in [("journal-segment", "journal"), ("image-part", "image")] {
            let (key, _) = bucket.list(folder).await.unwrap().into_iter().max().unwrap();
            golden(file, &bucket.get(&key).await.unwrap().unwrap());
        }
    }
    let (mut world, segment) = (World::default(), stored("journal-segment").unwrap());
    let (header, _) =
        (1..10).find_map(|number| Header::decode_segment(number, &segment).ok()).unwrap();
    let files = [
        (Header::key(header.number), segment),
        (header.images[0].key(0), stored("image-part").unwrap()),
        ("claims/00000000000000000001".to_owned(), stored("claim").unwrap()),
    ];
    for (key, bytes) in files {
        world.bucket().put(&key, bytes.into()).await.unwrap();
    }
    // The WAL is not among the files.
    world.config.accept_loss = true;
    restore(&world).await.unwrap();
    assert_eq!(bodies(&open(&world.start().await.engine, "/golden").await).await, ["body"]);
}
