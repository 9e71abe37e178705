//! Which extents are worth merging. These functions are pure.

use std::num::NonZeroU64;
use std::time::Duration;

use pico_meta::ExtentRow;

use crate::upload::Unmerged;

/// How many checkpoints make a round of merging.
pub(super) const FAN_IN: usize = 16;
/// A round takes no more objects than this, and is due when it would.
pub(super) const ROUND_MAX_OBJECTS: usize = 64;
/// With so many new rows, a round is due this long after the last, if a stream can have enough of them.
const CROWD_ROWS: usize = 10_000;
const CROWD_PAUSE: Duration = Duration::from_secs(30);
/// A row costs the catalog about what rewriting this many bytes costs. So tiny extents are merged
/// whenever that saves a row for each such amount, once there are a few of them.
const ROW_WORTH_BYTES: u64 = 4 << 10;
const TINY_MIN_ROWS: usize = 4;
const PERIOD_MIN_MS: u64 = 1000;
/// An extent this large is worth a GET of its own, and is never merged.
pub(super) const SMALL_BYTES: u64 = 1 << 20;
/// Unless its extent is tiny, a record is rewritten only when that makes the extent this many times larger,
/// so it is rewritten a logarithmic number of times.
const GROWTH: u64 = 8;
/// A quiet stream may keep this many extents apart, if each is at least this large and dwarfs what
/// follows it. Otherwise a message every hour would rewrite a whole history every hour.
const KEPT_APART: usize = 2;
const KEPT_APART_MIN_BYTES: u64 = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Occasion {
    /// Many checkpoints have passed.
    Tier,
    /// The stream has gone quiet.
    Quiet,
}

/// Whether to merge the streams in some new `objects`, when the last round began `since` ago.
pub(super) fn is_round_due(objects: usize, unmerged: Unmerged, since: Duration) -> bool {
    let checkpoints = objects.saturating_sub(unmerged.further_objects);
    let is_crowded = unmerged.extents >= CROWD_ROWS && since >= CROWD_PAUSE;
    objects >= ROUND_MAX_OBJECTS
        || checkpoints >= if is_crowded { TINY_MIN_ROWS - 1 } else { FAN_IN }
}

/// Only records of one such period may share a block. Retention drops whole blocks, so one that kept taking in new
/// records would never go.
pub(super) fn period_ms(retention_ms: Option<u64>) -> Option<NonZeroU64> {
    NonZeroU64::new(retention_ms?.div_ceil(4).max(PERIOD_MIN_MS))
}

/// The rows to merge, which are the last of `rows`, the newest rows of one partition.
pub(super) fn to_merge(rows: &[ExtentRow], occasion: Occasion) -> &[ExtentRow] {
    // Rows that a trim has left for later steps may end short of the others.
    let rows = rows
        .chunk_by(|one, next| one.extent.end == next.extent.start)
        .next_back()
        .unwrap_or_default();
    let size = |row: &ExtentRow| row.extent.raw_bytes();
    let is_mergeable = |row: &&ExtentRow| row.origin == row.id.stream && size(row) < SMALL_BYTES;
    let rows = &rows[rows.len() - rows.iter().rev().take_while(is_mergeable).count()..];
    let total = |rows: &[ExtentRow]| rows.iter().map(size).sum::<u64>();
    let mut suffixes = (0..rows.len()).map(|first| &rows[first..]);
    let chosen = match occasion {
        Occasion::Tier => {
            let grows =
                |rows: &[ExtentRow]| rows.iter().map(size).max() <= Some(total(rows) / GROWTH);
            let saves_rows = |rows: &[ExtentRow]| {
                rows.len() >= TINY_MIN_ROWS
                    && total(rows) <= (rows.len() as u64 - 1) * ROW_WORTH_BYTES
            };
            suffixes.find(|rows| saves_rows(rows) || grows(rows))
        }
        Occasion::Quiet => {
            let dwarfs = |rows: &&[ExtentRow]| {
                size(&rows[0]) >= KEPT_APART_MIN_BYTES.max(total(&rows[1..]) * GROWTH)
            };
            Some(&rows[suffixes.take(KEPT_APART).take_while(dwarfs).count()..])
        }
    };
    chosen.filter(|rows| rows.len() > 1).unwrap_or_default()
}

/// Splits rows, sorted by origin, partition and end, into those that share records with each other.
/// What no row covers falls between the groups, and so is left behind. Each group is in
/// reverse order.
pub(super) fn sharing<T>(rows: Vec<T>, row: impl Fn(&T) -> &ExtentRow) -> Vec<Vec<T>> {
    let mut groups: Vec<Vec<T>> = Vec::new();
    let mut span = None;
    for item in rows.into_iter().rev() {
        let ExtentRow { id, origin, extent } = row(&item);
        let history = (*origin, id.partition);
        match &mut span {
            Some((same, start)) if *same == history && extent.end > *start => {
                *start = extent.start.min(*start)
            }
            _ => {
                span = Some((history, extent.start));
                groups.push(Vec::new());
            }
        }
        groups.last_mut().expect("the first row made one").push(item);
    }
    groups.reverse();
    groups
}
