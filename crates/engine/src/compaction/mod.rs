//! Compaction: puts each stream's history together, and moves live records out of dying objects.
//!
//! Objects lead to the work, so an idle stream is never looked at. It concerns the catalog and the
//! bucket alone: any node can compact any stream, loaded or not, and a reader who finds an object
//! gone looks again.

mod cleaning;
mod inputs;
mod policy;
mod rewrite;

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use pico_meta::{ExtentRow, INLINE, MergeCandidate, ObjectTask, Searched};
use pico_record::ObjectId;
use tokio::time::Instant;

pub(crate) use self::cleaning::{Cleaner, Size};
use self::policy::{FAN_IN, Occasion, ROUND_MAX_OBJECTS, SMALL_BYTES};
use self::rewrite::{Damage, Rewriter};
use crate::disk::Disk;
use crate::error::Error;
use crate::member::Member;
use crate::upload::Uploader;

const TASK_OBJECTS: usize = 64;
const PAGE_CANDIDATES: usize = 256;
const PAGE_ROWS: usize = 20_000;
const PAGE_INLINE_ROWS: usize = 2000;
/// So many first records are worth an object, without waiting for more.
const INLINE_CROWD_ROWS: usize = 2000;

pub(crate) struct Compactor {
    member: Arc<Member>,
    uploader: Arc<Uploader>,
    disk: Arc<Disk>,
    damage: Damage,
    /// When the last round of merging began.
    merged: Mutex<Instant>,
    /// When first records were last moved.
    moved_inline: Mutex<Instant>,
}

impl Compactor {
    pub(crate) fn new(member: Arc<Member>, uploader: Arc<Uploader>, disk: Arc<Disk>) -> Self {
        let now = || Mutex::new(Instant::now());
        Self {
            member,
            uploader,
            disk,
            damage: Damage::default(),
            merged: now(),
            moved_inline: now(),
        }
    }

    /// Does each kind of work in turn, until none is left.
    pub(crate) async fn run(&self) -> Result<(), Error> {
        while !self.disk.is_full() {
            let (now, config) = (self.member.now(), &self.member.config);
            let worked = [
                self.merge_new().await?,
                self.merge_quiet(ObjectTask::Review(now - config.quiet_after)).await?,
                self.evacuate(ObjectTask::Purge(now - config.purge_deadline / 2)).await?,
                self.evacuate(ObjectTask::Shrink(now - config.quiet_after)).await?,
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
        let (owner, now) = (self.member.object_owner(), self.member.now());
        for task in [ObjectTask::Shrink(now), ObjectTask::Purge(now)] {
            for object in
                self.member.meta.objects.due_for(owner, task, 1 + self.damage.objects(now)).await?
            {
                if self.move_out_of(&[object]).await? {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    /// Moves the records that came with creates from the catalog to the bucket: once a checkpoint interval,
    /// or as soon as there are many.
    pub(crate) async fn move_inline(&self) -> Result<(), Error> {
        let Member { meta, config, .. } = &*self.member;
        if !self.member.does_cluster_upkeep() || self.disk.is_full() {
            return Ok(());
        }
        let is_time = self.moved_inline.lock().elapsed() >= config.checkpoint_interval;
        if is_time || meta.compaction.has_more_extents(INLINE, INLINE_CROWD_ROWS).await? {
            *self.moved_inline.lock() = Instant::now();
            self.move_out_of(&[INLINE]).await?;
        }
        Ok(())
    }

    /// Makes a round of merging, if one is due. Returns whether it did.
    async fn merge_new(&self) -> Result<bool, Error> {
        let (task, owner) = (ObjectTask::Tier, self.member.object_owner());
        let (began, unmerged) = (Instant::now(), *self.uploader.unmerged.lock());
        let objects = self.member.meta.objects.due_for(owner, task, ROUND_MAX_OBJECTS).await?;
        if !policy::is_round_due(objects.len(), unmerged, began - *self.merged.lock()) {
            return Ok(false);
        }
        (*self.merged.lock(), *self.uploader.unmerged.lock()) = (began, Default::default());
        self.merge(&objects, task, Occasion::Tier).await
    }

    async fn merge_quiet(&self, task: ObjectTask) -> Result<bool, Error> {
        let owner = self.member.object_owner();
        let objects = self.member.meta.objects.due_for(owner, task, FAN_IN).await?;
        Ok(!objects.is_empty() && self.merge(&objects, task, Occasion::Quiet).await?)
    }

    /// Merges what is worth it, of the streams in some objects. Returns whether it has finished with them.
    async fn merge(
        &self,
        objects: &[ObjectId],
        task: ObjectTask,
        occasion: Occasion,
    ) -> Result<bool, Error> {
        let Member { meta, epoch, .. } = &*self.member;
        let only_last = occasion == Occasion::Quiet;
        let mut rewriter = Rewriter::new(self);
        let mut is_complete = true;
        // Newest first, since a stream's newest extent takes its older ones along.
        for &object in objects.iter().rev() {
            let mut searched = Some(Searched::default());
            while let Some(after) = searched {
                if self.disk.is_full() {
                    return Ok(false);
                }
                let mut page;
                (page, searched) = meta
                    .compaction
                    .candidates(object, after, SMALL_BYTES, only_last, PAGE_CANDIDATES)
                    .await?;
                page.retain(|candidate| {
                    candidate.followed_in.is_none_or(|next| !objects.contains(&next))
                });
                // A fork that copied its rows during the merge would keep the old bytes beside the new.
                is_complete &=
                    page.extract_if(.., |candidate| candidate.is_being_copied).count() == 0;
                self.consider(page, occasion, &mut rewriter).await?;
            }
        }
        rewriter.finish().await?;
        if is_complete {
            meta.objects.finish_task(*epoch, task, objects).await?;
        }
        Ok(is_complete)
    }

    async fn consider(
        &self,
        candidates: Vec<MergeCandidate>,
        occasion: Occasion,
        rewriter: &mut Rewriter<'_>,
    ) -> Result<(), Error> {
        let meta = &self.member.meta;
        let newest: BTreeMap<_, _> =
            candidates.into_iter().map(|candidate| (candidate.id, candidate)).collect();
        let candidates: Vec<_> = newest
            .into_values()
            .filter(|candidate| !rewriter.has(candidate.id, candidate.end))
            .collect();
        let mut windows =
            ExtentRow::by_partition(meta.compaction.extents_up_to(&candidates).await?);
        for MergeCandidate { id, origin, has_equal_forks, .. } in candidates {
            let window = windows.remove(&id).unwrap_or_default();
            let mut rows = policy::to_merge(&window, occasion).to_vec();
            if has_equal_forks {
                rows.extend(meta.compaction.sharers(&rows).await?);
            }
            if !rows.is_empty() {
                rewriter.add(origin, rows).await?;
            }
        }
        Ok(())
    }

    /// Leaves some objects with no extent, so that they die. Returns whether anything moved.
    async fn evacuate(&self, task: ObjectTask) -> Result<bool, Error> {
        let limit = TASK_OBJECTS + self.damage.objects(self.member.now());
        self.move_out_of(
            &self.member.meta.objects.due_for(self.member.object_owner(), task, limit).await?,
        )
        .await
    }

    async fn move_out_of(&self, objects: &[ObjectId]) -> Result<bool, Error> {
        let mut rewriter = Rewriter::new(self);
        for &object in objects {
            let limit = if object == INLINE { PAGE_INLINE_ROWS } else { PAGE_ROWS };
            let mut after = None;
            loop {
                let page =
                    self.member.meta.compaction.extents_in(object, after.as_ref(), limit).await?;
                let is_last = page.len() < limit;
                let mut groups = policy::sharing(page, |(row, _)| row);
                // The last group may go on in the next page.
                if !is_last && groups.len() > 1 {
                    groups.pop();
                }
                after = groups.last().map(|group| group[0].0.clone());
                // A row without an origin awaits deletion, and is not worth moving. The rest may fall apart without it.
                let live = groups
                    .into_iter()
                    .flat_map(|group| group.into_iter().rev())
                    .filter_map(|(row, origin)| Some((row, origin?)));
                // Rows of one origin that lie in different places may have been cleaned differently.
                let mut places = BTreeMap::<_, Vec<_>>::new();
                for (row, origin) in live {
                    let place = (row.origin, row.id.partition, row.extent.byte_range(0..0).start);
                    places.entry(place).or_default().push((row, origin));
                }
                for group in
                    places.into_values().flat_map(|rows| policy::sharing(rows, |(row, _)| row))
                {
                    let origin = group[0].1.clone();
                    rewriter.add(origin, group.into_iter().map(|(row, _)| row).collect()).await?;
                }
                if is_last {
                    break;
                }
            }
        }
        rewriter.finish().await
    }
}
