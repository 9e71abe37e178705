//! Appending a batch that its producer built. Taking its place and becoming durable are two steps,
//! so that one connection can have many batches in the WAL, in the order in which they came.

use bytes::Bytes;
use pico_record::{Batch, NewBatches, Offset, Partition, ProducedBatch, Timestamp};

use super::Stream;
use super::append::Decision;
use super::transactional::{Entrance, admit_to_transaction};
use crate::error::{Error, Rejection};
use crate::request::{Append, BatchProducer};
use crate::state::{ProducerLimit, Serving, admit};

/// A batch whose fate is decided, though not yet durable. Dropping it takes nothing back.
pub struct Submitted {
    stream: Stream,
    decision: Decision,
    count: u64,
    /// The oldest offset that the partition kept at that moment.
    pub start: Offset,
}

impl Submitted {
    /// Whether it was refused for beginning past 0, and would not be if it were the oldest.
    pub fn is_premature(&self) -> bool {
        self.decision.answer == Err(Rejection::UnknownProducer)
    }

    /// The time that its records were given in place of their own, if they were and it is no duplicate.
    pub fn append_time(&self) -> Option<Timestamp> {
        let (_, time) = self.decision.answer.ok()?.written?;
        self.stream.settings().configs.stamps_records().then_some(time)
    }

    /// The offset of its first record; for a duplicate, that of the original's.
    pub async fn durable(self) -> Result<Offset, Error> {
        let appended = self.stream.conclude(self.decision).await?;
        Ok(Offset(appended.next.0 - self.count))
    }
}

impl Stream {
    /// Checks a record batch for this stream. A compressed one takes what it inflates to from
    /// `allowance_bytes`, which starts at [`Batch::INFLATED_MAX_BYTES`] or less, and takes time.
    pub fn check_batch(
        &self,
        bytes: &Bytes,
        allowance_bytes: &mut usize,
    ) -> Result<ProducedBatch, Error> {
        *allowance_bytes = Batch::INFLATED_MAX_BYTES.min(*allowance_bytes);
        let mut rules = self.streams.member.config.limits.rules(self.settings());
        if bytes.len() > rules.stream_max_bytes {
            return Err(rules.too_large("the batch"));
        }
        // As in Kafka, that limit is on the compressed size.
        rules.stream_max_bytes = usize::MAX;
        let batch = ProducedBatch::check(bytes, allowance_bytes, |record| rules.inspect(record))?;
        rules.verdict().map(|()| batch)
    }

    /// The producers of batches that a partition remembers, in no order.
    pub async fn batch_producers(&self, partition: Partition) -> Result<Vec<BatchProducer>, Error> {
        let look = |serving: Serving<'_>| {
            serving.partition.producers.of_batches(&serving.partition.durable)
        };
        self.with_partition(partition, look).await
    }

    /// Gives a batch from [`check_batch`](Self::check_batch) its place in a partition.
    ///
    /// A producer that the partition does not know begins at sequence number 0, or anywhere if
    /// `is_oldest` says that it has no earlier batch still to send.
    pub async fn submit(
        &self,
        partition: Partition,
        batch: ProducedBatch,
        is_oldest: bool,
    ) -> Result<Submitted, Error> {
        self.submit_in(partition, batch, is_oldest, None).await
    }

    /// Like [`submit`](Self::submit). A transaction's first batch in a partition needs `opening`: the transaction's
    /// number, and what [`enter`](Self::enter) gave before that was looked up.
    #[doc(hidden)]
    pub async fn submit_in(
        &self,
        partition: Partition,
        batch: ProducedBatch,
        is_oldest: bool,
        opening: Option<(u64, Entrance)>,
    ) -> Result<Submitted, Error> {
        let transactional = batch.sequence().filter(|_| batch.is_transactional());
        let (sequence, mut batches) = (batch.sequence(), NewBatches::from(batch));
        self.streams.member.config.limits.check_count(&batches)?;
        if self.settings().configs.stamps_records() {
            batches.stamp_on_append(self.streams.member.now());
        }
        let (count, mut room) =
            (batches.count(), self.streams.log.reserve(batches.memory_bytes()).await?);
        self.take_turn(partition, &mut room).await?;
        let decide = |serving: Serving<'_>| {
            let state = &*serving.partition;
            let limit = ProducerLimit { max: self.streams.log.producers_max(), now: serving.now };
            let begins = transactional
                .map_or(Ok(None), |it| admit_to_transaction(state, it, opening.as_ref()));
            let request =
                Append { partition, begins: begins.unwrap_or_default(), ..Append::default() };
            let verdict = sequence.map(|sequence| {
                begins.and_then(|_| state.producers.judge_batch(sequence, is_oldest, limit))
            });
            let (start, admission) =
                (state.durable.start, admit(&state.pending, verdict, &request, true));
            (start, self.carry_out(serving, admission, &request, &mut batches, room))
        };
        let (start, decision) = self.with_partition(partition, decide).await?;
        Ok(Submitted { stream: self.clone(), decision, count, start })
    }
}
