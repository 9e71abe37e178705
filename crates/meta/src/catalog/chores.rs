//! Finding the objects that background work is due on, and the steps by which they die.

use pico_record::{NodeEpoch, ObjectId, Timestamp};

use super::objects;
use crate::sql::{Row, decode, row};
use crate::{Meta, MetaError};

/// Whose objects a node looks after: those that it wrote, and perhaps those of epochs that have left.
#[derive(Clone, Copy, Debug)]
pub struct Steward {
    pub epoch: NodeEpoch,
    pub of_departed: bool,
}

/// What may be due on an object. Each kind has an index of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Chore {
    /// It has not yet been part of a round of merging.
    Tier,
    /// It was made by this time, and has not been searched for streams that went quiet.
    Review(Timestamp),
    /// It is mostly dead, and began to die by this time.
    Shrink(Timestamp),
    /// It has held dead bytes since this time.
    Purge(Timestamp),
    /// It died by this time.
    Delete(Timestamp),
}

macro_rules! select_objects {
    ($condition:literal, $order:literal) => {
        concat!(
            "SELECT id FROM pico.object WHERE ",
            $condition,
            " AND (epoch = $1 OR ($2 = 1 AND epoch NOT IN (
                 SELECT epoch FROM pico.node_epoch WHERE state <> 'recovered')))
             ORDER BY ",
            $order,
            " LIMIT $4"
        )
    };
}

impl Meta {
    /// Up to `limit` objects on which a chore is due, oldest first.
    pub async fn objects_for(
        &self,
        steward: Steward,
        chore: Chore,
        limit: usize,
    ) -> Result<Vec<ObjectId>, MetaError> {
        let (sql, time) = match chore {
            Chore::Tier => (
                select_objects!("state = 'live' AND tiered = 0 AND created_ms <= $3", "id"),
                Timestamp::NEVER,
            ),
            Chore::Review(time) => (
                select_objects!(
                    "state = 'live' AND reviewed = 0 AND created_ms <= $3",
                    "created_ms"
                ),
                time,
            ),
            Chore::Shrink(time) => (
                select_objects!(
                    "state = 'live' AND live_bytes * 2 < size_bytes AND garbage_ms <= $3",
                    "garbage_ms"
                ),
                time,
            ),
            Chore::Purge(time) => {
                (select_objects!("state = 'live' AND garbage_ms <= $3", "garbage_ms"), time)
            }
            Chore::Delete(time) => {
                (select_objects!("state = 'dead' AND dead_ms <= $3", "dead_ms"), time)
            }
        };
        decode(
            self.read(sql, row![steward.epoch, steward.of_departed, time, limit]).await?,
            Row::take,
        )
    }

    /// Records that a chore is done. An object that was shrunk or purged needs no record: it dies.
    pub async fn finish_chore(
        &self,
        writer: NodeEpoch,
        chore: Chore,
        objects: &[ObjectId],
    ) -> Result<(), MetaError> {
        let sql = match chore {
            Chore::Tier => {
                "UPDATE pico.object SET tiered = 1 WHERE id IN (SELECT id FROM input(id))"
            }
            Chore::Review(_) => {
                "UPDATE pico.object SET reviewed = 1 WHERE id IN (SELECT id FROM input(id))"
            }
            Chore::Delete(_) => {
                "DELETE FROM pico.object WHERE id IN (SELECT id FROM input(id)) AND state = 'dead'"
            }
            Chore::Shrink(_) | Chore::Purge(_) => return Ok(()),
        };
        self.write(writer, sql, objects.iter().map(|id| row![id]).collect()).await.map(drop)
    }

    /// Takes some notes of released bytes off their queue, and buries the objects that are left with
    /// no extent. Returns whether there were any.
    pub async fn account_for_released(
        &self,
        writer: NodeEpoch,
        now: Timestamp,
    ) -> Result<bool, MetaError> {
        if self.read("SELECT object_id FROM pico.released LIMIT 1", row![]).await?.is_empty() {
            return Ok(false);
        }
        let mut session = self.write_as(writer).await?;
        let sql = "DELETE FROM pico.released WHERE object_id IN (SELECT object_id FROM pico.released LIMIT 1000)
                   RETURNING object_id, size_bytes";
        let sizes = objects::sum_by_object(session.query(sql, row![]).await?)?;
        let sql = "UPDATE pico.object AS o
                   SET live_bytes = GREATEST(0, live_bytes - input.freed), garbage_ms = COALESCE(garbage_ms, input.now)
                   FROM input(id, freed, now) WHERE o.id = input.id";
        session.bulk(sql, sizes.iter().map(|(id, freed)| row![id, freed, now]).collect()).await?;
        objects::bury_unreferenced(&mut *session, &Vec::from_iter(sizes.into_keys()), now).await?;
        session.commit().await.map(|()| true)
    }

    /// Forgets some producers that were last used before `cutoff`. Returns whether there were any.
    pub async fn forget_producers(
        &self,
        writer: NodeEpoch,
        cutoff: Timestamp,
    ) -> Result<bool, MetaError> {
        let sql = "SELECT stream_id, part, id, used_ms FROM pico.producer WHERE used_ms < $1 ORDER BY used_ms LIMIT 1000";
        let stale: Vec<_> =
            self.read(sql, row![cutoff]).await?.into_iter().map(Row::into_values).collect();
        if stale.is_empty() {
            return Ok(false);
        }
        let sql = "DELETE FROM pico.producer WHERE (stream_id, part, id, used_ms) IN (SELECT * FROM input(a, b, c, d))";
        self.write(writer, sql, stale).await.map(|_| true)
    }
}
