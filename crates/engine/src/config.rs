//! The engine's settings.

use std::sync::Arc;
use std::time::Duration;

use pico_cluster::{NodeInfo, Peers};
use pico_record::NodeId;
use pico_runtime::{Budget, Clock, Memory};

use crate::request::Limits;

/// Start from `Config::default()` and set what differs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    pub node: NodeInfo,
    /// Well below `node.timeout_ms`. The command log is polled four times as often.
    pub heartbeat_interval: Duration,
    /// A snapshot takes the place of the command log when that has grown by this many.
    pub snapshot_commands: u64,
    pub clock: Clock,
    /// All that the engine draws at random follows from this. No two nodes may share one.
    pub seed: u64,
    pub limits: Limits,
    /// Records that are not yet in a data object. Past this, appends wait.
    pub memtable_max_bytes: usize,
    pub block_cache_bytes: u64,
    /// A checkpoint is due when the memtable has this many bytes (capped at 2/5 of its bound)…
    pub checkpoint_bytes: usize,
    /// …or this many partitions have changed…
    pub checkpoint_partitions: usize,
    /// …or its oldest entry is this old.
    pub checkpoint_interval: Duration,
    /// Past this many loaded partitions, those that are clean are evicted. Two producers count as one more.
    pub loaded_max_partitions: usize,
    /// A clean stream is evicted when it has gone unused for between one and two of these.
    pub eviction_interval: Duration,
    /// How long a request waits for room, for an owner or for the WAL.
    pub request_timeout: Duration,
    /// A producer that has been idle for this long may be forgotten…
    pub producer_expiry: Duration,
    /// …and so may the stalest of a partition's producers beyond this many. While all of
    /// them are active, a new one is refused.
    pub producers_max: usize,
    /// How often background work is looked for.
    pub upkeep_interval: Duration,
    /// After this long, a stream with no appends is merged, and a mostly dead object is rewritten.
    pub quiet_after: Duration,
    /// How many keys a pass of cleaning holds, at 19 bytes each. A partition with more takes several passes.
    pub cleaning_keys_max: usize,
    /// How long a dead object stays in the bucket.
    pub collection_grace: Duration,
    /// Within this, the bytes of a record that was deleted, expired or trimmed are gone.
    pub purge_deadline: Duration,
    /// A new image of the database is due when the journal has outgrown the last, and has this many bytes.
    pub image_min_bytes: u64,
    /// If a store has lost data, [`Engine::start`](crate::Engine::start) logs what is gone, sets aside
    /// what it cannot use, and goes on. Without this it refuses.
    pub accept_loss: bool,
    /// How to ask other nodes a question. Without it, none is taken to answer.
    #[doc(hidden)]
    pub peers: Option<Arc<dyn Peers>>,
    /// What the bounds that have no field here follow from.
    #[doc(hidden)]
    pub memory: Memory,
    /// For the pages that watches have yet to hand over.
    #[doc(hidden)]
    pub responses: Option<Budget>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            node: NodeInfo {
                id: NodeId(1),
                slots: 1,
                address: String::new(),
                admin_address: None,
                kafka_address: None,
                kafka_external_address: None,
                timeout_ms: 3000,
            },
            heartbeat_interval: Duration::from_millis(500),
            snapshot_commands: 256,
            clock: Clock::default(),
            seed: pico_runtime::entropy(),
            limits: Limits::default(),
            memtable_max_bytes: 200 << 20,
            block_cache_bytes: 100 << 20,
            checkpoint_bytes: 32 << 20,
            checkpoint_partitions: 50_000,
            checkpoint_interval: Duration::from_secs(60),
            loaded_max_partitions: 150_000,
            eviction_interval: Duration::from_secs(60),
            request_timeout: Duration::from_secs(10),
            producer_expiry: Duration::from_secs(7 * 24 * 3600),
            producers_max: 10_000,
            upkeep_interval: Duration::from_secs(5),
            quiet_after: Duration::from_secs(600),
            cleaning_keys_max: 3_600_000,
            collection_grace: Duration::from_secs(600),
            purge_deadline: Duration::from_secs(30 * 24 * 3600),
            image_min_bytes: 4 << 20,
            accept_loss: false,
            peers: None,
            memory: Memory::DEFAULT,
            responses: None,
        }
    }
}

impl Config {
    /// Sets every bound on memory to its share of a node's.
    #[doc(hidden)]
    pub fn fit_in(&mut self, memory: Memory) {
        let usual = Self::default();
        self.memory = memory;
        self.memtable_max_bytes = memory.scale(usual.memtable_max_bytes);
        self.block_cache_bytes = memory.scale(usual.block_cache_bytes as usize) as u64;
        self.checkpoint_partitions = memory.shrink(usual.checkpoint_partitions);
        self.loaded_max_partitions = memory.scale(usual.loaded_max_partitions);
        self.cleaning_keys_max = memory.scale(usual.cleaning_keys_max);
    }

    pub(crate) fn node_timeout(&self) -> Duration {
        Duration::from_millis(self.node.timeout_ms)
    }

    /// How often to look for writes that have landed after what they belonged to was deleted.
    pub(crate) fn late_write_interval(&self) -> Duration {
        (self.purge_deadline / 8).min(Duration::from_secs(600))
    }

    /// The longest that a change waits for the journal to take it to the bucket.
    pub(crate) fn journal_interval(&self) -> Duration {
        (self.purge_deadline / 16).min(Duration::from_secs(30))
    }

    /// Half of the purge deadline goes to waiting for an object to die by itself. This shortens the
    /// other waits on a dead record's way out, so that they fit well within the rest.
    pub(crate) fn within_purge_deadline(mut self) -> Self {
        let longest = self.purge_deadline / 16;
        for wait in [
            &mut self.checkpoint_interval,
            &mut self.upkeep_interval,
            &mut self.quiet_after,
            &mut self.collection_grace,
        ] {
            *wait = longest.min(*wait);
        }
        self
    }
}
