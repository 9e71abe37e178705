//! All SQL: the command log and the catalog. This crate stores; it decides nothing.
//!
//! Every statement is written once, in [`Meta`], and runs on any [`sql::Database`]. Two rules hold
//! throughout. A write names the node epoch that makes it, and fails once that epoch is fenced.
//! And a write can be repeated, so one whose outcome is unknown is simply retried.

mod catalog;
mod epochs;
mod error;
mod groups;
mod links;
mod log;
mod migrate;
pub mod outbox;
mod postgres;
pub mod sql;
mod wakes;

use std::fmt;
use std::sync::Arc;

pub use catalog::*;
pub use epochs::{EpochChange, EpochProfile, EpochRow, EpochState};
pub use error::{MetaError, settle};
pub use groups::{Committed, GroupRow, GroupWrite, OffsetRow};
pub use links::{Backlog, Growth, Link};
pub use log::LogIndex;
pub use postgres::{PostgresUrl, PostgresWal, PostgresWalOptions};
pub use wakes::{Wake, WakeChange};

/// The metadata store. Cloning shares its connections.
#[derive(Clone)]
pub struct Meta {
    database: Arc<dyn sql::Database>,
}

impl Meta {
    /// Opens a store, creating or upgrading its tables.
    pub async fn open(database: Arc<dyn sql::Database>) -> Result<Self, MetaError> {
        let meta = Self { database: Arc::new(sql::Measured(database)) };
        meta.migrate().await?;
        Ok(meta)
    }

    /// Whether a lock proves that no other process has this store open.
    pub fn is_exclusive(&self) -> bool {
        self.database.is_exclusive()
    }
}

impl fmt::Display for Meta {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.database.fmt(formatter)
    }
}
