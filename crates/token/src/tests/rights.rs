//! Which operations each grant brings.

use super::*;
use crate::Audience;

fn held(json: Value) -> Vec<Op> {
    let scope = scope(json);
    ops(OPS).into_iter().filter(|&op| scope.holds(op)).collect()
}

#[test]
fn each_access_flag_grants_exactly_its_bundle() {
    for (kind, flag, bundle) in [
        ("stream", "read", "read head list"),
        ("stream", "write", "head create append trim close delete"),
        ("tokens", "read", "list_tokens"),
        ("tokens", "write", "issue_token revoke_token"),
        ("group", "read", "consume describe_group"),
        ("group", "write", "describe_group delete_group"),
        ("admin", "read", "cluster_read node_read"),
        ("admin", "write", "transfer_stream update_node_slots"),
    ] {
        assert_eq!(
            held(json!({ "access": { kind: { flag: true } } })),
            ops(bundle),
            "{kind} {flag}"
        );
    }
}

#[test]
fn an_operation_brings_only_the_right_to_describe_what_it_works_on() {
    for (op, granted) in [
        ("append", "head append"),
        ("head", "head"),
        ("delete_group", "describe_group delete_group"),
        ("issue_token", "issue_token"),
        ("node_read", "node_read"),
    ] {
        assert_eq!(held(json!({ "ops": [op] })), ops(granted), "{op}");
    }
}

#[test]
fn operations_are_printed_as_they_are_read() {
    for name in OPS.split_whitespace() {
        assert_eq!(name.parse::<Op>().unwrap().to_string(), name);
    }
}

#[test]
fn typed_names_may_differ_in_case_and_dashes_and_older_names_still_work() {
    assert_eq!(" Issue-Token ".parse::<Op>().ok(), Some(Op::IssueToken));
    assert_eq!("stream_inspect".parse::<Op>().ok(), Some(Op::Head));
    assert_eq!("DS".parse::<Audience>().ok(), Some(Audience::DurableStreams));
    assert_eq!("fly".parse::<Op>().ok(), None);
}
