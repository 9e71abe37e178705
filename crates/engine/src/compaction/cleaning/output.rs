//! Gathers what cleaning has left of extents, and puts that in their place a round at a time.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use pico_meta::{CleaningDue, ExtentRow, PartitionId, Replacement};
use pico_metrics::METRICS;
use pico_object::Label;
use pico_record::{Batch, Offset, StoredBatch};
use pico_runtime::retry;
use tokio::time::Instant;

use super::pass::{Sifted, size_bytes};
use crate::compaction::policy::{SMALL_BYTES, period_ms};
use crate::disk::Disk;
use crate::error::Error;
use crate::member::Member;
use crate::upload::{Maker, Run, Uploader};

const ROUND_MAX_BYTES: u64 = 16 << 20;
const ROUND_MAX_ROWS: usize = 2000;
/// The longer a row waits, the likelier that a trim or a merge changes it, and then the pass does not count.
const ROUND_MAX_AGE: Duration = Duration::from_secs(1);

pub(super) struct Output<'a> {
    member: &'a Member,
    uploader: &'a Uploader,
    round_max_bytes: u64,
    group: &'a BTreeMap<PartitionId, CleaningDue>,
    stretches: Vec<Stretch>,
    size_bytes: u64,
    rows: usize,
    /// When the first of the stretches was begun.
    began: Instant,
    /// The partitions whose rows had changed, so that some of their replaced records are still there.
    skipped: BTreeSet<PartitionId>,
}

/// Consecutive rows of one partition, and what is left of them.
struct Stretch {
    rows: Vec<ExtentRow>,
    batches: Vec<StoredBatch>,
    removed_records: u64,
    cleaned_to: Offset,
}

impl<'a> Output<'a> {
    pub(super) fn new(
        member: &'a Member,
        uploader: &'a Uploader,
        disk: &Disk,
        group: &'a BTreeMap<PartitionId, CleaningDue>,
    ) -> Self {
        Self {
            member,
            uploader,
            round_max_bytes: ROUND_MAX_BYTES.min(disk.step_max_bytes() as u64),
            group,
            stretches: Vec::new(),
            size_bytes: 0,
            rows: 0,
            began: Instant::now(),
            skipped: BTreeSet::new(),
        }
    }

    /// An extent that has lost nothing stays where it is, unless it is small and follows one that is rewritten anyway.
    pub(super) async fn add(
        &mut self,
        Sifted { row, batches, removed_records, cleaned_to }: Sifted,
    ) -> Result<(), Error> {
        let is_before = |last: &ExtentRow| last.id == row.id && last.extent.end == row.extent.start;
        let follows =
            self.stretches.last().and_then(|stretch| stretch.rows.last()).is_some_and(is_before);
        if removed_records == 0 && (!follows || row.extent.raw_bytes() >= SMALL_BYTES) {
            return Ok(());
        } else if !follows {
            self.began = if self.stretches.is_empty() { Instant::now() } else { self.began };
            self.stretches.push(Stretch {
                rows: Vec::new(),
                batches: Vec::new(),
                removed_records: 0,
                cleaned_to,
            });
        }
        let stretch = self.stretches.last_mut().expect("one was just ensured");
        (self.size_bytes, self.rows) =
            (self.size_bytes + batches.iter().map(size_bytes).sum::<u64>(), self.rows + 1);
        // A copy, since a batch that is kept whole pins the block that it came from.
        stretch.batches.extend(
            batches
                .into_iter()
                .map(|stored| StoredBatch { batch: stored.batch.copied(), ..stored }),
        );
        stretch.removed_records += removed_records;
        stretch.rows.push(row);
        if self.size_bytes >= self.round_max_bytes || self.rows >= ROUND_MAX_ROWS {
            self.round().await?;
        }
        Ok(())
    }

    pub(super) async fn commit_if_old(&mut self) -> Result<(), Error> {
        if !self.stretches.is_empty() && self.began.elapsed() >= ROUND_MAX_AGE {
            self.round().await?;
        }
        Ok(())
    }

    /// Returns the partitions in which some records could not be removed.
    pub(super) async fn finish(mut self) -> Result<BTreeSet<PartitionId>, Error> {
        if !self.stretches.is_empty() {
            self.round().await?;
        }
        Ok(self.skipped)
    }

    async fn round(&mut self) -> Result<(), Error> {
        let (member, uploader) = (self.member, self.uploader);
        let mut stretches = std::mem::take(&mut self.stretches);
        (self.size_bytes, self.rows) = (0, 0);
        let runs = stretches.iter_mut().map(|stretch| self.run_of(stretch)).collect();
        let uploaded = uploader.upload(runs, Maker::Compaction).await?;
        let replacement =
            |(Stretch { rows, cleaned_to, .. }, extents): (&Stretch, Vec<_>)| Replacement {
                new: extents.into_iter().map(|extent| ExtentRow::own(rows[0].id, extent)).collect(),
                old: rows.clone(),
                cleaned_to: *cleaned_to,
            };
        let replacements = Vec::from_iter(stretches.iter().zip(uploaded.extents).map(replacement));
        let configs = self.group.iter().map(|(id, due)| (id.stream, due.configs.clone())).collect();
        let replace = || member.meta.cleaning.replace(member.epoch, &replacements, &configs);
        let skipped = retry("committing a cleaning", replace).await?;
        let made = stretches.iter().filter(|stretch| !skipped.contains(&stretch.rows[0].id));
        METRICS.cleaned_records.inc_by(made.map(|stretch| stretch.removed_records).sum());
        self.skipped.extend(skipped);
        uploader.publish(&uploaded.objects, member.now()).await
    }

    fn run_of(&self, Stretch { rows, batches, .. }: &mut Stretch) -> Run {
        let (id, last) = (rows[0].id, &rows[rows.len() - 1].extent);
        let mut batches = std::mem::take(batches);
        if batches.last().is_none_or(|stored| stored.batch.end() < last.end) {
            batches
                .push(StoredBatch { appended: last.last_appended(), batch: Batch::gap(last.end) });
        }
        let label = Label {
            stream: id.stream,
            partition: id.partition,
            name: self.group[&id].name.clone(),
        };
        let period_ms = period_ms(self.group[&id].retention_ms);
        Run { label, offsets: rows[0].extent.start..last.end, batches, period_ms }
    }
}
