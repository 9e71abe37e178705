//! One local file system, and the file that holds a reserve of its room against other programs.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Duration;

use parking_lot::Mutex;
use rustix::fs::{FallocateFlags, fallocate, statvfs};
use tokio::time::Instant;

/// Holds one round of recovery. A small disk gives a quarter of itself instead.
const RESERVE_MAX_BYTES: u64 = 64 << 20;
/// The reserve is given up in multiples of this, which whole blocks of any file system make up.
const RELEASE_UNIT_BYTES: u64 = 64 << 10;
/// How long the write for which room was made has to use it.
const RELEASE_TIME: Duration = Duration::from_secs(2);

pub(crate) struct Volume {
    reserve_file: PathBuf,
    reserve_bytes: u64,
    /// When some of the reserve was last given up.
    released: Mutex<Option<Instant>>,
}

impl Volume {
    /// The one that a SQLite file is on.
    pub(crate) fn of_file(file: &Path) -> Option<Self> {
        Self::with(std::path::absolute(file).ok()?.with_added_extension("reserve"))
    }

    pub(crate) fn of_folder(folder: &Path) -> Option<Self> {
        Self::with(folder.join("reserve"))
    }

    fn with(reserve_file: PathBuf) -> Option<Self> {
        let size = statvfs(reserve_file.parent()?).ok().filter(|size| size.f_blocks > 0)?;
        let reserve_bytes = RESERVE_MAX_BYTES.min(size.f_blocks * size.f_frsize / 4);
        Some(Self { reserve_file, reserve_bytes, released: Mutex::default() })
    }

    pub(crate) fn folder(&self) -> &Path {
        self.reserve_file.parent().expect("it was measured there")
    }

    /// What stays free beside the reserve, for the small writes that are never refused.
    pub(crate) fn margin_bytes(&self) -> u64 {
        self.reserve_bytes / 4
    }

    fn free_bytes(&self) -> u64 {
        statvfs(self.folder()).map_or(u64::MAX / 4, |size| size.f_bavail * size.f_frsize)
    }

    fn held_bytes(&self) -> u64 {
        fs::metadata(&self.reserve_file).map_or(0, |file| file.len())
    }

    /// What is left for new records, once `owed_bytes` have been checkpointed.
    pub(crate) fn spare_bytes(&self, owed_bytes: u64) -> i64 {
        let kept_bytes = self.reserve_bytes + self.margin_bytes() + owed_bytes;
        (self.free_bytes() + self.held_bytes()) as i64 - kept_bytes as i64
    }

    /// The most that one write should take, if the reserve is smaller than usual.
    pub(crate) fn step_max_bytes(&self) -> Option<usize> {
        (self.reserve_bytes < RESERVE_MAX_BYTES).then_some(self.reserve_bytes as usize / 4)
    }

    /// Gives up as much of the reserve as a write of this size needs, and no more, since another program
    /// may take whatever is free. Returns whether the write fits.
    pub(crate) fn make_room(&self, size_bytes: u64) -> bool {
        let mut released = self.released.lock();
        let lacking = || (size_bytes + self.margin_bytes() / 2).saturating_sub(self.free_bytes());
        *released = Some(Instant::now());
        if lacking() > 0 {
            let kept_bytes =
                self.held_bytes().saturating_sub(lacking().next_multiple_of(RELEASE_UNIT_BYTES));
            let file = File::options().write(true).open(&self.reserve_file);
            let _ = file.and_then(|file| file.set_len(kept_bytes));
        }
        lacking() == 0
    }

    /// Takes back as much of the reserve as fits. On a file system that cannot allocate, the reserve is
    /// kept from this node's own appends alone.
    pub(crate) fn hold_reserve(&self, owed_bytes: u64) {
        let released = self.released.lock();
        if self.spare_bytes(owed_bytes) < 0
            && released.is_some_and(|at| at.elapsed() < RELEASE_TIME)
        {
            return;
        }
        let held_bytes = self.held_bytes();
        let wanted_bytes = self
            .reserve_bytes
            .min(held_bytes + self.free_bytes().saturating_sub(self.margin_bytes()));
        if wanted_bytes > held_bytes
            && let Ok(file) = File::options().append(true).create(true).open(&self.reserve_file)
        {
            let _ = fallocate(file, FallocateFlags::empty(), 0, wanted_bytes);
        }
    }
}
