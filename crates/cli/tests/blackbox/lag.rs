//! How far groups are behind, as the admin API, the command line and the metrics tell it.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::cluster::Cluster;
use crate::harness::{Node, eventually, send_signal};
use crate::remote::Wal;

const NO_CHECKPOINTS: &str = "--wal-upload-interval-ms 3600000";

async fn get(node: &Node, path: &str) -> Value {
    node.admin(&format!("GET /admin/{path}"), "").await.is(200, "").json()
}

async fn create(node: &Node, name: &str, partitions: u32) {
    let body = json!({ "name": name, "partitions": partitions }).to_string();
    node.admin("POST /admin/topics", &body).await.is(201, "");
}

/// Leaves the group `g` with a commit in partition 1 of `/s`, and 900 records in partition 2.
async fn commit_in_one_and_fill_another(node: &Node) {
    create(node, "/s", 3).await;
    node.pico("groups reset g --to latest --stream /s --partition 1").await.ok();
    node.pipe("x\n".repeat(900).as_bytes(), "append /s --partition 2 --batch 900").await.ok();
}

#[tokio::test]
async fn partitions_with_no_commit_are_listed_and_counted() {
    let mut node = Node::started(NO_CHECKPOINTS).await;
    commit_in_one_and_fill_another(&node).await;
    let total = json!({ "records": 900, "uncommittedPartitions": 2, "omits": [] });
    assert_eq!(get(&node, "groups/g?lag=true").await["lag"], total);
    assert_eq!(get(&node, "groups?lag=true").await["items"][0]["lag"], total);
    assert_eq!(
        node.pico("groups describe g").await.ok().out.split_once(" lag=").unwrap().1,
        "900\nstream=/s partition=0 committed=- next=0 lag=0 (no commit)\n\
         stream=/s partition=1 committed=0 next=0 lag=0\n\
         stream=/s partition=2 committed=- next=900 lag=900 (no commit)\n"
    );
    let lag = |item: &Value| format!("{} {}", item["partition"], item["lag"]);
    let paged = node.pages("/admin/groups/g/offsets?uncommitted=true&limit=1", lag).await;
    assert_eq!(paged.0, ["0 0", "1 0", "2 900"]);
    assert_eq!(node.pages("/admin/groups/g/offsets?limit=1", lag).await.0, ["1 0"]);

    node.stop(Signal::TERM).await;
    node.start().await;
    assert_eq!(get(&node, "groups/g?lag=true").await["lag"], total);
    let metrics = node.admin("GET /metrics", "").await.text().to_owned();
    for series in ["pico_group_lag_records{group=\"g\"} 900\n", "pico_loaded_streams 0\n"] {
        assert!(metrics.contains(series), "{series}");
    }
}

#[tokio::test]
async fn a_page_of_groups_ends_where_counting_their_lag_would_be_too_much() {
    let node = Node::started("").await;
    for (name, groups) in [("/x", "a b"), ("/y", "b c"), ("/z", "b d")] {
        create(&node, name, 7000).await;
        for group in groups.split(' ') {
            let reset = format!("groups reset {group} --to latest --stream {name} --partition 0");
            node.pico(&reset).await.ok();
        }
    }
    let lag =
        |item: &Value| format!("{} {}", item["lag"]["uncommittedPartitions"], item["lag"]["omits"]);
    let (lags, pages) = node.pages("/admin/groups?lag=true", lag).await;
    assert_eq!(lags, ["6999 []", r#"13998 ["excess"]"#, "6999 []", "6999 []"]);
    assert_eq!((pages, lag(&get(&node, "groups/b?lag=true").await)), (3, lags[1].clone()));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs Postgres and MinIO"]
async fn every_node_on_postgres_and_minio_gives_the_same_lag_or_says_that_it_may_be_old() {
    let cluster = Cluster::start(2, Wal::Postgres, NO_CHECKPOINTS).await;
    let [one, two] = &cluster.nodes[..] else { unreachable!() };
    one.pico("create /far").await.ok();
    cluster.transfer("/far", 2).await;
    one.pico("groups reset g --to earliest --stream /far").await.ok();
    one.pipe("x\n".repeat(570).as_bytes(), "append /far --batch 570").await.ok();
    let listed = async |node| get(node, "groups?lag=true").await["items"][0]["lag"].take();
    for node in [one, two] {
        let total = json!({ "records": 570, "uncommittedPartitions": 0, "omits": [] });
        eventually(async || listed(node).await == total).await;
        assert_eq!(get(node, "groups/g?lag=true").await["lag"], total);
    }
    send_signal(two.child(), Signal::STOP);
    // Unless node 1 has taken over by now.
    let lag = listed(one).await;
    assert!(lag["omits"] == json!(["recent"]) || lag["records"] == 570, "{lag}");
}
