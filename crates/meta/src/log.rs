//! The command log: a dense sequence of opaque commands, appended by compare-and-set.
//!
//! The compare is on a one-row head, not on the commands' key. A key alone would let a writer that
//! was paused refill an index that has since been truncated.

use crate::sql::{Access, decode, row};
use crate::{EpochChange, Meta, MetaError, epochs};

/// The place of a command in the log, counted from 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct LogIndex(pub u64);

impl LogIndex {
    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

impl Meta {
    /// Appends a command if the log ends at `last`, and makes its changes to node epochs with it.
    pub async fn append_command(
        &self,
        last: LogIndex,
        body: &str,
        changes: &[EpochChange],
    ) -> Result<bool, MetaError> {
        let mut session = self.database.begin(Access::Write).await?;
        let advance =
            "UPDATE pico.log_head SET last_index = $2 WHERE last_index = $1 RETURNING last_index";
        if session.query(advance, row![last, last.next()]).await?.is_empty() {
            return Ok(false);
        }
        session.query("INSERT INTO pico.command VALUES ($1, $2)", row![last.next(), body]).await?;
        for change in changes {
            epochs::apply(&mut *session, self.database.dialect(), *change).await?;
        }
        session.commit().await.map(|()| true)
    }

    /// Up to `limit` commands that follow `after`.
    pub async fn commands(
        &self,
        after: LogIndex,
        limit: usize,
    ) -> Result<Vec<(LogIndex, String)>, MetaError> {
        let sql = "SELECT log_index, body FROM pico.command WHERE log_index > $1 ORDER BY log_index LIMIT $2";
        decode(self.read(sql, row![after, limit]).await?, |row| Ok((row.take()?, row.take()?)))
    }
}
