//! Links: how far a subscription has come in a partition, and where that ends.
//!
//! A link is made when its partition first grows, so a stream that stays idle has none. It is
//! *pending* while its cursor is short of its tail, and pending links go by `turn_ms`, oldest first.

use std::collections::BTreeMap;
use std::ops::Range;

use pico_record::{NodeEpoch, Offset, StreamId, StreamName, Timestamp};
use serde::{Deserialize, Serialize};

use crate::db::store;
use crate::sql::{AnySession, decode, row};
use crate::{MetaError, PartitionId};

/// The offsets that partitions have gained, for each subscription that covers them.
pub type Growth = BTreeMap<(u64, PartitionId), Range<Offset>>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Link {
    pub id: PartitionId,
    pub name: StreamName,
    /// How many its stream has.
    pub partitions: u32,
    /// The offset to read next.
    pub acked: Offset,
    pub tail: Offset,
    /// How often its first unacknowledged record has failed, in a work queue.
    pub failures: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Backlog {
    pub links: u64,
    pub records: u64,
    /// Since when the oldest of those links has had a record waiting.
    pub waiting: Option<Timestamp>,
}

impl Backlog {
    /// Counting stops at this many links.
    pub const LINKS_MAX: u64 = 10_000;
}

store! {
    /// Subscriptions' cursors.
    LinkStore
}

impl LinkStore {
    pub async fn grow_links(
        &self,
        writer: NodeEpoch,
        growth: &Growth,
        now: Timestamp,
    ) -> Result<(), MetaError> {
        let mut session = self.db.write_as(writer).await?;
        grow(&mut *session, growth, now).await?;
        session.commit().await
    }

    /// The cursors that a subscription has in these streams.
    pub async fn cursors(
        &self,
        subscription: u64,
        streams: &[StreamId],
    ) -> Result<BTreeMap<PartitionId, Offset>, MetaError> {
        let sql = "SELECT l.stream_id, l.part, l.acked FROM input(wanted, stream)
                   JOIN pico.link l ON l.subscription = input.wanted AND l.stream_id = input.stream";
        let rows = self
            .db
            .read_bulk(sql, streams.iter().map(|id| row![subscription, id]).collect())
            .await?;
        decode(rows, |row| Ok((PartitionId::read(row)?, row.get("acked")?)))
    }

    pub async fn backlog(&self, subscription: u64) -> Result<Backlog, MetaError> {
        let sql = "SELECT COUNT(*) AS links, CAST(COALESCE(SUM(tail - acked), 0) AS bigint) AS records,
                       MIN(COALESCE(waiting_ms, turn_ms)) AS waiting FROM (
                       SELECT acked, tail, waiting_ms, turn_ms FROM pico.link WHERE subscription = $1 AND acked < tail ORDER BY turn_ms LIMIT $2
                   ) AS pending";
        let row = &mut self.db.read(sql, row![subscription, Backlog::LINKS_MAX]).await?[0];
        Ok(Backlog {
            links: row.get("links")?,
            records: row.get("records")?,
            waiting: row.get("waiting")?,
        })
    }

    /// Deletes a stream's links, unless the command log has gone past `applied`, since a later command may have added the
    /// stream again. Returns whether it has.
    pub async fn unlink(
        &self,
        writer: NodeEpoch,
        subscription: u64,
        name: &StreamName,
        applied: u64,
    ) -> Result<bool, MetaError> {
        let mut session = self.db.write_as(writer).await?;
        // With the links locked, what such a command makes an owner add comes after this transaction.
        let sql = "SELECT stream_id, part FROM pico.link
                   WHERE subscription = $1 AND stream_id = (SELECT id FROM pico.stream WHERE name = $2) ORDER BY part FOR UPDATE";
        let locked: Vec<_> =
            decode(session.query(sql, row![subscription, name]).await?, PartitionId::read)?;
        if session
            .query("SELECT last_index FROM pico.log_head WHERE last_index = $1", row![applied])
            .await?
            .is_empty()
        {
            return Ok(false);
        }
        remove(&mut *session, subscription, locked).await?;
        session.commit().await.map(|()| true)
    }

    /// Every subscription that has a row, whether or not it still exists.
    pub async fn subscriptions_with_rows(&self) -> Result<Vec<u64>, MetaError> {
        let sql = "WITH RECURSIVE linked (number) AS (
                       SELECT MIN(subscription) FROM pico.link
                       UNION ALL SELECT (SELECT MIN(subscription) FROM pico.link WHERE subscription > linked.number)
                       FROM linked WHERE number IS NOT NULL
                   ) SELECT number FROM linked WHERE number IS NOT NULL 
                   UNION SELECT subscription FROM pico.wake UNION SELECT subscription FROM pico.lease";
        decode(self.db.read(sql, row![]).await?, |row| row.get("number"))
    }

    /// Deletes a page of a subscription's rows, and returns whether it may have more.
    pub async fn forget_subscription(
        &self,
        writer: NodeEpoch,
        subscription: u64,
    ) -> Result<bool, MetaError> {
        let mut session = self.db.write_as(writer).await?;
        session.query("DELETE FROM pico.wake WHERE subscription = $1", row![subscription]).await?;
        let sql = "DELETE FROM pico.lease WHERE subscription = $1 AND id <= (
                       SELECT MAX(id) FROM (SELECT id FROM pico.lease WHERE subscription = $1 ORDER BY id LIMIT 2000) AS page
                   ) RETURNING id";
        let had_leases = !session.query(sql, row![subscription]).await?.is_empty();
        let sql = "DELETE FROM pico.link WHERE subscription = $1 AND stream_id <= (
                       SELECT MAX(stream_id) FROM (
                           SELECT stream_id FROM pico.link WHERE subscription = $1 ORDER BY stream_id LIMIT 2000
                       ) AS page
                   ) RETURNING part";
        let has_more = !session.query(sql, row![subscription]).await?.is_empty();
        session.commit().await.map(|()| has_more || had_leases)
    }
}

/// A new link begins where its growth does. One that was pending, or is leased, keeps its turn.
pub(crate) async fn grow(
    session: &mut AnySession,
    growth: &Growth,
    now: Timestamp,
) -> Result<(), MetaError> {
    let sql = "INSERT INTO pico.link AS l (subscription, stream_id, part, acked, tail, turn_ms, generation, waiting_ms)
               SELECT a, b, c, d, e, f, 0, f FROM input(a, b, c, d, e, f)
               WHERE (SELECT 1 FROM pico.head WHERE stream_id = b AND part = c) IS NOT NULL
               ON CONFLICT (subscription, stream_id, part) DO UPDATE SET tail = GREATEST(l.tail, excluded.tail),
                   turn_ms = CASE WHEN l.acked < l.tail THEN l.turn_ms ELSE GREATEST(l.turn_ms, excluded.turn_ms) END,
                   waiting_ms = CASE WHEN l.acked < l.tail THEN l.waiting_ms ELSE excluded.waiting_ms END";
    let values = growth.iter().map(|((subscription, id), offsets)| {
        row![subscription, id.stream, id.partition, offsets.start, offsets.end, now]
    });
    session.bulk(sql, values.collect()).await.map(drop)
}

pub(crate) async fn remove(
    session: &mut AnySession,
    subscription: u64,
    links: Vec<PartitionId>,
) -> Result<(), MetaError> {
    let sql = "DELETE FROM pico.link WHERE (subscription, stream_id, part) IN (SELECT * FROM input(a, b, c))";
    session
        .bulk(sql, links.iter().map(|id| row![subscription, id.stream, id.partition]).collect())
        .await
        .map(drop)
}
