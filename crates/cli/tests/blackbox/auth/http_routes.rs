//! Every HTTP route, with every kind of token.

use std::collections::BTreeSet;

use pico_client::Protocol;
use serde_json::json;

use super::{AUDIENCES, OPS, ROOT, all_but, forged, required, scope};
use crate::harness::Node;

/// A route's pattern; a request to it; its body; all that it needs; and its answer with just that.
type Row = (&'static str, &'static str, &'static str, &'static str, u16);

const ATOMIC: &str =
    r#"{"appends":[{"stream":"/in/all","create":true,"close":true,"records":[{"body":"x"}]}]}"#;
const COMMIT: &str = r#"{"offsets":{"/in/s":{"position":0}}}"#;
const SUBSCRIPTION: &str = r#"{"type":"pull-wake","pattern":"in/*"}"#;
const TRANSFER: &str = r#"{"topic":"/in/s","toNode":1}"#;

#[rustfmt::skip]
const PICO: &[Row] = &[
    ("/", "GET /?prefix=/in/", "", "list", 200),
    ("/", "HEAD /?prefix=/in/", "", "list", 200),
    ("/{*stream}", "PUT /in/new", "", "create", 201),
    ("/{*stream}", "PUT /in/born\nPico-Closed: true", "", "create close", 201),
    ("/{*stream}", "PUT /in/fork\nPico-Forked-From: /in/s", "", "create read", 201),
    ("/{*stream}", "POST /in/new", "x", "append", 200),
    ("/{*stream}", "POST /in/made\nPico-Create: true", "x", "append create", 200),
    ("/{*stream}", "GET /in/new", "", "read", 200),
    ("/{*stream}", "HEAD /in/new", "", "head", 200),
    ("/{*stream}", "POST /in/new\nPico-Trim-Seq: 1", "", "trim", 200),
    ("/{*stream}", "POST /in/new\nPico-Snapshot: true", "x", "append", 200),
    ("/{*stream}", "POST /in/new\nPico-Snapshot: true\nPico-Trim-Seq: snapshot", "x", "append trim", 200),
    ("/{*stream}", "POST /in/made\nPico-Closed: true", "x", "append close", 200),
    ("/{*stream}", "POST /in/new\nPico-Closed: true", "", "close", 200),
    ("/{*stream}", "DELETE /in/new", "", "delete", 204),
    ("/", "DELETE /?prefix=/in/born", "", "delete", 200),
    ("/_append", "POST /_append", ATOMIC, "append create close", 200),
];

#[rustfmt::skip]
const DS: &[Row] = &[
    ("/{*stream}", "PUT /in/ds\nContent-Type: text/plain", "", "create", 201),
    ("/{*stream}", "PUT /in/ds-full\nStream-Closed: true", "x", "create append close", 201),
    ("/{*stream}", "PUT /in/ds-fork\nStream-Forked-From: /_ds/in/s", "", "create read", 201),
    ("/{*stream}", "POST /in/ds\nContent-Type: text/plain", "x", "append", 204),
    ("/{*stream}", "GET /in/ds", "", "read", 200),
    ("/{*stream}", "HEAD /in/ds", "", "head", 200),
    ("/{*stream}", "POST /in/ds\nStream-Closed: true", "", "close", 204),
    ("/{*stream}", "DELETE /in/ds", "", "delete", 204),
];

#[rustfmt::skip]
const IN_BOTH: &[Row] = &[
    ("/_streams/{*stream}", "GET /_streams/in/s", "", "head", 200),
    ("/_streams/{*stream}", "HEAD /_streams/in/s", "", "head", 200),
    ("/_streams/{*stream}", "PATCH /_streams/in/s", r#"{"retentionMs":9999999}"#, "create", 200),
    ("/_streams/{*stream}", "PATCH /_streams/in/s", r#"{"attributes":{"a":1}}"#, "create", 200),
    // A watch that began would never end, so these have a bad cursor, which is looked at after the rights.
    ("/_watch", "GET /_watch?prefix=/in/&cursor=x", "", "read", 400),
    ("/_watch", "POST /_watch", r#"{"streams":{"/in/s":0},"cursor":"x"}"#, "read", 400),
    ("/_groups/{group}/offsets", "PUT /_groups/in.g/offsets", COMMIT, "consume read", 204),
    ("/_groups/{group}/offsets", "GET /_groups/in.g/offsets?stream=/in/s", "", "describe_group read", 200),
    ("/_groups", "GET /_groups", "", "describe_group", 200),
    ("/_groups/{group}", "GET /_groups/in.g", "", "describe_group", 200),
    ("/_groups/{group}", "DELETE /_groups/in.g", "", "delete_group", 204),
    ("/_groups/{group}/members", "POST /_groups/in.j/members", r#"{"subscription":["/in/s"],"instanceId":"i"}"#, "consume read", 200),
    ("/_groups/{group}/members/{member}", "GET /_groups/in.j/members/m?generation=1", "", "consume", 404),
    ("/_groups/{group}/members/{member}/heartbeat", "POST /_groups/in.j/members/m/heartbeat", r#"{"generation":1}"#, "consume", 404),
    ("/_groups/{group}/members/{member}", "DELETE /_groups/in.j/members/m", "", "consume", 404),
    ("/__ds/subscriptions/{id}", "PUT /__ds/subscriptions/in.x", SUBSCRIPTION, "read", 201),
    ("/__ds/subscriptions/{id}", "GET /__ds/subscriptions/in.x", "", "describe_group read", 200),
    ("/__ds/subscriptions/{id}/streams", "POST /__ds/subscriptions/in.x/streams", r#"{"streams":["in/s"]}"#, "consume read", 204),
    ("/__ds/subscriptions/{id}/streams/{*path}", "DELETE /__ds/subscriptions/in.x/streams/in/s", "", "consume read", 204),
    ("/__ds/subscriptions/{id}/claim", "POST /__ds/subscriptions/in.x/claim", r#"{"worker":"w"}"#, "consume read", 409),
    ("/__ds/subscriptions/{id}/seek", "POST /__ds/subscriptions/in.x/seek", r#"{"to":"now"}"#, "consume read", 200),
    ("/__ds/subscriptions/{id}", "DELETE /__ds/subscriptions/in.x", "", "delete_group read", 204),
];

/// These take a wake's token or none, and `subscriptions` tries them.
const OPEN: [(&str, &str); 4] = [
    ("POST", "/__ds/subscriptions/{id}/ack"),
    ("POST", "/__ds/subscriptions/{id}/callback"),
    ("POST", "/__ds/subscriptions/{id}/release"),
    ("GET", "/__ds/jwks.json"),
];

#[rustfmt::skip]
const ADMIN: &[Row] = &[
    ("/metrics", "GET /metrics", "", "node_read", 200),
    ("/admin/nodes/{node}/metrics", "GET /admin/nodes/1/metrics", "", "node_read", 200),
    ("/admin/usage", "GET /admin/usage?prefix=/in/", "", "list", 200),
    ("/admin/topics", "POST /admin/topics", r#"{"name":"in.t"}"#, "create", 201),
    ("/admin/topics", "GET /admin/topics", "", "list", 200),
    ("/admin/topics", "GET /admin/topics?folders=true", "", "list", 200),
    ("/admin/topics/{topic}", "GET /admin/topics/in.t", "", "head", 200),
    ("/admin/topics/{topic}/partitions", "GET /admin/topics/in.t/partitions", "", "head", 200),
    ("/admin/topics/{topic}/partitions/{index}/records", "POST /admin/topics/in.t/partitions/0/records", "{}", "append", 201),
    ("/admin/topics/{topic}/partitions/{index}/records", "GET /admin/topics/in.t/partitions/0/records", "", "read", 200),
    ("/admin/topics/{topic}/partitions/{index}/records/{offset}", "GET /admin/topics/in.t/partitions/0/records/0", "", "read", 200),
    ("/admin/topics/{topic}/partitions/{index}/trim", "POST /admin/topics/in.t/partitions/0/trim", r#"{"before":0}"#, "trim", 200),
    ("/admin/topics/{topic}/partitions/{index}/trim", "GET /admin/topics/in.t/partitions/0/trim?before=0", "", "trim", 200),
    ("/admin/topics/{topic}/records", "POST /admin/topics/in.t/records", "{}", "append", 201),
    ("/admin/topics/{topic}", "PATCH /admin/topics/in.t", r#"{"partitions":2}"#, "create", 200),
    ("/admin/overview", "GET /admin/overview", "", "cluster_read", 200),
    ("/admin/topics/{topic}", "DELETE /admin/topics/in.t", "", "delete", 204),
    ("/admin/check", "GET /admin/check", "", "cluster_read", 200),
    ("/admin/cluster", "GET /admin/cluster", "", "cluster_read", 200),
    ("/admin/backups", "POST /admin/backups", "", "backup", 201),
    ("/admin/backups/{backup}/file", "GET /admin/backups/1/file?key=data/1", "", "backup", 409),
    ("/admin/backups/{backup}", "DELETE /admin/backups/1", "", "backup", 204),
    ("/admin/nodes", "GET /admin/nodes", "", "node_read", 200),
    ("/admin/nodes/{node}", "GET /admin/nodes/1", "", "node_read", 200),
    ("/admin/nodes/{node}", "POST /admin/nodes/1", r#"{"slots":2}"#, "update_node_slots", 200),
    ("/admin/nodes/{node}/drain", "POST /admin/nodes/1/drain", "", "update_node_slots", 409),
    ("/admin/nodes/{node}/dismiss", "POST /admin/nodes/1/dismiss", "", "update_node_slots", 404),
    ("/admin/nodes/{node}/stores", "GET /admin/nodes/1/stores", "", "node_read", 200),
    ("/admin/history", "GET /admin/history", "", "node_read", 200),
    ("/admin/transfers", "GET /admin/transfers", "", "cluster_read", 200),
    ("/admin/transfers", "POST /admin/transfers", TRANSFER, "transfer_stream", 202),
    ("/admin/transfer", "POST /admin/transfer", TRANSFER, "transfer_stream", 202),
    ("/admin/topics/{topic}/partitions/{index}", "GET /admin/topics/in.s/partitions/0", "", "head", 200),
    ("/admin/topics/{topic}/partitions/{index}/bounds", "GET /admin/topics/in.s/partitions/0/bounds", "", "head", 200),
    ("/admin/streams/{*name}", "GET /admin/streams/in/s", "", "head", 200),
    ("/admin/groups/{group}/offsets/reset", "POST /admin/groups/in.g/offsets/reset", r#"{"topic":"in.s","to":"latest"}"#, "consume read", 200),
    ("/admin/groups", "GET /admin/groups", "", "describe_group", 200),
    ("/admin/groups/{group}", "GET /admin/groups/in.g", "", "describe_group", 200),
    ("/admin/groups/{group}/members", "GET /admin/groups/in.g/members", "", "describe_group", 200),
    ("/admin/groups/{group}/offsets", "GET /admin/groups/in.g/offsets?topic=in.s", "", "describe_group read", 200),
    ("/admin/groups/{group}/offsets", "DELETE /admin/groups/in.g/offsets?topic=in.none", "", "delete_group read", 204),
    ("/admin/groups/{group}", "DELETE /admin/groups/in.g", "", "delete_group", 204),
    ("/admin/transactions", "GET /admin/transactions", "", "transact|cluster_read", 200),
    ("/admin/transactions/{transaction}/abort", "POST /admin/transactions/in.t/abort", "", "transact", 404),
    ("/admin/subscriptions", "GET /admin/subscriptions", "", "read", 200),
    ("/admin/seeks", "POST /admin/seeks", r#"{"subscription":"in.sub","to":"now"}"#, "consume read", 200),
    ("/admin/redrives", "POST /admin/redrives", r#"{"subscription":"in.sub"}"#, "consume read", 400),
    ("/admin/webhook-keys", "POST /admin/webhook-keys", "", "backup", 200),
    ("/admin/subscriptions/{*subscription}", "DELETE /admin/subscriptions/in.sub", "", "delete_group read", 204),
    ("/admin/rights", "GET /admin/rights", "", "", 200),
    ("/admin/tokens", "POST /admin/tokens", r#"{"id":"in.t","scope":{"ops":["issue_token"],"audiences":["admin"]}}"#, "issue_token", 201),
    ("/admin/tokens", "GET /admin/tokens", "", "list_tokens", 200),
    ("/admin/tokens/{*token}", "DELETE /admin/tokens/in.t", "", "revoke_token", 204),
];

async fn try_rows(
    prefix: &str,
    audience: &str,
    rows: Vec<Row>,
    routes: impl Iterator<Item = (&'static str, &'static str)>,
) {
    let covered =
        rows.iter().map(|(pattern, request, ..)| (request.split(' ').next().unwrap(), *pattern));
    assert_eq!(
        BTreeSet::from_iter(covered),
        routes.filter(|route| !OPEN.contains(route)).collect(),
        "every route needs a row"
    );

    let node = Node::started(&required()).await;
    node.with(ROOT, "PUT /in/s", "").await.is(201, "");
    node.with(ROOT, "PUT /__ds/subscriptions/in.sub", SUBSCRIPTION).await.is(201, "");
    let mut elsewhere = scope("in", OPS);
    elsewhere["audiences"] =
        json!(Vec::from_iter(AUDIENCES.into_iter().filter(|other| *other != audience)));
    let bad = [
        String::new(),
        "garbage".to_owned(),
        forged(),
        node.expired().await,
        node.issue(&elsewhere).await,
    ];
    let outsider = node.issue(&scope("out", OPS)).await;
    for (_, request, body, needs, status) in rows {
        let request = request.replacen(" /", &format!(" {prefix}/"), 1);
        let expect = async |token: &str, status: u16, why: &str| {
            let answer = node.with(token, &request, body).await;
            assert_eq!(answer.status, status, "{request} {why}: {}", answer.text());
            answer
        };
        for token in &bad {
            expect(token, 401, "with a bad token").await.is(401, "www-authenticate=Bearer");
        }
        // With `a|b`, either is enough.
        for ops in needs.split_whitespace() {
            let mut others = Vec::from_iter(OPS.split_whitespace());
            for op in ops.split('|') {
                others.retain(|other| all_but(op).split(' ').any(|it| it == *other));
            }
            let token = node.issue(&scope("in", &others.join(" "))).await;
            expect(&token, 403, &format!("without {ops}")).await;
        }
        // The cluster has no name to match, and a list is filtered instead.
        let names_its_subject = request.contains("/in") || body.contains("\"in.") || body == ATOMIC;
        match (names_its_subject, request.starts_with("GET") && status == 200) {
            (true, _) => drop(expect(&outsider, 403, "out of scope").await),
            (false, true) => {
                let text = expect(&outsider, 200, "out of scope").await.text().to_owned();
                assert!(!text.contains("\"in.") && !text.contains("/in/"), "{request}: {text}");
            }
            (false, false) => {}
        }
        if !needs.is_empty() {
            let token = node.issue(&scope("in", &needs.replace('|', " "))).await;
            expect(&token, status, "in scope").await;
        }
    }
}

#[tokio::test]
async fn every_route_of_the_pico_protocol_needs_what_it_should() {
    try_rows("", "pico", [PICO, IN_BOTH].concat(), pico_http::stream_routes(Protocol::Pico)).await;
}

#[tokio::test]
async fn every_route_of_durable_streams_needs_what_it_should() {
    try_rows(
        "/_ds",
        "durable_streams",
        [DS, IN_BOTH].concat(),
        pico_http::stream_routes(Protocol::Ds),
    )
    .await;
}

#[tokio::test]
async fn every_route_of_the_admin_api_needs_what_it_should() {
    try_rows("", "admin", ADMIN.to_vec(), pico_admin::admin_routes()).await;
}

#[tokio::test]
async fn only_probes_preflights_and_the_dashboards_files_are_open() {
    let node = Node::started(&required()).await;
    node.admin("GET /health", "").await.is(200, "");
    node.admin("GET /ready", "").await.is(200, "");
    node.admin("GET /", "").await.is(200, "");
    node.admin("GET /dashboard/../Cargo.toml", "").await.is(401, "");
    node.http("OPTIONS /s").await.is(204, "");
    node.admin("GET /admin/no-such-route", "").await.is(401, "");
    for request in
        ["GET /_no-such-route", "PATCH /s", "GET /%ff", "GET /s\nAuthorization: Basic YTpi"]
    {
        node.http(request).await.refused(401, "unauthenticated", "token");
    }
    node.send("POST /s", vec![0; 40 << 20]).await.is(401, "");
    node.http(&format!("PUT /s\nAuthorization: bearer {ROOT}")).await.is(201, "");
}
