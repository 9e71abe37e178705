//! The Kafka protocol over the engine. This crate translates; the rules of streams are the
//! engine's, and groups and transactions have crates of their own. `docs/reference/kafka.md` describes it.
//!
//! | module | its job |
//! | --- | --- |
//! | `connection` | reads frames, and answers them in order |
//! | `login` | SASL, when auth is on |
//! | `throttle` | holds a connection to its token's rates |
//! | `wire` | frames to messages and back, with no I/O |
//! | `api` | the table of what is served, and a file for each kind of request |
//! | `topics` | from topics and their ids to streams, and from partitions to their leaders |
//! | `patterns` | which topics the regular expression of a subscription matches |
//! | `refusals` | whether a producer that is not known may begin past sequence number 0 |
//! | `consumer` | reads the subscriptions and assignments of Kafka's consumers |
//! | `error` | where every failure gets its code |
//! | `client` | a bare connection to a broker, for the benchmark and the tests |

#![recursion_limit = "256"]

mod api;
mod broker;
pub mod client;
mod connection;
pub mod consumer;
mod error;
mod login;
mod output;
mod patterns;
mod refusals;
mod throttle;
mod topics;
pub mod wire;

pub use broker::{Broker, Options};
pub use connection::{serve, serve_caller};
pub use topics::host_and_port;
