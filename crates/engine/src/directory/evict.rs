//! Letting streams go: when they are clean and cold, or when this node must stop serving them.
//!
//! A partition that has anything which the catalog lacks is never dropped.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use pico_cluster::State;
use pico_record::Partition;
use pico_runtime::offload;
use tokio::time::{sleep, timeout};

use super::Directory;
use crate::error::Error;
use crate::state::{Loaded, PRODUCERS_PER_PARTITION, PartitionState, Producers, StreamState};

/// New producers are counted this many at a time.
const PRODUCERS_PER_COUNT: u32 = 256;
/// How soon a node that is refusing producers looks again.
const CROWDED_INTERVAL: Duration = Duration::from_secs(1);

impl Directory {
    pub(super) async fn keep_evicting(self: Arc<Self>) -> Result<(), Error> {
        loop {
            if timeout(self.member.config.eviction_interval, self.crowded.notified()).await.is_ok()
            {
                sleep(CROWDED_INTERVAL).await;
            }
            let mut room = self.room.lock().await;
            *room = self.make_room().await;
        }
    }

    /// Makes room as loaded partitions gain producers.
    pub(super) async fn count_producers(self: Arc<Self>) {
        while let Ok(counted) = self.log.new_producers.acquire_many(PRODUCERS_PER_COUNT).await {
            counted.forget();
            let more = self.log.new_producers.forget_permits(usize::MAX);
            self.count_loaded((PRODUCERS_PER_COUNT as usize + more) / PRODUCERS_PER_PARTITION)
                .await;
        }
    }

    /// Notes that a round has loaded partitions, and evicts others if they are now too many.
    pub(super) async fn count_loaded(self: &Arc<Self>, added: usize) {
        if added > 0 {
            let mut room = self.room.lock().await;
            *room = match room.saturating_sub(added) {
                0 => self.make_room().await,
                left => left,
            };
        }
    }

    /// Evicts what has gone unused since the last time, and more if need be. Returns how many partitions may
    /// be loaded before it should run again.
    async fn make_room(self: &Arc<Self>) -> usize {
        let max = self.member.config.loaded_max_partitions;
        let mut left = self.evict(|state, _| !std::mem::take(&mut state.used)).await;
        if left > max - max / 8 {
            left = self.evict_down_to(max - max / 4).await;
        }
        if left > max {
            self.log.memtable.demand_checkpoint();
        }
        // That checkpoint has some time to make them clean before any producer is refused.
        let is_crowded = left > max + max / 4 + self.streams.len();
        self.log.is_crowded.store(is_crowded, Ordering::Relaxed);
        if is_crowded {
            self.crowded.notify_one();
        }
        // What is left may be dirty or awaited, and then sweeping again at once would free nothing.
        max.saturating_sub(left).max(max / 8).max(1)
    }

    /// Evicts clean streams until only so many partitions are left, and returns how many are.
    pub(crate) async fn evict_down_to(self: &Arc<Self>, target: usize) -> usize {
        self.evict(move |_, left| left > target).await
    }

    async fn evict(
        self: &Arc<Self>,
        is_unwanted: impl Fn(&mut StreamState, usize) -> bool + Send + 'static,
    ) -> usize {
        let directory = self.clone();
        self.retain(move |loaded, state, left| {
            !(is_unwanted(state, left)
                && is_evictable(state)
                && !directory.claims.is_claimed(&loaded.name))
        })
        .await
    }

    /// Stops serving the partitions that `cluster` does not give this node. Until the cluster changes again,
    /// none is loaded anew. Returns those of which the catalog lacks something.
    pub(crate) async fn suspend(
        self: &Arc<Self>,
        cluster: Arc<State>,
    ) -> Vec<(Arc<Loaded>, Partition)> {
        let (_no_rounds, directory) = (self.rounds.write().await, self.clone());
        offload(move || {
            let mut unsaved = Vec::new();
            for loaded in directory.streams.iter() {
                for (slot, index) in loaded.lock().partitions.iter_mut().zip((0..).map(Partition)) {
                    let Some(partition) = slot else { continue };
                    if cluster.served_by(directory.member.epoch, &loaded.name, index).is_none() {
                        partition.leaving = true;
                        partition.wake_all();
                        unsaved.extend((!partition.is_clean()).then(|| (loaded.clone(), index)));
                    }
                }
            }
            unsaved
        })
        .await
    }

    /// Forgets the suspended partitions, which must have been saved.
    pub(crate) async fn drop_suspended(self: &Arc<Self>) {
        let _no_rounds = self.rounds.write().await;
        self.retain(|_, state, _| {
            for slot in &mut state.partitions {
                let dropped = slot.take_if(|partition| partition.leaving);
                assert!(
                    dropped.is_none_or(|partition| partition.is_clean()),
                    "it was checkpointed"
                );
            }
            count(state) > 0
        })
        .await;
    }

    /// One pass over the directory. `keep` may refuse only streams that are saved. It is told how many partitions are
    /// left, as is the caller.
    async fn retain(
        self: &Arc<Self>,
        keep: impl Fn(&Loaded, &mut StreamState, usize) -> bool + Send + 'static,
    ) -> usize {
        let directory = self.clone();
        offload(move || {
            let streams = &directory.streams;
            let mut left: usize = streams.iter().map(|loaded| count(&loaded.lock())).sum();
            streams.retain(|loaded| {
                let mut state = loaded.lock();
                let is_kept = keep(loaded, &mut state, left);
                if !is_kept {
                    left = left.saturating_sub(count(&state));
                    state.retire();
                    // Requests that wait to load it again still have their handles on it.
                    let partitions = state.partitions.iter_mut().flatten();
                    partitions.for_each(|partition| partition.producers = Producers::default());
                }
                is_kept
            });
            left
        })
        .await
    }
}

fn count(state: &StreamState) -> usize {
    state.partitions.iter().flatten().map(PartitionState::weight).sum()
}

fn is_evictable(state: &StreamState) -> bool {
    let is_idle = |partition: &PartitionState| partition.is_clean() && !partition.has_readers();
    state.partitions.iter().flatten().all(is_idle)
}
