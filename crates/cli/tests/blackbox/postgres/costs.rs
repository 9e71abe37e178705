//! What the outbox costs Postgres, as the rows and index look-ups that the server counts.

use rustix::process::Signal;

use super::outbox::start;
use crate::harness::{bodies, eventually};

#[tokio::test]
#[ignore = "needs Postgres"]
async fn an_append_scans_no_table_that_has_grown_since_postgres_planned_it() {
    let (sql, mut node) = start("").await;
    node.stop(Signal::TERM).await;
    sql.query("VACUUM ANALYZE").await;
    // A session keeps the plans of a function's statements, and these are made for empty tables.
    let session = sql.connect().await.unwrap();
    let appends = "SET plan_cache_mode = force_generic_plan;
        BEGIN; SELECT pico.all_or_none(), pico.append('/first', 'x', create_stream => true);
        SET CONSTRAINTS ALL IMMEDIATE;
        INSERT INTO pico.stream (id, name, content_type, partitions, created_ms, prominent)
        SELECT n, '/' || n, 'text/plain', 1, 0, 0 FROM generate_series(1, 500) n;
        SELECT pico.append('/' || n, 'x', create_stream => true) FROM generate_series(1, 1000) n";
    session.batch_execute(appends).await.unwrap();
    let scanned = "SELECT string_agg(relname, ', ') FROM pg_stat_xact_user_tables
                   WHERE seq_scan > 0 OR idx_tup_fetch > 2000";
    assert_eq!(session.query_one(scanned, &[]).await.unwrap().get::<_, &str>(0), "node_epoch");
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn a_transaction_of_one_row_costs_postgres_six_look_ups_to_deliver() {
    let (sql, mut node) = start("").await;
    node.http("PUT /s").await.is(201, "");
    node.stop(Signal::TERM).await;
    sql.query("DO $$ BEGIN FOR n IN 1..12000 LOOP SET LOCAL synchronous_commit = off; PERFORM pico.append('/s', n::text); COMMIT; END LOOP; END $$").await;
    node.start().await;
    let count = "SELECT count(*) FROM pico.outbox";
    eventually(async || {
        sql.query(&format!("SET enable_indexscan = off; SET enable_bitmapscan = off; {count}"))
            .await
            == "0"
    })
    .await;
    assert!(bodies(&node.stream("/s")).await.into_iter().eq((1..=12_000).map(|n| n.to_string())));
    node.stop(Signal::TERM).await;
    // A connection has reported what it read by the time that it has gone.
    let connections = "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'pico'";
    eventually(async || sql.query(connections).await == "0").await;
    let look_ups =
        "SELECT sum(idx_scan) FROM pg_stat_user_tables WHERE relname IN ('outbox', 'outbox_turn')";
    let look_ups: u32 = sql.query(look_ups).await.parse().unwrap();
    assert!((12_000..12_000 * 13 / 2).contains(&look_ups), "{look_ups} look-ups");
}
