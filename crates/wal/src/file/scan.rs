//! Finds the batches in an epoch's segment files, and tells a torn write from damage.
//!
//! Only one batch is ever in flight, so only the very last can be torn. Bad bytes that come before
//! a good batch were once acknowledged, and are reported, never skipped. The floor marker names the
//! newest segment and its size, so one that is cut or missing is not taken for the end either.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use pico_record::{Malformed, NodeEpoch, WalPosition};

use super::log::{corrupt, failed};
use crate::floor::{Floor, Segment};
use crate::{Frame, WalError};

/// Each batch begins on a page of its own, so a torn write cannot reach the batch before it.
pub(crate) const ALIGN_BYTES: u64 = 4096;

const ZEROS: &[u8] = &[0; ALIGN_BYTES as usize];

/// Where a batch lies.
#[derive(Clone, Copy, Debug)]
pub(super) struct Slot {
    pub(super) segment: WalPosition,
    pub(super) position: u64,
    pub(super) size_bytes: usize,
}

/// A segment is named for its first batch.
pub(super) fn segment_path(folder: &Path, first: WalPosition) -> PathBuf {
    folder.join(format!("{:020}.segment", first.0))
}

pub(super) fn segments(folder: &Path) -> Result<Vec<WalPosition>, WalError> {
    let entries = match fs::read_dir(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries.map_err(failed(folder))?,
    };
    let mut segments = Vec::new();
    for entry in entries {
        let name = entry.map_err(failed(folder))?.file_name();
        let first = name.to_str().and_then(|name| name.strip_suffix(".segment")?.parse().ok());
        segments.extend(first.map(WalPosition));
    }
    segments.sort();
    Ok(segments)
}

/// The slot of each batch from the floor on.
pub(super) fn batches(
    folder: &Path,
    epoch: NodeEpoch,
    Floor { floor, segment: newest, .. }: Floor,
) -> Result<VecDeque<Slot>, WalError> {
    newest.map(|newest| check_size(folder, newest)).transpose()?;
    let segments = segments(folder)?;
    let needed = segments.partition_point(|&first| first <= floor).saturating_sub(1);
    let mut slots = VecDeque::new();
    let mut damaged = None;
    let mut last_path = folder.to_owned();
    for &segment in &segments[needed..] {
        let path = segment_path(folder, segment);
        let next = floor + slots.len() as u64;
        if segment > next {
            return Err(lost(&last_path, next));
        }
        // A killed writer may have left its last batch unsynced, and a seal is about to count on it.
        File::open(&path).and_then(|file| file.sync_data()).map_err(failed(&path))?;
        let bytes = Bytes::from(fs::read(&path).map_err(failed(&path))?);
        let mut position = 0;
        while position < bytes.len() {
            let next = floor + slots.len() as u64;
            let rest = bytes.slice(position..);
            let frame = Frame::at_start_of(&rest).map_err(corrupt(&path))?;
            let step = match frame.filter(|frame| frame.epoch() == epoch) {
                Some(frame) if frame.number() > next => return Err(lost(&path, next)),
                Some(frame) => {
                    let size_bytes = frame.bytes().len();
                    if frame.number() == next {
                        slots.push_back(Slot { segment, position: position as u64, size_bytes });
                    }
                    damaged = None;
                    size_bytes
                }
                None => {
                    if !ZEROS.starts_with(&rest[..rest.len().min(ZEROS.len())]) {
                        damaged.get_or_insert_with(|| path.clone());
                    }
                    1
                }
            };
            position += step.next_multiple_of(ALIGN_BYTES as usize);
        }
        last_path = path;
    }
    if let Some(Segment { first, .. }) =
        newest.filter(|newest| newest.first >= floor + slots.len() as u64)
    {
        let reason = format!("batch {first} was synced to it, and is damaged or gone");
        return Err(corrupt(&segment_path(folder, first))(Malformed::new(reason)));
    }
    if let Some(path) = damaged {
        let (number, path) = (floor + slots.len() as u64, path.display());
        tracing::warn!("dropping batch {number}, the last in {path}: a crash tore it");
    }
    Ok(slots)
}

fn check_size(folder: &Path, Segment { first, size_bytes }: Segment) -> Result<(), WalError> {
    let path = segment_path(folder, first);
    let reason = match fs::metadata(&path) {
        Ok(found) if found.len() >= size_bytes => return Ok(()),
        Ok(found) => format!("it is cut short, to {} of its {size_bytes} bytes", found.len()),
        Err(error) if error.kind() == io::ErrorKind::NotFound => "it is missing".to_owned(),
        Err(error) => return Err(failed(&path)(error)),
    };
    Err(corrupt(&path)(Malformed::new(reason)))
}

fn lost(path: &Path, number: WalPosition) -> WalError {
    let reason = format!("batch {number} is damaged or missing, and later batches follow it");
    corrupt(path)(Malformed::new(reason))
}
