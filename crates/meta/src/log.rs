//! The command log: a dense sequence of opaque commands, appended by compare-and-set.
//!
//! The compare is on a one-row head, not on the commands' key. A key alone would let a writer that
//! was paused refill an index that has since been truncated.

use std::sync::atomic::Ordering;

use pico_record::NodeEpoch;
use pico_record::codec::checksum;

use crate::capture::Importance;
use crate::db::store;
use crate::progress::{Found, LogIndex, SeenCommand};
use crate::sql::{decode, row};
use crate::{EpochChange, MetaError, epochs};

store! {
    /// The command log and its snapshots.
    LogStore
}

impl LogStore {
    /// Appends a command if the log ends at `last`, and makes its changes to node epochs with it.
    pub async fn append_command(
        &self,
        last: LogIndex,
        body: &str,
        changes: &[EpochChange],
    ) -> Result<bool, MetaError> {
        self.append(last, body, changes, Importance::Change).await
    }

    /// Likewise, for a command that takes a stream's name out of the state.
    pub async fn append_removal(&self, last: LogIndex, body: &str) -> Result<bool, MetaError> {
        self.append(last, body, &[], Importance::Removal).await
    }

    async fn append(
        &self,
        last: LogIndex,
        body: &str,
        changes: &[EpochChange],
        importance: Importance,
    ) -> Result<bool, MetaError> {
        self.db.witness.check()?;
        let mut session = self.db.capturing(importance).await?;
        // The body goes first: a node that is cut off half way through sending it then holds no lock.
        let insert =
            "INSERT INTO pico.command VALUES ($1, $2) ON CONFLICT DO NOTHING RETURNING log_index";
        let advance =
            "UPDATE pico.log_head SET last_index = $2 WHERE last_index = $1 RETURNING last_index";
        if session.query(insert, row![last.next(), body]).await?.is_empty()
            || session.query(advance, row![last, last.next()]).await?.is_empty()
        {
            return Ok(false);
        }
        for change in changes {
            if !epochs::apply(&mut *session, self.db.epoch_locks(), *change).await? {
                return Ok(false);
            }
        }
        session.commit().await.map(|()| true)
    }

    /// Up to `limit` commands that follow `after`.
    pub async fn commands(
        &self,
        after: LogIndex,
        limit: usize,
    ) -> Result<Vec<(LogIndex, String)>, MetaError> {
        // The command at `after` is read again, to see that the log has not gone back or been rewritten.
        let sql = "SELECT log_index, body FROM pico.command WHERE log_index >= $1 ORDER BY log_index LIMIT $2";
        let seen = self.db.witness.progress(NodeEpoch::default());
        let rows = self.db.read(sql, row![after, limit + 1]).await?;
        let mut commands: Vec<(LogIndex, String)> =
            decode(rows, |row| Ok((row.get("log_index")?, row.get("body")?)))?;
        let see = |(index, body): &(LogIndex, String)| SeenCommand::new(*index, body);
        let newest = commands.last().map(see);
        let may_go_on = commands.len() > limit || after > seen.command.index;
        let found = Found {
            last: if may_go_on { LogIndex(u64::MAX) } else { newest.unwrap_or_default().index },
            command: commands.iter().find(|(index, _)| *index == seen.command.index).map(see),
            commits: None,
        };
        self.db.hold_to(&seen, &found)?;
        self.db.witness.saw(newest.unwrap_or_default());
        commands.retain(|(index, _)| *index > after);
        commands.truncate(limit);
        Ok(commands)
    }

    /// Notes the format level to which the commands so far have brought the cluster.
    pub fn note_format_level(&self, level: u32) {
        self.db.witness.format_level.fetch_max(level, Ordering::Relaxed);
    }

    /// Saves the state that the commands up to `index` make, and drops those before `index`. That one
    /// stays, so a reader who is behind always finds a command, and sees the gap before it.
    pub async fn save_snapshot(
        &self,
        writer: NodeEpoch,
        index: LogIndex,
        body: &str,
    ) -> Result<(), MetaError> {
        let mut session = self.db.write_as(writer).await?;
        let sql = "INSERT INTO pico.snapshot VALUES ($1, $2, $3) ON CONFLICT DO NOTHING";
        session.query(sql, row![index, body, checksum(body.as_bytes())]).await?;
        session.query("DELETE FROM pico.snapshot WHERE log_index < $1", row![index]).await?;
        session.query("DELETE FROM pico.command WHERE log_index < $1", row![index]).await?;
        session.commit().await
    }

    /// The newest snapshot.
    pub async fn snapshot(&self) -> Result<Option<String>, MetaError> {
        let sql =
            "SELECT log_index, body, checksum FROM pico.snapshot ORDER BY log_index DESC LIMIT 1";
        let Some(mut row) = self.db.read(sql, row![]).await?.pop() else { return Ok(None) };
        let (index, body, sum): (u64, String, u32) =
            (row.get("log_index")?, row.get("body")?, row.get("checksum")?);
        match checksum(body.as_bytes()) == sum {
            true => Ok(Some(body)),
            false => Err(MetaError::Corrupt(format!(
                "the snapshot at command {index} fails its checksum"
            ))),
        }
    }

    /// The index of the newest snapshot, or 0.
    pub async fn snapshot_index(&self) -> Result<LogIndex, MetaError> {
        self.db
            .read("SELECT COALESCE(MAX(log_index), 0) AS log_index FROM pico.snapshot", row![])
            .await?[0]
            .get("log_index")
    }
}
