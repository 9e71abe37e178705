//! On Postgres, a fence never overtakes a transaction of its epoch, and no other role can hold up either.

use std::time::Duration;

use pico_meta::{EpochChange, FORMAT_LEVEL, LogIndex, Meta, MetaError};
use pico_testkit::{PgBouncer, PostgresServer, World};

use crate::catalog_contract::{ME, new_stream};
use crate::support::*;

async fn until_waiting(server: &PostgresServer, sessions: &str) {
    let sql = "SELECT count(*) FROM pg_stat_activity WHERE wait_event_type = 'Lock'";
    let waited = async {
        while server.query(sql).await != sessions {
            pass(0.02).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), waited)
        .await
        .expect("it should have had to wait");
}

/// With the epoch `ME`, which is live.
async fn begun(port: u16, format_level: u32) -> Meta {
    let meta = Meta::open(PostgresServer::database(port).await).await.unwrap();
    meta.log.note_format_level(format_level);
    meta.log.append_command(LogIndex(0), "join", &[EpochChange::Begin(ME, 0)]).await.unwrap();
    meta
}

async fn write(meta: &Meta) -> Result<(), MetaError> {
    meta.streams.create(ME, &[new_stream(1, "/s")], FORMAT_LEVEL).await.map(drop)
}

async fn fence(meta: &Meta) {
    let fenced = meta.log.append_command(LogIndex(1), "fence", &[EpochChange::Fence(ME)]).await;
    assert_eq!(fenced, Ok(true));
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn a_role_that_holds_the_advisory_locks_of_postgres_holds_up_no_start_write_or_fence() {
    let server = PostgresServer::start().await;
    let world = World { database: PostgresServer::database(server.port).await, ..World::default() };
    let node = world.start().await;
    let other = server.connect().await.unwrap();
    let sql = "CREATE ROLE app; SET SESSION AUTHORIZATION app; SELECT pg_advisory_lock(1885954927);
               SELECT pg_advisory_lock(1885954927, epoch) FROM generate_series(1, 9) epoch";
    other.batch_execute(sql).await.unwrap();
    let unhindered = async {
        append(&create(&node, "/s").await, "x").await;
        let node = world.crash(node).await;
        assert_eq!(bodies(&open(&node, "/s").await).await, ["x"]);
        node.stop().await.unwrap();
    };
    tokio::time::timeout(Duration::from_secs(60), unhindered).await.unwrap();
}

#[tokio::test]
#[ignore = "needs Postgres and PgBouncer"]
async fn a_fence_on_postgres_ends_a_transaction_that_is_stuck_behind_pgbouncer() {
    let server = PostgresServer::start().await;
    let pooler = PgBouncer::start(&server).await;
    let (meta, obstacle) = (begun(pooler.port, 2).await, server.connect().await.unwrap());
    obstacle.batch_execute("BEGIN; LOCK TABLE pico.stream").await.unwrap();
    let (written, ()) = tokio::join!(write(&meta), async {
        until_waiting(&server, "1").await;
        fence(&meta).await;
        obstacle.batch_execute("COMMIT").await.unwrap();
    });
    assert!(written.is_err());
    assert_eq!(write(&meta).await, Err(MetaError::Fenced));
}

/// The other side takes its locks under another role, whose sessions a fence cannot end.
#[tokio::test]
#[ignore = "needs Postgres"]
async fn on_postgres_a_fence_and_a_write_wait_for_each_other_at_either_format_level() {
    let server = PostgresServer::start().await;
    server.query("CREATE ROLE other SUPERUSER LOGIN").await;
    let other = server.connect_as("other").await.unwrap();
    for (level, write_lock, fence_lock) in [
        (1, "pg_advisory_xact_lock_shared(1885954927, 1)", "pg_advisory_xact_lock(1885954927, 1)"),
        (
            2,
            "FROM pico.commit_count WHERE lane = 3 FOR UPDATE",
            "FROM pico.commit_count FOR UPDATE",
        ),
    ] {
        server.query("DROP SCHEMA IF EXISTS pico CASCADE").await;
        let meta = begun(server.port, level).await;
        let commit_once_awaited = async |last: &str| {
            until_waiting(&server, "1").await;
            other.batch_execute(&format!("{last}; COMMIT")).await.unwrap();
        };

        other.batch_execute(&format!("BEGIN; SELECT {fence_lock}")).await.unwrap();
        let fencing = commit_once_awaited("UPDATE pico.node_epoch SET state = 'fenced'");
        assert_eq!(tokio::join!(write(&meta), fencing).0, Err(MetaError::Fenced));

        other.batch_execute(&format!("BEGIN; SELECT {write_lock}")).await.unwrap();
        tokio::join!(fence(&meta), commit_once_awaited("SELECT"));
    }
}
