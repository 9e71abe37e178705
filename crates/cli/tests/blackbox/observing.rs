//! Metrics and logs.

use pico_testkit::{KafkaBatch, PostgresServer};
use rustix::process::Signal;
use serde_json::Value;

use crate::harness::{Node, eventually};
use crate::kafka::produce;

impl Node {
    /// The sum of the series whose lines begin so.
    pub(crate) async fn metric(&self, series: &str) -> f64 {
        let scrape = self.admin("GET /metrics", "").await.is(200, "");
        let lines = Vec::from_iter(scrape.text().lines().filter(|line| line.starts_with(series)));
        assert!(!lines.is_empty(), "there is no {series}");
        lines.iter().map(|line| line.rsplit_once(' ').unwrap().1.parse::<f64>().unwrap()).sum()
    }
}

#[tokio::test]
async fn metrics_count_what_happened_and_name_no_stream() {
    let mut node = Node::started("--log-format JSON").await;
    node.http("PUT /secret-name\nContent-Type: text/plain").await.is(201, "");
    node.send("POST /secret-name", "one").await.is(200, "");
    node.send("POST /_ds/secret-name\nContent-Type: text/plain", "two").await.is(204, "");
    node.send("POST /none", "x").await.is(404, "");
    let batch = KafkaBatch::default().of(&["three", "four"]);
    produce(&mut node.broker().await, &[("secret-name", 0, &batch), ("none", 0, &batch)]).await;
    node.pico("groups reset g\"\\ --stream /secret-name --to 1").await.ok();
    let counts = [
        (r#"pico_requests_total{operation="append",protocol="pico"}"#, 2),
        (r#"pico_request_duration_seconds_count{operation="append",protocol="ds"}"#, 1),
        (r#"pico_request_errors_total{fault="client",operation="append",protocol="kafka"}"#, 1),
        (r#"pico_request_errors_total{fault="client""#, 2),
        (r#"pico_request_errors_total{fault="server""#, 0),
        ("pico_appended_records_total", 4),
        ("pico_wal_write_duration_seconds_count", 3),
        ("pico_loaded_streams", 1),
        ("pico_streams ", 1),
        ("pico_store_failing", 0),
    ];
    for (series, count) in counts {
        assert_eq!(node.metric(series).await, f64::from(count), "{series}");
    }
    assert!(!node.admin("GET /metrics", "").await.text().contains("secret-name"));
    assert_eq!(node.log(), "", "all is well");

    node.kill_and_restart().await;
    for _ in 0..2 {
        node.http("GET /secret-name").await.is(200, "");
    }
    let counts = [
        ("pico_failovers_total", 1),
        ("pico_objects ", 1),
        ("pico_cache_misses_total", 1),
        ("pico_cache_hits_total", 1),
        (r#"pico_group_lag_records{group="g\"\\"}"#, 3),
    ];
    for (series, count) in counts {
        assert_eq!(node.metric(series).await, f64::from(count), "{series}");
    }
    assert!(node.metric(r#"pico_bucket_request_duration_seconds_count{kind="put"}"#).await >= 1.0);
    assert_eq!(node.pico("admin ready").await.ok().out, "node=1 ready=true\n");
    node.stop(Signal::TERM).await;
    node.pico("admin ready").await.fails(1, "cannot reach");
    let line: Value = serde_json::from_str(node.log().lines().next().unwrap()).unwrap();
    assert!(
        line["level"] == "INFO" && line["message"].as_str().unwrap().contains("recovered"),
        "{line}"
    );
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn metrics_are_served_while_postgres_is_away_and_say_so() {
    let mut postgres = PostgresServer::start().await;
    let node = Node::started(&format!(
        "--meta-url {} --node-timeout-sec 1",
        PostgresServer::url(postgres.port)
    ))
    .await;
    let is_failing = async || node.metric(r#"pico_store_failing{store="sql"}"#).await == 1.0;
    postgres.crash().await;
    eventually(is_failing).await;
    assert!(node.metric("pico_sql_statement_errors_total").await > 0.0);
    postgres.resume("").await;
    eventually(async || !is_failing().await).await;
}
