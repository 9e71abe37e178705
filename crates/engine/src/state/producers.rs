//! Idempotent producers: for each, receipts of its latest appends to one partition.
//!
//! A receipt carries its entry's version. So one table serves both the write path, which must see
//! appends in flight, and checkpoints, which must never store a producer ahead of its records.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use pico_meta::ProducerRow;
use pico_record::codec::{Reader, put_varint};
use pico_record::{Malformed, Offset, Timestamp, Version};

use crate::write::Entry;
use crate::{ProducerTag, Rejection};

/// How many durable appends a producer's receipts cover.
const WINDOW: usize = 5;
/// The first byte of a stored state: sequence numbers count requests.
const KIND_COUNTS_REQUESTS: u8 = 1;

#[derive(Debug, Default)]
pub(crate) struct Producers(BTreeMap<Arc<str>, Producer>);

#[derive(Debug, Default)]
struct Producer {
    /// Oldest first, and never empty.
    receipts: VecDeque<Receipt>,
    used: Timestamp,
}

#[derive(Clone, Copy, Debug)]
struct Receipt {
    epoch: u64,
    seq: u64,
    next: Offset,
    version: Version,
}

/// What a producer's request is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    Next,
    /// `next` is where the original ended, if that is still remembered.
    Duplicate {
        last_seq: u64,
        next: Option<Offset>,
    },
}

impl Producer {
    fn last(&self) -> &Receipt {
        self.receipts.back().expect("a producer has a receipt")
    }

    fn durable(&self, version: Version) -> usize {
        self.receipts.partition_point(|receipt| receipt.version <= version)
    }
}

impl Producers {
    pub(crate) fn judge(&self, tag: &ProducerTag) -> Result<Verdict, Rejection> {
        let expect = |expected| match tag.seq == expected {
            true => Ok(Verdict::Next),
            false => Err(Rejection::Gap { expected, received: tag.seq }),
        };
        let Some(producer) = self.0.get(&tag.id) else { return expect(0) };
        let last = producer.last();
        if tag.epoch < last.epoch {
            Err(Rejection::StaleEpoch { current: last.epoch })
        } else if tag.epoch > last.epoch {
            expect(0).map_err(|_| Rejection::EpochNotAtZero)
        } else if tag.seq <= last.seq {
            let same = |receipt: &&Receipt| (receipt.epoch, receipt.seq) == (tag.epoch, tag.seq);
            let next = producer.receipts.iter().rfind(same).map(|receipt| receipt.next);
            Ok(Verdict::Duplicate { last_seq: last.seq, next })
        } else {
            expect(last.seq + 1)
        }
    }

    pub(crate) fn record(&mut self, tag: &ProducerTag, entry: &Entry, durable: Version) {
        let producer = self.0.entry(tag.id.clone()).or_default();
        producer.receipts.drain(..producer.durable(durable).saturating_sub(WINDOW));
        let receipt =
            Receipt { epoch: tag.epoch, seq: tag.seq, next: entry.next, version: entry.version };
        producer.receipts.push_back(receipt);
        producer.used = entry.time;
    }

    /// The producers that changed after `saved`, as they stood at `durable`.
    pub(crate) fn changed(&self, saved: Version, durable: Version) -> Vec<ProducerRow> {
        let row = |(id, producer): (&Arc<str>, &Producer)| {
            let count = producer.durable(durable);
            let receipts = producer.receipts.range(count.saturating_sub(WINDOW)..count);
            (receipts.clone().next_back()?.version > saved).then(|| {
                let mut state = vec![KIND_COUNTS_REQUESTS];
                for number in
                    receipts.flat_map(|receipt| [receipt.epoch, receipt.seq, receipt.next.0])
                {
                    put_varint(&mut state, number);
                }
                ProducerRow { id: id.to_string(), state: state.into(), used: producer.used }
            })
        };
        self.0.iter().filter_map(row).collect()
    }

    /// Forgets producers last used before `cutoff`, and the stalest beyond `max`, but none that has
    /// changed after `saved`. Returns their ids.
    pub(crate) fn forget(&mut self, saved: Version, cutoff: Timestamp, max: usize) -> Vec<String> {
        let excess = self.0.len().saturating_sub(max);
        let idle = self.0.iter().filter(|(_, producer)| {
            producer.last().version <= saved && (excess > 0 || producer.used < cutoff)
        });
        let mut idle: Vec<_> = idle.map(|(id, producer)| (producer.used, id.clone())).collect();
        idle.sort();
        idle.truncate(excess.max(idle.partition_point(|(used, _)| *used < cutoff)));
        idle.into_iter().filter_map(|(_, id)| self.0.remove(&id).map(|_| id.to_string())).collect()
    }

    pub(crate) fn decode(rows: Vec<ProducerRow>) -> Result<Self, Malformed> {
        let decode = |row: ProducerRow| {
            let mut state = Reader::new(&row.state);
            if state.u8()? != KIND_COUNTS_REQUESTS || state.is_empty() {
                return Err(Malformed::new("a producer's state is of an unknown kind"));
            }
            let mut receipts = VecDeque::new();
            while !state.is_empty() {
                let (epoch, seq, next) =
                    (state.varint()?, state.varint()?, Offset(state.varint()?));
                receipts.push_back(Receipt { epoch, seq, next, version: Version(0) });
            }
            Ok((row.id.into(), Producer { receipts, used: row.used }))
        };
        rows.into_iter().map(decode).collect::<Result<_, _>>().map(Self)
    }
}
