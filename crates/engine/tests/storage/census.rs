//! The running totals of objects are what a scan of them would find.

use std::sync::Arc;

use pico_meta::Meta;
use pico_meta::sql::{Access, Database, Dialect};
use pico_testkit::{PostgresServer, World};

use crate::support::*;

pub(crate) async fn assert_is_right(world: &World) {
    let census = Meta::open(world.database.clone()).await.unwrap().census.census().await.unwrap();
    let garbage = "SUM(GREATEST(0, size_bytes - live_bytes)) FILTER (WHERE state <> 'pending')";
    for (counted, scan) in [
        (census.objects, "COUNT(*)"),
        (census.stored_bytes, "SUM(size_bytes)"),
        (census.dead_objects, "COUNT(*) FILTER (WHERE state = 'dead')"),
        (census.unmerged_objects, "COUNT(*) FILTER (WHERE state = 'live' AND tiered = 0)"),
        (census.garbage_bytes, garbage),
        (census.garbage_since.map_or(0, |it| it.0 as u64), "MIN(COALESCE(garbage_ms, dead_ms))"),
    ] {
        let sql = format!("SELECT CAST({scan} AS bigint) FROM pico.object").leak();
        assert_eq!(counted as i64, number(world, sql).await, "{scan}");
    }
}

const INSERT: &str =
    "INSERT INTO pico.object (id, epoch, state, size_bytes, live_bytes, tiered, created_ms) VALUES";

/// Begins with the tables of format level 1, which already have objects.
async fn follows_every_change(database: Arc<dyn Database>) {
    let mut session = database.begin(Access::Write).await.unwrap();
    let (tables, emptying) = match database.dialect() {
        Dialect::Sqlite => (
            concat!(
                include_str!("../../../meta/migrations/0001.sqlite.sql"),
                include_str!("../../../meta/migrations/0003.sqlite.sql"),
                "CREATE TABLE migration (version INTEGER PRIMARY KEY)"
            ),
            "DELETE FROM pico.object",
        ),
        Dialect::Postgres => (
            concat!(
                "CREATE SCHEMA pico;",
                include_str!("../../../meta/migrations/0001.postgres.sql"),
                include_str!("../../../meta/migrations/0002.postgres.sql"),
                include_str!("../../../meta/migrations/0003.postgres.sql"),
                "CREATE TABLE pico.migration (version bigint PRIMARY KEY)"
            ),
            "TRUNCATE pico.object",
        ),
    };
    session.script(tables).await.unwrap();
    session.commit().await.unwrap();
    let world = World { database, ..World::default() };
    execute(&world, "INSERT INTO pico.migration VALUES (1), (2), (3)").await;
    for change in [
        format!("{INSERT} (1, 1, 'live', 100, 60, 0, 0), (2, 1, 'dead', 7, 0, 1, 0)"),
        format!("{INSERT} (3, 1, 'pending', 1000, 0, 0, 0), (4, 1, 'pending', 30, 0, 1, 0)"),
        "UPDATE pico.object SET state = 'live', live_bytes = 900 WHERE state = 'pending'".into(),
        "UPDATE pico.object SET garbage_ms = 50 + id, tiered = 1 WHERE id IN (1, 4)".into(),
        "UPDATE pico.object SET state = 'dead', dead_ms = 20 WHERE id = 3".into(),
        format!(
            "{INSERT} (1, 1, 'dead', 100, 0, 0, 0), (5, 1, 'live', 9, 9, 0, 0)
             ON CONFLICT (id) DO UPDATE SET state = excluded.state"
        ),
        "DELETE FROM pico.object WHERE state = 'dead'".into(),
        "DELETE FROM pico.object WHERE id = 99".into(),
        emptying.into(),
        format!("{INSERT} (1, 1, 'live', 5, 5, 0, 0)"),
    ] {
        execute(&world, change.leak()).await;
        assert_is_right(&world).await;
    }
}

#[tokio::test]
async fn the_census_follows_every_change_to_objects() {
    follows_every_change(World::default().database).await;
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn on_postgres_the_census_follows_every_change_and_no_writer_waits_for_another() {
    let server = PostgresServer::start().await;
    let world = World { database: PostgresServer::database(server.port).await, ..World::default() };
    follows_every_change(world.database.clone()).await;

    let writers = [server.connect().await.unwrap(), server.connect().await.unwrap()];
    for round in 1..4 {
        for (id, writer) in (round * 10..).zip(&writers) {
            let sql =
                format!("SET lock_timeout = 1; BEGIN; {INSERT} ({id}, 1, 'live', 8, 1, 0, 0)");
            writer.batch_execute(&sql).await.unwrap();
        }
        for writer in &writers {
            writer.batch_execute("COMMIT").await.unwrap();
        }
    }
    assert_is_right(&world).await;
    assert_eq!(number(&world, "SELECT COUNT(*) FROM pico.object_count").await, 2);
}
