//! The outbox, on Postgres: the rows that `pico.append` leaves for the nodes.
//!
//! Transactions commit in another order than that of their ids, and only a committed one's rows can
//! be seen. So each is given a *turn* once it has been seen, under a lock. Turns appear in order,
//! and with the rows' own ids they put all rows in one order that every node agrees on. Transactions
//! that are seen together go by their last rows, so one that waited for another's lock comes after it.

use std::collections::BTreeSet;

use bytes::Bytes;
use pico_record::{ContentType, Malformed, NodeEpoch, Partition, StreamId};
use serde::{Deserialize, Serialize};

use crate::MetaError;
use crate::db::store;
use crate::sql::{Access, AnySession, Dialect, FromValue, Row, ToValue, Value, decode, row};

/// How many rows or transactions one statement takes on.
const PAGE: usize = 5000;
/// How many are put in order at once. Those of a longer backlog go by their own ids.
const BACKLOG_MAX: usize = 2_000_000;
/// These tables go from empty to large and back faster than their statistics can follow, so
/// Postgres may think it cheap to sort a whole one.
const BY_INDEX: &str = "SELECT set_config('enable_sort', 'off', true)";

/// A row's place in the order of all rows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Mark {
    pub turn: u64,
    pub row: u64,
}

/// A transaction's id.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Xid(u64);

/// Which transactions a node has yet to look at: those from an id on, and those that were still open
/// when it last looked. It never looks again where it has been, however many dead rows lie there.
#[derive(Clone, Debug, Default)]
pub struct Unseen {
    from: u64,
    open: Vec<u64>,
}

/// A row, without its record.
#[derive(Clone, Copy, Debug)]
pub struct Pending {
    pub mark: Mark,
    pub xid: Xid,
    pub size_bytes: u64,
    /// Whether its transaction has called `pico.all_or_none`.
    pub is_atomic: bool,
}

#[derive(Clone, Debug)]
pub struct OutboxRow {
    pub row: u64,
    /// The stream that its caller saw, if there was one.
    pub stream: Option<StreamId>,
    /// What to create the stream with, if it was missing and its caller asked for that.
    pub content_type: Option<ContentType>,
    pub key: Option<Bytes>,
    /// A JSON object.
    pub headers: Option<String>,
    pub body: Option<Bytes>,
}

store! {
    /// The rows that `pico.append` leaves, on Postgres.
    OutboxStore
}

impl OutboxStore {
    /// Only Postgres has an outbox.
    pub fn exists(&self) -> bool {
        self.db.database.dialect() == Dialect::Postgres
    }

    /// Gives their turns to some transactions that have committed rows since `unseen` last moved.
    /// Returns whether there were any, and whether there may be more.
    pub async fn take_turns(
        &self,
        writer: NodeEpoch,
        unseen: &mut Unseen,
    ) -> Result<(bool, bool), MetaError> {
        let (mut fresh, mut next, mut has_more) = (Vec::new(), unseen.clone(), true);
        while has_more && fresh.len() < BACKLOG_MAX {
            has_more = self.find_transactions(&mut next, &mut fresh).await?;
        }
        fresh.sort_unstable_by_key(|&[_, last_row]| last_row);
        fresh.dedup();
        for page in fresh.chunks(PAGE) {
            let mut session = self.db.write_as(writer).await?;
            session.query("SELECT id FROM pico.outbox_lock FOR UPDATE", row![]).await?;
            // The lock keeps other nodes from inserting, and `ON CONFLICT` would double the cost.
            let sql = "INSERT INTO pico.outbox_turn (xid) SELECT xid FROM input(xid)
                       WHERE (SELECT turn FROM pico.outbox_turn WHERE xid = input.xid) IS NULL";
            session.bulk(sql, page.iter().map(|[xid, _]| row![xid]).collect()).await?;
            session.commit().await?;
        }
        *unseen = next;
        Ok((!fresh.is_empty(), has_more))
    }

    /// Adds the transactions of a page of rows to `found`, each with its last row's id. Returns whether
    /// the page was full. If not, all that have committed by now have been found.
    async fn find_transactions(
        &self,
        unseen: &mut Unseen,
        found: &mut Vec<[u64; 2]>,
    ) -> Result<bool, MetaError> {
        // A full page may end inside a transaction. Its last row is looked up, and the rest of it skipped.
        let sql = "WITH page AS (SELECT xid, id FROM pico.outbox WHERE xid >= $1 ORDER BY xid, id LIMIT $3),
                       cut AS (SELECT (SELECT max(xid) FROM page HAVING count(*) = $3) AS xid)
                   SELECT pg_current_snapshot()::text AS snapshot, cut.xid AS cut,
                       array_to_string(ARRAY(
                           SELECT xid || ':' || max(id) FROM page WHERE xid IS DISTINCT FROM cut.xid GROUP BY xid
                           UNION ALL (SELECT xid || ':' || id FROM pico.outbox WHERE xid = cut.xid ORDER BY id DESC LIMIT 1)
                       ), ',') AS later,
                       array_to_string(ARRAY(
                           SELECT (SELECT xid || ':' || id FROM pico.outbox WHERE xid = was_open::bigint ORDER BY id DESC LIMIT 1)
                           FROM unnest(string_to_array($2, ',')) AS was_open
                           WHERE pg_visible_in_snapshot(was_open::xid8, pg_current_snapshot())
                       ), ',') AS ended
                   FROM cut";
        let open = Vec::from_iter(unseen.open.iter().map(u64::to_string)).join(",");
        let answer = &mut self.db.read(sql, row![unseen.from, open, PAGE]).await?[0];
        let cut: Option<u64> = answer.get("cut")?;
        let mut numbers = |column| {
            let text: String = answer.get(column)?;
            let numbers =
                text.split([':', ',']).filter(|number| !number.is_empty()).map(str::parse);
            numbers
                .collect::<Result<Vec<u64>, _>>()
                .map_err(|error| MetaError::from(Malformed::new(error.to_string())))
        };
        let (snapshot, later, ended) = (numbers("snapshot")?, numbers("later")?, numbers("ended")?);
        let [_, end, open @ ..] = &snapshot[..] else {
            return Err(Malformed::new("a snapshot is cut short").into());
        };
        let (later, ended) = (later.as_chunks::<2>().0, ended.as_chunks().0);
        let from = cut.map_or(*end, |xid| xid + 1);
        *unseen = Unseen { from, open: open.iter().copied().filter(|&xid| xid < from).collect() };
        found.extend(later.iter().chain(ended));
        Ok(cut.is_some())
    }

    async fn by_index(&self, writer: NodeEpoch) -> Result<Box<AnySession>, MetaError> {
        let mut session = self.db.write_as(writer).await?;
        session.query(BY_INDEX, row![]).await.map(|_| session)
    }

    /// Up to `limit` rows after `after`, in order, each with its stream's name and its partition.
    pub async fn pending_rows(
        &self,
        reader: NodeEpoch,
        after: Mark,
        limit: usize,
    ) -> Result<Vec<(String, Partition, Pending)>, MetaError> {
        let sql = "SELECT o.stream, o.part, t.turn, o.id, t.xid, o.size_bytes,
                       (SELECT xid FROM pico.outbox_atomic WHERE xid = t.xid) AS atomic
                   FROM pico.outbox_turn t, LATERAL (
                       SELECT id, stream, part, coalesce(octet_length(body), 0)::bigint + coalesce(octet_length(key), 0)
                                                    + coalesce(octet_length(headers), 0) AS size_bytes
                       FROM pico.outbox WHERE xid = t.xid AND id > CASE WHEN t.turn = $1 THEN $2 ELSE 0 END
                       ORDER BY id LIMIT $3
                   ) o WHERE t.turn >= $1 ORDER BY t.turn, o.id LIMIT $3";
        let mut session = self.by_index(reader).await?;
        let rows = session.query(sql, row![after.turn, after.row, limit]).await?;
        session.commit().await?;
        decode(rows, |row| {
            let (name, partition, mark) = (
                row.get("stream")?,
                row.get("part")?,
                Mark { turn: row.get("turn")?, row: row.get("id")? },
            );
            Ok((
                name,
                partition,
                Pending {
                    mark,
                    xid: Xid(row.get("xid")?),
                    size_bytes: row.get("size_bytes")?,
                    is_atomic: row.get::<Option<u64>>("atomic")?.is_some(),
                },
            ))
        })
    }

    /// Whether an earlier transaction still has a row for some partition of this row's transaction. `None` if the row
    /// has gone.
    pub async fn is_behind_others(
        &self,
        reader: NodeEpoch,
        row: Pending,
    ) -> Result<Option<bool>, MetaError> {
        // `IS TRUE` makes the partitions a hash table, where a join would compare each row with each.
        let sql = "SELECT (
                       SELECT t.turn FROM pico.outbox_turn t, LATERAL (
                           SELECT 1 FROM pico.outbox o WHERE o.xid = t.xid
                           AND ((o.stream, o.part) IN (SELECT stream, part FROM pico.outbox WHERE xid = $1)) IS TRUE LIMIT 1
                       ) shared WHERE t.turn < $3 LIMIT 1
                   ) AS earlier FROM pico.outbox WHERE xid = $1 AND id = $2";
        let mut session = self.db.database.begin(Access::Write).await?;
        session.query(BY_INDEX, row![]).await?;
        let mut found = session.query(sql, row![row.xid.0, row.mark.row, row.mark.turn]).await?;
        self.db.look(&mut *session, reader).await?;
        session.commit().await?;
        found.first_mut().map(|row| Ok(row.get::<Option<u64>>("earlier")?.is_some())).transpose()
    }

    /// The records of those of these rows that are still there, in any order.
    pub async fn records(&self, rows: &[Pending]) -> Result<Vec<OutboxRow>, MetaError> {
        let sql = "SELECT o.id, o.stream_id, o.content_type, o.key, o.headers, o.body FROM input(xid, id), LATERAL (
                       SELECT * FROM pico.outbox WHERE xid = input.xid AND id = input.id LIMIT 1
                   ) o";
        decode(
            self.db.read_bulk(sql, rows.iter().map(Pending::key).collect()).await?,
            |row: &mut Row| {
                Ok(OutboxRow {
                    row: row.get("id")?,
                    stream: row.get("stream_id")?,
                    content_type: row.get("content_type")?,
                    key: row.get("key")?,
                    headers: row.get("headers")?,
                    body: row.get("body")?,
                })
            },
        )
    }

    /// Removes rows. Those that come with a reason go to `pico.undeliverable`.
    pub async fn remove_rows(
        &self,
        writer: NodeEpoch,
        rows: &[(Pending, Option<String>)],
    ) -> Result<(), MetaError> {
        // There is no join here: planned while a table was empty, one would scan it for each row.
        let mut session = self.db.write_as(writer).await?;
        let sql =
            "INSERT INTO pico.undeliverable (id, stream, partition, key, headers, body, reason)
                   SELECT o.id, o.stream, o.part, o.key, o.headers::jsonb, o.body, input.reason
                   FROM input(xid, id, reason), LATERAL (
                       SELECT * FROM pico.outbox WHERE xid = input.xid AND id = input.id LIMIT 1
                   ) o ON CONFLICT DO NOTHING";
        let refused = rows
            .iter()
            .filter_map(|(row, reason)| Some(row![row.xid.0, row.mark.row, reason.as_ref()?]));
        session.bulk(sql, refused.collect()).await?;
        let sql = "DELETE FROM pico.outbox WHERE ctid = ANY (ARRAY(
                       SELECT (SELECT ctid FROM pico.outbox WHERE xid = input.xid AND id = input.id) FROM input(xid, id)
                   ))";
        session.bulk(sql, rows.iter().map(|(row, _)| row.key()).collect()).await?;
        let sql =
            "DELETE FROM pico.outbox_turn t WHERE turn = ANY (ARRAY(SELECT turn FROM input(turn)))
                   AND (SELECT id FROM pico.outbox WHERE xid = t.xid LIMIT 1) IS NULL";
        let turns = BTreeSet::from_iter(rows.iter().map(|(row, _)| row.mark.turn));
        session.bulk(sql, turns.iter().map(|turn| row![turn]).collect()).await?;
        session.commit().await
    }

    /// Makes sure that every turn from now on is above `mark`. A row whose turn is not would be taken
    /// for delivered, and a database that has lost commits has lost turns with them.
    pub async fn skip_turns_to(&self, writer: NodeEpoch, mark: Mark) -> Result<(), MetaError> {
        let mut session = self.db.write_as(writer).await?;
        session.query("SELECT id FROM pico.outbox_lock FOR UPDATE", row![]).await?;
        let sql = "SELECT setval(turns, GREATEST(nextval(turns), $1))
                   FROM pg_get_serial_sequence('pico.outbox_turn', 'turn') AS turns";
        session.query(sql, row![mark.turn]).await?;
        session.commit().await
    }

    /// Frees the room of rows that have gone. Giving it back to the system stops callers for a moment.
    pub async fn vacuum_outbox(
        &self,
        writer: NodeEpoch,
        gives_back: bool,
    ) -> Result<(), MetaError> {
        // Nodes that settle parts of one transaction at once each leave its turn to the other. The search for
        // those ends at the first turn that has rows, since a long backlog may follow.
        let sql = "DELETE FROM pico.outbox_turn WHERE turn = ANY (ARRAY(
                       SELECT turn FROM pico.outbox_turn WHERE turn < coalesce((
                           SELECT turn FROM pico.outbox_turn t
                           WHERE (SELECT id FROM pico.outbox WHERE xid = t.xid LIMIT 1) IS NOT NULL ORDER BY turn LIMIT 1
                       ), 9223372036854775807) ORDER BY turn LIMIT 100000
                   ))";
        let mut session = self.by_index(writer).await?;
        session.query(sql, row![]).await?;
        let sql = "DELETE FROM pico.outbox_atomic WHERE xid = ANY (ARRAY(
                       SELECT xid FROM (SELECT xid FROM pico.outbox_atomic ORDER BY xid LIMIT 100000) a
                       WHERE (SELECT id FROM pico.outbox WHERE xid = a.xid LIMIT 1) IS NULL
                   ))";
        session.query(sql, row![]).await?;
        session.commit().await?;
        let sql = match gives_back {
            true => "VACUUM (SKIP_LOCKED, INDEX_CLEANUP) pico.outbox, pico.outbox_turn",
            false => {
                "VACUUM (SKIP_LOCKED, INDEX_CLEANUP, TRUNCATE false) pico.outbox, pico.outbox_turn"
            }
        };
        self.db.database.begin(Access::Read).await?.query(sql, row![]).await.map(drop)
    }
}

impl Pending {
    fn key(&self) -> Vec<Value> {
        row![self.xid.0, self.mark.row]
    }
}

/// Null for a partition that has taken no row, and else two numbers of 8 bytes.
impl ToValue for Mark {
    const NULL: Value = Value::Bytes(None);

    fn to_value(&self) -> Value {
        let bytes = || [self.turn, self.row].map(u64::to_be_bytes).concat().into();
        Value::Bytes((*self != Self::default()).then(bytes))
    }
}

impl FromValue for Mark {
    fn from_value(value: Value) -> Option<Self> {
        let Some(bytes) = Option::<Bytes>::from_value(value)? else { return Some(Self::default()) };
        let both = u128::from_be_bytes((*bytes).try_into().ok()?);
        Some(Self { turn: (both >> 64) as u64, row: both as u64 })
    }
}
