//! On Postgres, the locks that keep an epoch's fence from overtaking its transactions.
//!
//! Each transaction locks the row of its lane in `commit_count`, and the fence locks them all. A lane has one transaction
//! at a time, so the fence waits for few, and only a role that may write the table can get in the way.
//!
//! Nodes of format level 1 know only an advisory lock, which any role can take. So that is taken too, until they are gone.

use pico_record::NodeEpoch;

use crate::MetaError;
use crate::sql::{AnySession, Dialect, Value, row};

/// A statement, and the one that goes before it below format level 2. In both, `$1` is the epoch.
struct Locking {
    rows: &'static str,
    advisory: &'static str,
}

const SHARE: Locking = Locking {
    rows: "SELECT lane FROM pico.commit_count WHERE epoch = $1 AND lane = $2 FOR UPDATE",
    advisory: "SELECT $1 FROM pg_advisory_xact_lock_shared(1885954927, CAST($1 AS integer))",
};

const TAKE: Locking = Locking {
    rows: "SELECT lane FROM pico.commit_count WHERE epoch = $1 ORDER BY lane FOR UPDATE",
    advisory: "SELECT $1 FROM pg_advisory_xact_lock(1885954927, CAST($1 AS integer))",
};

const INTERRUPT: Locking = Locking {
    // The `xmax` of a locked row is the transaction that has it.
    rows: "SELECT $1 FROM pg_stat_activity
           WHERE CASE WHEN backend_xid = ANY (ARRAY(SELECT xmax FROM pico.commit_count WHERE epoch = $1))
                           AND usename = session_user AND pid <> pg_backend_pid()
                      THEN pg_terminate_backend(pid) END",
    advisory: "SELECT $1 FROM pg_locks l JOIN pg_stat_activity a USING (pid)
               WHERE CASE WHEN locktype = 'advisory' AND classid = 1885954927 AND objid = CAST($1 AS oid) AND objsubid = 2
                               AND datname = current_database() AND usename = session_user AND pid <> pg_backend_pid()
                          THEN pg_terminate_backend(pid) END",
};

/// Which locks to take follows from these.
#[derive(Clone, Copy)]
pub(crate) struct EpochLocks {
    pub(crate) dialect: Dialect,
    pub(crate) format_level: u32,
}

impl EpochLocks {
    /// Holds off the fence of `epoch` until the transaction in one of its lanes ends.
    pub(crate) async fn share(
        self,
        session: &mut AnySession,
        epoch: NodeEpoch,
        lane: usize,
    ) -> Result<(), MetaError> {
        self.run(session, SHARE, row![epoch, lane]).await
    }

    /// Waits for the transactions of `epoch`, and holds off any more.
    pub(crate) async fn take(
        self,
        session: &mut AnySession,
        epoch: NodeEpoch,
    ) -> Result<(), MetaError> {
        self.run(session, TAKE, row![epoch]).await
    }

    /// Ends the transactions of `epoch`. Only for speed: a node that was paused in mid-statement is beyond the reach of time-outs.
    pub(crate) async fn interrupt(
        self,
        session: &mut AnySession,
        epoch: NodeEpoch,
    ) -> Result<(), MetaError> {
        self.run(session, INTERRUPT, row![epoch]).await
    }

    async fn run(
        self,
        session: &mut AnySession,
        locking: Locking,
        values: Vec<Value>,
    ) -> Result<(), MetaError> {
        // In SQLite, a transaction has the whole database to itself.
        if self.dialect == Dialect::Sqlite {
            return Ok(());
        }
        if self.format_level < 2 {
            session.query(locking.advisory, values[..1].to_vec()).await?;
        }
        session.query(locking.rows, values).await.map(drop)
    }
}
