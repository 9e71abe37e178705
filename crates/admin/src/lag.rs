//! How far consumer groups are behind: in all, and in each partition.
//!
//! A group's lag covers every partition of the streams in which it has an offset. Where it has committed nothing, all
//! that the partition holds is lag.

use std::collections::{BTreeMap, BTreeSet};

use pico_auth::Op;
use pico_engine::{Description, Error, Span};
use pico_groups::{GroupError, GroupId, OffsetRow, PartitionId};
use pico_record::{Offset, Partition, StreamId, StreamName};
use pico_serve::{ApiError, Paging, Response, stream_or_topic};
use serde::Serialize;
use serde_json::json;

use crate::call::{Call, number, ok};

/// What one request looks at, for all its groups together. It is more than any stream has.
const PARTITIONS_MAX: usize = 20_000;

/// A group's lag in all.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Total {
    /// `None` if no partition was counted.
    records: Option<u64>,
    uncommitted_partitions: usize,
    /// Why `records` may be too low.
    omits: BTreeSet<Omission>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
enum Omission {
    /// Streams that the caller may not read.
    Hidden,
    /// Streams past [`PARTITIONS_MAX`].
    Excess,
    /// Appends since the last checkpoint, where an owner did not answer.
    Recent,
}

fn lag(committed: Option<Offset>, Span { offsets, .. }: &Span) -> u64 {
    offsets.end - committed.unwrap_or_default().clamp(offsets.start, offsets.end)
}

fn partitions_of(stream: &Description) -> impl Iterator<Item = (PartitionId, StreamName)> {
    let id = |index| PartitionId { stream: stream.id, partition: Partition(index) };
    (0..stream.settings.partitions).map(move |index| (id(index), stream.name.clone()))
}

/// A stream that a request names, which its caller must be able to read.
pub(crate) fn readable(call: &Call<'_>, text: &str) -> Result<StreamName, ApiError> {
    let name = stream_or_topic(text)?;
    call.caller.check(Op::Read, Some(name.as_str()))?;
    Ok(name)
}

/// The totals of the first of `groups`, which are in order, and of as many after it as can be counted in full. So a group's
/// total does not depend on which others are asked for.
pub(crate) async fn totals(call: &Call<'_>, groups: &[GroupId]) -> Result<Vec<Total>, Error> {
    let (Some(first), Some(last)) = (groups.first(), groups.last()) else { return Ok(Vec::new()) };
    let coordinator = call.engine.coordinator();
    let rows =
        coordinator.meta().groups.positions(first.as_str(), last.as_str(), PARTITIONS_MAX + 1);
    let mut rows = coordinator.query(rows).await?;
    // The row past the bound shows which group, and which of its streams, was not read to its end.
    let cut = rows.get(PARTITIONS_MAX).map(|(group, id, _)| (group.clone(), id.stream));
    rows.retain(|(group, id, _)| {
        cut.as_ref().is_none_or(|cut| (group, id.stream) != (&cut.0, cut.1))
    });
    let ids = BTreeSet::from_iter(rows.iter().map(|(_, id, _)| id.stream));
    let streams = call.engine.describe_ids(&Vec::from_iter(ids)).await?;
    let streams = BTreeMap::from_iter(streams.iter().map(|stream| (stream.id, stream)));
    let mut commits = BTreeMap::<_, BTreeMap<_, _>>::new();
    for (group, id, next) in &rows {
        commits.entry(group.as_str()).or_default().insert(*id, *next);
    }

    let (mut counted, mut wanted, mut room) = (Vec::new(), BTreeMap::new(), PARTITIONS_MAX);
    for group in groups {
        let own = commits.remove(group.as_str()).unwrap_or_default();
        let (mut total, mut partitions) = (Total::default(), Vec::new());
        if cut.as_ref().is_some_and(|(cut, _)| group.as_str() >= cut.as_str()) {
            total.omits.insert(Omission::Excess);
        }
        let ids = BTreeSet::from_iter(own.keys().map(|id| id.stream));
        for stream in ids.iter().filter_map(|id| streams.get(id)) {
            if !call.caller.may(Op::Read, Some(stream.name.as_str())) {
                total.omits.insert(Omission::Hidden);
            } else if let Some(rest) = room.checked_sub(stream.settings.partitions as usize) {
                room = rest;
                partitions.extend(partitions_of(stream));
            } else {
                total.omits.insert(Omission::Excess);
            }
        }
        if total.omits.contains(&Omission::Excess) && !counted.is_empty() {
            break;
        }
        let positions = partitions.iter().map(|(id, _)| (*id, own.get(id).copied()));
        counted.push((total, Vec::from_iter(positions)));
        wanted.extend(partitions);
    }

    let spans = call.engine.participants().spans(&wanted).await?;
    for (total, positions) in &mut counted {
        for (id, committed) in positions {
            let Some(span) = spans.get(id) else { continue };
            *total.records.get_or_insert(0) += lag(*committed, span);
            total.uncommitted_partitions += usize::from(committed.is_none());
            total.omits.extend((!span.is_current).then_some(Omission::Recent));
        }
    }
    Ok(counted.into_iter().map(|(total, _)| total).collect())
}

pub(crate) async fn offsets(call: &Call<'_>) -> Result<Response, ApiError> {
    let topic = call.query("topic").unwrap_or_default();
    let paging = Paging::of(&call.head.uri, &topic)?;
    let only = match topic.is_empty() {
        true => None,
        false => Some(call.engine.describe_one(&readable(call, &topic)?).await?.id),
    };
    let from = match paging.after.as_ref().and_then(|key| key.split_once(':')) {
        Some((stream, index)) => PartitionId {
            stream: StreamId(number("a cursor", stream)?),
            partition: Partition(number("a cursor", index)?),
        },
        None => PartitionId { stream: only.unwrap_or_default(), ..PartitionId::default() },
    };
    let count = paging.limit + 1;
    let rows = readable_rows(call, from, only, count).await?;
    let mut partitions = match call.flag("uncommitted") == Some(true) {
        true => all_partitions(call, &rows, from, count).await?,
        false => rows.iter().take(count).map(|row| (row.id, row.name.clone())).collect(),
    };
    let next = (partitions.len() == count).then(|| partitions.pop_last()).flatten();
    let next = next.map(|(id, _)| paging.cursor(&format!("{}:{}", id.stream, id.partition)));

    let spans = call.engine.participants().spans(&partitions).await?;
    let commits = BTreeMap::from_iter(rows.iter().map(|row| (row.id, &row.committed)));
    let item = |(id, name): (&PartitionId, &StreamName)| {
        let (committed, span) = (commits.get(id), spans.get(id));
        let position = committed.map(|committed| committed.next);
        json!({
            "topic": name,
            "partition": id.partition,
            "committedOffset": position,
            "metadata": committed.map(|committed| &committed.metadata),
            "nextOffset": span.map(|span| span.offsets.end),
            "lag": span.map(|span| lag(position, span)),
            "current": span.is_some_and(|span| span.is_current),
        })
    };
    ok(&json!({ "items": Vec::from_iter(partitions.iter().map(item)), "next": next }))
}

/// The first `count` partitions from `from` on, of the streams that `rows` are in and of the one that `from` is amid.
async fn all_partitions(
    call: &Call<'_>,
    rows: &[OffsetRow],
    from: PartitionId,
    count: usize,
) -> Result<BTreeMap<PartitionId, StreamName>, Error> {
    let begun = (from.partition.0 > 0).then_some(from.stream);
    let ids = BTreeSet::from_iter(rows.iter().map(|row| row.id.stream).chain(begun));
    let mut streams = call.engine.describe_ids(&Vec::from_iter(ids)).await?;
    streams.retain(|stream| call.caller.may(Op::Read, Some(stream.name.as_str())));
    streams.sort_by_key(|stream| stream.id);
    Ok(streams.iter().flat_map(partitions_of).filter(|(id, _)| *id >= from).take(count).collect())
}

/// At least `count` of the group's offsets that the caller may see, if there are so many.
async fn readable_rows(
    call: &Call<'_>,
    mut from: PartitionId,
    only: Option<StreamId>,
    count: usize,
) -> Result<Vec<OffsetRow>, GroupError> {
    let mut rows = Vec::new();
    while rows.len() < count {
        let page_rows = if rows.is_empty() { count.max(100) } else { Paging::LIMIT_MAX };
        let mut page = call
            .front
            .groups
            .offsets_from(call.engine.coordinator(), call.subject.group(), from, page_rows)
            .await?;
        page.retain(|row| only.is_none_or(|only| row.id.stream == only));
        let last = page.get(page_rows - 1).map(|row| row.id);
        rows.extend(
            page.into_iter().filter(|row| call.caller.may(Op::Read, Some(row.name.as_str()))),
        );
        let Some(last) = last else { break };
        from = PartitionId { partition: Partition(last.partition.0 + 1), ..last };
    }
    Ok(rows)
}
