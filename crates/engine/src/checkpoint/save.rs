//! A checkpoint: sorts what is durable by stream into data objects, then commits extents, heads and
//! producers in chunks, so that foreground writes to the catalog run in between.

use std::ops::Range;
use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use pico_meta::{HeadUpdate, PartitionId};
use pico_object::Label;
use pico_record::{Partition, Timestamp};
use pico_runtime::{offload, retry};

use crate::config::Config;
use crate::error::Error;
use crate::links::Links;
use crate::member::Member;
use crate::state::{Loaded, Status};
use crate::upload::{Maker, Run, Uploader};

/// A chunk also ends once it has this many producers, since its transaction holds several copies of each.
const CHUNK_PRODUCERS: usize = 2000;

/// Saves partitions, be they served here or replayed from a dead node's WAL.
#[derive(Clone)]
pub(crate) struct Saver {
    pub(crate) member: Arc<Member>,
    pub(crate) uploader: Arc<Uploader>,
    pub(crate) links: Arc<Links>,
}

impl Saver {
    /// Saves the durable state of some partitions. It retries until it is done or fenced.
    pub(crate) async fn save(&self, mut dirty: Vec<(Arc<Loaded>, Partition)>) -> Result<(), Error> {
        let (now, member) = (self.member.now(), self.member.clone());
        let (owners, (mut updates, runs)): (Vec<_>, (Vec<_>, Vec<_>)) = offload(move || {
            dirty.sort_unstable_by_key(|(loaded, partition)| {
                (loaded.id, *partition, Arc::as_ptr(loaded))
            });
            // A partition that was handed over, and has come back, may be listed twice.
            dirty.dedup_by(|one, other| Arc::ptr_eq(&one.0, &other.0) && one.1 == other.1);
            let take = |(loaded, partition): (Arc<Loaded>, _)| {
                snapshot(&member.config, &loaded, partition, now).map(|taken| (loaded, taken))
            };
            dirty.into_iter().filter_map(take).unzip()
        })
        .await;

        let uploaded = self.uploader.upload(runs, Maker::Checkpoint).await?;
        self.links.flush().await;
        for (update, extents) in updates.iter_mut().zip(uploaded.extents) {
            update.extents = extents;
        }
        // SQLite has one writer, so there a second chunk, or a long one, would only get in the way of foreground writes.
        let (in_flight, size) = if self.member.meta.is_exclusive() { (1, 500) } else { (2, 1000) };
        let commit = |chunk: Range<usize>| self.commit(&updates[chunk.clone()], &owners[chunk]);
        let commits = Vec::from_iter(chunks(&updates, size).map(commit));
        stream::iter(commits).buffer_unordered(in_flight).try_collect::<()>().await?;
        self.uploader.publish(&uploaded.objects, now).await
    }

    async fn commit(&self, updates: &[HeadUpdate], owners: &[Arc<Loaded>]) -> Result<(), Error> {
        retry("committing a checkpoint", || {
            self.member.meta.heads.commit_heads(self.member.epoch, updates)
        })
        .await?;
        for (update, loaded) in updates.iter().zip(owners) {
            if let Some(partition) = loaded.lock().partition(update.id.partition) {
                partition.mark_saved(&update.head);
            }
        }
        Ok(())
    }
}

/// Splits `updates` into runs of up to `size`.
fn chunks(updates: &[HeadUpdate], size: usize) -> impl Iterator<Item = Range<usize>> {
    let mut end = 0;
    std::iter::from_fn(move || {
        let (start, mut producers) = (end, 0);
        while end < updates.len().min(start + size) && producers < CHUNK_PRODUCERS {
            producers += updates[end].producers.len();
            end += 1;
        }
        (end > start).then_some(start..end)
    })
}

/// What the catalog lacks of one partition. This may reach past the checkpoint's WAL position,
/// which is harmless: replay skips the versions that a head already has.
fn snapshot(
    config: &Config,
    loaded: &Loaded,
    index: Partition,
    now: Timestamp,
) -> Option<(HeadUpdate, Run)> {
    let mut state = loaded.lock();
    if state.status == Status::Deleted {
        return None;
    }
    let partition = state.partition(index)?;
    partition.listed = false;
    let (saved, head) = (partition.saved, partition.durable.clone());
    if saved.version == head.version {
        return None;
    }
    let run = Run {
        label: Label { stream: loaded.id, partition: index, name: loaded.name.clone() },
        offsets: saved.next.max(head.start)..head.next,
        batches: partition.batches.iter().cloned().collect(),
        period_ms: None,
    };
    let retention = loaded.settings.retention;
    let retention_due = run.batches.first().and_then(|oldest| match retention.size_bytes {
        Some(_) => Some(now),
        None => retention
            .age_ms
            .map(|age_ms| oldest.appended + std::time::Duration::from_millis(age_ms)),
    });
    let oldest = run.batches.first().filter(|_| loaded.settings.configs.is_compacted());
    let dirty_since = oldest.map(|oldest| oldest.appended);
    let (cutoff, max) = (now - config.producer_expiry, config.producers_max);
    let update = HeadUpdate {
        id: PartitionId { stream: loaded.id, partition: index },
        previous: saved.version,
        trimmed: head.start > saved.start,
        extents: Vec::new(),
        aborted: partition.aborted.clone(),
        producers: partition.producers.changed(saved.version, head.version),
        forgotten_producers: partition.producers.forget(saved.version, cutoff, max),
        deadline: partition.unsaved_deadline.take(),
        retention_due,
        dirty_since,
        head,
    };
    Some((update, run))
}
