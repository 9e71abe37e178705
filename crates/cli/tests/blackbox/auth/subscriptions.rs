//! Who may subscribe to what, and for how long it delivers.

use serde_json::json;

use super::{ROOT, required, scope};
use crate::harness::Node;
use crate::subscriptions::{SUB, pull};

const WORKER: &str = r#"{"worker":"w"}"#;

#[tokio::test]
async fn a_subscription_takes_read_on_all_that_it_could_match() {
    let node = Node::started(&required()).await;
    let (reader, put) = (node.issue(&scope("in", "read")).await, format!("PUT {SUB}"));
    let with_wake_stream = json!({ "type": "pull-wake", "pattern": "in/*", "wake_stream": "in/w" });
    let named = json!({ "type": "pull-wake", "pattern": "in/*", "streams": ["out/a"] });
    for definition in
        [pull("**"), pull("*/a"), pull("inner/*"), pull("in/**"), with_wake_stream, named]
    {
        node.with(&reader, &put, &definition.to_string()).await.fails(403, "PERMISSION_DENIED", "");
    }
    node.with(&reader, &put, &pull("in/*/**").to_string()).await.is(201, "");
    node.with(&reader, &format!("POST {SUB}/streams"), r#"{"streams":["out/a"]}"#)
        .await
        .is(403, "");
    node.with(ROOT, &format!("POST {SUB}/streams"), r#"{"streams":["out/a"]}"#).await.is(403, "");

    // Reading the same streams gives no say over someone else's cursors.
    let neighbour = node.issue(&scope("in", "read")).await;
    node.with(&neighbour, &format!("POST {SUB}/claim"), WORKER).await.is(403, "");
    node.with(&neighbour, &format!("DELETE {SUB}"), "").await.is(403, "");
    node.with(&neighbour, &put, &pull("in/*/**").to_string()).await.is(403, "");
}

#[tokio::test]
async fn delivery_stops_when_its_token_dies_and_resumes_under_another() {
    let node = Node::started(&required()).await;
    let (put, claim, definition) =
        (format!("PUT {SUB}"), format!("POST {SUB}/claim"), pull("in/*").to_string());
    let owner = node.issue_as("owner", &scope("in", "read")).await;
    node.with(&owner, &put, &definition).await.is(201, "");
    node.with(ROOT, "PUT /_ds/in/a", "x").await.is(201, "");
    let worker = node.issue_as("worker", &json!({ "streams": [{ "prefix": "/in/" }], "groups": [{ "exact": "sub" }], "ops": ["read", "consume"], "audiences": ["pico"] })).await;
    for (id, token) in [("worker", &worker), ("owner", &owner)] {
        let wake = node.with(token, &claim, WORKER).await.is(200, "").json();
        node.with(ROOT, &format!("DELETE /admin/tokens/{id}"), "").await.is(204, "");
        node.finish(&wake).await.fails(401, "UNAUTHENTICATED", "revoked");
    }
    node.issue_as("owner", &scope("in", "read")).await;
    node.with(ROOT, &claim, WORKER).await.fails(403, "PERMISSION_DENIED", "revoked");
    assert_eq!(node.with(ROOT, &format!("GET {SUB}"), "").await.json()["status"], "failed");

    node.with(ROOT, &put, &definition).await.is(200, "");
    let wake = node.with(ROOT, &claim, WORKER).await.is(200, "").json();
    let token = wake["token"].as_str().unwrap();
    node.with(token, "GET /in/a", "").await.is(401, "");
    let body = json!({ "wake_id": wake["wake_id"], "generation": wake["generation"] }).to_string();
    for route in ["ack", "callback", "release"] {
        for other in ["", ROOT, &token.replacen("ey", "ez", 1)] {
            node.with(other, &format!("POST {SUB}/{route}"), &body).await.is(401, "");
        }
        node.with(token, &format!("POST /__ds/subscriptions/other/{route}"), &body)
            .await
            .is(401, "");
    }
    node.finish(&wake).await.is(200, "");
    node.http("GET /__ds/jwks.json").await.is(200, "");
    // Refused before the body is read, or it would be too large.
    node.send(&format!("POST {SUB}/ack"), vec![0; 3 << 20]).await.is(401, "");
}

#[tokio::test]
async fn a_token_sees_no_name_beyond_its_scope_and_has_only_so_many_subscriptions() {
    let node = Node::started(&required()).await;
    for name in ["/in/a", "/in/a-secret", "/in/a-secret-too"] {
        node.with(ROOT, &format!("PUT {name}"), "").await.is(201, "");
    }
    let mut narrow = scope("in", "read");
    narrow["streams"] = json!([{ "exact": "/in/a" }]);
    let (reader, definition) = (node.issue(&narrow).await, pull("in/a").to_string());
    let put =
        async |index| node.with(&reader, &format!("PUT {SUB}{index}?limit=1"), &definition).await;
    for index in 0..100 {
        let made = put(index).await.is(201, "").json();
        assert!(made["streams"][0]["path"] == "in/a" && made["next_cursor"].is_null(), "{made}");
    }
    put(100).await.fails(429, "CAPACITY_EXCEEDED", "a token has at most 100");
}
