//! Picks a key's partition as Kafka's default partitioner does, so that a key lands in the same
//! place whichever protocol brings it.

use crate::Partition;

impl Partition {
    /// The partition of `key`, among `count` of them.
    pub fn of_key(key: &[u8], count: u32) -> Self {
        Self((murmur2::murmur2(key, murmur2::KAFKA_SEED) & 0x7fff_ffff) % count)
    }
}
