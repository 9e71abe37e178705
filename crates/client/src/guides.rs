//! Has `cargo test --doc` compile the Rust code of the guides. `../guides` is a link to `docs/guides`, which
//! packaging follows.

#[doc = include_str!("../guides/conversations.md")]
struct Conversations;

#[doc = include_str!("../guides/event-sourcing.md")]
struct EventSourcing;

#[doc = include_str!("../guides/transactions.md")]
struct Transactions;

#[doc = include_str!("../guides/work-queues.md")]
struct WorkQueues;
