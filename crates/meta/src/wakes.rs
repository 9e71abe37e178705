//! Each subscription's current wake. It changes under its row's lock, together with its links, so
//! any node can take a claim or an acknowledgement.

use std::collections::{BTreeMap, BTreeSet};

use pico_record::{NodeEpoch, Offset, Partition, StreamName, Timestamp};

use crate::db::store;
use crate::sql::{AnySession, Row, decode, row};
use crate::{Link, MetaError, PartitionId};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Wake {
    pub generation: u64,
    /// `None` between wakes.
    pub id: Option<u64>,
    pub holder: Option<String>,
    /// No new wake is made before this. While there is a holder, it is the end of the lease.
    pub due: Timestamp,
    /// Deliveries that have failed in a row.
    pub failures: u32,
    pub last_error: Option<String>,
}

/// A transaction that has one subscription to itself.
pub struct WakeChange {
    session: Box<AnySession>,
    subscription: u64,
    /// Saved at the commit.
    pub wake: Wake,
}

impl Wake {
    fn read(row: &mut Row) -> Result<Self, MetaError> {
        let (generation, id, holder) =
            (row.get::<Option<_>>("generation")?, row.get("id")?, row.get("holder")?);
        let (due, failures, last_error) = (
            row.get::<Option<_>>("due_ms")?,
            row.get::<Option<_>>("failures")?,
            row.get("last_error")?,
        );
        let (generation, failures) = (generation.unwrap_or(0), failures.unwrap_or(0));
        Ok(Self { generation, id, holder, due: due.unwrap_or_default(), failures, last_error })
    }
}

store! {
    /// Subscriptions' wakes.
    WakeStore
}

impl WakeStore {
    /// Each of these subscriptions' wake, and whether it has pending links.
    pub async fn wakes(
        &self,
        subscriptions: &[u64],
    ) -> Result<BTreeMap<u64, (Wake, bool)>, MetaError> {
        let sql = "SELECT input.wanted, w.generation, w.id, w.holder, w.due_ms, w.failures, w.last_error, (
                       SELECT turn_ms FROM pico.link WHERE subscription = input.wanted AND acked < tail ORDER BY turn_ms LIMIT 1
                   ) AS pending FROM input(wanted) LEFT JOIN pico.wake w ON w.subscription = input.wanted";
        let rows = self
            .db
            .read_bulk(sql, subscriptions.iter().map(|number| row![number]).collect())
            .await?;
        decode(rows, |row| {
            Ok((
                row.get("wanted")?,
                (Wake::read(row)?, row.get::<Option<Timestamp>>("pending")?.is_some()),
            ))
        })
    }

    pub async fn change_wake(
        &self,
        writer: NodeEpoch,
        subscription: u64,
    ) -> Result<WakeChange, MetaError> {
        let mut session = self.db.change_as(writer).await?;
        let sql = "INSERT INTO pico.wake AS w (subscription) VALUES ($1)
                   ON CONFLICT (subscription) DO UPDATE SET generation = w.generation
                   RETURNING generation, id, holder, due_ms, failures, last_error";
        let wake = Wake::read(&mut session.query(sql, row![subscription]).await?[0])?;
        Ok(WakeChange { session, subscription, wake })
    }
}

impl WakeChange {
    /// The pending links whose turn it is.
    pub async fn pending(&mut self, limit: usize) -> Result<Vec<Link>, MetaError> {
        let sql = "SELECT stream_id, part, acked, tail,
                       (SELECT name FROM pico.stream WHERE id = l.stream_id AND deleted = 0) AS name,
                       (SELECT partitions FROM pico.stream WHERE id = l.stream_id) AS partitions
                   FROM pico.link l WHERE subscription = $1 AND acked < tail ORDER BY turn_ms LIMIT $2";
        loop {
            let (mut links, mut strays) = (Vec::new(), Vec::new());
            for mut row in self.session.query(sql, row![self.subscription, limit]).await? {
                let (id, acked, tail) =
                    (PartitionId::read(&mut row)?, row.get("acked")?, row.get("tail")?);
                match row.get::<Option<_>>("name")?.zip(row.get("partitions")?) {
                    Some((name, partitions)) => {
                        links.push(Link { id, name, partitions, acked, tail })
                    }
                    // It was linked while its stream was being deleted.
                    None => strays.push(row![id.stream]),
                }
            }
            if strays.is_empty() {
                return Ok(links);
            }
            self.session
                .bulk("DELETE FROM pico.link WHERE stream_id IN (SELECT id FROM input(id))", strays)
                .await?;
        }
    }

    /// Gives links to the current generation and moves their cursors forward. Their turn ends.
    pub async fn advance(
        &mut self,
        cursors: &BTreeMap<PartitionId, Offset>,
        now: Timestamp,
    ) -> Result<(), MetaError> {
        // An upsert, like `links::grow`, so that both take their locks in the order of their input.
        let sql = "INSERT INTO pico.link AS l SELECT a, b, c, d, d, e, f FROM input(a, b, c, d, e, f)
                   WHERE (SELECT 1 FROM pico.link WHERE subscription = a AND stream_id = b AND part = c) IS NOT NULL
                   ON CONFLICT (subscription, stream_id, part) DO UPDATE
                   SET acked = GREATEST(l.acked, excluded.acked), turn_ms = excluded.turn_ms, generation = excluded.generation";
        let (subscription, generation) = (self.subscription, self.wake.generation);
        let values = cursors
            .iter()
            .map(|(id, next)| row![subscription, id.stream, id.partition, next, now, generation]);
        self.session.bulk(sql, values.collect()).await.map(drop)
    }

    /// Those of these partitions that the current generation was given, with their tails.
    pub async fn given(
        &mut self,
        wanted: &BTreeSet<(&StreamName, Partition)>,
    ) -> Result<BTreeMap<(StreamName, Partition), (PartitionId, Offset)>, MetaError> {
        let sql = "SELECT input.name, l.stream_id, l.part, l.tail FROM input(wanted, name, number, current)
                   JOIN pico.link l ON l.subscription = input.wanted AND l.part = input.number
                       AND l.stream_id = (SELECT id FROM pico.stream WHERE name = input.name)
                   WHERE l.generation = input.current";
        let (subscription, generation) = (self.subscription, self.wake.generation);
        let values =
            wanted.iter().map(|(name, partition)| row![subscription, name, partition, generation]);
        decode(self.session.bulk(sql, values.collect()).await?, |row| {
            let (name, id) = (row.get("name")?, PartitionId::read(row)?);
            Ok(((name, id.partition), (id, row.get("tail")?)))
        })
    }

    pub async fn commit(mut self) -> Result<(), MetaError> {
        let Wake { generation, id, holder, due, failures, last_error } = &self.wake;
        let sql = "UPDATE pico.wake SET generation = $2, id = $3, holder = $4, due_ms = $5, failures = $6, last_error = $7
                   WHERE subscription = $1";
        self.session
            .query(sql, row![self.subscription, generation, id, holder, due, failures, last_error])
            .await?;
        self.session.commit().await
    }
}
