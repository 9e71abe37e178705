//! A token can issue only what fits inside its own scope.

use super::*;

fn issuer() -> Value {
    json!({
        "streams": [{ "prefix": "/in/" }, { "exact": "/one" }],
        "tokens": [{ "prefix": "in." }],
        "groups": [{ "prefix": "in." }],
        "access": { "stream": { "read": true } },
        "ops": ["append", "issue_token"],
        "audiences": ["admin", "pico"],
        "expiresAtMs": 1000,
    })
}

fn excess(field: &str, value: Value) -> Option<&'static str> {
    scope(issuer()).excess_of(&scope(changed(&issuer(), field, value)))
}

#[test]
fn a_scope_that_is_the_same_or_narrower_fits() {
    for (field, value) in [
        ("expiresAtMs", json!(1000)),
        ("expiresAtMs", json!(999)),
        ("streams", json!([prefix("/in/a"), exact("/in/b"), exact("/one")])),
        ("tokens", json!([])),
        ("access", json!({})),
        ("ops", json!(["read", "head", "list"])),
        ("audiences", json!(["pico"])),
    ] {
        assert_eq!(excess(field, value), None, "{field}");
    }
}

#[test]
fn the_part_that_is_wider_is_named() {
    for (field, value) in [
        ("streams", json!([prefix("/in")])),
        ("streams", json!([prefix("/one")])),
        ("streams", json!([exact("/in/a"), exact("/out")])),
        ("tokens", json!([prefix("")])),
        ("groups", json!([exact("out.g")])),
        ("access", json!({ "stream": { "write": true } })),
        ("access", json!({ "admin": { "read": true } })),
        ("ops", json!(["trim"])),
        ("audiences", json!(["kafka"])),
        ("expiresAtMs", json!(1001)),
        ("expiresAtMs", Value::Null),
    ] {
        assert_eq!(excess(field, value), Some(field));
    }
}

#[test]
fn a_slash_is_as_wide_as_the_empty_prefix_for_streams_only() {
    for (field, expected) in [("streams", None), ("tokens", Some("tokens"))] {
        let [own, other] = ["/", ""].map(|text| scope(json!({ field: [prefix(text)] })));
        assert_eq!(own.excess_of(&other), expected);
    }
}

#[test]
fn a_scope_that_fits_permits_nothing_that_its_issuer_does_not() {
    let mut scopes = vec![Scope::root()];
    for streams in [prefix("/"), prefix("/a"), exact("/a"), exact("/b")] {
        for access in [json!({}), json!({ "read": true }), json!({ "write": true })] {
            for granted in ["", "head", "read", "append trim", "node_read"] {
                scopes.push(scope(json!({
                    "streams": [streams],
                    "access": { "stream": access },
                    "ops": ops(granted),
                })));
            }
        }
    }
    let all_ops = ops(OPS);
    for own in &scopes {
        assert_eq!((Scope::root().excess_of(own), own.excess_of(own)), (None, None));
        for issued in scopes.iter().filter(|issued| own.excess_of(issued).is_none()) {
            for name in [None, Some("/a"), Some("/ab"), Some("/b")] {
                let is_gained = |op: &&Op| issued.permits(**op, name) && !own.permits(**op, name);
                assert_eq!(all_ops.iter().find(is_gained), None, "{issued:?} from {own:?}");
            }
        }
    }
}
