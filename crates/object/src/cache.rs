//! The block cache. However many readers want a block, it is fetched once, and neighbours that are
//! wanted together share one GET.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use foldhash::fast::FixedState;
use parking_lot::Mutex;
use pico_metrics::METRICS;
use pico_record::ObjectId;
use pico_runtime::{Memory, half_the_cores, offload};
use quick_cache::sync::{Cache, DefaultLifecycle};
use quick_cache::{OptionsBuilder, Weighter};
use tokio::sync::{Semaphore, SetOnce};

use crate::{Block, BlockEntry, Bucket, BucketError, Extent, Place};

/// Bounds the bytes of all downloads in flight, with the default memory.
const FETCHING_MAX_BYTES: usize = 32 << 20;
/// What a download counts for at least, which bounds their number too.
const FETCH_MIN_BYTES: usize = 128 << 10;
/// A download of no more than this is decoded in place. Handing off hundreds of small ones at once starts as many
/// threads, and the allocator keeps megabytes for each.
const IN_PLACE_MAX_BYTES: u64 = 32 << 10;
/// How many larger ones are decoded at once, with the default memory and many cores.
const DECODING_MAX: usize = 8;
/// A folder is read this many blocks at a time, at most. Its requests cost nothing, and a long one holds up the disk.
const FOLDER_RUN_MAX_BLOCKS: usize = 4;

/// An object, and the position of a block in it.
type Key = (ObjectId, u64);
type Fetch = Arc<SetOnce<Result<Block, BucketError>>>;

#[derive(Clone)]
struct BySize;

impl Weighter<Key, Block> for BySize {
    fn weight(&self, _: &Key, block: &Block) -> u64 {
        block.size_bytes() as u64 + 160
    }
}

/// Reads the blocks of extents from a bucket, within a budget of memory.
pub struct BlockCache {
    bucket: Bucket,
    blocks: Cache<Key, Block, BySize, FixedState>,
    fetching: Mutex<BTreeMap<Key, Fetch>>,
    room: Semaphore,
    room_bytes: usize,
    /// Turns to decode a download off the I/O threads.
    decoding: Semaphore,
}

enum Wanted {
    Cached(Block),
    Coming(Fetch),
}

impl BlockCache {
    pub fn new(bucket: Bucket, capacity_bytes: u64, memory: Memory) -> Arc<Self> {
        // One shard, because a block that outweighs its shard is not kept.
        let mut options = OptionsBuilder::new();
        options.shards(1).weight_capacity(capacity_bytes);
        // Half is for blocks that no one has read yet, or readahead would push out its own.
        let options = options.hot_allocation(0.5).build();
        let options = options.expect("the options are complete");
        let lifecycle = DefaultLifecycle::default();
        let room_bytes = memory.shrink(FETCHING_MAX_BYTES);
        Arc::new(Self {
            bucket,
            blocks: Cache::with_options(options, BySize, FixedState::default(), lifecycle),
            fetching: Mutex::default(),
            room: Semaphore::new(room_bytes),
            room_bytes,
            decoding: Semaphore::new(half_the_cores().min(memory.shrink(DECODING_MAX).max(1))),
        })
    }

    /// Some of an extent's blocks, by index.
    pub async fn read(
        self: &Arc<Self>,
        extent: &Extent,
        blocks: Range<usize>,
    ) -> Result<Vec<Block>, BucketError> {
        if let Place::Inline(bytes) = &extent.place {
            let range = extent.byte_range(blocks.clone());
            let stored = &bytes[range.start as usize..range.end as usize];
            return Block::decode_run(stored, &extent.blocks[blocks])
                .collect::<Result<_, _>>()
                .map_err(BucketError::corrupt_inline);
        }
        let mut read = Vec::with_capacity(blocks.len());
        for wanted in self.want(extent, blocks) {
            read.push(match wanted {
                Wanted::Cached(block) => block,
                Wanted::Coming(fetch) => fetch.wait().await.clone()?,
            });
        }
        Ok(read)
    }

    /// Whether a block is cached, which does not count as using it.
    pub fn holds(&self, extent: &Extent, block: usize) -> bool {
        let position = extent.byte_range(block..block).start;
        extent.object().is_some_and(|object| self.blocks.contains_key(&(object, position)))
    }

    /// Starts fetching blocks that a reader will want soon, unless downloads are backing up.
    pub fn read_ahead(self: &Arc<Self>, extent: &Extent, blocks: Range<usize>) {
        if self.room.available_permits() >= self.room_bytes / 2 {
            self.want(extent, blocks);
        }
    }

    /// Finds each block in the cache or on its way, and starts a GET for each run of the others.
    fn want(self: &Arc<Self>, extent: &Extent, blocks: Range<usize>) -> Vec<Wanted> {
        let Some(object) = extent.object() else { return Vec::new() };
        let mut position = extent.byte_range(blocks.clone()).start;
        let mut wanted = Vec::with_capacity(blocks.len());
        let mut run = Vec::new();
        let mut fetching = self.fetching.lock();
        for entry in &extent.blocks[blocks] {
            let key = (object, position);
            let known = self.blocks.get(&key).map(Wanted::Cached);
            if let Some(known) = known.or_else(|| fetching.get(&key).cloned().map(Wanted::Coming)) {
                self.start(object, position, std::mem::take(&mut run));
                METRICS.cache_hits.inc();
                wanted.push(known);
            } else {
                wanted.push(Wanted::Coming(fetching.entry(key).or_default().clone()));
                METRICS.cache_misses.inc();
                if run.len() >= FOLDER_RUN_MAX_BLOCKS && self.bucket.folder().is_some() {
                    self.start(object, position, std::mem::take(&mut run));
                }
                run.push(*entry);
            }
            position += u64::from(entry.stored_bytes);
        }
        self.start(object, position, run);
        wanted
    }

    /// Fetches the blocks that end at `end`, in a task of its own: other readers may be waiting for
    /// them when the one that asked first goes away.
    fn start(self: &Arc<Self>, object: ObjectId, end: u64, run: Vec<BlockEntry>) {
        if run.is_empty() {
            return;
        }
        let cache = self.clone();
        tokio::spawn(async move {
            let size_bytes: u64 = run.iter().map(|entry| u64::from(entry.stored_bytes)).sum();
            let weight = (size_bytes as usize).clamp(FETCH_MIN_BYTES, cache.room_bytes);
            let _room = cache.room.acquire_many(weight as u32).await;
            let mut position = end - size_bytes;
            let fetched = cache.fetch(object, position..end, run.clone()).await;
            let mut fetching = cache.fetching.lock();
            for (entry, block) in run.iter().zip(fetched) {
                if let Ok(block) = &block {
                    cache.blocks.insert((object, position), block.clone());
                }
                let fetch = fetching.remove(&(object, position)).expect("this task claimed it");
                let _ = fetch.set(block);
                position += u64::from(entry.stored_bytes);
            }
        });
    }

    async fn fetch(
        &self,
        object: ObjectId,
        range: Range<u64>,
        run: Vec<BlockEntry>,
    ) -> Vec<Result<Block, BucketError>> {
        let key = Bucket::data_key(object);
        match self.bucket.get_range(&key, range).await {
            Err(error) => vec![Err(error); run.len()],
            Ok(stored) => {
                let raw_bytes: u64 = run.iter().map(|entry| u64::from(entry.raw_bytes)).sum();
                let decode = move || Vec::from_iter(Block::decode_run(&stored, &run));
                let blocks = if raw_bytes <= IN_PLACE_MAX_BYTES {
                    decode()
                } else {
                    let _turn = self.decoding.acquire().await;
                    offload(decode).await
                };
                let named =
                    |block: Result<_, _>| block.map_err(|why| self.bucket.corrupt(&key, why));
                blocks.into_iter().map(named).collect()
            }
        }
    }
}
