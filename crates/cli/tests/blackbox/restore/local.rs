//! A node with the default stores: SQLite, and a folder that holds the bucket and the WAL.

use std::fs;

use rustix::process::Signal;

use super::{RESTORED, add_flags, lose_sqlite, restore};
use crate::harness::{Node, bodies};
use crate::losses::local::files;
use crate::losses::{append_each, numbers};

/// A node that has lost its database, with five records checkpointed and five more only in its WAL.
async fn lost() -> Node {
    let mut node = Node::started("").await;
    append_each(&node, "/s", 0..5).await;
    node.stop(Signal::TERM).await;
    node.start().await;
    append_each(&node, "/s", 5..10).await;
    node.stop(Signal::KILL).await;
    lose_sqlite(&node);
    node
}

async fn cluster_id(node: &Node) -> String {
    node.admin("GET /admin/cluster", "").await.json()["clusterId"].as_str().unwrap().to_owned()
}

#[tokio::test]
async fn a_lost_database_is_refused_until_a_start_with_restore() {
    let mut node = lost().await;
    node.refuses("is missing").await.fails(1, "--restore");
    add_flags(&mut node, "--restore");
    node.start().await;
    assert_eq!(bodies(&node.stream("/s")).await, numbers(0..10));
    assert!(node.pico("admin cluster").await.ok().out.contains("\nrestorable=true asOf=2"));
    let history = node.pico("admin history").await.ok().out;
    assert!(history.contains("event=restored\n") && !history.contains("failed"), "{history}");
    node.pico("admin check --deep").await.ok();
}

#[tokio::test]
async fn a_retry_after_a_restore_is_stored_once() {
    let mut node = Node::started("--restore").await;
    let post = |seq: u32| {
        format!("POST /s\nPico-Producer-Id: p\nPico-Producer-Epoch: 0\nPico-Producer-Seq: {seq}")
    };
    node.http("PUT /s").await.is(201, "");
    node.send(&post(0), "0").await.is(200, "pico-start-seq=0");
    // First the producer is only in the WAL, and then only in the journal.
    for signal in [Signal::KILL, Signal::TERM] {
        node.stop(signal).await;
        lose_sqlite(&node);
        node.start().await;
        node.send(&post(0), "0").await.is(200, "!pico-start-seq pico-next-seq=1");
    }
    node.send(&post(1), "1").await.is(200, "pico-start-seq=1");
    assert_eq!(bodies(&node.stream("/s")).await, numbers(0..2));
}

#[tokio::test]
async fn restore_leaves_a_current_database_alone_and_brings_an_old_one_forward() {
    let mut node = Node::started("--restore").await;
    append_each(&node, "/s", 0..3).await;
    node.kill_and_restart().await;
    node.stop(Signal::TERM).await;
    assert!(restore(&node, "").await.ok().out.contains("was left as it is"));
    assert!(!node.log().contains(RESTORED));

    let data = node.folder.path().join("data");
    let old = Vec::from_iter(files(&data).into_keys().map(|path| (fs::read(&path).unwrap(), path)));
    node.start().await;
    append_each(&node, "/s", 3..6).await;
    node.stop(Signal::KILL).await;
    lose_sqlite(&node);
    fs::create_dir(&data).unwrap();
    for (bytes, path) in old {
        fs::write(path, bytes).unwrap();
    }
    node.start().await;
    assert_eq!(node.log().matches(RESTORED).count(), 1);
    assert_eq!(bodies(&node.stream("/s")).await, numbers(0..6));
}

#[tokio::test]
async fn a_dry_run_writes_nothing() {
    let mut node = lost().await;
    let before = files(node.folder.path());
    let report = restore(&node, "--dry-run").await.ok().out;
    assert!(
        report.starts_with("would restore cluster") && report.contains("streams=1"),
        "{report}"
    );
    assert_eq!(files(node.folder.path()), before);

    let report = restore(&node, "").await.ok().out;
    assert!(report.contains("streams=1 replayed_wals=1") && !report.contains("lost:"), "{report}");
    node.start().await;
    assert_eq!(bodies(&node.stream("/s")).await, numbers(0..10));
}

#[tokio::test]
async fn a_damaged_segment_is_named_and_nothing_is_restored_in_part() {
    let mut node = lost().await;
    let objects = node.folder.path().join("objects");
    let mut paths = files(&objects).into_keys();
    let segment = paths.rfind(|path| path.parent().unwrap().ends_with("journal")).unwrap();
    let good = fs::read(&segment).unwrap();
    let mut damaged = good.clone();
    damaged[good.len() / 2] ^= 1;
    fs::write(&segment, damaged).unwrap();

    let (before, name) = (files(&objects), segment.file_name().unwrap().to_str().unwrap());
    restore(&node, "").await.fails(1, &format!("journal/{name} is corrupt"));
    assert_eq!(files(&objects), before);
    fs::write(&segment, good).unwrap();
    restore(&node, "").await.ok();
    node.start().await;
    assert_eq!(bodies(&node.stream("/s")).await, numbers(0..10));
}

#[tokio::test]
async fn several_clusters_are_listed_and_one_is_picked() {
    let (mut node, mut ids) = (Node::new(""), Vec::new());
    for number in 0..2 {
        node.start().await;
        append_each(&node, "/s", number..number + 1).await;
        ids.push(cluster_id(&node).await);
        node.stop(Signal::TERM).await;
        lose_sqlite(&node);
    }
    add_flags(&mut node, "--restore");
    for ran in [node.refuses("several clusters").await, restore(&node, "").await] {
        let list = ran.fails(1, "--cluster ID").err;
        assert!(ids.iter().all(|id| list.contains(id.as_str())), "{list}");
    }

    restore(&node, &format!("--cluster {}", ids[0])).await.ok();
    node.start().await;
    assert_eq!(bodies(&node.stream("/s")).await, ["0"]);
    node.stop(Signal::TERM).await;

    add_flags(&mut node, &format!("--cluster {}", ids[1]));
    node.refuses(&format!("holds cluster {}", ids[0])).await;
    lose_sqlite(&node);
    node.start().await;
    assert_eq!(bodies(&node.stream("/s")).await, ["1"]);
}

#[tokio::test]
async fn a_damaged_database_is_not_given_up_for_a_bucket_with_nothing_to_restore() {
    let mut node = Node::started("").await;
    node.stop(Signal::TERM).await;
    fs::write(node.folder.path().join("data/meta.db"), [b'x'; 8192]).unwrap();
    add_flags(&mut node, "--restore --storage file://./elsewhere");
    node.refuses("holds no cluster to restore").await;
}
