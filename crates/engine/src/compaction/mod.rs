//! Compaction: puts each stream's history together, and moves live records out of dying objects.
//!
//! Objects lead to the work, so an idle stream is never looked at. It concerns the catalog and the
//! bucket alone: any node can compact any stream, loaded or not, and a reader who finds an object
//! gone looks again.

mod inputs;
mod policy;
mod rewrite;

use std::collections::BTreeMap;
use std::sync::Arc;

use pico_meta::{Chore, ExtentRow, INLINE, Nominee};
use pico_record::ObjectId;

use self::policy::{Occasion, SMALL_BYTES};
use self::rewrite::{Damage, Rewriter};
use crate::Error;
use crate::shared::Shared;

/// How many checkpoints make a round of merging.
const FAN_IN: usize = 16;
const CHORE_OBJECTS: usize = 64;
const PAGE_NOMINEES: usize = 256;
const PAGE_ROWS: usize = 20_000;
const PAGE_INLINE_ROWS: usize = 2000;

pub(crate) struct Compactor {
    shared: Arc<Shared>,
    damage: Damage,
}

impl Compactor {
    pub(crate) fn new(shared: Arc<Shared>) -> Self {
        Self { shared, damage: Damage::default() }
    }

    /// Does each kind of work in turn, until none is left.
    pub(crate) async fn run(&self) -> Result<(), Error> {
        while !self.shared.disk.is_full() {
            let (now, config) = (self.shared.now(), &self.shared.config);
            let worked = [
                self.merge(Chore::Tier, Occasion::Tier).await?,
                self.merge(Chore::Review(now - config.quiet_after), Occasion::Quiet).await?,
                self.evacuate(Chore::Purge(now - config.purge_deadline / 2)).await?,
                self.evacuate(Chore::Shrink(now - config.quiet_after)).await?,
            ];
            if !worked.contains(&true) {
                break;
            }
        }
        Ok(())
    }

    /// For a full disk: moves the live records out of one object that has dead ones, however few or new.
    /// Returns whether there was such an object.
    pub(crate) async fn free_one_object(&self) -> Result<bool, Error> {
        let (steward, now) = (self.shared.steward(), self.shared.now());
        for chore in [Chore::Shrink(now), Chore::Purge(now)] {
            for object in
                self.shared.meta.objects_for(steward, chore, 1 + self.damage.objects(now)).await?
            {
                if self.move_out_of(&[object]).await? {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    /// Moves the records that came with creates from the catalog to the bucket.
    pub(crate) async fn move_inline(&self) -> Result<(), Error> {
        if self.shared.steward().of_departed && !self.shared.disk.is_full() {
            self.move_out_of(&[INLINE]).await?;
        }
        Ok(())
    }

    /// Merges what is worth it, of the streams in some objects. Returns whether any were due.
    async fn merge(&self, chore: Chore, occasion: Occasion) -> Result<bool, Error> {
        let Shared { meta, epoch, .. } = &*self.shared;
        let objects = meta.objects_for(self.shared.steward(), chore, FAN_IN).await?;
        if objects.len() < if occasion == Occasion::Tier { FAN_IN } else { 1 } {
            return Ok(false);
        }
        let mut rewriter = Rewriter::new(&self.shared, &self.damage);
        // Newest first, since a stream's newest extent takes its older ones along.
        for &object in objects.iter().rev() {
            let mut after = None;
            loop {
                if self.shared.disk.is_full() {
                    return Ok(false);
                }
                let page = meta
                    .nominees(
                        object,
                        after,
                        SMALL_BYTES,
                        occasion == Occasion::Quiet,
                        PAGE_NOMINEES,
                    )
                    .await?;
                let is_last = page.len() < PAGE_NOMINEES;
                after = page.last().map(|last| last.id);
                self.consider(page, occasion, &mut rewriter).await?;
                if is_last {
                    break;
                }
            }
        }
        rewriter.finish().await?;
        meta.finish_chore(*epoch, chore, &objects).await?;
        Ok(true)
    }

    async fn consider(
        &self,
        nominees: Vec<Nominee>,
        occasion: Occasion,
        rewriter: &mut Rewriter<'_>,
    ) -> Result<(), Error> {
        let meta = &self.shared.meta;
        let newest: BTreeMap<_, _> =
            nominees.into_iter().map(|nominee| (nominee.id, nominee)).collect();
        let nominees: Vec<_> =
            newest.into_values().filter(|nominee| !rewriter.has(nominee.id, nominee.end)).collect();
        let mut windows = ExtentRow::by_partition(meta.extents_up_to(&nominees).await?);
        for Nominee { id, name, retention_ms, has_forks, .. } in nominees {
            let window = windows.remove(&id).unwrap_or_default();
            let mut rows = policy::to_merge(&window, occasion, retention_ms).to_vec();
            if has_forks {
                rows.extend(meta.sharers(&rows).await?);
            }
            if !rows.is_empty() {
                rewriter.add(name, rows).await?;
            }
        }
        Ok(())
    }

    /// Leaves some objects with no extent, so that they die. Returns whether anything moved.
    async fn evacuate(&self, chore: Chore) -> Result<bool, Error> {
        let limit = CHORE_OBJECTS + self.damage.objects(self.shared.now());
        self.move_out_of(&self.shared.meta.objects_for(self.shared.steward(), chore, limit).await?)
            .await
    }

    async fn move_out_of(&self, objects: &[ObjectId]) -> Result<bool, Error> {
        let mut rewriter = Rewriter::new(&self.shared, &self.damage);
        for &object in objects {
            let limit = if object == INLINE { PAGE_INLINE_ROWS } else { PAGE_ROWS };
            let mut after = None;
            loop {
                let page = self.shared.meta.extents_in(object, after.as_ref(), limit).await?;
                let is_last = page.len() < limit;
                let mut groups = policy::sharing(page, |(row, _)| row);
                // The last group may go on in the next page.
                if !is_last && groups.len() > 1 {
                    groups.pop();
                }
                after = groups.last().map(|group| group[0].0.clone());
                for group in groups {
                    let name = group[0].1.clone();
                    rewriter.add(name, group.into_iter().map(|(row, _)| row).collect()).await?;
                }
                if is_last {
                    break;
                }
            }
        }
        rewriter.finish().await
    }
}
