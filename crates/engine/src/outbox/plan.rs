//! Cuts rows into appends, and appends into waves that go out together.

use std::collections::{BTreeMap, VecDeque};

use pico_meta::outbox::Pending;
use pico_record::{Partition, StreamName};

use crate::request::{Append, Limits};

/// A transaction's rows for a partition are one append, and so stay together, up to this size.
const TOGETHER_MAX_BYTES: u64 = 64 << 20;
/// Neither an append nor a wave takes on more once it has this much.
const ENOUGH_BYTES: u64 = 8 << 20;
/// About what a row takes beyond its record.
const ROW_OVERHEAD_BYTES: u64 = 16;

#[derive(Default)]
pub(super) struct Plan {
    rows: BTreeMap<(StreamName, Partition), Vec<Pending>>,
    count: u64,
}

/// The rows of one append.
pub(super) struct OutboxBatch {
    pub(super) name: StreamName,
    pub(super) partition: Partition,
    pub(super) rows: Vec<Pending>,
}

fn size_bytes(rows: &[Pending]) -> u64 {
    rows.iter().map(|row| row.size_bytes + ROW_OVERHEAD_BYTES).sum()
}

impl Plan {
    /// Rows come in their order.
    pub(super) fn add(&mut self, name: StreamName, partition: Partition, row: Pending) {
        self.rows.entry((name, partition)).or_default().push(row);
        self.count += 1;
    }

    pub(super) fn is_full(&self) -> bool {
        self.count >= Append::MAX_RECORDS
    }

    /// A wave has at most one append for a partition, and they are to be delivered in order.
    pub(super) fn into_waves(self, limits: &Limits) -> Vec<Vec<OutboxBatch>> {
        let records_max = limits.records.min(Append::MAX_RECORDS) as usize;
        let mut queue: VecDeque<_> = self.rows.iter().map(|(key, rows)| (key, &rows[..])).collect();
        let mut waves = Vec::new();
        while !queue.is_empty() {
            let (mut wave, mut wave_bytes, count) = (Vec::new(), 0, queue.len());
            while wave.len() < count && wave_bytes < ENOUGH_BYTES {
                let Some((key @ (name, partition), rows)) = queue.pop_front() else { break };
                let (rows, rest) = rows.split_at(first_append(rows, records_max));
                queue.extend((!rest.is_empty()).then_some((key, rest)));
                wave_bytes += size_bytes(rows);
                wave.push(OutboxBatch {
                    name: name.clone(),
                    partition: *partition,
                    rows: rows.to_vec(),
                });
            }
            waves.push(wave);
        }
        waves
    }
}

/// How many of a partition's rows go into its next append: whole transactions, if one fits.
fn first_append(rows: &[Pending], records_max: usize) -> usize {
    let (mut whole, mut total_bytes) = (0, 0);
    for (index, row) in rows.iter().enumerate() {
        if index > 0 && rows[index - 1].mark.turn != row.mark.turn {
            whole = index;
        }
        let is_enough = whole == index && total_bytes >= ENOUGH_BYTES;
        total_bytes += size_bytes(&[*row]);
        if index > 0 && (is_enough || index >= records_max || total_bytes > TOGETHER_MAX_BYTES) {
            return if whole > 0 { whole } else { index };
        }
    }
    rows.len()
}
