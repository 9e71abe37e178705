//! Making the database again from the bucket. The model and the simulation do that at random moments; these tests
//! are about what they do not reach.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use pico_engine::{Create, Engine, Error};
use pico_journal::{Chain, Header, segment_numbers};
use pico_meta::sql::{Access, Database, Value};
use pico_meta::{Committed, GroupWrite, PartitionId};
use pico_record::{Offset, Record};
use pico_testkit::{Fault, Faults, PostgresServer, Rewindable, TestNode, World};

use crate::support::*;

/// The tables that a restore leaves out: what they hold follows from the others, or ends with the processes that wrote it.
const NOT_JOURNALED: [&str; 9] = [
    "object_count",
    "migration",
    "log_head",
    "heartbeat",
    "journal",
    "journal_tip",
    "hold",
    "restore",
    "sqlite_sequence",
];

async fn rows(database: &dyn Database, sql: String) -> Vec<Vec<Value>> {
    let mut session = database.begin(Access::Read).await.unwrap();
    session.run(sql.leak(), vec![vec![]]).await.unwrap().rows
}

async fn chains(world: &World) -> Vec<Chain> {
    let last = segment_numbers(&world.bucket(), 0).await.unwrap().pop().unwrap();
    Chain::ending_at(&world.bucket(), last).await.unwrap()
}

async fn damage(world: &World, key: &str) {
    let mut bytes = world.bucket().get(key).await.unwrap().unwrap().to_vec();
    bytes[20] ^= 1;
    world.bucket().put(key, bytes.into()).await.unwrap();
}

async fn create_holding(engine: &Engine, stream: &str, body: &str) -> pico_engine::Stream {
    let mut request = Create::default();
    request.records.push(Record::of_body(body.as_bytes()));
    engine.create(&name(stream), request).await.unwrap().stream
}

async fn commit_offset(node: &Engine, stream: &pico_engine::Stream, next: u64) {
    let id = PartitionId { stream: stream.id(), partition: FIRST };
    let committed =
        Committed { next: Offset(next), metadata: Some("note".to_owned()), leader_epoch: None };
    let write = GroupWrite { offsets: [(id, Some(committed))].into(), ..GroupWrite::default() };
    let writes = [("group".to_owned(), write)].into();
    node.coordinator().meta().groups.write_groups(node.epoch(), &writes).await.unwrap();
}

/// A node that has written two images, and then more segments.
async fn with_two_images(world: &mut World) -> TestNode {
    world.config.image_min_bytes = 200 << 10;
    let node = world.start().await;
    let stream = create(&node, "/s").await;
    while chains(world).await.iter().filter(|chain| chain.image.parts > 0).count() < 2 {
        append(&stream, "x").await;
        node.checkpoint().await.unwrap();
        pass(6.0).await;
    }
    for body in ["next to last", "last"] {
        append(&stream, body).await;
        node.checkpoint().await.unwrap();
    }
    node
}

#[tokio::test(start_paused = true)]
async fn every_table_and_column_is_journaled() {
    let world = World::default();
    world.start().await;
    let sql = "SELECT t.name, c.name FROM sqlite_schema t, pragma_table_info(t.name) c WHERE t.type = 'table'";
    let text =
        |value: &Value| if let Value::Text(Some(text)) = value { text.clone() } else { panic!() };
    let columns = rows(&*world.database, sql.to_owned()).await;
    let mut missing = Vec::from_iter(columns.iter().map(|row| (text(&row[0]), text(&row[1]))));
    missing.retain(|(table, column)| {
        !NOT_JOURNALED.contains(&&**table) && !pico_meta::is_journaled(table, column)
    });
    assert_eq!(missing, [("released".to_owned(), "size_bytes".to_owned())]);
}

/// Streams come and go under the same names while images are read, and then the two databases are compared.
async fn comes_back_row_for_row(mut world: World, empty: Arc<dyn Database>) {
    world.config.image_min_bytes = 0;
    world.config.upkeep_interval = Duration::from_millis(100);
    let node = world.start().await;
    let names = Vec::from_iter((0..5200).map(|index| format!("/idle/{index}")));
    for names in names.chunks(1000) {
        join_all(names.iter().map(|name| create(&node, name))).await;
    }
    let mut round = 0;
    while chains(&world).await.iter().filter(|chain| chain.image.parts > 0).count() < 2 {
        let source = create_holding(&node, "/source", "first").await;
        source.append(tagged(&["second", "third"], "producer", 0, 0)).await.unwrap();
        let fork = fork(&node, &source, &format!("/fork/{round}"), Some(2)).await;
        commit_offset(&node, &fork, 1).await;
        fork.trim(FIRST, Offset(1)).await.unwrap();
        let idle = &names[round % names.len()];
        open(&node, idle).await.delete().await.unwrap();
        create_with(&node, idle, |settings| settings.retention.age_ms = Some(1 << 40)).await;
        round += 1;
        fork.delete().await.unwrap();
        source.delete().await.unwrap();
        pass(0.02).await;
    }
    let kept = create_holding(&node, "/kept", "first").await;
    kept.append(tagged(&["second"], "producer", 0, 0)).await.unwrap();
    commit_offset(&node, &fork(&node, &kept, "/kept/fork", None).await, 1).await;
    node.stop().await.unwrap();

    let restored = World { database: empty, ..world.clone() };
    assert_eq!(restore(&restored).await.unwrap().unwrap().streams, 5202);
    crate::census::assert_is_right(&restored).await;
    for table in ["stream", "head", "producer", "extent", "consumer_group", "group_offset"] {
        let sql = format!("SELECT * FROM pico.{table} ORDER BY 1, 2, 3");
        let (before, after) =
            (rows(&*world.database, sql.clone()).await, rows(&*restored.database, sql).await);
        let plain = |rows: Vec<Vec<Value>>| {
            format!("{rows:?}")
                .replace("Text(None)", "Integer(None)")
                .replace("Bytes(None)", "Integer(None)")
        };
        assert!(!before.is_empty() && plain(before) == plain(after), "{table} differs");
    }
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn a_database_comes_back_row_for_row_from_postgres_to_sqlite_and_back() {
    for is_from_postgres in [true, false] {
        let server = PostgresServer::start().await;
        let (postgres, world) = (PostgresServer::database(server.port).await, World::default());
        match is_from_postgres {
            true => {
                comes_back_row_for_row(
                    World { database: postgres, ..world },
                    World::default().database,
                )
                .await
            }
            false => comes_back_row_for_row(world, postgres).await,
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_name_that_a_deleted_source_held_is_free_for_the_create_that_the_wal_has() {
    let world = World::default();
    let (one, two) = (world.start().await, world.start_node(2).await);
    pass(30.0).await;
    let owned_by = |node: &TestNode, prefix: &str| {
        let mut names = (0..).map(|index| format!("{prefix}{index}"));
        names.find(|it| node.cluster().served_by(node.epoch(), &name(it), FIRST).is_some()).unwrap()
    };
    let (source, forked) = (owned_by(&one, "/source/"), owned_by(&two, "/fork/"));
    let old = create_holding(&one, &source, "old").await;
    fork(&one, &old, &forked, None).await;
    old.delete().await.unwrap();
    one.checkpoint().await.unwrap();
    // The first node's WAL is replayed before the one that has this delete.
    open(&two, &forked).await.delete().await.unwrap();
    append(&create_holding(&one, &source, "new").await, "more").await;
    join_all([one.abort(), two.abort()]).await;

    let world = without_database(&world);
    restore(&world).await.unwrap();
    let node = world.start().await;
    assert_eq!(bodies(&open(&node, &source).await).await, ["new", "more"]);
    assert_eq!(number(&world, "SELECT COUNT(*) FROM pico.stream").await, 1);
}

#[tokio::test(start_paused = true)]
async fn a_groups_offset_comes_back_within_a_minute_and_ids_never_repeat() {
    let world = World::default();
    let node = world.start().await;
    let stream = create_holding(&node, "/s", "x").await;
    commit_offset(&node, &stream, 1).await;
    pass(59.0).await;
    let (minted, stamp) = (node.coordinator().mint(), node.cluster().stamp);
    node.abort().await;

    let world = without_database(&world);
    restore(&world).await.unwrap();
    let node = world.start().await;
    assert_eq!(number(&world, "SELECT next_offset FROM pico.group_offset").await, 1);
    assert!(node.coordinator().mint() > minted);
    assert!(
        node.cluster().served_by(node.epoch(), stream.name(), FIRST).unwrap().0 > stamp.0 + 1000
    );
}

#[tokio::test(start_paused = true)]
async fn a_node_of_the_lost_cluster_acknowledges_nothing_more() {
    let world = World::default();
    let old = world.start().await;
    let stream = create_holding(&old, "/s", "before").await;
    let restored = without_database(&world);
    restore(&restored).await.unwrap();
    assert!(stream.append(of(&["after"])).await.is_err());
    assert_eq!(bodies(&open(&restored.start().await.engine, "/s").await).await, ["before"]);

    let old = restored.start().await;
    let stream = open(&old, "/s").await;
    restore(&without_database(&world)).await.unwrap();
    let mut change = pico_record::SettingsChange::default();
    change.partitions = Some(2);
    assert!(stream.alter(change).await.is_err(), "a change that is in no WAL is refused too");
    assert!(matches!(old.ended().await, Error::LostData(_)));
}

#[tokio::test(start_paused = true)]
async fn a_database_that_is_current_is_left_alone_and_one_that_is_behind_is_brought_forward() {
    let database = Rewindable::default();
    let world = World { database: Arc::new(database.clone()), ..World::default() };
    let node = world.start().await;
    let (stream, position) = (create_holding(&node, "/s", "first").await, database.position());
    append(&stream, "second").await;
    node.checkpoint().await.unwrap();
    pass(1.0).await;
    let listed = world.bucket().list("").await.unwrap();
    assert!(restore(&world).await.unwrap().is_none());
    assert_eq!(world.bucket().list("").await.unwrap(), listed);

    append(&stream, "third").await;
    node.abort().await;
    database.rewind_to(position).await;
    let refusal = world.start_with(Faults::default()).await.err().unwrap();
    assert!(refusal.to_string().contains("--restore"), "{refusal}");
    assert_eq!(restore(&world).await.unwrap().unwrap().replayed_wals, 1);
    assert_eq!(
        bodies(&open(&world.start().await.engine, "/s").await).await,
        ["first", "second", "third"]
    );
}

#[tokio::test(start_paused = true)]
async fn a_restore_can_be_cut_short_at_any_write_and_no_node_starts_on_half_of_one() {
    let (mut writes_allowed, mut refusals) = (0, 0);
    loop {
        let world = World::default();
        let node = world.start().await;
        let (gone, kept) =
            (create_holding(&node, "/gone", "x").await, create_holding(&node, "/kept", "1").await);
        node.checkpoint().await.unwrap();
        gone.delete().await.unwrap();
        create_holding(&node, "/gone", &noise(1, 20_000)).await;
        kept.append(tagged(&["2"], "producer", 0, 0)).await.unwrap();
        node.abort().await;

        let (mut world, faults, mut left) =
            (without_database(&world), Faults::default(), writes_allowed);
        let stores = world.stores_to_restore(&faults).await.unwrap();
        faults.set(move |call| {
            match ["commit", "put", "delete"].contains(&call.verb)
                && !call.target.ends_with("RETURNING id")
            {
                true if left == 0 => Fault::Hold,
                true => {
                    left -= 1;
                    Fault::None
                }
                false => Fault::None,
            }
        });
        let attempt = Engine::restore(&stores, &world.config, |_, _| {});
        let is_done = tokio::time::timeout(Duration::from_secs(100), attempt).await.is_ok();
        world.config.seed += 1;
        if number(&world, "SELECT COUNT(*) FROM pico.restore").await > 0 {
            let stores = world.stores_to_restore(&Faults::default()).await.unwrap();
            let refusal = Engine::start(stores, world.config.clone()).await.unwrap_err();
            assert!(refusal.to_string().contains("is being restored"), "{refusal}");
            refusals += 1;
        }
        assert_eq!(restore(&world).await.unwrap().is_none(), is_done);
        let node = world.start().await;
        let kept = open(&node, "/kept").await;
        assert!(kept.append(tagged(&["2"], "producer", 0, 0)).await.unwrap().duplicate);
        assert_eq!(bodies(&kept).await, ["1", "2"]);
        assert_eq!(bodies(&open(&node, "/gone").await).await, [noise(1, 20_000)]);
        assert_eq!(findings(&node).await, [""; 0]);
        if is_done {
            return assert!(refusals > 15, "{refusals}");
        }
        writes_allowed += 1;
    }
}

#[tokio::test(start_paused = true)]
async fn a_damaged_image_is_named_and_the_one_before_is_used() {
    let mut world = World::default();
    let node = with_two_images(&mut world).await;
    let (records, chains) = (bodies(&open(&node, "/s").await).await, chains(&world).await);
    damage(&world, &chains[0].image.key(0)).await;
    assert!(findings(&node).await[0].contains(&chains[0].image.key(0)));
    node.abort().await;

    let restored = without_database(&world);
    let report = restore(&restored).await.unwrap().unwrap();
    assert!(
        report.warnings[0].contains(&chains[0].image.key(0)) && report.losses.is_empty(),
        "{report}"
    );
    let node = restored.start().await;
    assert_eq!(bodies(&open(&node, "/s").await).await, records);
    node.abort().await;

    damage(&world, &chains[1].image.key(0)).await;
    let refusal = restore(&without_database(&world)).await.unwrap_err();
    assert!(refusal.to_string().contains(&chains[1].image.key(0)), "{refusal}");
}

#[tokio::test(start_paused = true)]
async fn an_image_that_a_restore_found_damaged_is_replaced() {
    let mut world = World::default();
    with_two_images(&mut world).await.abort().await;
    let before = chains(&world).await;
    damage(&world, &before[0].image.key(0)).await;
    let mut restored = without_database(&world);
    restored.config.image_min_bytes = 1 << 30;
    restore(&restored).await.unwrap();
    let node = restored.start().await;
    pass(20.0).await;
    let after = chains(&world).await;
    assert!(after[0].image.from > before[0].last.number && after[1].image.id == before[1].image.id);
    assert_eq!(findings(&node).await, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_damaged_or_missing_segment_is_refused_until_its_loss_is_accepted() {
    for (from_end, is_missing) in [(0, false), (1, false), (1, true)] {
        let mut world = World::default();
        let node = with_two_images(&mut world).await;
        let mut records = bodies(&open(&node, "/s").await).await;
        pass(1.0).await;
        node.abort().await;
        let key = Header::key(chains(&world).await[0].last.number - from_end);
        match is_missing {
            true => world.bucket().delete(vec![key.clone()]).await.unwrap(),
            false => damage(&world, &key).await,
        }
        let (mut world, listed) =
            (without_database(&world), world.bucket().list("").await.unwrap());
        let refusal = restore(&world).await.unwrap_err();
        assert!(refusal.to_string().contains(&key), "{refusal}");
        assert_eq!(world.bucket().list("").await.unwrap(), listed);

        world.config.accept_loss = true;
        let report = restore(&world).await.unwrap().unwrap();
        assert!(!report.losses.is_empty(), "{report}");
        world.config.accept_loss = false;
        let lost = records.split_off(records.len() - 1 - from_end as usize);
        assert_eq!(bodies(&open(&world.start().await.engine, "/s").await).await, records);
        assert!(is_stored(&world, &lost[0]).await, "what is given up is set aside");
    }
}

#[tokio::test(start_paused = true)]
async fn a_missing_data_object_or_wal_is_refused() {
    for folder in ["data", "wal"] {
        let world = World::default();
        let node = world.start().await;
        append(&create(&node, "/s").await, "x").await;
        node.checkpoint().await.unwrap();
        pass(1.0).await;
        node.abort().await;
        let keys = world.bucket().list(folder).await.unwrap().into_iter().map(|(key, _)| key);
        world.bucket().delete(keys.collect()).await.unwrap();
        let refusal = restore(&without_database(&world)).await.unwrap_err().to_string();
        assert!(
            refusal.contains(&format!("/{folder}")) && refusal.contains("--accept-loss"),
            "{refusal}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_cluster_from_level_1_is_covered_once_it_reaches_level_2() {
    let world = World::at_level_1().await;
    // Its first commands came before there was a journal.
    execute(&world, "DELETE FROM pico.journal").await;
    execute(&world, "UPDATE pico.journal_tip SET from_founding = 0").await;
    let node = world.start().await;
    append(&create_holding(&node, "/s", "first").await, "second").await;
    pass(100.0).await;
    assert_eq!(node.operator().coverage().await.unwrap().as_of, None);
    assert!(
        restore(&without_database(&world))
            .await
            .unwrap_err()
            .to_string()
            .contains("cannot be restored")
    );

    execute(&world, "DELETE FROM pico.node_epoch WHERE epoch = 1000").await;
    let node = world.crash(node).await;
    pass(6.0).await;
    assert!(node.operator().coverage().await.unwrap().as_of.is_some());
    node.abort().await;
    let world = without_database(&world);
    restore(&world).await.unwrap();
    assert_eq!(bodies(&open(&world.start().await.engine, "/s").await).await, ["first", "second"]);
}

#[tokio::test(start_paused = true)]
async fn a_deleted_streams_name_and_records_leave_the_bucket_by_the_purge_deadline() {
    let mut world = World::default();
    world.config.purge_deadline = Duration::from_secs(1600);
    let node = with_two_images(&mut world).await;
    let stream = create_holding(&node, "/secret-name", "secret-body").await;
    while chains(&world).await[0].image.began < node.now() - Duration::from_secs(5)
        || !is_stored(&world, "secret-name").await
    {
        append(&open(&node, "/s").await, "x").await;
        node.checkpoint().await.unwrap();
        pass(3.0).await;
    }
    assert!(is_stored(&world, "secret-body").await);
    // This puts its name in the command log.
    let mut change = pico_record::SettingsChange::default();
    change.partitions = Some(2);
    stream.alter(change).await.unwrap();
    open(&node, "/secret-name").await.delete().await.unwrap();
    pass(1600.0).await;
    assert!(!is_stored(&world, "secret-").await);

    node.faults.take_calls();
    pass(1600.0).await;
    assert_eq!(node.faults.count("put", ""), 0, "with nothing left to purge, it writes nothing");
    node.abort().await;
    assert_eq!(restore(&without_database(&world)).await.unwrap().unwrap().streams, 1);
}

#[tokio::test(start_paused = true)]
async fn under_steady_load_the_journal_adds_few_requests() {
    // Checkpoints come by age in the first, and several a second in the second.
    for (body_bytes, pause, minutes) in [(10, 2.0, 20), (60_000, 0.1, 1)] {
        let mut world = World::default();
        world.config.checkpoint_bytes = 100_000;
        let node = world.start().await;
        let (stream, body) = (create(&node, "/s").await, "x".repeat(body_bytes));
        node.faults.take_calls();
        for _ in 0..(f64::from(minutes) * 60.0 / pause) as u32 {
            append(&stream, &body).await;
            pass(pause).await;
        }
        let [journal, image, data] =
            ["journal/", "image/", "data/"].map(|folder| node.faults.count("put", folder));
        let allowed = (3 * minutes as usize).max(data / 20);
        assert!((1..=allowed).contains(&(journal + image)), "{journal} and {image} beside {data}");
    }
}
