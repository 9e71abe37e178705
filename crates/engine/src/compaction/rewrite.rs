//! Copies records into new objects, and points the rows that held them there. Records that several
//! forks share are copied once.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use parking_lot::Mutex;
use pico_meta::{ExtentRow, Origin, PartitionId, Replacement};
use pico_object::{BucketError, Extent, Label};
use pico_record::{ObjectId, Offset, Timestamp};
use tokio::time::{Instant, sleep};

use super::inputs::{self, Input, Unreadable};
use super::{Compactor, policy};
use crate::error::Error;
use crate::upload::{Maker, Run};
use pico_runtime::retry;

/// Moves are gathered until they hold this much, each row counting for a little more. With a small memtable
/// a round is smaller too, down to the second size.
const ROUND_MAX_BYTES: usize = 32 << 20;
const ROUND_MIN_BYTES: usize = 4 << 20;
const ROW_OVERHEAD_BYTES: u64 = 512;
const COMMIT_ROWS: usize = 2000;
/// SQLite has one writer, for which foreground writes wait meanwhile.
const SQLITE_COMMIT_ROWS: usize = 500;
/// After each round, compaction rests for this many times as long as the round took. One that only moves
/// first records does not, since it must keep up with creates, which cost more.
const REST: u32 = 2;
const DAMAGE_RETRY: Duration = Duration::from_secs(3600);

/// Rows of one origin that cover a range of offsets between them.
struct Move {
    origin: Origin,
    /// By where they start.
    rows: Vec<ExtentRow>,
}

/// Extents whose bytes were missing or corrupt, and when. They are left alone for a while, so that
/// they hold up no other stream.
#[derive(Default)]
pub(super) struct Damage(Mutex<BTreeMap<Stored, Timestamp>>);

/// An extent's object, and where its blocks end there and in their stream.
type Stored = (Option<ObjectId>, u64, Option<Offset>);

/// Gathers moves, and makes them a round at a time.
pub(super) struct Rewriter<'a> {
    compactor: &'a Compactor,
    moves: Vec<Move>,
    taken: BTreeSet<(PartitionId, Offset)>,
    size_bytes: u64,
    has_moved: bool,
}

impl Damage {
    fn key(extent: &Extent) -> Stored {
        let last = extent.blocks.last().map(|block| block.end);
        (extent.object(), extent.byte_range(0..extent.blocks.len()).end, last)
    }

    /// How many objects have any, once old news is forgotten.
    pub(super) fn objects(&self, now: Timestamp) -> usize {
        let mut damage = self.0.lock();
        damage.retain(|_, found| *found + DAMAGE_RETRY > now);
        damage.keys().map(|(object, ..)| object).collect::<BTreeSet<_>>().len()
    }
}

impl Move {
    /// The fewest of its rows that have all its records.
    fn inputs(&self) -> Vec<Input> {
        let (mut inputs, mut rest, mut from) =
            (Vec::new(), &self.rows[..], self.rows[0].extent.start);
        while !rest.is_empty() {
            let reaching;
            (reaching, rest) = rest.split_at(rest.partition_point(|row| row.extent.start <= from));
            let longest = reaching.iter().map(|row| &row.extent).max_by_key(|extent| extent.end);
            let longest = longest.expect("a move's rows leave no gap");
            if longest.end > from {
                inputs.push(Input { extent: longest.clone(), from });
                from = longest.end;
            }
        }
        inputs
    }

    /// For each run of one partition's rows, the parts of `extents` that take its place.
    fn replacements(mut self, extents: &[Extent]) -> Vec<Replacement> {
        self.rows.sort_by_key(|row| (row.id, row.extent.start));
        let replace = |old: &[ExtentRow]| {
            let ExtentRow { id, origin, .. } = old[0];
            let (start, end) = (old[0].extent.start, old[old.len() - 1].extent.end);
            let new = extents.iter().filter(|new| new.start < end && new.end > start).map(|new| {
                let extent =
                    Extent { start: new.start.max(start), end: new.end.min(end), ..new.clone() };
                ExtentRow { id, origin, extent }
            });
            Replacement { old: old.to_vec(), new: new.collect(), cleaned_to: Offset(0) }
        };
        self.rows
            .chunk_by(|one, next| one.id == next.id && one.extent.end == next.extent.start)
            .map(replace)
            .collect()
    }
}

impl<'a> Rewriter<'a> {
    pub(super) fn new(compactor: &'a Compactor) -> Self {
        Self {
            compactor,
            moves: Vec::new(),
            taken: BTreeSet::new(),
            size_bytes: 0,
            has_moved: false,
        }
    }

    /// Whether the row that ends here is about to move.
    pub(super) fn has(&self, id: PartitionId, end: Offset) -> bool {
        self.taken.contains(&(id, end))
    }

    /// Queues rows that are to become one stretch of records, named for their origin. If one of them
    /// is damaged or is queued already, they stay as they are.
    pub(super) async fn add(
        &mut self,
        origin: Origin,
        mut rows: Vec<ExtentRow>,
    ) -> Result<(), Error> {
        let is_barred = |row: &ExtentRow| {
            self.has(row.id, row.extent.end)
                || self.compactor.damage.0.lock().contains_key(&Damage::key(&row.extent))
        };
        if rows.iter().any(is_barred) {
            return Ok(());
        }
        rows.sort_by_key(|row| row.extent.start);
        self.taken.extend(rows.iter().map(|row| (row.id, row.extent.end)));
        let queued = Move { origin, rows };
        self.size_bytes += queued.rows.len() as u64 * ROW_OVERHEAD_BYTES;
        self.size_bytes +=
            queued.inputs().iter().map(|input| input.extent.raw_bytes()).sum::<u64>();
        self.moves.push(queued);
        if self.size_bytes >= self.round_max_bytes() as u64 {
            self.round().await?;
        }
        Ok(())
    }

    fn round_max_bytes(&self) -> usize {
        let Compactor { member, uploader, disk, .. } = self.compactor;
        let share = (member.config.memtable_max_bytes / 6).clamp(ROUND_MIN_BYTES, ROUND_MAX_BYTES);
        share.min(uploader.buffer_bytes()).min(disk.step_max_bytes())
    }

    /// Makes the moves that are left, and returns whether there were any at all.
    pub(super) async fn finish(mut self) -> Result<bool, Error> {
        if !self.moves.is_empty() {
            self.round().await?;
        }
        Ok(self.has_moved)
    }

    async fn round(&mut self) -> Result<(), Error> {
        let Compactor { member, uploader, .. } = self.compactor;
        let (began, mut moves) = (Instant::now(), std::mem::take(&mut self.moves));
        (self.taken, self.size_bytes, self.has_moved) = (BTreeSet::new(), 0, true);
        moves.sort_by_key(|queued| {
            (queued.rows[0].origin, queued.rows[0].id.partition, queued.rows[0].extent.start)
        });
        let is_inline = |row: &ExtentRow| row.extent.object().is_none();
        let rest = if moves.iter().all(|made| made.rows.iter().all(is_inline)) { 0 } else { REST };
        let uploaded = uploader.upload(self.read(&moves).await?, Maker::Compaction).await?;
        let replacements = moves
            .into_iter()
            .zip(&uploaded.extents)
            .flat_map(|(made, extents)| made.replacements(extents));
        let mut commits = vec![Vec::new()];
        let mut rows = 0;
        let max_rows = if member.meta.is_exclusive() { SQLITE_COMMIT_ROWS } else { COMMIT_ROWS };
        for replacement in replacements {
            if rows >= max_rows {
                commits.push(Vec::new());
                rows = 0;
            }
            rows += replacement.old.len();
            commits.last_mut().expect("there is one").push(replacement);
        }
        for commit in commits {
            retry("committing a compaction", || {
                member.meta.compaction.replace_extents(member.epoch, &commit)
            })
            .await?;
        }
        uploader.publish(&uploaded.objects, member.now()).await?;
        sleep(began.elapsed().min(Duration::from_secs(5)) * rest).await;
        Ok(())
    }

    async fn read(&self, moves: &[Move]) -> Result<Vec<Run>, Error> {
        let inputs: Vec<_> = moves.iter().map(Move::inputs).collect();
        let read = inputs::read(&self.compactor.uploader.bucket, inputs.concat()).await;
        let read = read.map_err(|Unreadable { inputs, error }| {
            if !matches!(error, BucketError::Failed { .. }) {
                let now = self.compactor.member.now();
                self.compactor
                    .damage
                    .0
                    .lock()
                    .extend(inputs.iter().map(|input| (Damage::key(&input.extent), now)));
            }
            error
        });
        let mut read = read?.into_iter();
        let run = |(Move { origin, rows }, inputs): (&Move, Vec<Input>)| Run {
            label: Label {
                stream: rows[0].origin,
                partition: rows[0].id.partition,
                name: origin.name.clone(),
            },
            offsets: inputs[0].from..inputs[inputs.len() - 1].extent.end,
            batches: read.by_ref().take(inputs.len()).flatten().collect(),
            period_ms: policy::period_ms(origin.retention_ms),
        };
        Ok(moves.iter().zip(inputs).map(run).collect())
    }
}
