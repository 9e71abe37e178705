//! What compaction reads of the extents, and how it replaces them: for each partition exactly the
//! rows that it read, or none.

use std::collections::{BTreeMap, BTreeSet};

use pico_object::Aborted;
use pico_record::{NodeEpoch, ObjectId, Offset, StreamId, StreamName};

use super::extent_row::select_extents;
use super::{ExtentRow, INLINE, PartitionId, extents, heads, objects};
use crate::MetaError;
use crate::db::store;
use crate::sql::{AnySession, Row, decode, row};

/// The stream to which an extent's records were appended.
#[derive(Clone, Debug)]
pub struct Origin {
    pub name: StreamName,
    pub retention_ms: Option<u64>,
}

/// How far a search of an object's rows has come. The default is before the first.
#[derive(Clone, Copy, Debug, Default)]
pub struct Searched {
    origin: StreamId,
    id: PartitionId,
    end: Offset,
}

/// An extent that may be worth merging with those before it.
#[derive(Clone, Debug)]
pub struct MergeCandidate {
    pub id: PartitionId,
    pub end: Offset,
    pub origin: Origin,
    /// The object of its partition's next extent, if that is small too.
    pub followed_in: Option<ObjectId>,
    /// Whether it has forks, which are sure to have the same records as it has where they share offsets. Once it has
    /// been cleaned, they may have more.
    pub has_equal_forks: bool,
    /// Whether a fork has yet to copy some of its stream's rows.
    pub is_being_copied: bool,
}

/// Consecutive rows of one partition, and others that cover the same offsets.
#[derive(Clone, Debug)]
pub struct Replacement {
    pub old: Vec<ExtentRow>,
    pub new: Vec<ExtentRow>,
    /// Below this offset, the new rows have no aborted records. From there they take over the old rows' ranges.
    pub cleaned_to: Offset,
}

store! {
    /// The extents, as compaction reads and replaces them.
    CompactionStore
}

impl CompactionStore {
    /// Looks at `limit` of an object's rows, and returns those that are small, are not inherited, and are not
    /// their partition's first. With `only_last`, they must also be its last. Unless no row is left, it also
    /// returns where to go on.
    pub async fn candidates(
        &self,
        object: ObjectId,
        after: Searched,
        small_bytes: u64,
        only_last: bool,
        limit: usize,
    ) -> Result<(Vec<MergeCandidate>, Option<Searched>), MetaError> {
        // The page is chosen first, since a filter could pass over a million rows to fill it.
        let sql = "SELECT e.origin, e.stream_id, e.part, e.end_offset, s.name, s.retention_ms, s.forks,
                       (SELECT stream_id FROM pico.inherited_range WHERE source_id = s.id LIMIT 1) AS copier,
                       (SELECT part FROM pico.cleaning WHERE stream_id = s.id AND part = e.part) AS cleaned,
                       (SELECT CASE WHEN stored_bytes < $7 THEN object_id END FROM pico.extent
                        WHERE stream_id = s.id AND part = e.part AND end_offset > e.end_offset
                        ORDER BY end_offset LIMIT 1) AS followed_in
                   FROM (SELECT origin, stream_id, part, start_offset, end_offset, stored_bytes FROM pico.extent
                         WHERE object_id = $1 AND (origin, part, end_offset, stream_id) > ($2, $3, $4, $5)
                         ORDER BY origin, part, end_offset, stream_id LIMIT $6) e
                   LEFT JOIN pico.stream s ON s.id = CASE
                       WHEN e.stream_id = e.origin AND e.stored_bytes < $7 AND e.start_offset > 0 THEN (
                           SELECT h.stream_id FROM pico.head h WHERE h.stream_id = e.stream_id AND h.part = e.part
                               AND h.start_offset < e.start_offset AND ($8 = 0 OR h.next_offset = e.end_offset))
                       END
                   ORDER BY e.origin, e.part, e.end_offset, e.stream_id";
        let Searched { origin, id, end } = after;
        let values =
            row![object, origin, id.partition, end, id.stream, limit, small_bytes, only_last];
        let rows = self.db.read(sql, values).await?;
        let (is_full, mut candidates, mut searched) = (rows.len() == limit, Vec::new(), after);
        for mut row in rows {
            let (id, end) = (PartitionId::read(&mut row)?, row.get("end_offset")?);
            searched = Searched { origin: row.get("origin")?, id, end };
            let Some(origin) = Origin::read(&mut row)? else { continue };
            candidates.push(MergeCandidate {
                id,
                end,
                origin,
                followed_in: row.get("followed_in")?,
                is_being_copied: row.get::<Option<u64>>("copier")?.is_some(),
                has_equal_forks: row.get("forks")? && row.get::<Option<u32>>("cleaned")?.is_none(),
            });
        }
        Ok((candidates, is_full.then_some(searched)))
    }

    /// Each candidate's extent and those before it that are not trimmed, up to 64 in all, in no order.
    pub async fn extents_up_to(
        &self,
        candidates: &[MergeCandidate],
    ) -> Result<Vec<ExtentRow>, MetaError> {
        let sql = select_extents!(
            "FROM input(stream, number, last) JOIN pico.extent e
             ON e.stream_id = input.stream AND e.part = input.number AND e.end_offset <= input.last
                 AND e.end_offset > COALESCE((
                     SELECT x.end_offset FROM pico.extent x
                     WHERE x.stream_id = input.stream AND x.part = input.number AND x.end_offset <= input.last
                     ORDER BY x.end_offset DESC LIMIT 1 OFFSET 64), 0)
                 AND e.end_offset > (SELECT start_offset FROM pico.head WHERE stream_id = input.stream AND part = input.number)"
        );
        let keys = candidates
            .iter()
            .map(|MergeCandidate { id, end, .. }| row![id.stream, id.partition, end]);
        decode(self.db.read_bulk(sql, keys.collect()).await?, ExtentRow::read)
    }

    /// The rows through which forks share any record of `rows`.
    pub async fn sharers(&self, rows: &[ExtentRow]) -> Result<Vec<ExtentRow>, MetaError> {
        let sql = select_extents!(
            "FROM input(object, origin, number, start, past) JOIN pico.extent e
             ON e.object_id = input.object AND e.origin = input.origin AND e.part = input.number
                 AND e.end_offset > input.start AND e.start_offset < input.past AND e.stream_id <> e.origin
             LIMIT 100000"
        );
        let keys = rows.iter().map(|ExtentRow { id, origin, extent }| {
            row![extent.object().unwrap_or(INLINE), origin, id.partition, extent.start, extent.end]
        });
        let found = decode(self.db.read_bulk(sql, keys.collect()).await?, ExtentRow::read)?;
        Ok(ExtentRow::by_partition(found).into_values().flatten().collect())
    }

    /// A page of the rows that refer to an object, or to [`INLINE`], each with its origin, or
    /// with none if the row only awaits its deletion.
    /// Rows that share records come together.
    pub async fn extents_in(
        &self,
        object: ObjectId,
        after: Option<&ExtentRow>,
        limit: usize,
    ) -> Result<Vec<(ExtentRow, Option<Origin>)>, MetaError> {
        let sql = select_extents!(
            ", s.name, s.retention_ms FROM (
                 SELECT * FROM pico.extent WHERE object_id = $1 AND (origin, part, end_offset, stream_id) > ($2, $3, $4, $5)
                 ORDER BY origin, part, end_offset, stream_id LIMIT $6
             ) e LEFT JOIN pico.stream s ON s.id = (
                 SELECT e.origin FROM pico.head h WHERE h.stream_id = e.stream_id AND h.part = e.part AND h.start_offset < e.end_offset
             ) ORDER BY e.origin, e.part, e.end_offset, e.stream_id"
        );
        let (origin, id, end) =
            after.map(|row| (row.origin, row.id, row.extent.end)).unwrap_or_default();
        let rows =
            self.db.read(sql, row![object, origin, id.partition, end, id.stream, limit]).await?;
        decode(rows, |row| Ok((ExtentRow::read(row)?, Origin::read(row)?)))
    }

    /// Whether more than `count` rows refer to an object, or to [`INLINE`].
    pub async fn has_more_extents(
        &self,
        object: ObjectId,
        count: usize,
    ) -> Result<bool, MetaError> {
        let sql =
            "SELECT origin FROM pico.extent WHERE object_id = $1 ORDER BY origin LIMIT 1 OFFSET $2";
        Ok(!self.db.read(sql, row![object, count]).await?.is_empty())
    }

    /// Makes each replacement whose old rows are still as they were read. No row may be in two.
    pub async fn replace_extents(
        &self,
        writer: NodeEpoch,
        replacements: &[Replacement],
    ) -> Result<(), MetaError> {
        let mut session = self.db.write_as(writer).await?;
        let heads =
            heads::lock(&mut *session, replacements.iter().map(Replacement::partition).collect())
                .await?;
        replace(&mut *session, replacements, |id| heads.contains_key(&id)).await?;
        session.commit().await
    }
}

impl Origin {
    fn read(row: &mut Row) -> Result<Option<Self>, MetaError> {
        let (name, retention_ms): (Option<_>, _) = (row.get("name")?, row.get("retention_ms")?);
        Ok(name.map(|name| Self { name, retention_ms }))
    }
}

impl Replacement {
    pub(super) fn partition(&self) -> PartitionId {
        self.old[0].id
    }

    /// `aborted` has the ranges of each old row, by its key.
    fn new_rows(&self, aborted: &BTreeMap<(PartitionId, Offset), Aborted>) -> Vec<ExtentRow> {
        let of_old = self.old.iter().map(|ExtentRow { id, extent, .. }| {
            aborted[&(*id, extent.end)].within(extent.start..extent.end)
        });
        let all = Aborted::from_iter(of_old.flat_map(|ranges| Vec::from_iter(ranges.iter())));
        let mut rows = self.new.clone();
        for ExtentRow { extent, .. } in &mut rows {
            extent.aborted =
                all.within(extent.start.max(self.cleaned_to).min(extent.end)..extent.end);
        }
        rows
    }
}

/// Returns the partitions of the replacements that it did not make. Those that are allowed have their heads locked.
pub(super) async fn replace(
    session: &mut AnySession,
    replacements: &[Replacement],
    is_allowed: impl Fn(PartitionId) -> bool,
) -> Result<BTreeSet<PartitionId>, MetaError> {
    let key = |ExtentRow { id, extent, .. }: &ExtentRow| {
        row![id.stream, id.partition, extent.end, extent.start, extent.object().unwrap_or(INLINE)]
    };
    let sql = "SELECT stream_id, part, end_offset FROM pico.extent
               WHERE (stream_id, part, end_offset, start_offset, object_id) IN (SELECT * FROM input(a, b, c, d, e))";
    let old = replacements.iter().flat_map(|replacement| &replacement.old);
    let unchanged: BTreeSet<(PartitionId, Offset)> =
        decode(session.bulk(sql, old.map(key).collect()).await?, |row: &mut Row| {
            Ok((PartitionId::read(row)?, row.get("end_offset")?))
        })?;
    let (made, skipped): (Vec<_>, Vec<_>) = replacements.iter().partition(|replacement| {
        replacement
            .old
            .iter()
            .all(|row| is_allowed(row.id) && unchanged.contains(&(row.id, row.extent.end)))
    });

    let sql = "DELETE FROM pico.extent WHERE (stream_id, part, end_offset) IN (SELECT * FROM input(a, b, c))
               RETURNING stream_id, part, end_offset, aborted, object_id, stored_bytes";
    let doomed = made
        .iter()
        .flat_map(|made| &made.old)
        .map(|row| row![row.id.stream, row.id.partition, row.extent.end]);
    let mut freed = session.bulk(sql, doomed.collect()).await?;
    // A checkpoint may have added to these since the rows were read.
    let mut aborted = BTreeMap::<_, Aborted>::new();
    for row in &mut freed {
        aborted.insert((PartitionId::read(row)?, row.get("end_offset")?), row.get("aborted")?);
    }
    objects::release(session, freed).await?;
    let new: Vec<_> = made.iter().flat_map(|made| made.new_rows(&aborted)).collect();
    extents::insert(session, &new).await?;
    let unused = skipped.iter().flat_map(|skipped| &skipped.new).map(|row| &row.extent);
    objects::note_unused(session, unused.collect()).await?;
    Ok(skipped.into_iter().map(Replacement::partition).collect())
}
