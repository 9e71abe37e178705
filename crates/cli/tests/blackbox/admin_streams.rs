//! What the admin API and the commands tell an operator who creates, appends to and trims a stream.

use serde_json::{Value, json};

use crate::cluster::Cluster;
use crate::harness::{Node, eventually};
use crate::remote::{TIDY, Wal};

impl Node {
    /// These fields of the answer to a GET under `/admin/topics/`.
    pub(crate) async fn topic_fields(&self, target: &str, fields: &[&str]) -> Value {
        let body = self.admin(&format!("GET /admin/topics/{target}"), "").await.is(200, "").json();
        fields.iter().map(|field| body[field].clone()).collect()
    }
}

#[tokio::test]
async fn a_ttl_of_zero_creates_a_stream_that_is_gone_at_once_as_in_the_protocols() {
    let node = Node::started("").await;
    node.http("PUT /pico\nPico-TTL: 0").await.is(201, "");
    node.http("PUT /_ds/ds\nStream-TTL: 0").await.is(201, "");
    let created = node.admin("POST /admin/topics", r#"{"name":"/admin","ttlSeconds":0}"#).await;
    assert_eq!(created.is(201, "").json()["ttlSeconds"], 0);
    for name in ["pico", "ds", "admin"] {
        node.http(&format!("HEAD /{name}")).await.is(404, "");
    }
}

#[tokio::test]
async fn the_create_command_points_out_a_space_or_a_slash_at_the_end_of_a_name() {
    let node = Node::started("").await;
    for (name, note) in [("/a ", "ends with a space"), ("/a/", "ends with a slash")] {
        let ran = node.command("create").arg(name).output().await.unwrap();
        assert!(ran.status.success() && String::from_utf8_lossy(&ran.stderr).contains(note));
    }
}

#[tokio::test]
async fn a_trim_is_counted_beforehand_and_one_past_the_end_is_pointed_out() {
    let node = Node::started("").await;
    node.pico("create /s").await.ok();
    node.pipe("x\n".repeat(10).as_bytes(), "append /s").await.ok();
    node.pico("trim /s --seq 2").await.ok();
    let fields = ["records", "exact", "startOffset", "nextOffset"];
    for (before, records) in [(0, 0), (2, 0), (5, 3), (10, 8), (999, 8)] {
        let target = format!("s/partitions/0/trim?before={before}");
        assert_eq!(node.topic_fields(&target, &fields).await, json!([records, true, 2, 10]));
    }
    node.admin("GET /admin/topics/s/partitions/0/trim", "").await.is(400, "");
    assert_eq!(
        node.pico("trim /s --seq 999").await.ok().err,
        "trimmed start=10\nnote: 999 is past the end, so no record is left\n"
    );

    for _ in 0..20 {
        node.send("POST /s", "x".repeat(300 << 10)).await.is(200, "");
    }
    let large = node.topic_fields("s/partitions/0/trim?before=30", &fields).await;
    assert_eq!(large, json!([20, false, 10, 30]));
}

#[tokio::test]
async fn a_compacted_partition_says_how_far_it_is_clean_and_a_trim_leaves_out_its_gaps() {
    let node = Node::started(&format!("{TIDY} --wal-upload-interval-ms 20")).await;
    node.pico("create /plain").await.ok();
    node.pico("create /s --compact").await.ok();
    let cleaned = async |name: &str| {
        node.topic_fields(&format!("{name}/partitions/0"), &["cleanedOffset"]).await
    };
    assert_eq!((cleaned("plain").await, cleaned("s").await), (json!([null]), json!([0])));
    node.pipe(b"1\n2\n3\n", "append /s --key k --batch 3").await.ok();
    eventually(async || cleaned("s").await == json!([3])).await;
    let preview = node.topic_fields("s/partitions/0/trim?before=3", &["records", "exact"]).await;
    assert_eq!(preview, json!([1, true]));
}

#[tokio::test]
async fn a_request_for_a_stream_that_was_replaced_leaves_the_new_one_alone() {
    let node = Node::started("").await;
    node.pico("create /s").await.ok();
    let old = node.topic_fields("s", &["streamId"]).await;
    node.pico("delete /s").await.ok();
    node.send("POST /s\nPico-Create: true", "new").await.is(200, "");
    let new = node.topic_fields("s", &["streamId"]).await;
    for (id, statuses) in [(old, [410; 4]), (new, [200, 200, 201, 200])] {
        let requests = [
            ("GET", "records", ""),
            ("GET", "records/0", ""),
            ("POST", "records", "{}"),
            ("POST", "trim", r#"{"before":1}"#),
        ];
        for ((method, part, body), status) in requests.into_iter().zip(statuses) {
            let id = id[0].as_str().unwrap();
            let request = format!("{method} /admin/topics/s/partitions/0/{part}?streamId={id}");
            node.admin(&request, body).await.is(status, "");
        }
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs Postgres and MinIO"]
async fn any_node_on_postgres_and_minio_routes_by_key_and_knows_of_a_close_and_of_attributes() {
    let cluster = Cluster::start(2, Wal::Postgres, "").await;
    let [one, two] = &cluster.nodes[..] else { unreachable!() };
    one.pico("create /wide --partitions 5").await.ok();
    for (key, node) in ["a", "b", "c", "d"].into_iter().zip([one, two, one, two]) {
        one.pipe(b"by the protocol\n", &format!("append /wide --key {key}")).await.ok();
        let record = json!({ "key": { "data": key } }).to_string();
        let appended = node.admin("POST /admin/topics/wide/records", &record).await;
        let partition = &appended.is(201, "").json()["partition"];
        let target = format!("wide/partitions/{partition}/records?key={key}");
        assert_eq!(node.topic_fields(&target, &["items"]).await[0].as_array().unwrap().len(), 2);
    }
    one.admin("POST /admin/topics/wide/records", "{}").await.is(400, "");

    one.pico(r#"create /s --attributes {"title":"Trip"}"#).await.ok();
    one.pico("close /s").await.ok();
    for node in [one, two] {
        let fields = node.topic_fields("s", &["closed", "current", "attributes"]).await;
        assert_eq!(fields, json!([true, true, { "title": "Trip" }]));
    }
}
