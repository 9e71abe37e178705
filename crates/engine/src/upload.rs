//! Packs runs of batches into data objects and uploads them, one object in memory at a time.

use std::collections::VecDeque;
use std::num::NonZeroU64;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use pico_meta::NewObject;
use pico_metrics::METRICS;
use pico_object::object_store::PutPayload;
use pico_object::{
    Bucket, Compression, Extent, LATE_WRITE_HORIZON, Label, ObjectWriter, copied_bytes,
};
use pico_record::{ObjectId, Offset, StoredBatch, Timestamp};
use pico_runtime::{Backoff, Outage, offload, retry};
use tokio::time::Instant;

use crate::disk::Disk;
use crate::error::{Error, bad_batch};
use crate::member::Member;

/// Small enough for one PUT on any store, so there are no multipart uploads to leak.
const OBJECT_TARGET_BYTES: usize = 64 << 20;
/// A folder charges nothing for a request, so there an object is closed once it has copied this much.
const FOLDER_BUFFER_BYTES: usize = 8 << 20;
/// Bounds the block index in an extent's row.
const EXTENT_TARGET_BYTES: usize = 8 << 20;

/// Batches of one partition, in order, of which the last reaches the end of `offsets`. Only the records there are stored.
#[derive(Debug)]
pub(crate) struct Run {
    pub(crate) label: Label,
    pub(crate) offsets: Range<Offset>,
    pub(crate) batches: Vec<StoredBatch>,
    /// If set, no block is to hold records from two periods of this length.
    pub(crate) period_ms: Option<NonZeroU64>,
}

/// What makes an object, which affects how it is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Maker {
    Checkpoint,
    Compaction,
}

#[derive(Debug, Default)]
pub(crate) struct Uploaded {
    /// For each run, in order.
    pub(crate) extents: Vec<Vec<Extent>>,
    /// They are pending. The caller publishes them, once it has committed their extents.
    pub(crate) objects: Vec<ObjectId>,
}

/// What checkpoints have uploaded since compaction last began a round of merging.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Unmerged {
    pub(crate) extents: usize,
    /// The objects beyond the first of each checkpoint.
    pub(crate) further_objects: usize,
}

/// One extent to be.
struct Piece {
    run_index: usize,
    label: Label,
    start: Offset,
    batches: Vec<StoredBatch>,
    period_ms: Option<NonZeroU64>,
    size_bytes: usize,
    /// What an object without compression copies of it.
    copied_bytes: usize,
}

pub(crate) struct Uploader {
    member: Arc<Member>,
    pub(crate) bucket: Bucket,
    disk: Arc<Disk>,
    pub(crate) outage: Outage,
    pub(crate) unmerged: Mutex<Unmerged>,
}

impl Uploader {
    pub(crate) fn new(member: Arc<Member>, bucket: Bucket, disk: Arc<Disk>) -> Self {
        Self { member, bucket, disk, outage: Outage::default(), unmerged: Mutex::default() }
    }

    /// About the most memory that an object takes while it is built and uploaded.
    pub(crate) fn buffer_bytes(&self) -> usize {
        match self.bucket.folder() {
            Some(_) => FOLDER_BUFFER_BYTES,
            None => OBJECT_TARGET_BYTES,
        }
    }

    /// Marks objects as complete, once all their extents are committed.
    pub(crate) async fn publish(&self, objects: &[ObjectId], now: Timestamp) -> Result<(), Error> {
        let Member { meta, epoch, .. } = &*self.member;
        if !objects.is_empty() {
            retry("publishing objects", || meta.objects.publish_objects(*epoch, objects, now))
                .await?;
        }
        Ok(())
    }

    /// Retries until it is done or fenced.
    pub(crate) async fn upload(&self, runs: Vec<Run>, maker: Maker) -> Result<Uploaded, Error> {
        let tiered = maker == Maker::Compaction;
        // A local disk takes a checkpoint faster than zstd would.
        let compression = if tiered || self.bucket.is_remote() {
            Compression::WherePays
        } else {
            Compression::None
        };
        let mut uploaded = Uploaded { extents: vec![Vec::new(); runs.len()], objects: Vec::new() };
        let mut pieces = offload(move || cut(runs)).await?;
        let (extents, buffer_bytes) = (pieces.len(), self.buffer_bytes());
        while !pieces.is_empty() {
            let id = ObjectId(self.member.mint());
            let (writer, extents);
            (pieces, writer, extents) =
                offload(move || pack(id, pieces, compression, buffer_bytes)).await;
            let object = NewObject {
                id,
                size_bytes: writer.block_bytes(),
                tiered,
                created: self.member.now(),
            };
            let (size_bytes, bytes) = (writer.size_bytes() as u64, writer.finish());
            // A checkpoint has to wait for room. Compaction would only be in its way.
            if tiered && !self.disk.make_room(size_bytes) {
                return Err(Error::Unavailable("the disk has no room for compaction".to_owned()));
            }
            METRICS.compacted_bytes.inc_by(if tiered { size_bytes } else { 0 });
            self.put(object, bytes).await?;
            uploaded.objects.push(id);
            for (run_index, extent) in extents {
                // Nearly every run has one, and a vector would make room for four.
                uploaded.extents[run_index].reserve_exact(1);
                uploaded.extents[run_index].push(extent);
            }
        }
        if !tiered {
            let unmerged = &mut *self.unmerged.lock();
            unmerged.extents += extents;
            unmerged.further_objects += uploaded.objects.len().saturating_sub(1);
        }
        Ok(uploaded)
    }

    /// Records an object and uploads it.
    async fn put(&self, object: NewObject, bytes: PutPayload) -> Result<(), Error> {
        const DOING: &str = "recording an object";
        let (Member { meta, epoch, .. }, key) = (&*self.member, Bucket::data_key(object.id));
        let (mut backoff, mut recorded, mut is_in_doubt) =
            (Backoff::new("uploading an object"), None::<Instant>, false);
        loop {
            // A successor looks for a late upload only for so long, so a fenced node must not start one later.
            if recorded.is_none_or(|at| at.elapsed() > LATE_WRITE_HORIZON / 4) {
                recorded = Some(Instant::now());
                retry(DOING, || meta.objects.register_object(*epoch, object)).await?;
                continue;
            }
            self.disk.make_room(bytes.content_length() as u64);
            let Err(error) = self.bucket.put_parts(&key, bytes.clone()).await else { break };
            is_in_doubt = true;
            self.outage.note(&error);
            backoff.wait(&error).await;
        }
        self.outage.clear();
        if is_in_doubt {
            retry(DOING, || meta.objects.expect_late_upload(*epoch, object.id, self.member.now()))
                .await?;
        }
        Ok(())
    }
}

/// Drops the records that are not wanted, and splits long runs.
fn cut(runs: Vec<Run>) -> Result<VecDeque<Piece>, Error> {
    let mut pieces = VecDeque::<Piece>::with_capacity(runs.len());
    for (run_index, Run { label, offsets, batches, period_ms }) in runs.into_iter().enumerate() {
        let (mut next, count) = (offsets.start, batches.len());
        for mut stored in batches {
            let (start, end) = (stored.batch.start(), stored.batch.end());
            if end <= next || start >= offsets.end || offsets.is_empty() {
                continue;
            }
            // Of the batches with no records, only one at the end says anything: how far the extent reaches.
            if stored.batch.count() == 0 && end < offsets.end {
                continue;
            }
            if start < next || end > offsets.end {
                stored.batch = stored
                    .batch
                    .sliced(next..offsets.end)
                    .map_err(|why| bad_batch(&label.name, why))?;
            }
            let full = |piece: &Piece| {
                piece.run_index != run_index || piece.size_bytes >= EXTENT_TARGET_BYTES
            };
            if pieces.back().is_none_or(full) {
                let (label, batches) = (label.clone(), Vec::with_capacity(count.min(4)));
                pieces.push_back(Piece {
                    run_index,
                    label,
                    start: next,
                    batches,
                    period_ms,
                    size_bytes: 0,
                    copied_bytes: 0,
                });
            }
            let piece = pieces.back_mut().expect("one was just ensured");
            next = stored.batch.end();
            piece.size_bytes += size_of::<i64>() + stored.batch.as_bytes().len();
            piece.copied_bytes += copied_bytes(&stored);
            piece.batches.push(stored);
        }
    }
    Ok(pieces)
}

/// Fills one object from the front of `pieces`.
fn pack(
    id: ObjectId,
    mut pieces: VecDeque<Piece>,
    compression: Compression,
    buffer_bytes: usize,
) -> (VecDeque<Piece>, ObjectWriter, Vec<(usize, Extent)>) {
    const PIECE_OVERHEAD_BYTES: usize = 64;
    let (mut count, mut size_bytes, mut copied_bytes) = (0, 0, 0);
    for piece in &pieces {
        if size_bytes >= OBJECT_TARGET_BYTES || copied_bytes >= buffer_bytes {
            break;
        }
        let overhead_bytes =
            piece.size_bytes / 1024 + piece.label.name.as_str().len() + PIECE_OVERHEAD_BYTES;
        count += 1;
        size_bytes += piece.size_bytes + overhead_bytes;
        copied_bytes += overhead_bytes
            + match compression {
                Compression::None => piece.copied_bytes,
                Compression::WherePays => piece.size_bytes,
            };
    }
    let mut writer = ObjectWriter::new(id, compression, copied_bytes + PIECE_OVERHEAD_BYTES);
    let add = |Piece { run_index, label, start, batches, period_ms, .. }| {
        (run_index, writer.add_by_period(&label, start, &batches, period_ms))
    };
    let extents = pieces.drain(..count).map(add).collect();
    (pieces, writer, extents)
}
