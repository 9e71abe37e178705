//! Remembers what the database has confirmed to this process, and holds it to that.
//!
//! Each check takes its copy of that memory before it sends its statement, so a commit that ends
//! meanwhile cannot make the database look behind. Once it is found behind, every write fails.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use async_trait::async_trait;
use futures_util::future::select_all;
use parking_lot::Mutex;
use pico_record::NodeEpoch;
use tokio::sync::{OwnedMutexGuard, SetOnce};

use crate::epochs::SHARE_EPOCH;
use crate::progress::{Found, LANES, SeenCommand};
use crate::sql::{Access, AnySession, Dialect, Session, Value, row};
use crate::{LogIndex, Meta, MetaError, Progress};

#[derive(Default)]
pub(crate) struct Witness {
    command: Mutex<SeenCommand>,
    commits: Mutex<BTreeMap<NodeEpoch, [u64; LANES]>>,
    /// Each is held for as long as a transaction is open in it.
    lanes: [Arc<tokio::sync::Mutex<()>>; LANES],
    loss: SetOnce<MetaError>,
    /// How many commits were made for clients, as against upkeep.
    changes: AtomicU64,
}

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

impl Witness {
    pub(crate) fn saw(&self, command: SeenCommand) {
        let mut newest = self.command.lock();
        *newest = command.max(*newest);
    }

    pub(crate) fn check(&self) -> Result<(), MetaError> {
        self.loss.get().cloned().map_or(Ok(()), Err)
    }
}

impl Meta {
    /// All that this process knows the database to have committed, of the command log and by `epoch`.
    pub fn progress(&self, epoch: NodeEpoch) -> Progress {
        let commits = self.witness.commits.lock().get(&epoch).copied().unwrap_or_default();
        Progress { command: *self.witness.command.lock(), commits }
    }

    /// A number that rises with each command, and with each commit that a client was told of. It stands
    /// still on an idle cluster, whatever upkeep writes.
    pub fn changes(&self) -> u64 {
        self.witness.changes.load(Ordering::Relaxed) + self.witness.command.lock().index.0
    }

    /// Resolves when this process has found that the database has lost commits.
    pub async fn found_behind(&self) -> MetaError {
        self.witness.loss.wait().await.clone()
    }

    /// Fails with [`MetaError::Behind`] unless the database has all that `epoch` is known to have seen.
    /// The knowledge is not this process's own, so other calls go on working.
    pub async fn check_progress(&self, epoch: NodeEpoch, seen: &Progress) -> Result<(), MetaError> {
        let sql =
            "SELECT last_index, (SELECT body FROM pico.command WHERE log_index = $2), lane, commits
                   FROM pico.log_head LEFT JOIN pico.commit_count ON epoch = $1";
        let (mut found, index) = (Found::default(), seen.command.index);
        for mut row in self.read(sql, row![epoch, index]).await? {
            found.last = row.take()?;
            found.command =
                row.take::<Option<String>>()?.map(|body| SeenCommand::new(index, &body));
            found.add(row.take()?, row.take()?);
        }
        seen.lacking_in(&found)
            .map_or(Ok(()), |lost| Err(MetaError::Behind(format!("the metadata database {self} has lost commits, or is a copy of one that has moved on: epoch {epoch} saw {lost}"))))
    }

    /// Fails unless the database still has all that this process has seen, under any of its epochs.
    pub async fn check_own_progress(&self) -> Result<(), MetaError> {
        let epochs = Vec::from_iter(self.witness.commits.lock().keys().copied());
        for epoch in epochs {
            self.check_progress(epoch, &self.progress(epoch)).await?;
        }
        self.witness.check()
    }

    /// Fails unless what was read before this call came from a database that has lost none of `epoch`'s
    /// commits. A node that served a head from such a database would use offsets again.
    pub async fn confirm_reads(&self, epoch: NodeEpoch) -> Result<(), MetaError> {
        self.look(&mut *self.database.begin(Access::Read).await?, epoch).await.map(drop)
    }

    /// Like [`confirm_reads`](Self::confirm_reads), and makes `epoch` a witness to all that it has read:
    /// whatever loses another node's commit before this one loses this one too.
    pub async fn vouch_for_reads(&self, epoch: NodeEpoch) -> Result<(), MetaError> {
        self.write_as(epoch).await?.commit().await
    }

    /// Begins a transaction that the fence of `epoch` cannot overtake, on a database that has all of
    /// that epoch's earlier ones.
    pub(crate) async fn write_as(&self, epoch: NodeEpoch) -> Result<Box<AnySession>, MetaError> {
        self.begin_counted(epoch, false).await
    }

    /// Like [`write_as`](Self::write_as), for one of the [`changes`](Self::changes) that clients ask for.
    pub(crate) async fn change_as(&self, epoch: NodeEpoch) -> Result<Box<AnySession>, MetaError> {
        self.begin_counted(epoch, true).await
    }

    async fn begin_counted(
        &self,
        epoch: NodeEpoch,
        is_change: bool,
    ) -> Result<Box<AnySession>, MetaError> {
        let free = self.witness.lanes.iter().map(|lane| Box::pin(lane.clone().lock_owned()));
        let (_turn, lane, _) = select_all(free).await;
        let mut session = self.database.begin(Access::Write).await?;
        if self.database.dialect() == Dialect::Postgres {
            session.query(SHARE_EPOCH, row![epoch]).await?;
        }
        if !self.look(&mut *session, epoch).await? {
            return Err(MetaError::Fenced);
        }
        let sql = "UPDATE pico.commit_count SET commits = commits + 1 WHERE epoch = $1 AND lane = $2 RETURNING commits";
        let commits =
            session.query(sql, row![epoch, lane]).await?.pop().ok_or(MetaError::Fenced)?.take()?;
        Ok(Box::new(Counted {
            session,
            witness: self.witness.clone(),
            epoch,
            lane,
            commits,
            is_change,
            _turn,
        }))
    }

    /// Holds the database to this process's memory, and returns whether `epoch` is live.
    async fn look(&self, session: &mut AnySession, epoch: NodeEpoch) -> Result<bool, MetaError> {
        let sql = "SELECT last_index, (SELECT epoch FROM pico.node_epoch WHERE epoch = $1 AND state = 'live'), lane, commits
                   FROM pico.log_head LEFT JOIN pico.commit_count ON epoch = $1";
        let (seen, mut found, mut is_live) = (self.progress(epoch), Found::default(), false);
        for mut row in session.query(sql, row![epoch]).await? {
            found.last = row.take()?;
            is_live = row.take::<Option<NodeEpoch>>()?.is_some();
            found.add(row.take()?, row.take()?);
        }
        self.hold_to(&seen, &found).map(|()| is_live)
    }

    /// Where the command log ends, and each live epoch's count of heartbeats. It is also the check that
    /// finds a loss while `epoch` has nothing to write.
    pub async fn pulse(
        &self,
        epoch: NodeEpoch,
    ) -> Result<(LogIndex, BTreeMap<NodeEpoch, u64>), MetaError> {
        let sql = "SELECT last_index, h.epoch, beats, lane, commits FROM pico.log_head
                   LEFT JOIN pico.heartbeat h ON true LEFT JOIN pico.commit_count c ON c.epoch = $1 AND h.epoch = $1";
        let (seen, mut found, mut beats) =
            (self.progress(epoch), Found::default(), BTreeMap::new());
        for mut row in self.read(sql, row![epoch]).await? {
            found.last = row.take()?;
            beats.extend(row.take::<Option<NodeEpoch>>()?.zip(row.take::<Option<u64>>()?));
            found.add(row.take()?, row.take()?);
        }
        self.hold_to(&seen, &found).map(|()| (found.last, beats))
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
    async fn run(
        &mut self,
        sql: &'static str,
        rows: Vec<Vec<Value>>,
    ) -> Result<Vec<Vec<Value>>, MetaError> {
        self.session.run(sql, rows).await
    }

    async fn script(&mut self, sql: &'static str) -> Result<(), MetaError> {
        self.session.script(sql).await
    }

    async fn commit(self: Box<Self>) -> Result<(), MetaError> {
        self.session.commit().await?;
        self.witness.commits.lock().entry(self.epoch).or_default()[self.lane] = self.commits;
        self.witness.changes.fetch_add(self.is_change.into(), Ordering::Relaxed);
        Ok(())
    }
}
