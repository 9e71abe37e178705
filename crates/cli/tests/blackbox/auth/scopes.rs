//! What a scope covers, how it is handed on, and how it ends.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::{Value, json};

use super::{OPS, ROOT, required, scope};
use crate::harness::{Node, eventually, in_time};
use crate::kafka::fetching;
use crate::remote::{Servers, Wal};
use crate::web::Events;

fn changed(scope: &Value, key: &str, value: Value) -> Value {
    let mut scope = scope.clone();
    scope[key] = value;
    scope
}

fn names(page: &Value) -> Vec<&str> {
    page["items"].as_array().unwrap().iter().map(|item| item["name"].as_str().unwrap()).collect()
}

#[tokio::test]
async fn a_scope_matches_exact_names_and_a_listing_shows_nothing_else() {
    let node = Node::started(&required()).await;
    for name in [
        "/users/jo",
        "/users/jo.smith",
        "/users/jo/a",
        "/users/jo/b",
        "/users/joe/a",
        "/users/JO/a",
    ] {
        node.with(ROOT, &format!("PUT {name}"), "").await.is(201, "");
    }
    let streams =
        json!([{ "prefix": "users.jo." }, { "exact": "/users/jo" }, { "exact": "/users/jo/a" }]);
    let jo = node.issue(&changed(&scope("", "read list create"), "streams", streams)).await;
    for (path, status) in [
        ("jo/a", 200),
        ("jo/none", 404),
        ("jo.smith", 403),
        ("JO/a", 403),
        ("jo%2Esmith", 403),
        ("none", 403),
    ] {
        node.with(&jo, &format!("GET /users/{path}"), "").await.is(status, "");
    }
    node.with(&jo, "PUT /users/jo/copy\nPico-Forked-From: /users/joe/a", "").await.is(403, "");
    node.with(&jo, "GET /", "").await.is(403, "");
    let (mut listed, mut cursor) = (Vec::new(), json!(""));
    while let Some(after) = cursor.as_str() {
        let page = node
            .with(&jo, &format!("GET /?prefix=/users/jo&limit=1&cursor={after}"), "")
            .await
            .json();
        listed.push(names(&page).concat());
        cursor = page["next"].clone();
    }
    assert_eq!(listed, ["/users/jo", "/users/jo/a", "/users/jo/b"]);
    node.with(ROOT, "POST /users/jo/a\nPico-Closed: true", "x").await.is(200, "");
    let page = node.with(&jo, "GET /users/jo/a?seq=0", "").await;
    assert!(page.header("cache-control").unwrap().starts_with("private"));
}

#[tokio::test]
async fn a_token_can_only_be_narrowed() {
    let node = Node::started(&required()).await;
    let end = pico_runtime::Clock::default().now().0 + 3_600_000;
    let mut own = changed(&scope("in", "issue_token append"), "expiresAtMs", end.into());
    (own["access"], own["audiences"]) =
        (json!({ "stream": { "read": true } }), json!(["admin", "pico"]));
    let issuer = node.issue_as("issuer", &own).await;
    let wider = [
        ("streams", json!([{ "prefix": "/in" }])),
        ("groups", json!([{ "exact": "out.g" }])),
        ("tokens", json!([{ "prefix": "" }])),
        ("ops", json!(["trim"])),
        ("access", json!({ "stream": { "write": true } })),
        ("audiences", json!(["kafka"])),
        ("expiresAtMs", json!(end + 1)),
        ("expiresAtMs", Value::Null),
    ];
    for (key, value) in wider {
        let refusal =
            node.try_issue(&issuer, "in.child", &changed(&own, key, value)).await.is(403, "");
        assert!(refusal.text().contains(key), "{}", refusal.text());
    }
    let invalid = [
        ("audiences", json!([])),
        ("stream", json!([])),
        ("ops", json!(["fly"])),
        ("expiresAtMs", json!(1)),
    ];
    for (key, value) in invalid {
        node.try_issue(&issuer, "in.child", &changed(&own, key, value)).await.is(400, "");
    }
    node.try_issue(ROOT, "idle", &json!({ "audiences": ["pico"] })).await.is(400, "");
    node.try_issue(ROOT, &"x".repeat(97), &own).await.is(400, "");
    let child = node
        .try_issue(&issuer, "in.a/b", &changed(&own, "ops", json!(["read", "head"])))
        .await
        .is(201, "");
    assert_eq!(child.json()["issuedBy"], "issuer");
    node.try_issue(&issuer, "in.a/b", &own).await.is(409, "");
    let listed = node.with(ROOT, "GET /admin/tokens?prefix=in.", "").await.json();
    assert_eq!(
        (listed["items"].as_array().unwrap().len(), listed["items"][0].get("token")),
        (1, None)
    );
    node.with(ROOT, "DELETE /admin/tokens/in.a/b", "").await.is(204, "");
    node.with(ROOT, "DELETE /admin/tokens/in.a/b", "").await.is(404, "");

    let older = json!({ "streams": [{ "prefix": "/t/" }], "groups": { "stream": { "write": true } }, "autoPrefixStreams": true, "audiences": ["pico"] });
    node.with(&node.issue(&older).await, "PUT /s", "").await.is(201, "");
    node.with(ROOT, "HEAD /t/s", "").await.is(200, "");
}

#[tokio::test]
async fn the_anonymous_token_is_for_requests_with_none() {
    let node = Node::started(&required()).await;
    node.with(ROOT, "PUT /public/news", "").await.is(201, "");
    node.try_issue(ROOT, "anonymous", &scope("public", "read")).await.is(400, "");
    node.issue_as("anonymous", &changed(&scope("public", "read"), "audiences", json!(["pico"])))
        .await;
    node.http("GET /public/news").await.is(200, "");
    for request in
        ["POST /public/news", "GET /private", "GET /_ds/public/news", "GET /public/news?token=x"]
    {
        node.http(request).await.is(401, "www-authenticate=Bearer");
    }
    node.with(&super::forged(), "GET /public/news", "").await.is(401, "");
}

#[tokio::test]
async fn with_auto_prefix_a_tenant_never_sees_its_prefix() {
    let node = Node::started(&required()).await;
    let mut own = changed(&scope("t/a", OPS), "autoPrefix", true.into());
    node.try_issue(
        ROOT,
        "two",
        &changed(&own, "streams", json!([{ "prefix": "/a" }, { "prefix": "/b" }])),
    )
    .await
    .is(400, "");
    own["groups"] = json!([{ "prefix": "tenant-a" }]);
    let tenant = node.issue(&own).await;
    let ask = async |request: &str, body: &str, status| {
        let answer = node.with(&tenant, request, body).await.is(status, "!pico-kafka-topic");
        let all = format!("{:?}{}", answer.headers, answer.text());
        assert!(
            !["t/a/", "t.a.", "tenant-a"].iter().any(|prefix| all.contains(prefix)),
            "{request}: {all}"
        );
        answer
    };
    ask("PUT /orders", "", 201).await.is(201, "location=/orders");
    ask("POST ///orders", "x", 200).await;
    ask("PUT /copy\nPico-Forked-From: /orders", "", 201).await;
    ask("PUT /orders\nContent-Type: text/plain", "", 409).await;
    ask("GET /no.such", "", 404).await.refused(404, "not_found", "/no.such does not exist");
    ask("GET /_streams/orders", "", 200).await;
    assert_eq!(names(&ask("GET /", "", 200).await.json()), ["copy", "orders"]);
    assert_eq!(names(&ask("GET /?start_after=copy", "", 200).await.json()), ["orders"]);
    let joined = ask("POST /_groups/g/members", r#"{"subscription":["orders"]}"#, 200).await;
    assert_eq!(joined.json()["assignment"], json!(["orders"]));
    ask("PUT /_groups/h/offsets", r#"{"offsets":{"orders":{"position":1}}}"#, 204).await;
    assert_eq!(
        ask("GET /_groups/h/offsets", "", 200).await.json()["offsets"]["orders"]["position"],
        1
    );
    assert_eq!(ask("GET /_groups/g", "", 200).await.json()["group"], "g");
    assert_eq!(ask("GET /_groups", "", 200).await.json()["items"], json!(["g", "h"]));
    for (list, last) in [("/?", "orders"), ("/?order=recent&", ""), ("/_groups?", "\"h\"")] {
        let first = ask(&format!("GET {list}limit=1"), "", 200).await.json();
        let cursor = first["next"].as_str().unwrap();
        let decoded = BASE64_URL_SAFE_NO_PAD.decode(cursor).unwrap();
        assert!(!String::from_utf8_lossy(&decoded[4..]).contains('/'), "{list}: {decoded:?}");
        let second = ask(&format!("GET {list}limit=1&cursor={cursor}"), "", 200).await.json();
        let item = &second["items"][0];
        assert!(!item.is_null() && *item != first["items"][0] && item.to_string().contains(last));
    }
    assert_eq!(node.pico(&format!("ls --token {tenant}")).await.ok().out.lines().count(), 2);

    node.with(ROOT, "HEAD /t/a/copy", "").await.is(200, "pico-next-seq=1");
    node.with(ROOT, "GET /_groups/tenant-a%2Fg", "").await.is(200, "");
    node.with(&tenant, "GET /admin/cluster", "").await.is(403, "");
    assert!(node.broker_with(&tenant).await.is_err());
}

#[tokio::test]
async fn a_refused_transfer_says_nothing_of_a_stream_that_the_token_does_not_cover() {
    let node = Node::started(&required()).await;
    let token = node.issue(&scope("in", OPS)).await;
    let transfer =
        async |body: Value| node.with(&token, "POST /admin/transfers", &body.to_string()).await;
    let valid = json!({ "topic": "/out/s", "toNode": 1 });
    let while_missing = transfer(valid.clone()).await.is(403, "").body;
    node.with(ROOT, "PUT /out/s", "").await.is(201, "");
    for (partition, to) in [(0, 9), (7, 1)] {
        let invalid = json!({ "topic": "/out/s", "partition": partition, "toNode": to });
        assert_eq!(transfer(invalid).await.is(403, "").body, while_missing);
    }
    transfer(valid).await.is(202, "");
}

/// Revokes a token through `other`, while it is in use at `node` in every way that waits.
async fn revocation_ends_what_waits(node: &Node, other: &Node) {
    node.with(ROOT, "PUT /in/s", "").await.is(201, "");
    let token = other.issue_as("doomed", &scope("in", "read create append")).await;
    let mut events =
        Events::open(&node.url, &format!("GET /in/s?live=sse\nAuthorization: Bearer {token}"))
            .await;
    assert!(events.next().await.unwrap().contains("control"));
    let (mut idle, mut fetcher) =
        (node.broker_with(&token).await.unwrap(), node.broker_with(&token).await.unwrap());
    fetcher
        .send(&fetching("in.s", [(0, 0)]).with_min_bytes(1).with_max_wait_ms(300_000), 12)
        .await
        .unwrap();
    let late = format!(
        "PUT /_ds/in/late HTTP/1.1\r\nAuthorization: Bearer {token}\r\nConnection: close\r\nContent-Length: 1\r\n\r\n"
    );
    let mut late = crate::limits::send(&node.url, late).await;
    let ends = async {
        let poll = node.with(&token, "GET /in/s?live=long-poll", "");
        assert_eq!(poll.await.status, 401);
        while let Some(event) = events.next().await {
            assert_eq!(event, ":");
        }
        assert!(idle.receive_frame().await.is_err());
        while fetcher.receive_frame().await.is_ok() {}
    };
    let revoke = async {
        // The long poll is most likely waiting by the time that this has been answered.
        node.with(&token, "HEAD /in/s", "").await.is(200, "");
        other.with(ROOT, "DELETE /admin/tokens/doomed", "").await.is(204, "");
    };
    in_time(async { tokio::join!(ends, revoke) }).await;
    tokio::io::AsyncWriteExt::write_all(&mut late, b"x").await.unwrap();
    assert!(crate::limits::last_words(late).await.starts_with("HTTP/1.1 401"));
    other.issue_as("doomed", &scope("in", "read")).await;
    node.with(&token, "GET /in/s", "").await.is(401, "");
}

/// Longer than the tests wait.
const PATIENT: &str = "--long-poll-timeout-sec 999 --sse-max-duration-sec 999 --routing proxy";

#[tokio::test]
async fn revocation_ends_live_reads_and_kafka_connections() {
    let node = Node::started(&format!("{} {PATIENT}", required())).await;
    revocation_ends_what_waits(&node, &node).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs Postgres and MinIO"]
async fn tokens_reach_every_node_on_postgres_and_minio_and_an_outage_names_no_host() {
    let (mut servers, flags) = (Servers::start().await, format!("{} {PATIENT}", required()));
    let (one, _links) = servers.started(Wal::Postgres, &flags).await;
    let (two, _links) = servers.started(Wal::Postgres, &format!("{flags} --node-id 2")).await;
    revocation_ends_what_waits(&one, &two).await;
    let token = two.issue(&scope("in", "list")).await;
    one.with(&token, "GET /?prefix=/in/", "").await.is(200, "");
    let secret = token.split_once('.').unwrap().1;
    let stored = servers.postgres.query("SELECT string_agg(body, '') FROM pico.command").await;
    assert!(stored.contains("issue_token") && !stored.contains(secret));

    servers.postgres.crash().await;
    eventually(async || one.with(ROOT, "GET /", "").await.text().contains("127.0.0.1")).await;
    one.with(&token, "GET /?prefix=/in/", "").await.refused(503, "unavailable", "try again");
}

#[tokio::test]
async fn no_secret_is_logged_or_stored() {
    let mut node = Node::new(&required());
    node.env.push(("RUST_LOG".to_owned(), "trace".to_owned()));
    node.start().await;
    let token = node.issue(&scope("in", OPS)).await;
    let signed =
        node.pico(&format!("auth sign /in/s --token {token}")).await.ok().out.trim().to_owned();
    node.pico(&format!("create /in/s --http2 --token {token}")).await.ok();
    node.broker_with(&token).await.unwrap();
    for (token, status) in [(&signed, 200), (&token, 401)] {
        for http2 in [false, true] {
            let answer =
                crate::web::begin(&node.url, &format!("GET /in/s?token={token}"), "", http2).await;
            assert_eq!(answer.status(), status);
        }
    }
    node.kill_and_restart().await;
    node.with(&token, "HEAD /in/s", "").await.is(200, "");
    let stored = ["data/meta.db", "data/meta.db-wal"]
        .map(|file| std::fs::read(node.folder.path().join(file)).unwrap());
    let kept = node.log() + &String::from_utf8_lossy(&stored.concat());
    assert!(kept.contains("TRACE") && kept.contains("dev/root"));
    for token in [ROOT, &token, &signed] {
        assert!(!kept.contains(token.rsplit_once('.').unwrap().1));
    }
}
