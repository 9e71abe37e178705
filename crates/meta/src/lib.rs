//! All SQL: the command log and the catalog. This crate stores; it decides nothing.
//!
//! Every statement is written once, in [`Meta`], and runs on any [`sql::Database`]. Two rules hold
//! throughout. A write names the node epoch that makes it, and fails once that epoch is fenced.
//! And a write can be repeated, so one whose outcome is unknown is simply retried.
//!
//! A database can also go back in time, as when it fails over to a standby that lagged. Every write
//! therefore checks and moves a count of its epoch's commits: see [`Progress`].

mod catalog;
mod epochs;
mod error;
mod groups;
mod links;
mod log;
mod migrate;
pub mod outbox;
mod postgres;
mod progress;
pub mod sql;
mod wakes;
mod witness;

use std::fmt;
use std::path::Path;
use std::sync::Arc;

pub use catalog::*;
pub use epochs::{EpochChange, EpochProfile, EpochRow, EpochState, FORMAT_LEVEL};
pub use error::{MetaError, settle};
pub use groups::{Committed, GroupRow, GroupWrite, OffsetRow};
pub use links::{Backlog, Growth, Link};
pub use log::LogIndex;
pub use postgres::{PostgresUrl, PostgresWal, PostgresWalOptions};
pub use progress::Progress;
pub use wakes::{Wake, WakeChange};

/// The metadata store. Cloning shares its connections.
#[derive(Clone)]
pub struct Meta {
    database: Arc<dyn sql::Database>,
    witness: Arc<witness::Witness>,
}

impl Meta {
    /// Opens a store, creating or upgrading its tables.
    pub async fn open(database: Arc<dyn sql::Database>) -> Result<Self, MetaError> {
        let meta = Self { database: Arc::new(sql::Measured(database)), witness: Arc::default() };
        meta.migrate().await?;
        Ok(meta)
    }

    /// Whether a lock proves that no other process has this store open.
    pub fn is_exclusive(&self) -> bool {
        self.database.is_exclusive()
    }

    /// Has SQLite fold its own WAL into the database's file, and give up the room that it took.
    pub async fn give_back_room(&self) -> Result<(), MetaError> {
        let mut session = self.database.begin(sql::Access::Heartbeat).await?;
        session.query("PRAGMA wal_checkpoint(TRUNCATE)", Vec::new()).await.map(drop)
    }

    /// How it is reached, if it is in Postgres.
    pub fn postgres_url(&self) -> Option<&PostgresUrl> {
        self.database.postgres_url()
    }

    /// Its file, if it is on this machine.
    pub fn file(&self) -> Option<&Path> {
        self.database.file()
    }
}

impl fmt::Display for Meta {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.database.fmt(formatter)
    }
}
