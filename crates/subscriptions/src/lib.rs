//! Subscriptions: sections 6 and 7 of the Durable Streams protocol. `docs/reference/subscriptions.md`
//! describes them.
//!
//! What a subscription covers is in the cluster's state. The engine keeps a *link* in the catalog for
//! each covered partition that has grown, and this crate hands the pending ones out, a page at a time
//! and under a lease. Nothing is kept in memory, so any node takes any request.
//!
//! | module | its job |
//! | --- | --- |
//! | `subscriptions` | what every request starts from, and how it waits for the other nodes |
//! | `definition`, `registry` | what a subscription is made from; making, changing and deleting one |
//! | `access` | who may do that |
//! | `lease` | claims, acknowledgements and fencing |
//! | `dispatch` | the wakes that no one asks for: webhooks, and events in wake streams |
//! | `webhook`, `guard` | calling a webhook, and where that may lead |
//! | `ticket`, `keys` | a wake's token; what it and webhooks are signed with |
//! | `report` | how far a subscription has come |
//! | `sweep` | the rows of deleted subscriptions |

mod access;
mod api;
mod definition;
mod dispatch;
mod error;
mod guard;
mod keys;
mod lease;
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
pub use pico_meta::Backlog;
pub use report::{Member, Status, link_json, members, status};
pub use ticket::Ticket;
pub use webhook::{Lookup, WebhookClient};
