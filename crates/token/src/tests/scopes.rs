//! Reading a scope, and what it permits.

use super::*;

fn reader() -> Value {
    json!({ "streams": [{ "prefix": "/in/" }], "ops": ["read"], "audiences": ["pico"] })
}

#[track_caller]
fn assert_refused(json: Value, reason: &str) {
    let refusal = Scope::parse(json).unwrap_err().to_string();
    assert!(refusal.contains(reason), "{refusal}");
}

#[test]
fn the_root_scope_permits_everything_and_the_empty_one_nothing() {
    for op in ops(OPS) {
        for name in [None, Some("/any")] {
            assert!(Scope::root().permits(op, name), "{op}");
            assert!(!Scope::default().permits(op, name), "{op}");
        }
    }
}

#[test]
fn a_request_needs_both_the_operation_and_a_matcher_of_its_own_kind() {
    let scope = scope(json!({
        "streams": [{ "prefix": "/in/" }, { "exact": "/one" }],
        "groups": [{ "exact": "workers" }],
        "ops": ["read", "consume", "issue_token", "node_read"],
    }));
    for (op, name, expected) in [
        (Op::Read, Some("/in/a"), true),
        (Op::Read, Some("/one"), true),
        (Op::Read, None, true),
        (Op::Read, Some("/one/a"), false),
        (Op::Read, Some("workers"), false),
        (Op::Append, Some("/in/a"), false),
        (Op::Consume, Some("workers"), true),
        (Op::Consume, Some("/in/a"), false),
        (Op::IssueToken, None, false),
        (Op::NodeRead, None, true),
        (Op::ClusterRead, None, false),
    ] {
        assert_eq!(scope.permits(op, name), expected, "{op} on {name:?}");
    }
}

#[test]
fn parsing_turns_stream_matchers_into_paths_and_leaves_the_others() {
    let json = changed(&reader(), "streams", json!([{ "prefix": "in." }]));
    let parsed = Scope::parse(changed(&json, "groups", json!([{ "prefix": "in." }]))).unwrap();
    assert_eq!((parsed.streams, parsed.groups), (vec![prefix("/in/")], vec![prefix("in.")]));
}

#[test]
fn the_older_names_of_fields_still_work() {
    let access = json!({ "stream": { "write": true } });
    let older =
        changed(&changed(&reader(), "groups", access.clone()), "autoPrefixStreams", json!(true));
    let newer = changed(&changed(&reader(), "access", access), "autoPrefix", json!(true));
    assert_eq!(Scope::parse(older), Ok(scope(newer)));
}

#[test]
fn a_scope_that_is_misspelt_or_of_no_use_is_refused_with_the_reason() {
    assert_refused(json!([]), "a JSON object");
    for (field, value, reason) in [
        ("stream", json!([]), "unknown field `stream`"),
        ("access", json!({ "stream": { "reed": true } }), "unknown field `reed`"),
        ("ops", json!(["fly"]), "`fly`"),
        ("ops", json!([]), "grants no operation"),
        ("audiences", json!([]), "has no audience"),
        ("tokens", json!([{ "exact": "a\nb" }]), "control characters"),
        ("groups", json!([{ "exact": "x".repeat(1025) }]), "at most 1024 bytes"),
        ("groups", json!(vec![exact(&"x".repeat(1024)); 8]), "use prefixes"),
    ] {
        assert_refused(changed(&reader(), field, value), reason);
    }
}

#[test]
fn auto_prefix_needs_one_stream_prefix_and_at_most_one_group_prefix() {
    let tenant = changed(&reader(), "autoPrefix", json!(true));
    assert!(Scope::parse(changed(&tenant, "groups", json!([prefix("in.")]))).is_ok());
    for (field, matchers) in [
        ("streams", vec![]),
        ("streams", vec![exact("/a")]),
        ("streams", vec![prefix("/a"), prefix("/b")]),
        ("groups", vec![exact("a")]),
        ("groups", vec![prefix("a"), prefix("b")]),
    ] {
        assert_refused(changed(&tenant, field, json!(matchers)), "autoPrefix needs");
    }
}
