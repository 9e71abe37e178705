//! What a subscription covers, and claims, leases and cursors.

use futures_util::{StreamExt, stream};
use pico_client::{Offset, Record, Settings};
use pico_cluster::Pattern;
use pico_record::wire::ds::format_offset;
use rustix::process::Signal;
use serde_json::{Value, json};

use super::{SUB, pending, pull};
use crate::cluster::Cluster;
use crate::harness::{Node, bodies, eventually, in_time};
use crate::remote::Wal;

#[test]
fn a_star_is_one_segment_and_two_are_any_number() {
    for (pattern, matching, others) in [
        ("/a/*", "a/b a/*", "a a/b/c ab/c b/a"),
        ("a/**", "a a/b a/b/c", "ab b/a"),
        ("**/x/*/y", "x/1/y a/x/x/1/y x/1/y/x/2/y", "x/y x/1/y/z"),
        ("a.b", "a.b", "axb a.b/c"),
    ] {
        let pattern = Pattern::new(pattern).unwrap();
        assert!(matching.split(' ').all(|path| pattern.matches(path)), "{pattern:?}");
        assert!(!others.split(' ').any(|path| pattern.matches(path)), "{pattern:?}");
    }
}

#[tokio::test]
async fn appends_creates_and_forks_after_it_was_made_are_pending_and_outlast_a_crash() {
    let mut node = Node::started("").await;
    node.append("/d/old", "before").await;
    node.append("/d/idle", "before").await;
    node.subscribe(pull("/d/*")).await.is(201, "");
    node.claim("w").await.fails(409, "NO_PENDING_WORK", "");

    node.append("/d/old", "after").await;
    node.append("/d/too/deep", "x").await;
    node.append("/elsewhere", "x").await;
    node.http("PUT /d/empty").await.is(201, "");
    node.send("PUT /_ds/d/born", "x").await.is(201, "");
    node.http("PUT /d/fork\nPico-Forked-From: /elsewhere").await.is(201, "");
    node.http("PUT /d/wide\nPico-Partitions: 2").await.is(201, "");
    node.send("POST /d/wide?partition=1", "x").await.is(200, "");
    assert_eq!(node.drain().await, ["d/born 0..1", "d/fork 0..1", "d/old 1..2", "d/wide:1 0..1"]);

    node.append("/d/old", "again").await;
    node.append("/d/idle", "again").await;
    node.kill_and_restart().await;
    assert_eq!(node.drain().await, ["d/idle 1..2", "d/old 2..3"]);
    node.claim("w").await.fails(409, "NO_PENDING_WORK", "");
}

#[tokio::test]
async fn a_name_that_is_made_again_starts_afresh_whatever_an_old_wake_says() {
    let node = Node::started("").await;
    node.subscribe(pull("d")).await.is(201, "");
    node.append("/d", "first life").await;
    let wake = node.claim("w").await.is(200, "").json();
    node.http("DELETE /d").await.is(204, "");
    node.append("/d", "second life").await;
    assert_eq!(node.finish(&wake).await.is(200, "").json()["next_wake"], true);
    assert_eq!(node.drain().await, ["d 0..1"]);
}

#[tokio::test]
async fn a_lease_keeps_others_out_until_it_runs_out_and_then_its_worker_is_fenced() {
    let node = Node::started("").await;
    node.subscribe(pull("d")).await.is(201, "");
    node.append("/d", "x").await;
    let wake = node.claim("one").await.is(200, "").json();
    assert_eq!(node.claim("two").await.is(409, "").json()["error"]["current_holder"], "one");
    let too_far = json!([{ "stream": "d", "offset": format_offset(Offset(2)) }]);
    node.report(&wake, too_far, true).await.fails(400, "BAD_REQUEST", "past the stream's end");

    node.http(&format!("DELETE {SUB}")).await.is(204, "");
    node.subscribe(json!({ "type": "pull-wake", "pattern": "d", "lease_ttl_ms": 1000 }))
        .await
        .is(201, "");
    node.append("/d", "y").await;
    node.finish(&wake).await.fails(404, "NOT_FOUND", "");
    let slow = node.claim("one").await.is(200, "").json();
    let waiting =
        node.send(&format!("POST {SUB}/claim"), r#"{"worker":"two","wait_ms":20000}"#).await;
    assert_eq!(pending(&waiting.is(200, "").json()), ["d 1..2"]);
    node.finish(&slow).await.fails(409, "FENCED", "");
}

#[tokio::test]
async fn a_wake_has_a_bounded_page_and_busy_streams_do_not_starve_the_rest() {
    let node = Node::started("").await;
    node.subscribe(pull("d/*")).await.is(201, "");
    let create = async |index| node.send(&format!("PUT /_ds/d/{index}"), "x").await.is(201, "");
    stream::iter(0..1100).map(create).buffer_unordered(50).count().await;
    let first = node.claim("w").await.is(200, "").json();
    node.report(&first, json!([]), true).await.is(200, "");
    let mut seen = [pending(&first), node.drain().await].concat();
    assert_eq!(seen.len(), 2000);
    seen.sort();
    seen.dedup();
    assert_eq!(seen.len(), 1100);

    let (mut cursor, mut members) = (Value::from(""), 0);
    while let Some(after) = cursor.as_str() {
        let page =
            node.http(&format!("GET {SUB}?limit=400&cursor={after}")).await.is(200, "").json();
        members += page["streams"].as_array().unwrap().len();
        cursor = page["next_cursor"].clone();
    }
    assert_eq!(members, 1100);
}

#[tokio::test]
async fn named_streams_come_and_go_under_any_root() {
    let node = Node::started("").await;
    let path = "/_ds/v1/app/__ds/subscriptions/sub";
    node.send(&format!("PUT {path}"), r#"{"type":"pull-wake","streams":["a"]}"#).await.is(201, "");
    node.http(&format!("GET {SUB}")).await.fails(404, "NOT_FOUND", "");
    node.append("/v1/app/b%20c", "before").await;
    node.send(&format!("POST {path}/streams"), r#"{"streams":["/b c"]}"#).await.is(204, "");
    for stream in ["/v1/app/a", "/v1/app/b%20c", "/a"] {
        node.append(stream, "x").await;
    }
    node.http(&format!("DELETE {path}/streams/a")).await.is(204, "");
    let wake =
        node.send(&format!("POST {path}/claim"), r#"{"worker":"w"}"#).await.is(200, "").json();
    assert_eq!(pending(&wake), ["b c 1..2"]);
}

#[tokio::test]
async fn a_wake_stream_gets_an_event_once_it_exists() {
    let node = Node::started("").await;
    node.subscribe(json!({ "type": "pull-wake", "pattern": "**", "wake_stream": "wakes" }))
        .await
        .is(201, "");
    node.append("/d", "x").await;
    let state = async || node.http(&format!("GET {SUB}")).await.json();
    eventually(async || state().await["last_error"] == "the wake stream does not exist").await;
    node.http("PUT /wakes\nContent-Type: application/json").await.is(201, "");
    eventually(async || state().await["status"] == "active").await;
    let event: Value = serde_json::from_str(&bodies(&node.stream("/wakes")).await[0]).unwrap();
    assert!(event["type"] == "wake" && event["stream"] == "d", "{event}");
    assert_eq!(node.drain().await, ["d 0..1"]);
}

#[tokio::test]
async fn a_bad_definition_is_refused_with_its_cause() {
    let node = Node::started("").await;
    let many = Vec::from_iter((0..10_001).map(|index| index.to_string()));
    for (definition, cause) in [
        (pull("dev*"), "whole segments"),
        (json!({ "type": "pull-wake" }), "needs a pattern"),
        (json!({ "type": "pull-wake", "patern": "a" }), "patern"),
        (json!({ "type": "webhook", "pattern": "a" }), "webhook.url"),
        (json!({ "type": "pull-wake", "streams": ["_groups"] }), "route"),
        (json!({ "type": "pull-wake", "pattern": "a", "lease_ttl_ms": 1 }), "lease_ttl_ms"),
    ] {
        node.subscribe(definition).await.fails(400, "BAD_REQUEST", cause);
    }
    node.subscribe(json!({ "type": "pull-wake", "streams": many })).await.fails(
        429,
        "CAPACITY_EXCEEDED",
        "10000",
    );
    node.subscribe(pull("/a")).await.is(201, "");
    node.subscribe(pull("a")).await.is(200, "");
    node.subscribe(pull("b")).await.fails(409, "CONFLICT", "differs in pattern");
    let echo = |wakes: &str| {
        json!({ "type": "pull-wake", "pattern": "**", "wake_stream": wakes }).to_string()
    };
    node.send(&format!("PUT {SUB}1"), echo("one")).await.is(201, "");
    node.send(&format!("PUT {SUB}2"), echo("two")).await.fails(
        400,
        "BAD_REQUEST",
        "wake each other",
    );
    node.http("PUT /a/%5F_ds/b").await.refused(400, "bad_request", "routes");
    node.admin("POST /admin/topics", r#"{"name":"a.__ds.b"}"#).await.is(400, "");
    node.http("POST /__ds/flush?epoch=1").await.fails(403, "PERMISSION_DENIED", "own nodes");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs Postgres and MinIO"]
async fn on_postgres_and_minio_a_claim_at_any_node_sees_every_append_even_of_a_node_that_died() {
    let mut cluster = Cluster::start(2, Wal::Postgres, "").await;
    let client = cluster.client();
    let stream = client.stream("/d/a".parse().unwrap());
    stream.create(Settings::default()).await.unwrap();
    cluster.nodes[0].subscribe(pull("d/*")).await.is(201, "");
    for round in 0..12 {
        if round % 3 == 0 {
            cluster.transfer("/d/a", 1 + round / 3 % 2).await;
        }
        stream.append([Record::of_body(b"x")]).await.unwrap();
        assert_eq!(cluster.nodes[round % 2].drain().await, [format!("d/a {round}..{}", round + 1)]);
    }
    stream.append([Record::of_body(b"last")]).await.unwrap();
    cluster.nodes[1].stop(Signal::KILL).await;
    let batch = in_time(client.subscription("sub").next()).await.unwrap();
    assert_eq!(batch.deliveries()[0].records[0].offset, Offset(12));
    assert!(batch.ack().await.unwrap());
}
