//! Tests of the state machine, and the small clusters that they start from.

mod commands;
mod coverage;
mod events;
mod histories;
mod patterns;
mod placement;
mod routing;
mod snapshot;

use std::sync::Arc;

use pico_record::{ClusterId, NodeEpoch, NodeId, Partition, StreamEpoch, StreamName, Timestamp};
use pico_token::{Scope, Token};

use crate::placement::plan;
use crate::route::HASH;
use crate::{
    Assignment, Command, Delivery, NodeInfo, NodeStatus, Pattern, Route, Secret, Shard, State,
    Subscription,
};

const ONE: NodeEpoch = NodeEpoch(1);
const TWO: NodeEpoch = NodeEpoch(2);
const FIRST: Partition = Partition(0);

fn name(text: &str) -> StreamName {
    StreamName::new(text).unwrap()
}

/// Applies a command, and checks the state's invariants.
fn apply(state: &mut State, command: Command) {
    state.apply(command);
    state.assert_invariants();
}

fn founded(shard_count: u16) -> State {
    let (mut state, id, hash) = (State::default(), ClusterId(193), HASH.to_owned());
    apply(&mut state, Command::Found { id, hash, shard_count, format: 1, secret: Secret([1, 2]) });
    state
}

/// The command by which the next epoch joins. Its node's id is the epoch's number.
fn join(state: &State, slots: u32, replaces: Vec<NodeEpoch>) -> Command {
    let epoch = NodeEpoch(state.last_epoch.0 + 1);
    let node = NodeInfo {
        id: NodeId(epoch.0 as i32),
        slots,
        address: format!("http://node-{epoch}:4437"),
        admin_address: None,
        kafka_address: None,
        kafka_external_address: None,
        timeout_ms: 5000,
    };
    Command::Join { epoch, nonce: 100 + epoch.0, node, replaces }
}

fn add_joining_node(state: &mut State, slots: u32) -> NodeEpoch {
    let command = join(state, slots, Vec::new());
    apply(state, command);
    state.last_epoch
}

fn add_ready_node(state: &mut State, slots: u32) -> NodeEpoch {
    let epoch = add_joining_node(state, slots);
    apply(state, Command::Ready { epoch });
    epoch
}

/// `ONE` and `TWO` are ready, and `ONE` owns all four shards at stamp 1.
fn two_nodes() -> State {
    let mut state = founded(4);
    add_ready_node(&mut state, 1);
    add_ready_node(&mut state, 1);
    assign_all(&mut state, ONE);
    state
}

fn assign_all(state: &mut State, to: NodeEpoch) {
    let shards = (0..state.shards.len() as u16).map(|index| (Shard(index), to)).collect();
    apply(state, Command::Assign { shards });
}

/// Every owner releases all that is moving.
fn release_all(state: &mut State) {
    let (shards, pins) = state.holdings(|held| held.moving_to.is_some());
    apply(state, Command::Release { shards, pins });
}

fn transfer(state: &mut State, stream: &str, to: NodeEpoch) {
    apply(state, Command::Transfer { name: name(stream), partition: FIRST, to });
}

fn freeze(state: &mut State, stream: &str, by: NodeEpoch) {
    apply(state, Command::Freeze { name: name(stream), by, nonce: 7 });
}

fn fence(state: &mut State, epoch: NodeEpoch) {
    apply(state, Command::Fence { epoch, silent_at: 0 });
}

fn leave(state: &mut State, epoch: NodeEpoch) {
    apply(state, Command::Leave { epoch, at: Timestamp(0) });
}

fn route(state: &State, stream: &str) -> Route {
    state.route(&name(stream), FIRST)
}

fn served(owner: NodeEpoch, stamp: i32) -> Route {
    Route::To { owner, stamp: StreamEpoch(stamp) }
}

/// Issues a token with every right, whose secret is all zeros.
fn issue(id: &str, created_ms: i64, expires_ms: Option<i64>) -> Command {
    let token: Token = format!("Y2k.{}", "A".repeat(43)).parse().unwrap();
    let mut scope = Scope::root();
    scope.expires_at_ms = expires_ms.map(Timestamp);
    let mut record = token.record(scope, Timestamp(created_ms), Some("root".to_owned()));
    record.id = id.to_owned();
    Command::IssueToken { record: Arc::new(record) }
}

/// A pull subscription whose id is `s` and its number.
fn subscription(number: u64, root: &str, pattern: Option<&str>, streams: &[&str]) -> Subscription {
    Subscription {
        from: None,
        queue: None,
        number,
        root: root.to_owned(),
        id: format!("s{number}"),
        pattern: pattern.map(|text| Pattern::new(text).unwrap()),
        streams: streams.iter().map(|&path| path.to_owned()).collect(),
        delivery: Delivery::Pull { wake_stream: None },
        lease_ms: 30_000,
        description: None,
        fingerprint: "f00d".to_owned(),
        created: Timestamp(1000),
        owner: None,
    }
}

fn subscribe(state: &mut State, subscription: Subscription) {
    apply(state, Command::Subscribe { subscription: Arc::new(subscription) });
}
