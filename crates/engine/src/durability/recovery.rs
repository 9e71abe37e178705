//! Recovers a fenced epoch: reads its WAL up to a seal, applies the entries that the catalog lacks,
//! and checkpoints them. A restart and a failover both come through here.
//!
//! Every step can be repeated, so recovery survives its own node dying, or another node racing it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures_util::{StreamExt, stream};
use pico_cluster::Command;
use pico_meta::{EpochState, Growth, settle};
use pico_metrics::METRICS;
use pico_record::{Malformed, NodeEpoch, StreamId, WalPosition};
use pico_wal::{WalError, replay};

use super::checkpoint;
use crate::shared::Shared;
use crate::state::{Loaded, PartitionState};
use crate::write::Entry;
use crate::{Error, links};

/// Replay checkpoints as it goes, so that it needs no more memory than this and a WAL batch.
const ROUND_MAX_BYTES: usize = 48 << 20;
const LOAD_STREAMS: usize = 1000;
const LOADS_IN_FLIGHT: usize = 3;

/// Returns once `subject` has left the cluster. After [`Error::Unavailable`], call it again.
pub(crate) async fn recover(shared: &Arc<Shared>, subject: NodeEpoch) -> Result<(), Error> {
    let mut end = None;
    if let Some((location, committed)) = unrecovered_wal(shared, subject).await? {
        end = match replay_wal(shared, subject, committed).await {
            Ok(end) => Some(end),
            // Another node has finished first, and freed the WAL under this one's feet.
            Err(_) if unrecovered_wal(shared, subject).await?.is_none() => None,
            Err(Error::Unusable(cause)) if location != shared.wal_backend.to_string() => {
                return Err(Error::Unusable(format!(
                    "{cause}. It was kept in {location}; start with that WAL, and stop cleanly before changing it"
                )));
            }
            Err(error) => return Err(error),
        };
    }
    let (epoch, at) = (subject, shared.now());
    shared
        .cluster
        .propose(|state| state.nodes.contains_key(&epoch).then_some(Command::Leave { epoch, at }))
        .await?;
    if let Some(end) = end {
        METRICS.recoveries.inc();
        discard_wal(shared, subject, end).await;
    }
    Ok(())
}

/// Where a fenced epoch's WAL is, and how far it is checkpointed.
async fn unrecovered_wal(
    shared: &Shared,
    subject: NodeEpoch,
) -> Result<Option<(String, WalPosition)>, Error> {
    let epochs = settle("reading node epochs", || shared.meta.epochs()).await?;
    Ok(epochs
        .into_iter()
        .find(|row| row.epoch == subject && row.state == EpochState::Fenced)
        .and_then(|row| row.wal))
}

/// Frees the WAL of an epoch that has left. Upkeep tries again later, whatever comes of this.
pub(crate) async fn discard_wal(shared: &Shared, epoch: NodeEpoch, end: WalPosition) {
    let discard = shared.wal_backend.discard(epoch, end);
    if let Ok(Err(error)) = tokio::time::timeout(shared.config.request_timeout, discard).await {
        tracing::warn!("the WAL of epoch {epoch} could not be freed yet: {error}");
    }
}

async fn replay_wal(
    shared: &Arc<Shared>,
    subject: NodeEpoch,
    committed: WalPosition,
) -> Result<WalPosition, Error> {
    let mut wal = replay(&*shared.wal_backend, subject, committed).await?;
    let mut sealed = false;
    while !sealed {
        let (mut entries, mut size_bytes) = (Vec::new(), 0);
        while size_bytes < ROUND_MAX_BYTES {
            let Some(frame) = wal.next().await? else {
                sealed = true;
                break;
            };
            let mut payload = frame.payload();
            while !payload.is_empty() {
                let entry =
                    Entry::split_from(&mut payload).map_err(|why| corrupt(shared, subject, why))?;
                size_bytes += entry.size_bytes() + size_of::<Entry>();
                entries.push(entry);
            }
        }
        wal.pause();
        save(shared, subject, entries).await?;
        let position = wal.position();
        settle("committing a recovery", || {
            shared.meta.commit_wal_position(shared.epoch, subject, position)
        })
        .await?;
    }
    if wal.position() > committed {
        tracing::info!("recovered {} WAL batches of epoch {subject}", wal.position() - committed);
    }
    Ok(wal.position())
}

/// Applies entries to private copies of their streams, and checkpoints those.
async fn save(shared: &Arc<Shared>, subject: NodeEpoch, entries: Vec<Entry>) -> Result<(), Error> {
    let corrupt = |reason| corrupt(shared, subject, reason);
    let ids: BTreeSet<StreamId> = entries.iter().map(|entry| entry.id.stream).collect();
    let mut streams = BTreeMap::new();
    let load = |ids: Vec<StreamId>| async move {
        settle("loading streams", || shared.meta.load_by_id(&ids)).await
    };
    let groups: Vec<_> = Vec::from_iter(ids).chunks(LOAD_STREAMS).map(<[_]>::to_vec).collect();
    let mut loads = stream::iter(groups).map(load).buffered(LOADS_IN_FLIGHT);
    while let Some(group) = loads.next().await {
        for stored in group? {
            let loaded = Loaded::new(stored.row);
            for (slot, stored) in loaded.lock().partitions.iter_mut().zip(stored.partitions) {
                let epoch = stored.head.epoch;
                *slot = Some(PartitionState::new(stored, epoch).map_err(corrupt)?);
            }
            streams.insert(loaded.id, Arc::new(loaded));
        }
    }
    let (mut dirty, mut growth, cluster) = (Vec::new(), Growth::new(), shared.cluster.state());
    for entry in entries {
        // Ids are never reused, so a stream that is not there was deleted.
        let Some(loaded) = streams.get(&entry.id.stream) else { continue };
        let mut state = loaded.lock();
        let index = entry.id.partition;
        let Some(partition) = state.partition(index) else { continue };
        let expected = partition.durable.version + 1;
        if entry.version > expected {
            let gap = format!(
                "{} has version {}, but the catalog expects {expected}",
                loaded.name, entry.version
            );
            return Err(corrupt(Malformed::new(gap)));
        }
        if entry.version == expected {
            let offsets = partition.durable.next..entry.next;
            links::note(&mut growth, &cluster.subscriptions, &loaded.name, entry.id, offsets);
            partition.admit(&entry);
            partition.commit(entry).map_err(corrupt)?;
            if !std::mem::replace(&mut partition.listed, true) {
                dirty.push((loaded.clone(), index));
            }
        }
    }
    links::write(shared, growth).await?;
    checkpoint::save(shared, dirty).await
}

fn corrupt(shared: &Shared, subject: NodeEpoch, reason: Malformed) -> Error {
    WalError::Corrupt {
        place: format!("the WAL of epoch {subject} in {}", shared.wal_backend),
        reason,
    }
    .into()
}
