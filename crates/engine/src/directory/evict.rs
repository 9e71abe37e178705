//! Letting streams go: when they are clean and cold, or when this node must stop serving them.
//!
//! A partition that has anything which the catalog lacks is never dropped.

use std::sync::Arc;

use pico_record::{Partition, StreamName};
use pico_runtime::offload;

use super::{Job, ask};
use crate::shared::Shared;
use crate::state::{Loaded, PartitionState, StreamState};
use crate::{Error, durability};

/// One pass over the directory. The keeper makes it, between rounds.
pub(super) enum Sweep {
    /// Evicts clean streams that were not used since the last such pass.
    Cold,
    /// Evicts clean streams until only so many partitions are left.
    DownTo(usize),
    /// Stops serving the partitions that this view of the cluster does not give this node.
    Suspend(Arc<pico_cluster::State>),
    /// Drops suspended partitions, which are clean by now.
    Suspended,
}

pub(crate) async fn evict_now(shared: &Shared) -> Result<(), Error> {
    ask(shared, Job::Sweep(Sweep::DownTo(0))).await.map(drop)
}

/// Returns once the catalog has all of every partition that `cluster` takes from this node, and
/// none of them is loaded. Until the cluster changes again, none is loaded anew.
pub(crate) async fn evacuate(
    shared: &Arc<Shared>,
    cluster: Arc<pico_cluster::State>,
) -> Result<(), Error> {
    shared.directory.submit(Job::Sweep(Sweep::Suspend(cluster))).await?;
    let task = shared.clone();
    let unsaved = offload(move || unsaved_leavers(&task)).await;
    if !unsaved.is_empty() {
        durability::flush(shared).await?;
        durability::save_now(shared, unsaved).await?;
    }
    shared.directory.submit(Job::Sweep(Sweep::Suspended)).await.map(drop)
}

fn unsaved_leavers(shared: &Shared) -> Vec<(Arc<Loaded>, Partition)> {
    let mut unsaved = Vec::new();
    for loaded in shared.directory.streams.iter() {
        for (slot, index) in loaded.lock().partitions.iter().zip(0..) {
            if slot.as_ref().is_some_and(|partition| partition.leaving && !partition.is_clean()) {
                unsaved.push((loaded.clone(), Partition(index)));
            }
        }
    }
    unsaved
}

/// Evicts what is cold, and more if need be. Returns how many partitions may be loaded before it
/// should run again.
pub(super) async fn make_room(shared: &Arc<Shared>) -> usize {
    let max = shared.config.loaded_max_partitions;
    let mut left = sweep(shared, Sweep::Cold).await;
    if left > max - max / 8 {
        left = sweep(shared, Sweep::DownTo(max - max / 4)).await;
    }
    // What is left may be dirty or awaited, and then sweeping again at once would free nothing.
    max.saturating_sub(left).max(max / 8).max(1)
}

/// Returns how many partitions are left.
pub(super) async fn sweep(shared: &Arc<Shared>, sweep: Sweep) -> usize {
    let shared = shared.clone();
    offload(move || {
        let streams = &shared.directory.streams;
        let count = |state: &StreamState| state.partitions.iter().flatten().count();
        let mut left: usize = streams.iter().map(|loaded| count(&loaded.lock())).sum();
        streams.retain(|_, loaded| {
            let mut state = loaded.lock();
            let before = count(&state);
            let keep = match &sweep {
                Sweep::Cold => std::mem::take(&mut state.used) || !is_evictable(&state),
                Sweep::DownTo(target) => left <= *target || !is_evictable(&state),
                Sweep::Suspend(cluster) => {
                    suspend(loaded, &mut state, |name, index| {
                        cluster.served_by(shared.epoch, name, index).is_none()
                    });
                    true
                }
                Sweep::Suspended => {
                    for slot in &mut state.partitions {
                        let dropped = slot.take_if(|partition| partition.leaving);
                        assert!(
                            dropped.is_none_or(|partition| partition.is_clean()),
                            "it was checkpointed"
                        );
                    }
                    count(&state) > 0
                }
            };
            left -= before - if keep { count(&state) } else { 0 };
            if !keep {
                state.retire();
            }
            keep
        });
        if streams.capacity() > 4 * streams.len() {
            streams.shrink_to_fit();
        }
        left
    })
    .await
}

fn is_evictable(state: &StreamState) -> bool {
    let is_idle = |partition: &PartitionState| partition.is_clean() && !partition.has_readers();
    state.partitions.iter().flatten().all(is_idle)
}

fn suspend(
    loaded: &Loaded,
    state: &mut StreamState,
    must_go: impl Fn(&StreamName, Partition) -> bool,
) {
    for (slot, index) in state.partitions.iter_mut().zip(0..) {
        if let Some(partition) = slot.as_mut().filter(|_| must_go(&loaded.name, Partition(index))) {
            partition.leaving = true;
            partition.wake_all();
        }
    }
}
