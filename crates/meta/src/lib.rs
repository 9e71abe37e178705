//! All SQL: the command log and the catalog. This crate stores; it decides nothing.
//!
//! [`Meta`] has a small store for each family of tables. Every statement is written once, and runs on
//! any [`sql::Database`]. Four rules hold throughout:
//!
//! - A write names the node epoch that makes it, and fails once that epoch is fenced.
//! - A write can be repeated, so one whose outcome is unknown is simply retried.
//! - A write checks and moves a count of its epoch's commits, which gives away a database that has gone
//!   back in time: see [`Progress`].
//! - A write notes the rows that it changes, for the bucket: see [`JournalStore`].

mod capture;
mod catalog;
mod commits;
mod db;
mod epoch_lock;
mod epochs;
mod error;
mod groups;
mod journal;
mod links;
mod log;
mod meta;
mod migrate;
pub mod outbox;
mod partition_id;
mod postgres;
mod progress;
mod queues;
mod seeks;
pub mod sql;
mod transactions;
mod wakes;
mod witness;

pub use capture::changes::Changes;
pub use capture::tables::is_journaled;
pub use catalog::*;
pub use commits::CommitStore;
pub use epochs::{EpochChange, EpochProfile, EpochRow, EpochState, EpochStore, FORMAT_LEVEL};
pub use error::MetaError;
pub use groups::{Committed, GroupRow, GroupStore, GroupWrite, Membership, OffsetRow};
pub use journal::{JournalStore, Pages, Rebuild, RestoreClaim, RestoreStore, Tip, Unshipped};
pub use links::{Backlog, Growth, Link, LinkStore};
pub use log::LogStore;
pub use meta::Meta;
pub use migrate::is_founded;
pub use partition_id::PartitionId;
pub use postgres::{PostgresUrl, PostgresWal, PostgresWalOptions};
pub use progress::{LogIndex, Progress};
pub use queues::{LeaseRow, NamedLink, QueueChange, QueueLink, QueueStore};
pub use seeks::{Placement, Reach};
pub use transactions::*;
pub use wakes::{Glance, Wake, WakeChange, WakeStore};
