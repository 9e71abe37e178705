//! The contracts, and the engine's background work, on real Postgres and a real S3 server.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use pico_meta::sql::Access;
use pico_meta::{Meta, PostgresWal, PostgresWalOptions};
use pico_object::Parameters;
use pico_record::{ClusterId, Offset, WalPosition};
use pico_testkit::{Minio, PgBouncer, PostgresServer, World};
use pico_wal::{Backend, BucketWal, Frame};

use crate::support::*;
use crate::wal_contract::{EPOCH, frame, replayed};
use crate::{catalog_contract, wal_contract};

async fn wal(port: u16, query: &str) -> Arc<PostgresWal> {
    let options = PostgresWalOptions::take(&mut Parameters::split(query).1).unwrap();
    Arc::new(
        PostgresWal::open(&PostgresServer::url(port).parse().unwrap(), ClusterId(1), options, 4)
            .await
            .unwrap(),
    )
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn postgres_keeps_both_contracts_after_nodes_race_to_migrate() {
    let server = PostgresServer::start().await;
    let race = (0..6).map(async |_| {
        let (meta, _) = tokio::join!(
            Meta::open(PostgresServer::database(server.port).await),
            wal(server.port, "")
        );
        meta.unwrap()
    });
    join_all(race).await;
    catalog_contract::contract(PostgresServer::database(server.port).await).await;
    wal_contract::contract(
        wal(server.port, "?segments=3&segmentBytes=100").await,
        PostgresWal::TUNING,
    )
    .await;
}

#[tokio::test]
#[ignore = "needs Postgres and PgBouncer"]
async fn postgres_keeps_both_contracts_behind_pgbouncer() {
    let server = PostgresServer::start().await;
    let pooler = PgBouncer::start(&server).await;
    catalog_contract::contract(PostgresServer::database(pooler.port).await).await;
    wal_contract::contract(wal(pooler.port, "").await, PostgresWal::TUNING).await;
}

#[tokio::test]
#[ignore = "needs MinIO"]
async fn minio_keeps_the_wal_contract() {
    let server = Minio::start().await;
    let wal = BucketWal::new(Minio::bucket(server.port));
    wal.check_conditional_writes(1).await.unwrap();
    wal_contract::contract(Arc::new(wal), BucketWal::TUNING).await;
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn a_trim_empties_postgres_tables_but_never_of_a_seal() {
    let server = PostgresServer::start().await;
    let (writer, successor) = (wal(server.port, "?segments=2").await, wal(server.port, "").await);
    let numbers = async || {
        server.query("SELECT DISTINCT number FROM pico.wal_0000000000000001_7 ORDER BY 1").await
    };
    writer.create(EPOCH).await.unwrap();
    for number in 0..10 {
        assert!(writer.put_if_absent(&frame(EPOCH, number, "x")).await.unwrap());
        writer.trim(EPOCH, WalPosition(number + 1)).await.unwrap();
        assert_eq!(numbers().await, "");
    }
    assert!(writer.put_if_absent(&frame(EPOCH, 10, "last")).await.unwrap());
    assert_eq!(replayed(&*successor, EPOCH, 10).await.unwrap(), ["last"]);
    writer.trim(EPOCH, WalPosition(11)).await.unwrap();
    assert!(!writer.put_if_absent(&frame(EPOCH, 11, "zombie")).await.unwrap());
    assert_eq!(
        writer.get(EPOCH, WalPosition(11)).await,
        Ok(Some(Frame::seal(EPOCH, WalPosition(11))))
    );

    server.query("UPDATE pico.wal_0000000000000001_7 SET frame = set_bit(frame, 100, 1 - get_bit(frame, 100))").await;
    let error = replayed(&*successor, EPOCH, 11).await.unwrap_err().to_string();
    assert!(
        error.starts_with("batch 11 in pico.wal_0000000000000001_7") && error.contains("corrupt"),
        "{error}"
    );
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn postgres_ends_a_transaction_that_its_node_has_stopped_in() {
    let server = PostgresServer::start().await;
    let database = PostgresServer::database(server.port).await;
    let world = World { database: database.clone(), ..World::default() };
    let mut paused = database.begin(Access::Write).await.unwrap();
    paused.script("SELECT pg_advisory_xact_lock(1885954927)").await.unwrap();
    world.start().await;
    assert!(paused.commit().await.is_err());
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn a_listing_reads_one_page_of_a_table_that_postgres_has_not_analyzed() {
    let server = PostgresServer::start().await;
    let meta = Meta::open(PostgresServer::database(server.port).await).await.unwrap();
    let fill = "ALTER TABLE pico.stream SET (autovacuum_enabled = off);
        ALTER TABLE pico.head SET (autovacuum_enabled = off);
        INSERT INTO pico.stream (id, name, content_type, partitions, created_ms, prominent)
        SELECT n, '/' || md5(n::text), 'text/plain', 1, 0, 0 FROM generate_series(1, 20000) n;
        INSERT INTO pico.head SELECT n, 0, 0, 0, 0, 0, 0, 0 FROM generate_series(1, 20000) n";
    server.query(fill).await;
    assert_eq!(meta.streams.list("/", "/5", 100).await.unwrap().len(), 100);
    // A connection reports what it has read when it ends.
    let end = "SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity
        WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()";
    server.query(end).await;
    let read =
        "SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_user_tables WHERE relname = 'stream'";
    let rows: u64 = server.query(read).await.parse().unwrap();
    assert!((100..200).contains(&rows), "{rows} rows were read");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs Postgres"]
async fn merging_retention_and_purging_work_on_postgres() {
    let server = PostgresServer::start().await;
    let log = || std::fs::read_to_string(server.folder().join("log")).unwrap();
    let world = World { database: PostgresServer::database(server.port).await, ..World::default() };
    // A statement that Postgres refuses is retried for ever, so its log is watched.
    let refusal = async {
        while !log().contains("ERROR") {
            pass(0.1).await;
        }
    };
    tokio::select! {
        () = background_work(world) => {}
        () = refusal => panic!("{}", log()),
    }
}

async fn background_work(mut world: World) {
    (world.config.purge_deadline, world.config.producer_expiry) =
        (Duration::from_secs(2), Duration::from_secs(1));
    let node = world.start().await;
    let source = create(&node, "/source").await;
    let sized =
        create_with(&node, "/sized", |settings| settings.retention.size_bytes = Some(1)).await;
    let aged = create_with(&node, "/aged", |settings| settings.retention.age_ms = Some(1)).await;
    let mut forked = None;
    for seq in 0..40 {
        source.append(tagged(&[&format!("record-{seq}.")], "p", 0, seq)).await.unwrap();
        tokio::join!(append(&sized, "x"), append(&aged, "x"), node.checkpoint()).2.unwrap();
        if seq == 9 {
            forked = Some(fork(&node, &source, "/fork", Some(5)).await);
        }
    }
    source.trim(FIRST, Offset(38)).await.unwrap();
    let settled = async {
        while is_stored(&world, "record-20.").await
            || aged.tail(FIRST).await.unwrap().start < Offset(40)
            || sized.tail(FIRST).await.unwrap().start == Offset(0)
            || number(&world, "SELECT COUNT(*) FROM pico.producer").await > 0
        {
            assert_eq!(findings(&node).await, [""; 0]);
            pass(0.1).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(120), settled).await.unwrap();
    assert_eq!(bodies(&source).await, ["record-38.", "record-39."]);
    assert_eq!(bodies(&forked.unwrap()).await, [0, 1, 2, 3, 4].map(|seq| format!("record-{seq}.")));
}
