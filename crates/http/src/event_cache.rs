//! Recent server-sent events, so that readers at the tail share one encoding of each.

use bytes::Bytes;
use pico_record::{Offset, Partition, StreamId};
use pico_runtime::Memory;
use quick_cache::Weighter;
use quick_cache::sync::Cache;

const CACHE_BYTES: usize = 8 << 20;

type Key = (&'static str, StreamId, Partition, Offset, Offset, bool);

/// Recent data events.
pub(crate) struct EventCache(Cache<Key, Bytes, BySize>);

#[derive(Clone)]
struct BySize;

impl Weighter<Key, Bytes> for BySize {
    fn weight(&self, _: &Key, event: &Bytes) -> u64 {
        event.len() as u64 + 192
    }
}

impl EventCache {
    pub(crate) fn new(memory: Memory) -> Self {
        Self(Cache::with_weighter(1024, memory.scale(CACHE_BYTES) as u64, BySize))
    }

    /// Of the readers that ask for one event at once, only one encodes it.
    pub(crate) fn get_or_encode<E>(
        &self,
        key: &Key,
        encode: impl Future<Output = Result<Bytes, E>>,
    ) -> impl Future<Output = Result<Bytes, E>> {
        self.0.get_or_insert_async(key, encode)
    }
}
