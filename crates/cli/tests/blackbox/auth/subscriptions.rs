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
    node.with(ROOT, "DELETE /admin/tokens/owner", "").await.is(204, "");
    node.issue_as("owner", &scope("in", "read")).await;
    node.with(ROOT, &claim, WORKER).await.fails(403, "PERMISSION_DENIED", "revoked");
    assert_eq!(node.with(ROOT, &format!("GET {SUB}"), "").await.json()["status"], "failed");

    node.with(ROOT, &put, &definition).await.is(200, "");
    let wake = node.with(ROOT, &claim, WORKER).await.is(200, "").json();
    let token = wake["token"].as_str().unwrap();
    node.with(token, "GET /in/a", "").await.is(401, "");
    let body = json!({ "wake_id": wake["wake_id"], "generation": wake["generation"] }).to_string();
    for route in ["ack", "callback", "release"] {
        for other in ["", ROOT, &token.replacen('.', ".1", 1)] {
            node.with(other, &format!("POST {SUB}/{route}"), &body).await.is(401, "");
        }
        node.with(token, &format!("POST /__ds/subscriptions/other/{route}"), &body)
            .await
            .is(401, "");
    }
    node.finish(&wake).await.is(200, "");
    node.http("GET /__ds/jwks.json").await.is(200, "");
}
