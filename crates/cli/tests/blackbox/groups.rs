//! Consumer groups over HTTP, and `pico groups`.

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::{GroupId, JoinGroupRequest, join_group_request};
use serde_json::{Value, json};

use crate::harness::{Node, eventually};
use crate::remote::{Servers, Wal};
use crate::web::Answer;

const GROUP: &str = "/_groups/team%2Fa";

async fn join(node: &Node, body: Value) -> Answer {
    node.send(&format!("POST {GROUP}/members"), body.to_string()).await
}

async fn beat(node: &Node, joined: &Value) -> Answer {
    let path = format!("POST {GROUP}/members/{}/heartbeat", joined["memberId"].as_str().unwrap());
    node.send(&path, json!({ "generation": joined["generation"] }).to_string()).await
}

async fn commit(node: &Node, joined: &Value, stream: &str, position: u64) -> Answer {
    let offsets = json!({ stream: { "position": position, "metadata": "a\0b" } });
    let body = json!({ "offsets": offsets, "memberId": joined["memberId"], "generation": joined["generation"] });
    node.send(&format!("PUT {GROUP}/offsets"), body.to_string()).await
}

async fn lives_a_whole_life(node: &Node) {
    for create in ["/a", "/b", "/wide --partitions 2"] {
        node.pico(&format!("create {create}")).await.ok();
    }
    node.pipe(b"1\n2\n3\n", "append /a").await.ok();
    node.http(&format!("GET {GROUP}")).await.refused(404, "not_found", "group");
    join(node, json!({ "subscription": [] })).await.refused(400, "bad_request", "at least one");
    join(node, json!({ "subscription": ["/wide"] })).await.refused(
        400,
        "bad_request",
        "several partitions",
    );
    join(node, json!({ "subscription": ["/a"], "sessionTimeoutMs": 999 })).await.refused(
        400,
        "bad_request",
        "1000",
    );
    join(node, json!({ "subscription": ["/a"], "memberId": "x" })).await.refused(
        404,
        "unknown_member",
        "",
    );

    let everything = json!(["/a", "/b", "/not-yet"]);
    let alone = join(node, json!({ "subscription": everything })).await.is(200, "").json();
    assert_eq!((&alone["assignment"], &alone["generation"]), (&everything, &json!(1)));
    let rejoin = async {
        eventually(async || beat(node, &alone).await.status == 409).await;
        join(node, json!({ "subscription": everything, "memberId": alone["memberId"] })).await
    };
    let (second, first) =
        tokio::join!(join(node, json!({ "subscription": ["/a"], "instanceId": "pod" })), rejoin);
    let (first, second) = (first.json(), second.json());
    assert_eq!(
        (&first["assignment"], &second["assignment"]),
        (&json!(["/b", "/not-yet"]), &json!(["/a"]))
    );
    let member = format!("{GROUP}/members/{}", second["memberId"].as_str().unwrap());
    assert_eq!(
        node.http(&format!("GET {member}?generation=2")).await.json()["assignment"],
        json!(["/a"])
    );
    beat(node, &alone).await.refused(409, "illegal_generation", "");
    node.http(&format!("DELETE {GROUP}/members/x?instanceId=pod")).await.refused(403, "fenced", "");

    commit(node, &second, "/a", 1).await.is(204, "");
    commit(node, &second, "/not-yet", 1).await.refused(404, "not_found", "/not-yet");
    commit(node, &json!({}), "/a", 2).await.refused(404, "unknown_member", "");
    let offsets = node.http(&format!("GET {GROUP}/offsets?stream=/a&stream=/b")).await.json();
    assert_eq!(offsets, json!({ "offsets": { "/a": { "position": 1, "metadata": "a\0b" } } }));
    assert_eq!(
        node.http("GET /_groups?prefix=team").await.json(),
        json!({ "items": ["team/a"], "next": null })
    );
    node.http(&format!("DELETE {GROUP}")).await.refused(409, "conflict", "members");

    let protocol =
        join_group_request::JoinGroupRequestProtocol::default().with_name("range".into());
    let kafka = JoinGroupRequest::default()
        .with_group_id(GroupId("team/a".into()))
        .with_session_timeout_ms(9000);
    let kafka = kafka.with_protocol_type("consumer".into()).with_protocols(vec![protocol]);
    assert_eq!(
        node.broker().await.call(&kafka, 5).await.unwrap().error_code,
        Code::InconsistentGroupProtocol.code()
    );

    let described = node.pico("groups describe team/a").await.ok().out;
    assert!(described.starts_with("group=team/a state=Stable members=2 "), "{described}");
    assert!(
        described.ends_with("assignment=/a[0]\nstream=/a partition=0 committed=1 next=3 lag=2\n"),
        "{described}"
    );
    node.pico("groups reset team/a --to latest").await.fails(1, "has members");
    for joined in [first, second] {
        node.http(&format!("DELETE {GROUP}/members/{}", joined["memberId"].as_str().unwrap()))
            .await
            .is(204, "");
    }
    for (to, offset) in
        [("LATEST", 3), ("2", 2), ("99", 3), ("2001-01-01T00:00:00Z", 0), ("earliest", 0)]
    {
        let reset = node.pico(&format!("groups reset team/a --to {to}")).await.ok();
        assert_eq!(reset.out, format!("stream=/a partition=0 offset={offset}\n"));
    }
    node.pico("groups reset other --to 0 --topic wide --partition 1").await.ok();
    let page = node.http("GET /_groups?limit=1").await.json();
    let rest =
        node.http(&format!("GET /_groups?cursor={}", page["next"].as_str().unwrap())).await.json();
    assert_eq!((&page["items"], &rest["items"]), (&json!(["other"]), &json!(["team/a"])));
    node.pico("groups delete other --stream /wide").await.ok();
    assert_eq!(
        node.pico("groups").await.ok().out,
        "group=team/a state=Empty members=0 protocol=- coordinator=1 lag=3\n"
    );
    node.pico("groups delete team/a").await.ok();
    node.pico("groups delete team/a").await.fails(1, "does not exist");
    assert_eq!(node.http(&format!("GET {GROUP}/offsets")).await.json(), json!({ "offsets": {} }));
}

#[tokio::test]
async fn a_group_lives_a_whole_life_over_http() {
    lives_a_whole_life(&Node::started("").await).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs Postgres and MinIO"]
async fn a_group_lives_a_whole_life_on_postgres_and_minio() {
    let servers = Servers::start().await;
    let (node, _links) = servers.started(Wal::Postgres, "").await;
    lives_a_whole_life(&node).await;
}
