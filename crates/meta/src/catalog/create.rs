//! Creating streams. A create is one transaction: name, heads, first records and inheritance.

use std::collections::{BTreeMap, BTreeSet};

use pico_object::Extent;
use pico_record::{NodeEpoch, Offset, Partition, StreamId, Timestamp};

use super::{ExtentRow, Head, PartitionId, StreamRow, census, extents, heads};
use crate::sql::{AnySession, Row, decode, row};
use crate::{Growth, Meta, MetaError, links};

/// A stream to create.
#[derive(Clone, Debug)]
pub struct NewStream {
    pub row: StreamRow,
    /// The head of its first partition. The others start empty, and closed if this one is.
    pub head: Head,
    /// For a fork: it shares its source's extents from its own start up to this offset.
    pub inherits_to: Offset,
    /// Records of its own, inline or in pending objects.
    pub body: Vec<Extent>,
    /// The subscriptions that are to get the records that it begins with.
    pub subscriptions: Vec<u64>,
}

impl Meta {
    /// Creates those of `streams` whose names are free, and returns their ids. The names must be
    /// distinct. A fork is left out too if its source no longer has what it should inherit.
    pub async fn create(
        &self,
        writer: NodeEpoch,
        streams: &[NewStream],
    ) -> Result<BTreeSet<StreamId>, MetaError> {
        let mut session = self.change_as(writer).await?;
        let mut inherited = BTreeMap::new();
        for stream in streams.iter().filter(|stream| stream.row.fork.is_some()) {
            if let Some(extents) = inheritance(&mut *session, stream).await? {
                inherited.insert(stream.row.id, extents);
            }
        }
        let viable = streams
            .iter()
            .filter(|new| new.row.fork.is_none() || inherited.contains_key(&new.row.id));
        let created = insert_rows(&mut *session, viable.map(|new| &new.row).collect()).await?;

        let (mut new_heads, mut new_extents, mut due, mut sources) =
            (vec![], vec![], vec![], vec![]);
        let (mut growth, mut now) = (Growth::new(), Timestamp::default());
        for NewStream { row, head, body, subscriptions, .. } in
            streams.iter().filter(|new| created.contains(&new.row.id))
        {
            let id = |index| PartitionId { stream: row.id, partition: Partition(index) };
            let empty = Head { closed: head.closed, ..Head::default() };
            new_heads.push((id(0), head.clone()));
            new_heads.extend((1..row.settings.partitions).map(|index| (id(index), empty.clone())));
            let shared = inherited.remove(&row.id).into_iter().flatten();
            new_extents.extend(shared.map(|shared| ExtentRow { id: id(0), ..shared }));
            new_extents.extend(body.iter().map(|extent| ExtentRow::own(id(0), extent.clone())));
            if row.settings.retention.is_limited() && head.start < head.next {
                due.push((id(0), row.created));
            }
            growth.extend(
                subscriptions.iter().map(|&number| ((number, id(0)), head.start..head.next)),
            );
            now = now.max(row.created);
            sources.extend(row.fork.map(|fork| fork.source));
        }
        heads::insert(&mut *session, new_heads.iter().map(|(id, head)| (*id, head)).collect())
            .await?;
        extents::insert(&mut *session, &new_extents).await?;
        heads::schedule_retention(&mut *session, due).await?;
        links::grow(&mut *session, &growth, now).await?;
        count_forks(&mut *session, sources, 1).await?;
        census::count_streams(&mut *session, writer, created.len() as i64).await?;
        session.commit().await.map(|()| created)
    }
}

async fn insert_rows(
    session: &mut AnySession,
    rows: Vec<&StreamRow>,
) -> Result<BTreeSet<StreamId>, MetaError> {
    let sql = "INSERT INTO pico.stream (id, name, content_type, partitions, ttl_sec, expires_at_ms,
                   retention_ms, retention_bytes, created_ms, deadline_ms,
                   fork_source, fork_offset, fork_sub_offset, prominent)
               SELECT * FROM input(a, b, c, d, e, f, g, h, i, j, k, l, m, n) WHERE true
               ON CONFLICT DO NOTHING RETURNING id";
    let values = rows.into_iter().map(
        |StreamRow { id, name, settings, created, deadline, fork, prominent, .. }| {
            row![
                id,
                name,
                settings.content_type,
                settings.partitions,
                settings.expiry.ttl_sec(),
                settings.expiry.at(),
                settings.retention.age_ms,
                settings.retention.size_bytes,
                created,
                deadline,
                fork.map(|fork| fork.source),
                fork.map(|fork| fork.offset),
                fork.map(|fork| fork.sub_offset),
                prominent,
            ]
        },
    );
    decode(session.bulk(sql, values.collect()).await?, Row::take)
}

/// The source's extents, cut to what a fork inherits, unless some of that is gone.
async fn inheritance(
    session: &mut AnySession,
    fork: &NewStream,
) -> Result<Option<Vec<ExtentRow>>, MetaError> {
    let Some(point) = fork.row.fork else { return Ok(None) };
    let sql = "SELECT id FROM pico.stream WHERE id = $1 AND deleted = 0 FOR UPDATE";
    if session.query(sql, row![point.source]).await?.is_empty() {
        return Ok(None);
    }
    let source = PartitionId { stream: point.source, partition: Partition(0) };
    let mut inherited = Vec::new();
    let mut next = fork.head.start;
    for mut row in extents::between(session, source, next..fork.inherits_to).await? {
        let extent = &mut row.extent;
        if extent.start > next {
            break;
        }
        (extent.start, extent.end) = (next, extent.end.min(fork.inherits_to));
        next = extent.end;
        inherited.push(row);
    }
    Ok((next >= fork.inherits_to).then_some(inherited))
}

/// Adds `step` to the count of forks of each of `sources`, once for each time that it is named.
pub(super) async fn count_forks(
    session: &mut AnySession,
    sources: Vec<StreamId>,
    step: i64,
) -> Result<(), MetaError> {
    let mut steps = BTreeMap::<StreamId, i64>::new();
    for source in sources {
        *steps.entry(source).or_default() += step;
    }
    let sql = "UPDATE pico.stream AS s SET forks = forks + input.step FROM input(id, step) WHERE s.id = input.id";
    session.bulk(sql, steps.iter().map(|(id, step)| row![id, step]).collect()).await.map(drop)
}
