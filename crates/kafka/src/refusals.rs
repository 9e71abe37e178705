//! Tells a producer that a partition has forgotten from one whose first batch went astray.
//!
//! Both begin past sequence number 0, and only the first kind may. So such a batch is turned away
//! once, with an error that clients retry. They retry in order: if that same batch comes back
//! before any earlier one, it is the producer's oldest.

use std::collections::BTreeMap;
use std::time::Duration;

use pico_record::{Sequence, StreamName};
use tokio::time::Instant;

const REFUSALS_MAX: usize = 4096;
/// A batch that has not come back by then has gone to another broker.
const AWAITED_FOR: Duration = Duration::from_secs(30);

/// For each producer and partition, the oldest batch that one connection has turned away.
#[derive(Default)]
pub(crate) struct Refusals(BTreeMap<(u64, StreamName, i32), (Sequence, Instant)>);

impl Refusals {
    pub(crate) fn is_back(&self, stream: &StreamName, index: i32, batch: Sequence) -> bool {
        let refused = self.0.get(&(batch.producer, stream.clone(), index));
        refused.is_some_and(|(refused, _)| *refused == batch)
    }

    pub(crate) fn note(
        &mut self,
        stream: &StreamName,
        index: i32,
        batch: Sequence,
        will_return: bool,
    ) {
        let key = (batch.producer, stream.clone(), index);
        let is_behind_another = self.0.get(&key).is_some_and(|(refused, at)| {
            refused.epoch == batch.epoch
                && refused.first < batch.first
                && at.elapsed() < AWAITED_FOR
        });
        if !will_return {
            self.0.remove(&key);
        } else if !is_behind_another {
            if self.0.len() >= REFUSALS_MAX {
                self.0.pop_first();
            }
            self.0.insert(key, (batch, Instant::now()));
        }
    }
}
