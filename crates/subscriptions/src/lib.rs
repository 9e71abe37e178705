//! Subscriptions: sections 6 and 7 of the Durable Streams protocol. `docs/reference/subscriptions.md`
//! describes them.
//!
//! What a subscription covers is in the cluster's state. The engine keeps a *link* in the catalog for
//! each covered partition that has grown, and this crate hands the pending ones out, a page at a time
//! and under a lease. Nothing is kept in memory, so any node takes any request.
//!
//! | module | its job |
//! | --- | --- |
//! | `api` | the entry point for requests, and the barrier that waits for the other nodes |
//! | `definition`, `registry` | validates definitions; creates, changes and deletes subscriptions |
//! | `access` | who may create and use a subscription |
//! | `lease` | claims, acknowledgements and fencing |
//! | `dispatch` | push delivery to webhooks and wake streams |
//! | `webhook`, `guard` | the HTTP client for webhooks, and the addresses that it may call |
//! | `ticket`, `keys` | lease tokens; the keys that sign them and webhook calls |
//! | `report`, `link` | a subscription's status and cursors; the JSON form of a link |
//! | `sweep` | removes the rows of deleted subscriptions |

mod access;
mod api;
mod definition;
mod dispatch;
mod error;
mod guard;
mod keys;
mod lease;
mod link;
mod registry;
mod report;
mod sweep;
mod ticket;
mod webhook;

pub use access::check_use;
pub use api::{Peers, SubscriptionApi, flush};
pub use definition::Definition;
pub use dispatch::{Webhooks, dispatch};
pub use error::SubscriptionError;
pub use guard::Guard;
pub use keys::Keys;
pub use lease::{Ack, Lease, Progress};
pub use link::link_json;
pub use pico_meta::Backlog;
pub use report::{Member, Status, members, status};
pub use ticket::Ticket;
pub use webhook::{Lookup, WebhookClient};
