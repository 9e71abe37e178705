//! Pins the snapshot's JSON, which nodes of other versions read.

use std::path::Path;

use super::events::log;
use super::*;
use crate::{History, Queue, WebhookKey};

/// Has a node of each status, a shard that is moving, a pin, a freeze, a token, and a subscription
/// with each kind of delivery.
fn full_state() -> State {
    let mut state = two_nodes();
    let (fenced, draining) = (add_ready_node(&mut state, 0), add_ready_node(&mut state, 2));
    fence(&mut state, fenced);
    apply(&mut state, Command::Drain { epoch: draining });
    let node = NodeInfo {
        id: NodeId(9),
        slots: 3,
        address: "https://node-9:4437".to_owned(),
        admin_address: Some("https://node-9:9090".to_owned()),
        kafka_address: Some("node-9:9092".to_owned()),
        kafka_external_address: None,
        timeout_ms: 8000,
    };
    let epoch = NodeEpoch(5);
    apply(&mut state, Command::Join { epoch, nonce: u64::MAX, node, replaces: Vec::new() });
    apply(&mut state, Command::Raise { format: 2 });
    transfer(&mut state, "/pinned", TWO);
    release_all(&mut state);
    apply(&mut state, Command::Assign { shards: vec![(Shard(3), TWO)] });
    freeze(&mut state, "/frozen", ONE);
    apply(&mut state, issue("ci", 1000, Some(2000)));

    let webhook = Subscription {
        delivery: Delivery::Webhook {
            url: "https://worker.example/wake".to_owned(),
            root_url: "https://pico.example/tenant".to_owned(),
        },
        description: Some("ships orders".to_owned()),
        owner: Some(("ci".to_owned(), Timestamp(1000))),
        ..subscription(1, "/tenant", Some("orders/*"), &["audit"])
    };
    subscribe(&mut state, webhook);
    let delivery = Delivery::Pull { wake_stream: Some(name("/wakes")) };
    subscribe(&mut state, Subscription { delivery, ..subscription(2, "", None, &["jobs"]) });
    state
}

/// The file is indented so that a change shows in a diff. `PICO_BLESS=1` writes it if it is
/// missing; one that exists describes data that users have stored, and is never rewritten.
fn assert_golden(file: &str, state: &State) {
    let path = &Path::new(env!("CARGO_MANIFEST_DIR")).join("golden").join(file);
    let json = serde_json::to_string_pretty(state).unwrap() + "\n";
    if std::env::var_os("PICO_BLESS").is_some() && !path.exists() {
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, &json).unwrap();
    }
    let golden = std::fs::read_to_string(path).expect("PICO_BLESS=1 writes a missing golden file");
    assert_eq!(json, golden, "the format in {file} has changed");
    assert_eq!(&serde_json::from_str::<State>(&golden).unwrap(), state);
}

#[test]
fn the_snapshot_is_written_as_the_golden_file_and_read_back_from_it() {
    assert_golden("snapshot.json", &full_state());
}

#[test]
fn a_snapshot_has_work_queues_and_the_last_two_webhook_keys_newest_first() {
    let mut state = founded(1);
    apply(&mut state, Command::Raise { format: 2 });
    let keys = [1, 2, 3].map(|n| WebhookKey { seed: Secret([n, 7]), since: Timestamp(n as i64) });
    for key in keys {
        apply(&mut state, Command::RotateWebhookKey { key });
    }
    assert_eq!(state.webhook_keys, [keys[2], keys[1]]);

    let queue = Queue {
        shared: true,
        retry_delay_ms: 1000,
        dead_letters: Some((5, name("/dead"))),
        max_concurrency: Some(8),
    };
    for (number, from, queue) in
        [(1, History::Earliest, Some(queue)), (2, History::Time(Timestamp(500)), None)]
    {
        let plain = subscription(number, "", Some("jobs/*"), &[]);
        subscribe(&mut state, Subscription { from: Some(from), queue, ..plain });
    }
    assert_golden("snapshot-queues.json", &state);
}

#[test]
fn a_snapshot_has_the_failed_nodes_and_each_kind_of_event() {
    let mut state = founded(1);
    apply(&mut state, Command::Raise { format: 2 });
    let [one, two, three] = [(); 3].map(|()| add_joining_node(&mut state, 1));
    let commands = [
        Command::Ready { epoch: one },
        Command::Assign { shards: vec![(Shard(0), one)] },
        Command::SetSlots { epoch: one, slots: 2 },
        Command::Drain { epoch: one },
        Command::Leave { epoch: one, at: Timestamp(0) },
        Command::Fence { epoch: two, silent_at: 0 },
        Command::Fence { epoch: three, silent_at: 0 },
        Command::Dismiss { node: NodeId(2) },
        Command::Restored { stamp: StreamEpoch(100) },
    ];
    (1..).zip(commands).for_each(|(at_ms, command)| log(&mut state, at_ms, command));
    assert_golden("snapshot-events.json", &state);
}

#[test]
fn subscriptions_that_share_a_stem_survive_a_snapshot_in_any_order() {
    for numbers in [[1, 2], [2, 1]] {
        let mut state = two_nodes();
        for number in numbers {
            subscribe(&mut state, subscription(number, "", Some("orders/*"), &[]));
        }
        let json = serde_json::to_string(&state).unwrap();
        assert_eq!(serde_json::from_str::<State>(&json).unwrap(), state);
    }
}

#[test]
fn a_snapshot_with_no_subscriptions_leaves_their_field_out() {
    let json = serde_json::to_string(&two_nodes()).unwrap();
    assert!(!json.contains("subscriptions"), "{json}");
    assert_eq!(serde_json::from_str::<State>(&json).unwrap(), two_nodes());
}

#[test]
fn a_snapshot_with_a_field_that_this_version_does_not_know_is_refused() {
    let json = serde_json::to_string(&two_nodes()).unwrap().replacen('{', r#"{"zones":[],"#, 1);
    let error = serde_json::from_str::<State>(&json).unwrap_err();
    assert!(error.to_string().contains("unknown field `zones`"), "{error}");
}
