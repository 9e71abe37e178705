//! The extent rows that readers have loaded of late.

use std::sync::Arc;

use foldhash::fast::FixedState;
use pico_meta::PartitionId;
use pico_object::Extent;
use pico_runtime::Memory;
use quick_cache::Weighter;
use quick_cache::sync::{Cache, DefaultLifecycle};

const CACHE_BYTES: usize = 16 << 20;
/// About what an aborted range takes.
const RANGE_BYTES: usize = 48;

/// For each partition, the run of extents that was last loaded. It may be out of date, which only
/// matters once an object is gone; then it is loaded again.
pub(crate) struct ExtentCache(Cache<PartitionId, Arc<[Extent]>, BySize, FixedState>);

#[derive(Clone)]
struct BySize;

impl Weighter<PartitionId, Arc<[Extent]>> for BySize {
    fn weight(&self, _: &PartitionId, extents: &Arc<[Extent]>) -> u64 {
        let inline =
            |extent: &Extent| if extent.object().is_none() { extent.stored_bytes() } else { 0 };
        let size = |extent: &Extent| {
            (size_of::<Extent>()
                + size_of_val(&*extent.blocks)
                + RANGE_BYTES * extent.aborted.len()) as u64
                + inline(extent)
        };
        128 + extents.iter().map(size).sum::<u64>()
    }
}

impl ExtentCache {
    pub(crate) fn new(memory: Memory) -> Self {
        let (hasher, lifecycle) = (FixedState::default(), DefaultLifecycle::default());
        Self(Cache::with(256, memory.scale(CACHE_BYTES) as u64, BySize, hasher, lifecycle))
    }

    pub(crate) fn get(&self, id: PartitionId) -> Option<Arc<[Extent]>> {
        self.0.get(&id)
    }

    pub(crate) fn insert(&self, id: PartitionId, extents: Arc<[Extent]>) {
        self.0.insert(id, extents);
    }

    pub(crate) fn forget(&self, id: PartitionId) {
        self.0.remove(&id);
    }
}
