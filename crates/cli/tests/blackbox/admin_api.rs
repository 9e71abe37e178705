//! Streams and records through the admin listener, and its description of itself.

use std::collections::BTreeSet;

use futures_util::future::join_all;
use pico_client::Protocol;
use serde_json::{Value, json};

use crate::cluster::Cluster;
use crate::harness::{Node, eventually};
use crate::remote::Wal;

impl Node {
    /// One field of each item on every page, and how many pages there were.
    pub(crate) async fn pages(
        &self,
        target: &str,
        pick: impl Fn(&Value) -> String,
    ) -> (Vec<String>, usize) {
        let (mut items, mut cursor, mut count) = (Vec::new(), json!(""), 0);
        while let Some(after) = cursor.as_str() {
            let page =
                self.admin(&format!("GET {target}&cursor={after}"), "").await.is(200, "").json();
            items.extend(page["items"].as_array().unwrap().iter().map(&pick));
            (cursor, count) = (page["next"].clone(), count + 1);
        }
        (items, count)
    }
}

fn name_or_folder(item: &Value) -> String {
    item["name"].as_str().or(item["folder"].as_str()).unwrap().to_owned()
}

/// `writer` and `reader` are different nodes in a cluster, so one of them has to forward.
async fn a_stream_lives_a_whole_life(writer: &Node, reader: &Node) {
    let wanted =
        r#"{"name":"a.b","partitions":3,"contentType":"text/plain","retentionMs":86400000}"#;
    let created = writer.admin("POST /admin/topics", wanted).await.is(201, "").json();
    assert_eq!((&created["name"], &created["kafkaTopic"]), (&json!("/a/b"), &json!("a.b")));
    let mut found = reader.admin("POST /admin/topics", wanted).await.is(200, "").json();
    assert_eq!((&created["existed"], &found["existed"]), (&json!(false), &json!(true)));
    found["existed"] = json!(false);
    assert_eq!(found, created);
    reader.admin("POST /admin/topics", r#"{"name":"/a/b"}"#).await.is(409, "");
    let changed = reader
        .admin("PATCH /admin/topics/%2Fa%2Fb", r#"{"partitions":5,"retentionMs":null}"#)
        .await
        .json();
    let owned: u64 = changed["owners"]
        .as_array()
        .unwrap()
        .iter()
        .map(|owner| owner["partitions"].as_u64().unwrap())
        .sum();
    assert_eq!((owned, &changed["retentionMs"]), (5, &Value::Null));

    let (records, long) = ("/admin/topics/a.b/partitions/1/records", "é".repeat(3000));
    let bodies = [
        json!({ "key": { "data": "k" }, "value": { "data": "one" }, "headers": [{ "name": "h", "value": null }] }),
        json!({ "value": { "data": "/w==", "encoding": "base64" } }),
        json!({ "value": { "data": long }, "headers": [{ "name": "h", "value": { "data": "needle" } }] }),
        json!({ "key": { "data": "kk" } }),
    ];
    for (offset, body) in bodies.iter().enumerate() {
        assert_eq!(
            writer.admin(&format!("POST {records}"), &body.to_string()).await.is(201, "").json()["offset"],
            offset
        );
    }
    let all = reader.admin(&format!("GET {records}"), "").await.json();
    assert_eq!(
        all["items"][0]["value"],
        json!({ "data": "one", "encoding": "utf8", "size": 3, "truncated": false })
    );
    assert_eq!(
        (&all["items"][1]["value"]["data"], &all["items"][3]["value"]),
        (&json!("/w=="), &Value::Null)
    );
    assert_eq!(all["items"][2]["value"]["data"], long[..4096]);
    assert_eq!(reader.admin(&format!("GET {records}/2"), "").await.json()["value"]["data"], long);
    let filters = [
        ("", "0123"),
        ("key=k", "03"),
        ("value=%C3%A9", "2"),
        ("header=h", "02"),
        ("headerValue=need", "2"),
        ("offset=3", "3"),
        ("timestamp=2999-01-01T00:00:00Z", ""),
    ];
    for (filter, offsets) in filters {
        let found = reader
            .pages(&format!("{records}?limit=1&{filter}"), |item| item["offset"].to_string())
            .await;
        assert_eq!(found.0.concat(), offsets, "{filter}");
    }
    let (wait, append) = (format!("GET {records}?offset=4&wait=5000"), format!("POST {records}"));
    let (waited, _) = tokio::join!(reader.admin(&wait, ""), writer.admin(&append, "{}"));
    assert_eq!(waited.json()["nextOffset"], 5);

    let trimmed = writer.admin("POST /admin/topics/a.b/partitions/1/trim", r#"{"before":2}"#).await;
    assert_eq!(trimmed.json(), json!({ "startOffset": 2 }));
    for (target, status) in
        [("/0", 410), ("/5", 404), ("/9", 404), ("?wait=5001", 400), ("?offset=x", 400)]
    {
        reader.admin(&format!("GET {records}{target}"), "").await.is(status, "");
    }
    let bounds = |item: &Value| format!("{}-{}", item["startOffset"], item["nextOffset"]);
    for node in [writer, reader] {
        let (partitions, pages) = node.pages("/admin/topics/a.b/partitions?limit=2", bounds).await;
        assert_eq!((partitions.join(" "), pages), ("0-0 2-5 0-0 0-0 0-0".to_owned(), 3));
    }
    assert_eq!(reader.pages("/admin/topics/a.b/partitions?node=9", bounds).await, (vec![], 1));
    writer.admin("DELETE /admin/topics/a.b", "").await.is(204, "");
    reader.admin("GET /admin/topics/a.b", "").await.is(404, "");
}

#[tokio::test]
async fn an_operator_makes_reads_and_deletes_a_stream() {
    let node = Node::started("").await;
    a_stream_lives_a_whole_life(&node, &node).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs Postgres and MinIO"]
async fn any_node_on_postgres_and_minio_answers_for_the_whole_cluster() {
    let cluster = Cluster::start(2, Wal::Postgres, "--wal-upload-interval-ms 200").await;
    let [one, two] = &cluster.nodes[..] else { unreachable!() };
    a_stream_lives_a_whole_life(one, two).await;
    for (name, id) in [("/near", 1), ("/far", 2)] {
        one.pico(&format!("create {name}")).await.ok();
        cluster.transfer(name, id).await;
    }
    let topics = |list: &Value| {
        Vec::from_iter(list.as_array().unwrap().iter().map(|item| item["topic"].clone()))
    };
    eventually(async || {
        one.send("POST /near", "x").await.is(200, "");
        two.pipe("y\n".repeat(50).as_bytes(), "append /far --batch 50").await.ok();
        let overview = one.admin("GET /admin/overview", "").await.json();
        [&overview["topicsByWriteRate"], &overview["topicsBySize"]].map(topics)
            == [["/far", "/near"]; 2]
    })
    .await;
    one.pico("groups reset g --stream /far --to earliest").await.ok();
    let scrapes = join_all([1, 2].map(async |id| {
        two.admin(&format!("GET /admin/nodes/{id}/metrics"), "").await.text().to_owned()
    }))
    .await;
    for (series, count) in [
        ("\npico_streams 2\n", 1),
        ("\npico_nodes{state=\"ready\"} 2\n", 2),
        ("\npico_group_lag_records{group=\"g\"}", 1),
    ] {
        assert_eq!(scrapes.concat().matches(series).count(), count, "{series}");
    }
}

#[tokio::test]
async fn browsing_leaps_over_a_folder_however_much_it_holds() {
    let node = Node::started("").await;
    let names = ["/a", "/a/b/c", "/a0", "/b/%F4%8F%BF%BFz", "/b/x", "/big", "/big0/", "/z//"]
        .map(str::to_owned);
    for names in
        Vec::from_iter(names.into_iter().chain((0..1000).map(|index| format!("/big/{index}"))))
            .chunks(100)
    {
        join_all(
            names.iter().map(async |name| node.http(&format!("PUT {name}")).await.is(201, "")),
        )
        .await;
    }
    let top = ["/a", "/a/", "/a0", "/b/", "/big", "/big/", "/big0/", "/z/"];
    for limit in [1, 3, 100] {
        assert_eq!(
            node.pages(&format!("/admin/topics?folders=true&limit={limit}"), name_or_folder)
                .await
                .0,
            top
        );
    }
    assert_eq!(
        node.pages("/admin/topics?folders=true&prefix=a/", name_or_folder).await.0,
        ["/a/b/"]
    );
    let (flat, pages) = node.pages("/admin/topics?prefix=/big/&limit=300", name_or_folder).await;
    assert_eq!((flat.len(), pages), (1000, 4));

    let before = node.metric("pico_sql_statement_duration_seconds_count").await;
    node.admin("GET /admin/topics?folders=true", "").await.is(200, "");
    let statements = node.metric("pico_sql_statement_duration_seconds_count").await - before;
    assert!(statements < 30.0, "reading every name would take 50, and this took {statements}");
}

#[tokio::test]
async fn the_openapi_document_has_exactly_the_real_routes() {
    let node = Node::started("").await;
    let document =
        node.admin("GET /openapi.json", "").await.is(200, "content-type=application/json").json();
    let mut described = BTreeSet::new();
    for (path, item) in document["paths"].as_object().unwrap() {
        let methods = item
            .as_object()
            .unwrap()
            .iter()
            .filter(|(_, operation)| operation.get("responses").is_some());
        described.extend(methods.map(|(method, _)| format!("{} {path}", method.to_uppercase())));
    }
    let open = ["/health", "/ready", "/openapi.json"].map(|path| ("GET", path));
    let real =
        pico_admin::admin_routes().chain(pico_http::stream_routes(Protocol::Pico)).chain(open);
    assert_eq!(
        described,
        real.map(|(method, pattern)| format!("{method} {}", pattern.replace('*', ""))).collect()
    );
    for reference in document.to_string().split("\"$ref\":\"#").skip(1) {
        let pointer = reference.split('"').next().unwrap();
        assert!(document.pointer(pointer).is_some(), "{pointer}");
    }
}
