//! From a stream's name to its owner, by hashing alone.

use pico_record::{NodeEpoch, Partition, StreamEpoch, StreamName};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::{Assignment, Shard, State};

pub(crate) const HASH: &str = "xxh3-64";
pub(crate) const SHARD_COUNT: u16 = 1024;

/// The node that serves a partition, if any.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    To {
        owner: NodeEpoch,
        stamp: StreamEpoch,
    },
    /// No node serves the partition at the moment.
    Wait,
}

impl State {
    pub fn shard(&self, name: &StreamName, partition: Partition) -> Shard {
        self.shard_of(name.as_str(), partition.0.into())
    }

    fn shard_of(&self, key: &str, seed: u64) -> Shard {
        let hash = xxh3_64_with_seed(key.as_bytes(), seed);
        Shard((hash % self.shards.len() as u64) as u16)
    }

    /// The partition's pin if it has one, or else its shard's.
    pub fn assignment(&self, name: &StreamName, partition: Partition) -> Assignment {
        let pin = self.pins.get(name).and_then(|pins| pins.get(&partition));
        *pin.unwrap_or_else(|| &self.shards[self.shard(name, partition).index()])
    }

    pub fn route(&self, name: &StreamName, partition: Partition) -> Route {
        match self.frozen.contains_key(name) {
            true => Route::Wait,
            false => self.route_to(self.assignment(name, partition)),
        }
    }

    /// Who coordinates something that is not a stream, such as a consumer group.
    pub fn route_key(&self, key: &str) -> Route {
        self.route_to(self.shards[self.shard_of(key, 0).index()])
    }

    fn route_to(&self, assignment: Assignment) -> Route {
        match assignment.owner.filter(|_| assignment.moving_to.is_none()) {
            Some(owner) if self.is_live(owner) => Route::To { owner, stamp: assignment.stamp },
            _ => Route::Wait,
        }
    }

    /// The partition's stream epoch, if `epoch` is the one to serve it.
    pub fn served_by(
        &self,
        epoch: NodeEpoch,
        name: &StreamName,
        partition: Partition,
    ) -> Option<StreamEpoch> {
        match self.route(name, partition) {
            Route::To { owner, stamp } if owner == epoch => Some(stamp),
            _ => None,
        }
    }
}
