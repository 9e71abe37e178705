//! What every store runs its statements through: reads, and writes that are fenced and counted.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use async_trait::async_trait;
use futures_util::future::select_all;
use pico_record::NodeEpoch;
use tokio::sync::OwnedMutexGuard;

use crate::MetaError;
use crate::capture::{Capturing, Importance};
use crate::epoch_lock::EpochLocks;
use crate::progress::{Found, Progress};
use crate::sql::{Access, AnySession, Database, Output, Row, Session, Value, row};
use crate::witness::Witness;

/// A database, and what it has confirmed to this process. Clones share both.
#[derive(Clone)]
pub(crate) struct Db {
    pub(crate) database: Arc<dyn Database>,
    pub(crate) witness: Arc<Witness>,
}

/// Declares the store of one family of tables.
macro_rules! store {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone)]
        pub struct $name {
            pub(crate) db: $crate::db::Db,
        }
    };
}
pub(crate) use store;

/// A transaction that has moved its lane's count. When it commits, the witness learns the new count.
struct Counted {
    session: Box<AnySession>,
    witness: Arc<Witness>,
    epoch: NodeEpoch,
    lane: usize,
    commits: u64,
    is_change: bool,
    _turn: OwnedMutexGuard<()>,
}

impl Db {
    pub(crate) async fn read(
        &self,
        sql: &'static str,
        values: Vec<Value>,
    ) -> Result<Vec<Row>, MetaError> {
        self.database.begin(Access::Read).await?.query(sql, values).await
    }

    /// Reads by a statement with an `input`, unless that is empty.
    pub(crate) async fn read_bulk(
        &self,
        sql: &'static str,
        rows: Vec<Vec<Value>>,
    ) -> Result<Vec<Row>, MetaError> {
        if rows.is_empty() {
            return Ok(Vec::new());
        }
        self.database.begin(Access::Read).await?.bulk(sql, rows).await
    }

    /// Runs one statement as `epoch`.
    pub(crate) async fn write(
        &self,
        epoch: NodeEpoch,
        sql: &'static str,
        rows: Vec<Vec<Value>>,
    ) -> Result<Vec<Row>, MetaError> {
        let mut session = self.write_as(epoch).await?;
        let rows = session.bulk(sql, rows).await?;
        session.commit().await.map(|()| rows)
    }

    /// Like [`write`](Self::write), for [bookkeeping](Importance::Bookkeeping).
    pub(crate) async fn note_done(
        &self,
        epoch: NodeEpoch,
        sql: &'static str,
        rows: Vec<Vec<Value>>,
    ) -> Result<(), MetaError> {
        let mut session = self.begin_counted(epoch, Importance::Bookkeeping).await?;
        session.bulk(sql, rows).await?;
        session.commit().await
    }

    /// Begins a transaction that the fence of `epoch` cannot overtake, on a database that has all of
    /// that epoch's earlier ones.
    pub(crate) async fn write_as(&self, epoch: NodeEpoch) -> Result<Box<AnySession>, MetaError> {
        self.begin_counted(epoch, Importance::Upkeep).await
    }

    /// Like [`write_as`](Self::write_as), for one of the changes that clients ask for.
    pub(crate) async fn change_as(&self, epoch: NodeEpoch) -> Result<Box<AnySession>, MetaError> {
        self.begin_counted(epoch, Importance::Change).await
    }

    /// Begins a transaction that names no epoch, and is journaled.
    pub(crate) async fn capturing(
        &self,
        importance: Importance,
    ) -> Result<Box<AnySession>, MetaError> {
        let session = self.database.begin(Access::Write).await?;
        Ok(match importance {
            Importance::Bookkeeping => session,
            _ => Box::new(Capturing::new(session, self.database.dialect(), importance)),
        })
    }

    pub(crate) async fn begin_counted(
        &self,
        epoch: NodeEpoch,
        importance: Importance,
    ) -> Result<Box<AnySession>, MetaError> {
        let free = self.witness.lanes.iter().map(|lane| Box::pin(lane.clone().lock_owned()));
        let (_turn, lane, _) = select_all(free).await;
        let mut session = self.capturing(importance).await?;
        self.epoch_locks().share(&mut *session, epoch, lane).await?;
        if !self.look(&mut *session, epoch).await? {
            return Err(MetaError::Fenced);
        }
        let sql = "UPDATE pico.commit_count SET commits = commits + 1 WHERE epoch = $1 AND lane = $2 RETURNING commits";
        let commits = session
            .query(sql, row![epoch, lane])
            .await?
            .pop()
            .ok_or(MetaError::Fenced)?
            .get("commits")?;
        Ok(Box::new(Counted {
            session,
            witness: self.witness.clone(),
            epoch,
            lane,
            commits,
            is_change: importance >= Importance::Change,
            _turn,
        }))
    }

    pub(crate) fn epoch_locks(&self) -> EpochLocks {
        let format_level = self.witness.format_level.load(Ordering::Relaxed);
        EpochLocks { dialect: self.database.dialect(), format_level }
    }

    /// Holds the database to this process's memory, and returns whether `epoch` is live.
    pub(crate) async fn look(
        &self,
        session: &mut AnySession,
        epoch: NodeEpoch,
    ) -> Result<bool, MetaError> {
        let sql = "SELECT last_index, (SELECT epoch FROM pico.node_epoch WHERE epoch = $1 AND state = 'live') AS live, lane, commits
                   FROM pico.log_head LEFT JOIN pico.commit_count ON epoch = $1";
        let (seen, mut found, mut is_live) =
            (self.witness.progress(epoch), Found::default(), false);
        for mut row in session.query(sql, row![epoch]).await? {
            found.last = row.get("last_index")?;
            is_live = row.get::<Option<NodeEpoch>>("live")?.is_some();
            found.add(row.get("lane")?, row.get("commits")?);
        }
        self.hold_to(&seen, &found).map(|()| is_live)
    }

    pub(crate) fn hold_to(&self, seen: &Progress, found: &Found) -> Result<(), MetaError> {
        if let Some(lost) = seen.lacking_in(found) {
            let _ = self.witness.loss.set(MetaError::Behind(format!(
                "the metadata database {self} has lost commits: this node saw {lost}"
            )));
        }
        self.witness.check()
    }
}

#[async_trait]
impl Session for Counted {
    async fn run(&mut self, sql: &'static str, rows: Vec<Vec<Value>>) -> Result<Output, MetaError> {
        self.session.run(sql, rows).await
    }

    async fn script(&mut self, sql: &'static str) -> Result<(), MetaError> {
        self.session.script(sql).await
    }

    async fn commit(self: Box<Self>) -> Result<(), MetaError> {
        self.session.commit().await?;
        self.witness.commits.lock().entry(self.epoch).or_default()[self.lane] = self.commits;
        if self.is_change {
            self.witness.changed.lock().entry(self.epoch).or_default()[self.lane] = self.commits;
            self.witness.changes.fetch_add(1, Ordering::Relaxed);
        }
        Ok(())
    }
}

impl fmt::Display for Db {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.database.fmt(formatter)
    }
}
