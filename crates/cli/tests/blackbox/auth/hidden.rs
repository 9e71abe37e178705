//! What a narrow token is told of what it may not see or do.

use serde_json::{Value, json};

use super::{OPS, ROOT, required, scope};
use crate::harness::Node;

#[tokio::test]
async fn a_token_is_told_its_rights_to_a_name() {
    let node = Node::started(&required()).await;
    let rights = async |token: &str, query: &str| {
        node.with(token, &format!("GET /admin/rights{query}"), "").await.is(200, "").json()
    };
    let all = Value::from_iter(OPS.split_whitespace());
    assert_eq!(rights(ROOT, "").await, json!({ "token": "dev/root", "ops": all, "opsOnAll": all }));
    for op in OPS.split_whitespace() {
        let told = rights(&node.issue(&scope("in", op)).await, "").await;
        assert!(told["ops"].as_array().unwrap().contains(&json!(op)), "{op}: {told}");
    }
    let token = node.issue(&scope("in", "trim consume node_read")).await;
    for (name, ops, on_all) in [
        ("", "head trim consume describe_group node_read", "node_read"),
        ("/in/s", "head trim node_read", "head trim node_read"),
        ("/in", "node_read", "node_read"),
        ("in.g", "consume describe_group node_read", "consume describe_group node_read"),
    ] {
        let told = rights(&token, &format!("?name={name}")).await;
        let wanted = [ops, on_all].map(|ops| Value::from_iter(ops.split(' ')));
        assert_eq!([&told["ops"], &told["opsOnAll"]], wanted.each_ref(), "{name}");
    }
}

#[tokio::test]
async fn what_a_narrow_token_cannot_see_is_not_shown_as_nothing() {
    let node = Node::started(&required()).await;
    let pico =
        async |token: &str, args: &str| node.pico(&format!("--token {token} {args}")).await.ok();
    for name in ["/in/s", "/out/s"] {
        node.with(ROOT, &format!("POST {name}\nPico-Create: true"), "x").await.is(200, "");
        pico(ROOT, &format!("groups reset in.both --to earliest --stream {name}")).await;
    }
    pico(ROOT, "groups reset in.out --to earliest --stream /out/s").await;
    let subscription = r#"{"type":"pull-wake","pattern":"in/*"}"#;
    node.with(ROOT, "PUT /__ds/subscriptions/in.sub", subscription).await.is(201, "");
    let token = node.issue(&scope("in", "read describe_group list_tokens transact")).await;

    let hidden = "(without streams that this token may not read)";
    let listed = pico(&token, "groups").await.out;
    let lags = Vec::from_iter(listed.lines().map(|line| line.split_once(" lag=").unwrap().1));
    assert_eq!(lags, [format!("1 {hidden}"), format!("- {hidden}")]);
    let described = pico(&token, "groups describe in.out").await.out;
    assert!(described.ends_with(&format!(" lag=- {hidden}\n")), "{described}");
    for list in ["groups", "subscriptions", "transactions", "admin tokens list"] {
        assert!(pico(&token, list).await.err.contains("this token may not see every"), "{list}");
        assert_eq!(pico(ROOT, list).await.err, "", "{list}");
    }
    assert_eq!(pico(&token, "groups list --prefix in.").await.err, "");
    let consumer = node.issue(&scope("in", "read consume")).await;
    let reset = pico(&consumer, "groups reset in.both --to earliest").await;
    assert!(reset.err.contains("this token may not see every stream"), "{reset:?}");
    for (token, may) in [(&*token, false), (ROOT, true)] {
        let page = node.with(token, "GET /admin/subscriptions", "").await.json();
        assert_eq!(page["items"][0]["mayDelete"], may);
    }

    node.with(ROOT, "POST /_groups/in.both/members", r#"{"subscription":["/in/s","/out/s"]}"#)
        .await
        .is(200, "");
    let described = pico(&token, "groups describe in.both").await.out;
    let assigned = "assignment=/in/s[0] (and 1 that this token may not see)\n";
    assert!(described.contains(assigned), "{described}");
}
