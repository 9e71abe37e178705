//! What the admin API and its commands say of failed nodes, failing stores and the past.

use pico_testkit::Fault;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::cluster::Cluster;
use crate::harness::{Node, eventually};
use crate::remote::{Links, Servers, Wal};

/// The lines of `pico admin history`, without their times.
async fn history(node: &Node) -> Vec<String> {
    let out = node.pico("admin history").await.ok().out;
    out.lines().map(|line| line.split_once(" event=").unwrap().1.to_owned()).collect()
}

async fn get(node: &Node, path: &str) -> Value {
    node.admin(&format!("GET /admin/{path}"), "").await.is(200, "").json()
}

#[tokio::test]
async fn the_history_outlasts_restarts_and_tells_a_crash_from_a_stop() {
    let mut node = Node::started("").await;
    node.kill_and_restart().await;
    node.stop(Signal::TERM).await;
    node.start().await;
    let start = ["joined node=1", "moved from=- to=1 shards=1024 pins=0"];
    let expected = [&start[..], &["failed node=1"], &start, &["stopped node=1"], &start].concat();
    assert_eq!(history(&node).await, expected);
    assert_eq!(get(&node, "nodes").await["failed"], json!([]));
    node.pico("admin dismiss 1").await.fails(1, "node 1 is not listed as failed");
    node.admin("POST /admin/nodes/one/dismiss", "").await.is(400, "");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs Postgres and MinIO"]
async fn an_idle_node_on_postgres_says_that_minio_is_gone_and_then_that_it_is_back() {
    let servers = Servers::start().await;
    let (node, Links { s3, sql: _sql }) = servers.started(Wal::Postgres, "").await;
    for (fault, cause) in [(Fault::Status(403), "403"), (Fault::Status(404), "is missing")] {
        s3.faults.inject("get", "/claims/", fault, usize::MAX);
        let out = node.pico("admin stores").await.fails(1, "not every node").out;
        assert!(out.contains("store=bucket failing=true cause=") && out.contains(cause), "{out}");
        assert_eq!(node.metric(r#"pico_store_failing{store="bucket"}"#).await, 1.0);
    }
    s3.faults.heal();
    let lines = ["wal", "bucket", "sql"].map(|it| format!("node=1 store={it} failing=false\n"));
    assert_eq!(node.pico("admin stores").await.ok().out, lines.concat());
    assert_eq!(node.metric("pico_store_failing").await, 0.0);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs Postgres and MinIO"]
async fn failures_of_nodes_and_of_postgres_and_minio_are_never_shown_as_health() {
    let mut cluster = Cluster::start(3, Wal::Bucket, "").await;
    let [one, two, three] = &mut cluster.nodes[..] else { unreachable!() };

    // Its WAL cannot be sealed, so the survivors meet the bucket only between long pauses.
    let refuse_writes =
        |links: &Links| links.s3.faults.inject("put", "", Fault::Status(403), usize::MAX);
    cluster.links.iter().for_each(refuse_writes);
    three.stop(Signal::KILL).await;
    assert_eq!(get(one, "overview").await["silentNodes"], json!([3]));
    eventually(async || get(one, "nodes/1/stores").await["stores"][1]["failing"] == true).await;
    let stores = get(two, "nodes/1/stores").await["stores"].take();
    assert!(stores[1]["cause"].as_str().unwrap().contains("Injected"), "{stores}");
    one.pico("admin dismiss 3").await.fails(1, "have yet to be taken over");
    cluster.links.iter().for_each(|links| links.s3.faults.heal());

    eventually(async || get(one, "nodes").await["failed"][0]["recovered"] == true).await;
    let nodes = two.pico("admin nodes").await.ok();
    assert_eq!(nodes.out.lines().count(), 2);
    let failed = format!("failed node=3 address={} recovered=true at=2", three.url);
    assert!(nodes.err.starts_with(&failed), "{}", nodes.err);
    assert_eq!(one.metric("pico_failed_nodes").await, 1.0);
    assert_eq!(two.pico("admin dismiss 3").await.ok().err, "dismissed node=3\n");
    assert_eq!(one.metric("pico_failed_nodes").await, 0.0);

    eventually(async || get(one, "nodes/2").await["placedCount"] == 512).await;
    assert_eq!(one.pico("admin drain 2").await.ok().err, "drained node=2\nit is safe to stop\n");
    assert!(one.pico("admin nodes").await.ok().out.contains("(draining) (safe to stop)"));
    let events = history(one).await;
    assert!(
        events.ends_with(
            &["draining node=2", "moved from=2 to=1 shards=512 pins=0"].map(String::from)
        )
    );
    assert_eq!(history(two).await, events);
    two.stop(Signal::TERM).await;
    assert_eq!(get(one, "nodes").await["failed"], json!([]));

    cluster.links[0].sql.set_cut(true);
    let shown = one.pico("admin cluster").await.ok();
    assert!(shown.out.contains("\nstreams=unknown objects=unknown "), "{}", shown.out);
    assert!(shown.out.ends_with("\nrestorable=unknown asOf=-\n"), "{}", shown.out);
    assert!(shown.err.contains("may be out of date"), "{}", shown.err);
    assert_eq!(get(one, "overview").await["topicsBySize"], Value::Null);
    assert!(
        one.pico("admin stores").await.fails(1, "").out.contains("store=sql failing=true cause=")
    );
}
