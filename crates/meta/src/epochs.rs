//! Node epochs: the fence on the catalog, heartbeats, and how far each WAL is checkpointed.

use pico_record::{NodeEpoch, NodeId, Timestamp, WalPosition};

use crate::MetaError;
use crate::capture::Importance;
use crate::catalog::objects;
use crate::catalog::step::needs_upgrade;
use crate::db::store;
use crate::epoch_lock::EpochLocks;
use crate::progress::LANES;
use crate::sql::{Access, AnySession, decode, row};

/// The newest format level that this version reads and writes.
pub const FORMAT_LEVEL: u32 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EpochState {
    Live,
    /// It can write no more to the catalog, and its WAL awaits replay.
    Fenced,
    /// The catalog has all that its WAL held.
    Recovered,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EpochRow {
    pub epoch: NodeEpoch,
    pub state: EpochState,
    /// Where its WAL is, and the position below which the catalog has everything.
    /// `None` if it never got as far as having one.
    pub wal: Option<(String, WalPosition)>,
    pub ended: Option<Timestamp>,
    /// The newest that its node supports.
    pub format_level: u32,
    /// What it claims its number in the bucket with. `None` if its node makes no claims.
    pub nonce: Option<u64>,
    /// It was fenced by a join and not for silence, so it may have trusted its tails at that moment.
    pub was_replaced: bool,
    /// The stores may lack some of what it saw, since an operator has accepted that or they were restored.
    pub loss_accepted: bool,
    /// It ran before a restore, so the database may lack creates and deletes that its WAL has.
    pub was_restored: bool,
}

/// What SQL users can see of a node. Nodes themselves go by the command log.
#[derive(Clone, Copy, Debug)]
pub struct EpochProfile<'a> {
    pub node: NodeId,
    pub address: &'a str,
    pub admin_address: Option<&'a str>,
    pub kafka_address: Option<&'a str>,
    pub record_max_bytes: usize,
}

/// What a command does to an epoch's row, in the command's own transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EpochChange {
    /// With its nonce.
    Begin(NodeEpoch, u64),
    Fence(NodeEpoch),
    /// Notes that a join, and not its own silence, is what fences an epoch.
    Replaced(NodeEpoch),
    /// Changes nothing, but fails the command if the epoch's count of heartbeats is no longer this.
    StillSilent(NodeEpoch, u64),
    Recovered(NodeEpoch, Timestamp),
}

/// Returns whether the command may go on.
pub(crate) async fn apply(
    session: &mut AnySession,
    locks: EpochLocks,
    change: EpochChange,
) -> Result<bool, MetaError> {
    match change {
        EpochChange::Begin(epoch, nonce) => {
            let sql = "INSERT INTO pico.node_epoch (epoch, state, format_level, nonce) VALUES ($1, 'live', $2, $3)";
            session.query(sql, row![epoch, FORMAT_LEVEL, nonce.cast_signed()]).await?;
            let sql = "INSERT INTO pico.commit_count SELECT a, b, 0 FROM input(a, b)";
            session.bulk(sql, (0..LANES).map(|lane| row![epoch, lane]).collect()).await?;
            session.query("INSERT INTO pico.heartbeat VALUES ($1, 0)", row![epoch]).await?;
        }
        EpochChange::StillSilent(epoch, beats) => {
            let sql = "SELECT epoch FROM pico.heartbeat WHERE epoch = $1 AND beats = $2 FOR UPDATE";
            return Ok(!session.query(sql, row![epoch, beats]).await?.is_empty());
        }
        EpochChange::Fence(epoch) => {
            locks.interrupt(session, epoch).await?;
            end(session, locks, epoch, "fenced", None).await?;
        }
        EpochChange::Replaced(epoch) => {
            session
                .query("UPDATE pico.node_epoch SET replaced = 1 WHERE epoch = $1", row![epoch])
                .await?;
        }
        EpochChange::Recovered(epoch, now) => {
            end(session, locks, epoch, "recovered", Some(now)).await?;
            let sql = "SELECT id FROM pico.object WHERE state = 'pending' AND epoch = $1";
            let abandoned: Vec<_> =
                decode(session.query(sql, row![epoch]).await?, |row| row.get("id"))?;
            objects::publish(session, &abandoned, now).await?;
            objects::expect_late(session, &abandoned, now).await?;
        }
    }
    Ok(true)
}

async fn end(
    session: &mut AnySession,
    locks: EpochLocks,
    epoch: NodeEpoch,
    state: &str,
    ended: Option<Timestamp>,
) -> Result<(), MetaError> {
    locks.take(session, epoch).await?;
    let sql = "UPDATE pico.node_epoch SET state = $2, ended_ms = $3 WHERE epoch = $1";
    session.query(sql, row![epoch, state, ended]).await?;
    session.query("DELETE FROM pico.heartbeat WHERE epoch = $1", row![epoch]).await.map(drop)
}

store! {
    /// Node epochs, their heartbeats and their WALs' positions.
    EpochStore
}

impl EpochStore {
    /// Fails below format level 2, with a message that begins with `refusal`.
    pub async fn check_level_2(&self, format_level: u32, refusal: &str) -> Result<(), MetaError> {
        match format_level {
            2.. => Ok(()),
            _ => Err(needs_upgrade(
                &mut *self.db.database.begin(crate::sql::Access::Read).await?,
                refusal,
            )
            .await?),
        }
    }

    /// Counts a heartbeat, unless the epoch is fenced.
    pub async fn beat(&self, epoch: NodeEpoch) -> Result<(), MetaError> {
        let sql = "UPDATE pico.heartbeat SET beats = beats + 1 WHERE epoch = $1 RETURNING epoch";
        let counted =
            self.db.database.begin(Access::Heartbeat).await?.query(sql, row![epoch]).await?;
        if counted.is_empty() { Err(MetaError::Fenced) } else { Ok(()) }
    }

    /// Records that an epoch's WAL exists. Nothing is written to the WAL before this.
    pub async fn open_wal(&self, epoch: NodeEpoch, location: &str) -> Result<(), MetaError> {
        let sql = "UPDATE pico.node_epoch SET wal = $2, wal_position = 0 WHERE epoch = $1 AND wal IS NULL";
        self.db.write(epoch, sql, vec![row![epoch, location]]).await.map(drop)
    }

    pub async fn describe_epoch(
        &self,
        epoch: NodeEpoch,
        profile: EpochProfile<'_>,
    ) -> Result<(), MetaError> {
        let sql = "UPDATE pico.node_epoch
                   SET node_id = $2, address = $3, admin_address = $4, kafka_address = $5, record_max_bytes = $6
                   WHERE epoch = $1";
        let EpochProfile { node, address, admin_address, kafka_address, record_max_bytes } =
            profile;
        let values = row![epoch, node, address, admin_address, kafka_address, record_max_bytes];
        self.db.write(epoch, sql, vec![values]).await.map(drop)
    }

    /// Records that the catalog has all of `subject`'s WAL below `position`. The subject is the
    /// writer itself, or a fenced epoch that it is recovering.
    pub async fn commit_wal_position(
        &self,
        writer: NodeEpoch,
        subject: NodeEpoch,
        position: WalPosition,
    ) -> Result<(), MetaError> {
        let sql = "UPDATE pico.node_epoch SET wal_position = GREATEST(wal_position, $2)
                   WHERE epoch = $1 AND state = $3 RETURNING epoch";
        let state = if writer == subject { "live" } else { "fenced" };
        match self.db.write(writer, sql, vec![row![subject, position, state]]).await?.is_empty() {
            true => Err(MetaError::Conflict(format!("epoch {subject} is no longer {state}"))),
            false => Ok(()),
        }
    }

    /// Every epoch that is not yet forgotten, oldest first.
    pub async fn epochs(&self) -> Result<Vec<EpochRow>, MetaError> {
        let sql =
            "SELECT epoch, state, wal, wal_position, ended_ms, format_level, nonce, replaced, loss_accepted, restored
             FROM pico.node_epoch ORDER BY epoch";
        decode(self.db.read(sql, row![]).await?, |row| {
            let epoch = row.get("epoch")?;
            let state = match row.get::<String>("state")?.as_str() {
                "live" => EpochState::Live,
                "fenced" => EpochState::Fenced,
                "recovered" => EpochState::Recovered,
                other => return Err(MetaError::Corrupt(format!("epoch {epoch} is {other:?}"))),
            };
            let wal = row.get::<Option<_>>("wal")?.zip(row.get::<Option<_>>("wal_position")?);
            Ok(EpochRow {
                epoch,
                state,
                wal,
                ended: row.get("ended_ms")?,
                format_level: row.get::<Option<_>>("format_level")?.unwrap_or(1),
                nonce: row.get::<Option<i64>>("nonce")?.map(i64::cast_unsigned),
                was_replaced: row.get("replaced")?,
                loss_accepted: row.get("loss_accepted")?,
                was_restored: row.get("restored")?,
            })
        })
    }

    /// One epoch's row, unless it is forgotten.
    pub async fn epoch(&self, epoch: NodeEpoch) -> Result<Option<EpochRow>, MetaError> {
        Ok(self.epochs().await?.into_iter().find(|row| row.epoch == epoch))
    }

    /// Drops the row of a recovered epoch whose WAL is freed.
    pub async fn forget_epoch(&self, writer: NodeEpoch, epoch: NodeEpoch) -> Result<(), MetaError> {
        let mut session = self.db.begin_counted(writer, Importance::Bookkeeping).await?;
        let sql = "DELETE FROM pico.node_epoch WHERE epoch = $1 AND state = 'recovered'";
        session.query(sql, row![epoch]).await?;
        let sql =
            "DELETE FROM pico.commit_count WHERE epoch NOT IN (SELECT epoch FROM pico.node_epoch)";
        session.query(sql, row![]).await?;
        session.commit().await
    }

    /// Gives a fenced row to an epoch that only the bucket remembers. With no nonce it matches no claim,
    /// so the loss stays in plain sight until [`accept_loss`](Self::accept_loss).
    pub async fn adopt_epoch(&self, epoch: NodeEpoch, wal: Option<&str>) -> Result<(), MetaError> {
        let sql = "INSERT INTO pico.node_epoch (epoch, state, wal, wal_position) VALUES ($1, 'fenced', $2, 0)
                   ON CONFLICT DO NOTHING";
        let mut session = self.db.capturing(Importance::Change).await?;
        session.query(sql, row![epoch, wal]).await?;
        session.commit().await
    }

    /// Forgets where a fenced epoch's WAL was, so that nothing deletes it if it turns up again.
    pub async fn give_up_wal(&self, writer: NodeEpoch, epoch: NodeEpoch) -> Result<(), MetaError> {
        let sql = "UPDATE pico.node_epoch SET wal = NULL WHERE epoch = $1 AND state = 'fenced'";
        self.db.write(writer, sql, vec![row![epoch]]).await.map(drop)
    }

    /// Records that nothing more is to be expected of these epochs, which are not live.
    pub async fn accept_loss(
        &self,
        writer: NodeEpoch,
        epochs: &[NodeEpoch],
        now: Timestamp,
    ) -> Result<(), MetaError> {
        let sql = "UPDATE pico.node_epoch AS e
                   SET loss_accepted = 1, state = 'recovered', ended_ms = COALESCE(ended_ms, input.now)
                   FROM input(epoch, now) WHERE e.epoch = input.epoch AND state <> 'live'";
        self.db
            .write(writer, sql, epochs.iter().map(|epoch| row![epoch, now]).collect())
            .await
            .map(drop)
    }
}
