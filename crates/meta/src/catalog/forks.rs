//! What a fork inherits. It gets copies of its source's extent rows, and so shares the bytes.
//!
//! If the rows are many, it gets *inherited ranges* instead, each of which says whose rows hold some of its
//! offsets. It is read through them, and its source keeps those rows, until later steps have copied them. A
//! range always names a stream that has the rows itself, so a read never follows a chain.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use pico_record::{NodeEpoch, Offset, Partition, StreamId, Timestamp};

use super::step::{STEP_ROWS, check_deferral, share_of};
use super::{ExtentRow, PartitionId, extents, heads};
use crate::MetaError;
use crate::db::store;
use crate::sql::{AnySession, Row, decode, row};

/// A fork of more rows than this leaves the copying for later, so that it takes as long as a small one.
const AT_ONCE_MAX_ROWS: usize = 256;
/// One fork's turn copies at most this many rows, from at most this many ranges.
const TURN_ROWS: usize = 2000;
const TURN_RANGES: usize = 64;

/// A fork that is being created, and the offsets that it is to have of its source.
pub(super) struct Wanted {
    pub(super) fork: StreamId,
    pub(super) source: StreamId,
    pub(super) offsets: Range<Offset>,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Inheritance {
    Rows(Vec<ExtentRow>),
    Ranges(Vec<InheritedRange>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct InheritedRange {
    source: StreamId,
    offsets: Range<Offset>,
}

store! {
    /// The forks that have rows left to copy.
    ForkStore
}

/// Only a stream with one partition can be forked.
fn only(stream: StreamId) -> PartitionId {
    PartitionId { stream, partition: Partition(0) }
}

impl InheritedRange {
    fn read(row: &mut Row) -> Result<Self, MetaError> {
        Ok(Self {
            source: row.get("source_id")?,
            offsets: row.get("start_offset")?..row.get("end_offset")?,
        })
    }
}

impl ForkStore {
    /// The first fork after `after` that has rows left to copy. Going round in this way is fair to all.
    pub async fn next(&self, after: StreamId) -> Result<Option<StreamId>, MetaError> {
        let sql =
            "SELECT MIN(stream_id) AS stream_id FROM pico.inherited_range WHERE stream_id > $1";
        self.db.read(sql, row![after]).await?[0].get("stream_id")
    }

    /// Copies some of a fork's rows, in one transaction.
    pub async fn step(&self, writer: NodeEpoch, fork: StreamId) -> Result<(), MetaError> {
        let mut session = self.db.write_as(writer).await?;
        if let Some(kept) =
            heads::lock(&mut *session, [only(fork)].into()).await?.remove(&only(fork))
        {
            copy(&mut *session, fork, kept.start).await?;
        }
        session.commit().await
    }
}

/// Copies a turn's worth of a fork's rows, leaving out what it has since trimmed.
async fn copy(session: &mut AnySession, fork: StreamId, start: Offset) -> Result<(), MetaError> {
    let sql = "SELECT source_id, start_offset, end_offset FROM pico.inherited_range
               WHERE stream_id = $1 ORDER BY end_offset LIMIT $2";
    let ranges: Vec<_> =
        decode(session.query(sql, row![fork, TURN_RANGES]).await?, InheritedRange::read)?;
    let (mut copies, mut reached) = (Vec::new(), Offset(0));
    for InheritedRange { source, offsets } in ranges {
        let from = offsets.start.max(start);
        // A row holds at least one record.
        let limit = (TURN_ROWS - copies.len()).min(offsets.end.0.saturating_sub(from.0) as usize);
        let rows = extents::page(session, only(source), from, limit).await?;
        reached = rows
            .last()
            .filter(|_| rows.len() == limit)
            .map_or(offsets.end, |last| last.extent.end.min(offsets.end));
        copies.extend(extents::within(rows, from..offsets.end, only(fork)));
        if copies.len() == TURN_ROWS {
            break;
        }
    }
    extents::insert(session, &copies).await?;
    session
        .query(
            "DELETE FROM pico.inherited_range WHERE stream_id = $1 AND end_offset <= $2",
            row![fork, reached],
        )
        .await?;
    let sql = "UPDATE pico.inherited_range SET start_offset = $2 WHERE stream_id = $1 AND start_offset < $2";
    session.query(sql, row![fork, reached]).await?;
    // Retention goes by a partition's own rows.
    let sql = "SELECT id FROM pico.stream WHERE id = $1 AND COALESCE(retention_ms, retention_bytes) IS NOT NULL";
    let due =
        session.query(sql, row![fork]).await?.iter().map(|_| (only(fork), Timestamp(0))).collect();
    heads::schedule_retention(session, due).await
}

/// What each fork inherits. One is left out if its source no longer has that, or this step has no room for it.
pub(super) async fn inherit(
    session: &mut AnySession,
    wanted: Vec<Wanted>,
    format_level: u32,
) -> Result<BTreeMap<StreamId, Inheritance>, MetaError> {
    let sources = BTreeSet::from_iter(wanted.iter().map(|wanted| only(wanted.source)));
    let kept = heads::lock(session, sources.clone()).await?;
    let sql = "SELECT r.stream_id, r.source_id, r.start_offset, r.end_offset
               FROM input(stream) JOIN pico.inherited_range r ON r.stream_id = input.stream ORDER BY r.end_offset";
    let mut ranges = BTreeMap::<StreamId, Vec<_>>::new();
    for mut row in session.bulk(sql, sources.iter().map(|id| row![id.stream]).collect()).await? {
        ranges.entry(row.get("stream_id")?).or_default().push(InheritedRange::read(&mut row)?);
    }
    let most = if format_level >= 2 {
        AT_ONCE_MAX_ROWS.min(share_of(wanted.len()))
    } else {
        share_of(wanted.len())
    };
    let starts = BTreeSet::from_iter(
        wanted.iter().map(|wanted| (only(wanted.source), wanted.offsets.start)),
    );
    let rows = ExtentRow::by_partition(extents::pages(session, starts, most).await?);

    let (mut inherited, mut range_count) = (BTreeMap::new(), 0);
    for wanted in wanted {
        let Wanted { source, offsets, .. } = &wanted;
        let has_all = |kept: &Range<Offset>| {
            offsets.is_empty() || (kept.start <= offsets.start && offsets.end <= kept.end)
        };
        if kept.get(&only(*source)).is_some_and(has_all) && range_count < STEP_ROWS {
            let first_rows = rows.get(&only(*source)).map_or(&[][..], Vec::as_slice);
            let inheritance =
                wanted.decide(first_rows, ranges.get(source).map_or(&[], Vec::as_slice));
            if let Inheritance::Ranges(ranges) = &inheritance {
                range_count += ranges.len();
            }
            inherited.insert(wanted.fork, inheritance);
        }
    }
    if range_count > 0 {
        check_deferral(session, format_level).await?;
    }
    Ok(inherited)
}

impl Wanted {
    /// `first_rows` are some of the source's own, and `ranges` are all that it has yet to copy itself.
    fn decide(&self, first_rows: &[ExtentRow], ranges: &[InheritedRange]) -> Inheritance {
        let Range { start, end } = self.offsets;
        let rows = extents::within(first_rows.iter().cloned(), start..end, only(self.fork));
        let covered = rows
            .iter()
            .try_fold(start, |next, row| (row.extent.start == next).then_some(row.extent.end));
        if covered >= Some(end) {
            return Inheritance::Rows(rows);
        }
        let (mut pieces, mut next) = (Vec::new(), start);
        let mut add = |source, until: Offset| {
            let offsets = next..until.min(end);
            next = next.max(offsets.end);
            pieces.extend((!offsets.is_empty()).then_some(InheritedRange { source, offsets }));
        };
        for range in ranges {
            add(self.source, range.offsets.start);
            add(range.source, range.offsets.end);
        }
        add(self.source, end);
        Inheritance::Ranges(pieces)
    }
}

pub(super) async fn insert_ranges(
    session: &mut AnySession,
    ranges: Vec<(StreamId, InheritedRange)>,
) -> Result<(), MetaError> {
    let sql = "INSERT INTO pico.inherited_range (stream_id, end_offset, start_offset, source_id) SELECT * FROM input(a, b, c, d)";
    let values = ranges
        .iter()
        .map(|(fork, range)| row![fork, range.offsets.end, range.offsets.start, range.source]);
    session.bulk(sql, values.collect()).await.map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fork_of_an_unfinished_fork_names_whoever_has_each_row() {
        let range = |source, start, end| InheritedRange {
            source: StreamId(source),
            offsets: Offset(start)..Offset(end),
        };
        let of_source = [range(1, 10, 20), range(2, 20, 30), range(1, 50, 60)];
        let decide = |start, end| {
            Wanted { fork: StreamId(4), source: StreamId(3), offsets: Offset(start)..Offset(end) }
                .decide(&[], &of_source)
        };
        let whole = vec![
            range(3, 0, 10),
            range(1, 10, 20),
            range(2, 20, 30),
            range(3, 30, 50),
            range(1, 50, 60),
            range(3, 60, 70),
        ];
        assert_eq!(decide(0, 70), Inheritance::Ranges(whole));
        assert_eq!(
            decide(25, 55),
            Inheritance::Ranges(vec![range(2, 25, 30), range(3, 30, 50), range(1, 50, 55)])
        );
        assert_eq!(decide(7, 7), Inheritance::Rows(Vec::new()));
    }
}
