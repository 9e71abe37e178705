//! The read path. Readers see only what is durable: recent batches in the memtable, and older ones
//! in the bucket. A checkpoint drops a batch from the first only once the catalog points to it.

use std::time::Duration;

use pico_metrics::METRICS;
use pico_record::{Batch, Offset, Partition, Timestamp};
use pico_runtime::{Charge, offload_in_turn};

use super::charging::COPIES;
use super::{Page, Stream, Tail};
use crate::error::Error;
use crate::state::Serving;

pub(super) const NO_END: Offset = Offset(u64::MAX);

/// Where a read begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Position {
    /// At the oldest record kept.
    Start,
    At(Offset),
    /// After the newest record.
    End,
    /// At the first record with this timestamp or a later one.
    Time(Timestamp),
    /// At the last record that was marked as a snapshot, or else at the oldest kept.
    Snapshot,
}

impl Stream {
    /// Reads whole batches until it has about `max_bytes`, and at least one if there is any. It leaves out aborted
    /// transactions, and stops at an open one.
    pub async fn read(
        &self,
        partition: Partition,
        position: Position,
        max_bytes: usize,
    ) -> Result<Page, Error> {
        let mut charge = self.charge();
        let page = self.read_from(partition, position, max_bytes, &mut charge).await?;
        Ok(self.inflate(page, max_bytes, &mut charge).await?.charged(charge))
    }

    /// What a page inflates to is known only afterwards. If there is no room for that, it is done again once there is.
    pub(super) async fn inflate(
        &self,
        page: Page,
        max_bytes: usize,
        charge: &mut Charge,
    ) -> Result<Page, Error> {
        if !page.batches().iter().any(Batch::is_compressed) {
            return Ok(page);
        }
        let held_bytes = charge.size_bytes();
        Box::pin(async move {
            loop {
                let compressed = page.clone();
                let inflated = offload_in_turn(move || compressed.inflated(max_bytes)).await?;
                let size_bytes = held_bytes + COPIES * inflated.size_bytes();
                if charge.try_cover(size_bytes) {
                    return Ok(inflated);
                }
                let empty = inflated.emptied();
                if !self.cover(charge, size_bytes).await? {
                    return Ok(empty);
                }
            }
        })
        .await
    }

    /// Like [`read`](Self::read), but leaves each batch as its producer compressed it. Such a page
    /// is for its [`batches`](Page::batches), and not for its records.
    pub async fn read_batches(
        &self,
        partition: Partition,
        position: Position,
        max_bytes: usize,
    ) -> Result<Page, Error> {
        let mut charge = self.charge();
        Ok(self.read_from(partition, position, max_bytes, &mut charge).await?.charged(charge))
    }

    async fn read_from(
        &self,
        partition: Partition,
        position: Position,
        max_bytes: usize,
        charge: &mut Charge,
    ) -> Result<Page, Error> {
        loop {
            let exact = match position {
                Position::Time(time) => Position::At(Box::pin(self.seek(partition, time)).await?),
                position => position,
            };
            match self.read_exact(partition, exact, NO_END, max_bytes, charge).await {
                // A trim overtook a reader who asked for whatever is left.
                Err(Error::Trimmed { .. }) if !matches!(position, Position::At(_)) => {}
                read => return read,
            }
        }
    }

    /// Adds what it reads to `charge`.
    pub(super) async fn read_exact(
        &self,
        partition: Partition,
        position: Position,
        until: Offset,
        max_bytes: usize,
        charge: &mut Charge,
    ) -> Result<Page, Error> {
        let begin = |mut serving: Serving<'_>| {
            let tail = Tail::from(&serving.partition.durable);
            let from = match position {
                Position::At(from) if from < tail.start => {
                    return Err(Error::Trimmed { start: tail.start });
                }
                Position::At(from) if from > tail.next => {
                    return self
                        .streams
                        .member
                        .heartbeat
                        .check()
                        .and(Err(Error::PastEnd { next: tail.next }));
                }
                Position::At(from) => from,
                Position::End => {
                    self.streams.member.heartbeat.check().map(|()| self.view.end(tail))?
                }
                Position::Snapshot => tail.snapshot.unwrap_or(tail.start),
                _ => tail.start,
            };
            let mut page =
                Page::new(self.name().clone(), self.view, serving.partition, from, until);
            let cold = page.fill(serving.partition, max_bytes);
            Ok((page, cold, serving.renew(&self.streams.log, partition)))
        };
        let held_bytes = charge.size_bytes();
        let needed = |page: &Page| held_bytes + COPIES * page.size_bytes();
        let (mut page, mut cold, renewal) = loop {
            let (page, cold, renewal) = self.with_partition(partition, begin).await??;
            let size_bytes = needed(&page);
            if charge.try_cover(size_bytes) {
                break (page, cold, renewal);
            }
            // A reader who waits must not keep the memtable's batches beyond their checkpoint.
            let empty = page.emptied();
            if !Box::pin(self.cover(charge, size_bytes)).await? {
                break (empty, false, renewal);
            }
        };
        while cold {
            let read = Box::pin(self.read_cold(partition, &mut page, max_bytes, charge)).await;
            let resume = |serving: Serving<'_>| match serving.partition.durable.start {
                // The bytes may be gone for a good reason.
                start if start > page.next => Err(Error::Trimmed { start }),
                _ => read.map(|()| page.fill(serving.partition, max_bytes)),
            };
            cold = self.with_partition(partition, resume).await??;
        }
        METRICS.read_bytes.inc_by(page.size_bytes as u64);
        self.streams.log.durable(renewal).await.map(|()| page)
    }

    /// Waits until a read from `from` would not be empty, or the partition is closed. A stream with an
    /// idle TTL does not expire while someone waits on it.
    pub async fn wait(&self, partition: Partition, from: Offset) -> Result<(), Error> {
        let renew_every =
            self.settings().expiry.ttl_sec().map(|ttl_sec| Duration::from_secs(ttl_sec) / 2);
        loop {
            let watch = |mut serving: Serving<'_>| {
                let tail = Tail::from(&serving.partition.durable);
                (self.view.end(tail) <= from && !tail.closed).then(|| {
                    serving.renew(&self.streams.log, partition);
                    serving.partition.on_durable.get_or_insert_default().clone()
                })
            };
            let Some(signal) = self.with_partition(partition, watch).await? else { return Ok(()) };
            match renew_every {
                Some(interval) => drop(tokio::time::timeout(interval, signal.wait()).await),
                None => *signal.wait().await,
            }
        }
    }
}
