//! Finds the offset for a time. The indexes only say where to start looking, since timestamps that
//! a producer chose need not rise.

use pico_meta::PartitionId;
use pico_record::{Offset, Partition, Timestamp};

use super::read::NO_END;
use super::{Position, Stream};
use crate::error::Error;
use crate::state::Serving;

const SCAN_PAGE_BYTES: usize = 1 << 20;

impl Stream {
    /// The first record stamped `time` or later, if there is one.
    pub async fn first_since(
        &self,
        partition: Partition,
        time: Timestamp,
    ) -> Result<Option<(Offset, Timestamp)>, Error> {
        let page = self.read(partition, Position::Time(time), 1).await?;
        let first = page.records().next().transpose()?;
        Ok(first.map(|first| (first.offset, first.timestamp)).filter(|(_, at)| *at >= time))
    }

    /// The first of the records with the highest timestamp, if there is any record.
    pub async fn latest_stamped(
        &self,
        partition: Partition,
    ) -> Result<Option<(Offset, Timestamp)>, Error> {
        let look = |serving: Serving<'_>| {
            (
                serving.partition.durable.start,
                serving.partition.batches.iter().map(|stored| stored.batch.max_timestamp()).max(),
            )
        };
        let (start, recent) = self.with_partition(partition, look).await?;
        let find = self
            .streams
            .member
            .meta
            .extents
            .max_timestamp(PartitionId { stream: self.id(), partition }, start);
        let older = self.streams.member.query(find).await?;
        self.streams.member.heartbeat.check()?;
        let Some(time) = recent.max(older) else { return Ok(None) };
        match self.first_since(partition, time).await? {
            // The indexes still count a record that was trimmed.
            None => self.scan_for_latest(partition).await,
            found => Ok(found),
        }
    }

    async fn scan_for_latest(
        &self,
        partition: Partition,
    ) -> Result<Option<(Offset, Timestamp)>, Error> {
        let (end, mut position, mut latest) =
            (self.tail(partition).await?.next, Position::Start, None);
        loop {
            let page = self.read(partition, position, SCAN_PAGE_BYTES).await?;
            for record in page.records() {
                let record = record?;
                if latest.is_none_or(|(_, time)| record.timestamp > time) {
                    latest = Some((record.offset, record.timestamp));
                }
            }
            if page.next() >= end || page.is_last() {
                return Ok(latest);
            }
            position = Position::At(page.next());
        }
    }

    /// The offset of the first record stamped `time` or later, or else the end.
    pub(super) async fn seek(
        &self,
        partition: Partition,
        time: Timestamp,
    ) -> Result<Offset, Error> {
        let mut from = Offset(0);
        loop {
            let candidate = self.skip_older(partition, from, time).await?;
            let (at, charge) = (Position::At(candidate), &mut self.charge());
            let page = match self.read_exact(partition, at, NO_END, 1, charge).await {
                Err(Error::Trimmed { .. }) => continue,
                page => self.inflate(page?, 1, charge).await?,
            };
            for record in page.records() {
                let record = record?;
                if record.timestamp >= time {
                    return Ok(record.offset);
                }
            }
            if page.is_last() {
                return self.streams.member.heartbeat.check().map(|()| page.next());
            }
            from = page.next();
        }
    }

    /// An offset such that every record from `from` up to it is older than `time`.
    async fn skip_older(
        &self,
        partition: Partition,
        from: Offset,
        time: Timestamp,
    ) -> Result<Offset, Error> {
        let look = |serving: Serving<'_>| {
            let partition = serving.partition;
            let from = from.max(partition.durable.start);
            let mut recent = partition.batches.range(partition.index_of(from)..);
            let found = recent.find(|stored| stored.batch.max_timestamp() >= time);
            let found = found.map_or(partition.durable.next, |stored| stored.batch.start());
            (from, from < partition.saved.next, found.max(from))
        };
        let (from, reaches_bucket, in_memtable) = self.with_partition(partition, look).await?;
        if !reaches_bucket {
            return Ok(in_memtable);
        }
        let find = self.streams.member.meta.extents.first_since(
            PartitionId { stream: self.id(), partition },
            from,
            time,
        );
        let Some(extent) = self.streams.member.query(find).await? else {
            return Ok(in_memtable);
        };
        let older = extent
            .blocks
            .iter()
            .take_while(|block| block.end <= from || block.max_timestamp < time);
        let candidate =
            older.last().map_or(extent.start, |block| block.end.clamp(extent.start, extent.end));
        Ok(candidate.max(from).min(in_memtable))
    }
}
