//! Idempotent producers: for each, receipts of its latest appends to one partition.
//!
//! A receipt carries its entry's version. So one table serves both the write path, which must see
//! appends in flight, and checkpoints, which must never store a producer ahead of its records.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use pico_meta::{Head, ProducerRow};
use pico_record::codec::{Reader, put_varint};
use pico_record::{Malformed, Offset, Sequence, Timestamp, Version};

use super::Entry;
use crate::error::Rejection;
use crate::request::{BatchProducer, ProducerTag};

/// How many durable appends a producer's receipts cover.
const WINDOW: usize = 5;
/// The first byte of a stored state: sequence numbers count requests.
const KIND_COUNTS_REQUESTS: u8 = 1;
/// They count records, and each receipt also says how many its batch had.
const KIND_COUNTS_RECORDS: u8 = 2;

/// A producer counts as one more for each so many bytes of its id, of which a checkpoint and a load make copies.
const ID_BYTES_PER_WEIGHT: usize = 128;

/// A producer may well have a retry on its way for this long, so it is not forgotten to make room.
const ACTIVE_FOR: Duration = Duration::from_secs(300);

/// How many producers a partition may have that are active at `now`.
#[derive(Clone, Copy)]
pub(crate) struct ProducerLimit {
    pub(crate) max: usize,
    pub(crate) now: Timestamp,
}

#[derive(Debug, Default)]
pub(crate) struct Producers {
    by_id: BTreeMap<Arc<str>, Producer>,
    weight: usize,
}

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
    /// 0 if sequence numbers count requests.
    count: u32,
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

impl Receipt {
    /// With the id of the entry's producer, if it has one.
    fn of(entry: &Entry) -> Option<(Arc<str>, Self)> {
        let (id, epoch, seq, count) = match &entry.producer {
            Some(tag) => (tag.id.clone(), tag.epoch, tag.seq, 0),
            None => {
                let batch = Sequence::of(&entry.batches)?;
                (batch_producer_id(batch), batch.epoch.into(), batch.first.into(), batch.count)
            }
        };
        Some((id, Self { epoch, seq, count, next: entry.next, version: entry.version }))
    }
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
    /// The producer that [`record`](Self::record) would change.
    pub(crate) fn id_of(entry: &Entry) -> Option<Arc<str>> {
        Receipt::of(entry).map(|(id, _)| id)
    }

    /// How many they are, with those whose ids are long counting as several.
    pub(crate) fn weight(&self) -> usize {
        self.weight
    }

    fn has_room(&self, ProducerLimit { max, now }: ProducerLimit) -> Result<(), Rejection> {
        let is_active = |producer: &&Producer| producer.used + ACTIVE_FOR > now;
        match self.by_id.len() < max || self.by_id.values().filter(is_active).count() < max {
            true => Ok(()),
            false => Err(Rejection::TooManyProducers { max }),
        }
    }

    pub(crate) fn judge(
        &self,
        tag: &ProducerTag,
        limit: ProducerLimit,
    ) -> Result<Verdict, Rejection> {
        let expect = |expected| match tag.seq == expected {
            true => Ok(Verdict::Next),
            false => Err(Rejection::Gap { expected, received: tag.seq }),
        };
        let Some(producer) = self.by_id.get(&tag.id) else {
            return self.has_room(limit).and(expect(0));
        };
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

    /// Judges a part of an atomic append. Its producer's numbers rise, but a partition sees only some of them. So only
    /// a request that has a receipt is a duplicate: an older one may never have been stored.
    pub(crate) fn judge_part(
        &self,
        tag: &ProducerTag,
        limit: ProducerLimit,
    ) -> Result<Verdict, Rejection> {
        match self.judge(tag, limit) {
            Err(Rejection::Gap { .. } | Rejection::EpochNotAtZero) => Ok(Verdict::Next),
            Ok(Verdict::Duplicate { last_seq, next: None }) => {
                Err(Rejection::Gap { expected: last_seq + 1, received: tag.seq })
            }
            verdict => verdict,
        }
    }

    /// Judges a batch whose producer numbers its records. Only a batch that has a receipt is a
    /// duplicate: an older number proves nothing, since such a producer may begin anywhere.
    pub(crate) fn judge_batch(
        &self,
        sequence: Sequence,
        may_begin: bool,
        limit: ProducerLimit,
    ) -> Result<Verdict, Rejection> {
        let (epoch, seq) = (u64::from(sequence.epoch), u64::from(sequence.first));
        let expect = |expected| match seq == expected {
            true => Ok(Verdict::Next),
            false => Err(Rejection::Gap { expected, received: seq }),
        };
        // It may have been forgotten, or have written to an earlier stream of this name.
        let Some(producer) = self.by_id.get(&batch_producer_id(sequence)) else {
            self.has_room(limit)?;
            return (may_begin || seq == 0)
                .then_some(Verdict::Next)
                .ok_or(Rejection::UnknownProducer);
        };
        let last = producer.last();
        let same = |receipt: &&Receipt| {
            (receipt.epoch, receipt.seq, receipt.count) == (epoch, seq, sequence.count)
        };
        // The epoch comes first, or a fenced producer would hear that its aborted batch is stored.
        if epoch < last.epoch {
            Err(Rejection::StaleEpoch { current: last.epoch })
        } else if let Some(original) = producer.receipts.iter().rfind(same) {
            Ok(Verdict::Duplicate { last_seq: last.seq, next: Some(original.next) })
        } else if epoch > last.epoch {
            expect(0)
        } else {
            expect(Sequence::after(last.seq, last.count))
        }
    }

    /// Gives an entry's producer its receipt, and returns whether it has a producer.
    pub(crate) fn record(&mut self, entry: &Entry, durable: Version) -> bool {
        let Some((id, receipt)) = Receipt::of(entry) else { return false };
        let (weight, producer) = (weight_of(&id), self.by_id.entry(id).or_default());
        self.weight += if producer.receipts.is_empty() { weight } else { 0 };
        producer.receipts.drain(..producer.durable(durable).saturating_sub(WINDOW));
        // Many a producer appends only once.
        producer.receipts.reserve_exact(usize::from(producer.receipts.is_empty()));
        producer.receipts.push_back(receipt);
        producer.used = entry.time;
        true
    }

    /// Those that number their records, as they stood at a durable head.
    pub(crate) fn of_batches(&self, head: &Head) -> Vec<BatchProducer> {
        let durable = head.version;
        let describe = |(id, producer): (&Arc<str>, &Producer)| {
            let (id, last) = (
                id.strip_prefix('\t')?.parse().ok()?,
                producer.receipts[producer.durable(durable).checked_sub(1)?],
            );
            let last_seq = Sequence::after(last.seq, last.count - 1);
            let open_from =
                head.open.iter().find(|open| open.producer == id).map(|open| open.first);
            Some(BatchProducer { id, epoch: last.epoch, last_seq, used: producer.used, open_from })
        };
        self.by_id.iter().filter_map(describe).collect()
    }

    /// The producers that changed after `saved`, as they stood at `durable`.
    pub(crate) fn changed(&self, saved: Version, durable: Version) -> Vec<ProducerRow> {
        let row = |(id, producer): (&Arc<str>, &Producer)| {
            let count = producer.durable(durable);
            let receipts = producer.receipts.range(count.saturating_sub(WINDOW)..count);
            (receipts.clone().next_back()?.version > saved).then(|| {
                let counts_records = producer.last().count > 0;
                let mut state =
                    vec![if counts_records { KIND_COUNTS_RECORDS } else { KIND_COUNTS_REQUESTS }];
                for receipt in receipts {
                    let count = counts_records.then_some(receipt.count.into());
                    for number in
                        [receipt.epoch, receipt.seq, receipt.next.0].into_iter().chain(count)
                    {
                        put_varint(&mut state, number);
                    }
                }
                ProducerRow { id: id.to_string(), state: state.into(), used: producer.used }
            })
        };
        self.by_id.iter().filter_map(row).collect()
    }

    /// Forgets producers last used before `cutoff`, and the stalest beyond `max`, but none that has
    /// changed after `saved`. Returns their ids.
    pub(crate) fn forget(&mut self, saved: Version, cutoff: Timestamp, max: usize) -> Vec<String> {
        let excess = self.by_id.len().saturating_sub(max);
        let idle = self.by_id.iter().filter(|(_, producer)| {
            producer.last().version <= saved && (excess > 0 || producer.used < cutoff)
        });
        let mut idle: Vec<_> = idle.map(|(id, producer)| (producer.used, id.clone())).collect();
        idle.sort();
        idle.truncate(excess.max(idle.partition_point(|(used, _)| *used < cutoff)));
        for (_, id) in &idle {
            self.by_id.remove(id);
            self.weight -= weight_of(id);
        }
        idle.into_iter().map(|(_, id)| id.to_string()).collect()
    }

    pub(crate) fn decode(rows: Vec<ProducerRow>) -> Result<Self, Malformed> {
        let decode = |row: ProducerRow| {
            let mut state = Reader::new(&row.state);
            let kind = state.u8()?;
            if ![KIND_COUNTS_REQUESTS, KIND_COUNTS_RECORDS].contains(&kind) || state.is_empty() {
                return Err(Malformed::new("a producer's state is of an unknown kind"));
            }
            let mut receipts = VecDeque::new();
            while !state.is_empty() {
                let (epoch, seq, next) =
                    (state.varint()?, state.varint()?, Offset(state.varint()?));
                let count = if kind == KIND_COUNTS_RECORDS { state.varint32()? } else { 0 };
                receipts.push_back(Receipt { epoch, seq, count, next, version: Version(0) });
            }
            receipts.shrink_to_fit();
            Ok((row.id.into(), Producer { receipts, used: row.used }))
        };
        let by_id: BTreeMap<Arc<str>, _> =
            rows.into_iter().map(decode).collect::<Result<_, _>>()?;
        Ok(Self { weight: by_id.keys().map(|id| weight_of(id)).sum(), by_id })
    }
}

fn weight_of(id: &str) -> usize {
    1 + id.len() / ID_BYTES_PER_WEIGHT
}

/// The id of a [`ProducerTag`] holds no control character, so the kinds of producer never meet.
fn batch_producer_id(sequence: Sequence) -> Arc<str> {
    format!("\t{}", sequence.producer).into()
}

/// Keeps a producer's atomic appends apart from its plain ones, whose numbers have no gaps.
pub(crate) fn of_atomic_appends(tag: ProducerTag) -> ProducerTag {
    ProducerTag { id: format!("\n{}", tag.id).into(), ..tag }
}
