//! Reads from the bucket: finds extents, fetches the blocks that a page needs, and reads ahead for
//! a reader who is going through a stream in order.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use futures_util::future::try_join_all;
use pico_meta::{ExtentRow, PartitionId};
use pico_object::{BucketError, Extent};
use pico_record::{Offset, Partition, StreamName};
use pico_runtime::Charge;

use super::charging::COPIES;
use super::{Page, Stream, Streams};
use crate::error::{Error, bad_batch};
use crate::state::Loaded;

const EXTENTS_PER_LOAD: usize = 32;
const EXTENTS_PER_PREPARED: usize = 4;
/// Readahead goes by windows of this many blocks, one GET for each…
const WINDOW_BLOCKS: usize = 8;
/// …and keeps this many on their way, if the cache has room for that many times this much.
const WINDOWS_AHEAD: u64 = 16;
const CACHE_BYTES_PER_WINDOW: u64 = 6 << 20;
/// A folder answers at once, and reading far ahead would only keep its disk from the WAL.
const FOLDER_WINDOWS_AHEAD: u64 = 2;

/// The extents from the one that holds `offset` on, if one does.
fn from_offset(extents: &[Extent], offset: Offset) -> Option<&[Extent]> {
    let rest = &extents[extents.partition_point(|extent| extent.end <= offset)..];
    rest.first().is_some_and(|first| first.start <= offset).then_some(rest)
}

impl Streams {
    /// Looks up in one query the first extents of reads that are about to be made, where those will need any.
    pub(crate) async fn prepare_reads(
        &self,
        reads: Vec<(&StreamName, PartitionId, Offset)>,
    ) -> Result<(), Error> {
        let (cache, mut starts, mut settled) =
            (&self.directory.extents, Vec::new(), BTreeMap::new());
        for (name, id, from) in reads {
            let is_wanted = |loaded: &Arc<Loaded>| {
                loaded.id == id.stream && !loaded.settings.configs.is_compacted()
            };
            let Some(loaded) = self.directory.get(name).filter(is_wanted) else { continue };
            let settled_to =
                loaded.lock().partition(id.partition).map(|it| it.saved.stable).unwrap_or_default();
            if from < settled_to
                && cache.get(id).is_none_or(|known| from_offset(&known, from).is_none())
            {
                starts.push((id, from));
                settled.insert(id, settled_to);
            }
        }
        if starts.len() > 1 {
            let rows = self
                .member
                .query(self.member.meta.extents.rows_from(&starts, EXTENTS_PER_PREPARED))
                .await?;
            for (id, rows) in ExtentRow::by_partition(rows) {
                let run = rows
                    .chunk_by(|one, next| one.extent.end == next.extent.start)
                    .next()
                    .unwrap_or_default();
                let extents = run.iter().map(|row| row.extent.clone());
                cache.insert(id, extents.take_while(|extent| extent.end <= settled[&id]).collect());
            }
        }
        Ok(())
    }
}

impl Stream {
    /// Adds at least one batch to a page that continues in the bucket, or else cuts it.
    pub(super) async fn read_cold(
        &self,
        partition: Partition,
        page: &mut Page,
        max_bytes: usize,
        charge: &mut Charge,
    ) -> Result<(), Error> {
        let id = PartitionId { stream: self.id(), partition };
        let (member, cache) = (&self.streams.member, &self.streams.directory.extents);
        // Old extents would show a record that was cleaned away, to a reader who may then miss its tombstone.
        let loaded = self.streams.directory.get(self.name());
        let cache = Some(cache)
            .filter(|_| loaded.is_some_and(|loaded| !loaded.settings.configs.is_compacted()));
        let mut known = cache
            .and_then(|cache| cache.get(id))
            .filter(|known| from_offset(known, page.next).is_some());
        let mut missing = None;
        loop {
            let extents = match known.take() {
                Some(extents) => extents,
                None => {
                    let load = member.meta.extents.starting_at(id, page.next, EXTENTS_PER_LOAD);
                    let extents: Arc<[_]> = member.query(load).await?.into();
                    match (cache, extents.partition_point(|extent| extent.end <= page.settled_to)) {
                        (None, _) | (_, 0) => {}
                        (Some(cache), all) if all == extents.len() => {
                            cache.insert(id, extents.clone())
                        }
                        (Some(cache), settled) => cache.insert(id, extents[..settled].into()),
                    }
                    extents
                }
            };
            let Some(rest) = from_offset(&extents, page.next) else {
                return Err(self.explain_gap(id, page.next).await?);
            };
            match self.read_extents(rest, page, max_bytes, charge).await? {
                // Compaction may have moved the records. If it has not, they are lost.
                Err(BucketError::Missing { .. }) if missing.as_ref() != Some(&extents) => {
                    missing = Some(extents)
                }
                read => return Ok(read?),
            }
        }
    }

    /// Why no extent holds an offset. A successor that this node has yet to hear of may have trimmed
    /// or deleted the stream, or the database may have gone back, and that is no damage.
    async fn explain_gap(&self, id: PartitionId, offset: Offset) -> Result<Error, Error> {
        let (member, ids) = (&self.streams.member, [id.stream]);
        let stored = member.query(member.meta.streams.load_by_id(&ids)).await?.pop();
        member.confirm_reads().await?;
        let head =
            stored.as_ref().and_then(|stored| stored.partitions.get(id.partition.0 as usize));
        Ok(match head.is_some_and(|stored| stored.head.start <= offset) {
            true => Error::Corrupt(format!("no extent of {} holds offset {offset}", self.name())),
            false => {
                Error::Unavailable(format!("{} has been changed by another node", self.name()))
            }
        })
    }

    async fn read_extents(
        &self,
        extents: &[Extent],
        page: &mut Page,
        max_bytes: usize,
        charge: &mut Charge,
    ) -> Result<Result<(), BucketError>, Error> {
        let cache = &self.streams.blocks;
        let plan = plan(extents, page.next..page.end, max_bytes.saturating_sub(page.size_bytes));
        let planned = extents.iter().zip(&plan).flat_map(|(it, blocks)| &it.blocks[blocks.clone()]);
        let raw_bytes: usize = planned.map(|block| block.raw_bytes as usize).sum();
        if !self.cover(charge, charge.size_bytes() + COPIES * raw_bytes).await? {
            page.is_cut = true;
            return Ok(Ok(()));
        }
        let first_block = plan[0].start;
        let in_order = cache.holds(&extents[0], first_block)
            || first_block
                .checked_sub(1)
                .is_some_and(|previous| cache.holds(&extents[0], previous));
        let reads = try_join_all(
            extents.iter().zip(&plan).map(|(extent, blocks)| cache.read(extent, blocks.clone())),
        );
        let ahead = async {
            // A reader who says where to stop is going backwards.
            if in_order && page.end >= page.tail().stable {
                self.read_ahead(&extents[plan.len() - 1..], plan[plan.len() - 1].clone());
            }
        };
        let blocks = match self
            .streams
            .member
            .tasks
            .in_time("the bucket", async { tokio::join!(biased; reads, ahead).0 })
            .await?
        {
            Ok(blocks) => blocks,
            Err(error) => return Ok(Err(error)),
        };
        for (extent, blocks) in extents.iter().zip(blocks) {
            for stored in blocks.iter().flat_map(|block| block.batches()) {
                let mut batch = stored.batch;
                if !page.wants_more(max_bytes) {
                    return Ok(Ok(()));
                }
                if batch.end().min(extent.end) <= page.next {
                    continue;
                }
                // A fork that left its source in the middle of a batch, or of a gap, sees only its part.
                if batch.end() > extent.end {
                    batch = batch
                        .sliced(extent.start..extent.end)
                        .map_err(|why| bad_batch(self.name(), why))?;
                }
                page.push(batch, &extent.aborted);
            }
        }
        Ok(Ok(()))
    }

    /// When a reader of `read`, in the first of `extents`, enters a window, asks for the next ones.
    fn read_ahead(&self, extents: &[Extent], read: Range<usize>) {
        if !read.clone().any(|block| block % WINDOW_BLOCKS == 0) {
            return;
        }
        let windows = extents.iter().enumerate().flat_map(|(index, extent)| {
            let live = extent.blocks_from(extent.start);
            let from = if index == 0 { read.end } else { live.start };
            let window =
                move |first: usize| (extent, first.max(from)..live.end.min(first + WINDOW_BLOCKS));
            (from - from % WINDOW_BLOCKS..live.end).step_by(WINDOW_BLOCKS).map(window)
        });
        let is_folder = self.streams.uploader.bucket.folder().is_some();
        let depth = if is_folder { FOLDER_WINDOWS_AHEAD } else { WINDOWS_AHEAD };
        let depth =
            depth.min(self.streams.member.config.block_cache_bytes / CACHE_BYTES_PER_WINDOW);
        for (extent, blocks) in windows.take(depth as usize) {
            self.streams.blocks.read_ahead(extent, blocks);
        }
    }
}

/// For each of the first extents, the blocks that hold about `max_bytes` of `offsets`.
fn plan(extents: &[Extent], offsets: Range<Offset>, max_bytes: usize) -> Vec<Range<usize>> {
    let mut plan = Vec::new();
    let mut size_bytes = 0;
    for extent in extents {
        let mut blocks = extent.blocks_from(offsets.start);
        let enough = extent.blocks[blocks.clone()].iter().position(|block| {
            size_bytes += block.raw_bytes as usize;
            size_bytes >= max_bytes || block.end.min(extent.end) >= offsets.end
        });
        blocks.end = enough.map_or(blocks.end, |last| blocks.start + last + 1);
        plan.push(blocks);
        if enough.is_some() {
            break;
        }
    }
    plan
}
