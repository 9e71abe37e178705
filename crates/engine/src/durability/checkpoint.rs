//! A checkpoint: sorts what is durable by stream into data objects, then commits extents, heads and
//! producers in chunks, so that foreground writes to the catalog run in between.

use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use pico_meta::{HeadUpdate, PartitionId, settle};
use pico_object::Label;
use pico_record::{Partition, Timestamp};
use pico_runtime::offload;

use super::{Maker, Run, upload};
use crate::Error;
use crate::shared::Shared;
use crate::state::{Loaded, Status};

const CHUNK_PARTITIONS: usize = 1000;

/// Saves the durable state of some partitions. It retries until it is done or fenced.
pub(super) async fn save(
    shared: &Arc<Shared>,
    mut dirty: Vec<(Arc<Loaded>, Partition)>,
) -> Result<(), Error> {
    let (now, for_snapshot) = (shared.now(), shared.clone());
    let (owners, (mut updates, runs)): (Vec<_>, (Vec<_>, Vec<_>)) = offload(move || {
        dirty.sort_unstable_by_key(|(loaded, partition)| {
            (loaded.id, *partition, Arc::as_ptr(loaded))
        });
        // A partition that was handed over, and has come back, may be listed twice.
        dirty.dedup_by(|one, other| Arc::ptr_eq(&one.0, &other.0) && one.1 == other.1);
        let take = |(loaded, partition): (Arc<Loaded>, _)| {
            snapshot(&for_snapshot, &loaded, partition, now).map(|taken| (loaded, taken))
        };
        dirty.into_iter().filter_map(take).unzip()
    })
    .await;

    let uploaded = upload(shared, runs, Maker::Checkpoint).await?;
    shared.links.flush().await;
    for (update, extents) in updates.iter_mut().zip(uploaded.extents) {
        update.extents = extents;
    }
    // SQLite has one writer, so there a second chunk would only get in the way of foreground writes.
    let in_flight = if shared.meta.is_exclusive() { 1 } else { 2 };
    let chunks = updates.chunks(CHUNK_PARTITIONS).zip(owners.chunks(CHUNK_PARTITIONS));
    let commits: Vec<_> = chunks.map(|(updates, owners)| commit(shared, updates, owners)).collect();
    stream::iter(commits).buffer_unordered(in_flight).try_collect::<()>().await?;
    if !uploaded.objects.is_empty() {
        let publish = || shared.meta.publish_objects(shared.epoch, &uploaded.objects, now);
        settle("committing a checkpoint", publish).await?;
    }
    Ok(())
}

async fn commit(
    shared: &Shared,
    updates: &[HeadUpdate],
    owners: &[Arc<Loaded>],
) -> Result<(), Error> {
    settle("committing a checkpoint", || shared.meta.commit_heads(shared.epoch, updates)).await?;
    for (update, loaded) in updates.iter().zip(owners) {
        if let Some(partition) = loaded.lock().partition(update.id.partition) {
            partition.mark_saved(&update.head);
        }
    }
    Ok(())
}

/// What the catalog lacks of one partition. This may reach past the checkpoint's WAL position,
/// which is harmless: replay skips the versions that a head already has.
fn snapshot(
    shared: &Shared,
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
    };
    let retention = loaded.settings.retention;
    let retention_due = run.batches.first().and_then(|oldest| match retention.size_bytes {
        Some(_) => Some(now),
        None => retention
            .age_ms
            .map(|age_ms| oldest.appended + std::time::Duration::from_millis(age_ms)),
    });
    let (cutoff, max) = (now - shared.config.producer_expiry, shared.config.producers_max);
    let update = HeadUpdate {
        id: PartitionId { stream: loaded.id, partition: index },
        previous: saved.version,
        trimmed: head.start > saved.start,
        extents: Vec::new(),
        producers: partition.producers.changed(saved.version, head.version),
        forgotten_producers: partition.producers.forget(saved.version, cutoff, max),
        deadline: partition.unsaved_deadline.take(),
        retention_due,
        head,
    };
    Some((update, run))
}
