//! Who owns what. Every node tails one log of [`Command`]s into the same small [`State`], from
//! which it can route any stream without a lookup.
//!
//! The log is appended by compare-and-set, so a command is always applied to exactly the state that
//! its proposer saw. Decisions, such as [`placement`], are therefore made before a command is
//! logged, and [`State::apply`] only has to record them.

mod apply;
mod command;
mod events;
mod invariants;
mod log;
mod members;
mod pattern;
mod peers;
pub mod placement;
mod recording;
mod route;
mod state;
mod subscription;
#[cfg(test)]
mod tests;

pub use command::Command;
pub use events::{Event, EventKind, FailedNode};
pub use log::{Cluster, identify};
pub use pattern::Pattern;
pub use peers::{CallError, Peers, Question, Reply};
pub use route::Route;
pub use state::{Assignment, Freeze, Node, NodeInfo, NodeStatus, Secret, Shard, State, WebhookKey};
pub use subscription::{Delivery, History, Queue, Subscription, Subscriptions};
