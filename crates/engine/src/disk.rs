//! Keeps a node on a local disk able to start, read, delete and trim when that disk is full.
//!
//! Freeing room takes room: a delete is a commit, a trim is a checkpoint, and what shares an object with
//! deleted records has to be copied out. So appends and creates stop short of a *reserve*. A file holds
//! the reserve against other programs, and is removed when the node needs the room.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering};

use rustix::fs::{FallocateFlags, fallocate, statvfs};

use crate::{Error, Stores};

/// Holds one round of recovery. A small disk gives a quarter of itself instead.
const RESERVE_MAX_BYTES: u64 = 64 << 20;
/// The disk is measured again after writes of at most this size were let in.
const CREDIT_MAX_BYTES: i64 = 4 << 20;
/// The least that a write takes, since a WAL batch begins on a page of its own.
const PAGE_BYTES: i64 = 4096;

/// The file systems that a node's stores are on. A node on Postgres watches none.
pub(crate) struct Disk {
    volumes: Vec<Volume>,
    /// What may still be written without measuring.
    credit_bytes: AtomicI64,
    /// What the write that was refused last needed, until there is room for it again.
    wanted_bytes: AtomicU64,
}

/// One file system, and the file that holds its reserve.
pub(crate) struct Volume {
    reserve_file: PathBuf,
    reserve_bytes: u64,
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
        Some(Self { reserve_file, reserve_bytes })
    }

    fn folder(&self) -> &Path {
        self.reserve_file.parent().expect("it was measured there")
    }

    /// What stays free beside the reserve, for the small writes that are never refused.
    fn margin_bytes(&self) -> u64 {
        self.reserve_bytes / 4
    }

    fn free_bytes(&self) -> u64 {
        statvfs(self.folder()).map_or(u64::MAX / 4, |size| size.f_bavail * size.f_frsize)
    }

    fn held_bytes(&self) -> u64 {
        fs::metadata(&self.reserve_file).map_or(0, |file| file.len())
    }

    /// What is left for new records, once `owed_bytes` have been checkpointed.
    fn spare_bytes(&self, owed_bytes: u64) -> i64 {
        let kept_bytes = self.reserve_bytes + self.margin_bytes() + owed_bytes;
        (self.free_bytes() + self.held_bytes()) as i64 - kept_bytes as i64
    }

    /// Gives up the reserve if a write of this size needs it. Returns whether the write fits.
    pub(crate) fn make_room(&self, size_bytes: u64) -> bool {
        let fits = || self.free_bytes() >= size_bytes + self.margin_bytes() / 2;
        fits() || (fs::remove_file(&self.reserve_file).is_ok() && fits())
    }

    /// On a file system that cannot allocate, the reserve is kept from this node's own appends alone.
    fn hold_reserve(&self) {
        let allocate = || {
            let file = File::create(&self.reserve_file)?;
            Ok::<_, std::io::Error>(fallocate(
                file,
                FallocateFlags::empty(),
                0,
                self.reserve_bytes,
            )?)
        };
        if self.held_bytes() < self.reserve_bytes && allocate().is_err() {
            let _ = fs::remove_file(&self.reserve_file);
        }
    }
}

impl Disk {
    pub(crate) fn under(stores: &Stores) -> Self {
        let folders = [stores.bucket.folder(), stores.wal.folder()].into_iter().flatten();
        let mut volumes = Vec::new();
        if let Some(file) = stores.meta.file() {
            let device = |volume: &Volume| Some(fs::metadata(volume.folder()).ok()?.dev());
            for volume in
                Volume::of_file(file).into_iter().chain(folders.filter_map(Volume::of_folder))
            {
                if volumes.iter().all(|known| device(known) != device(&volume)) {
                    volumes.push(volume);
                }
            }
        }
        Self { volumes, credit_bytes: AtomicI64::new(0), wanted_bytes: AtomicU64::new(0) }
    }

    pub(crate) fn is_watched(&self) -> bool {
        !self.volumes.is_empty()
    }

    /// The most that a checkpoint or a round of compaction should write, to fit the reserve.
    pub(crate) fn step_max_bytes(&self) -> usize {
        let small = self.volumes.iter().filter(|volume| volume.reserve_bytes < RESERVE_MAX_BYTES);
        small.map(|volume| volume.reserve_bytes as usize / 4).min().unwrap_or(usize::MAX)
    }

    /// Whether writes are being refused for want of room.
    pub(crate) fn is_full(&self) -> bool {
        self.wanted_bytes.load(Ordering::Relaxed) > 0
    }

    /// Fails unless new records of this size fit, in the WAL and then in an object. `owed_bytes` is
    /// what awaits a checkpoint already.
    pub(crate) fn admit(
        &self,
        size_bytes: usize,
        owed_bytes: impl FnOnce() -> usize,
    ) -> Result<(), Error> {
        let cost_bytes = 2 * size_bytes as i64 + PAGE_BYTES;
        if !self.is_watched()
            || self.credit_bytes.fetch_sub(cost_bytes, Ordering::Relaxed) >= cost_bytes
        {
            return Ok(());
        }
        let (volume, spare_bytes) = self.tightest(owed_bytes() as u64);
        if spare_bytes < cost_bytes {
            self.wanted_bytes
                .store(volume.margin_bytes().max(cost_bytes as u64), Ordering::Relaxed);
            return Err(Error::Unavailable(format!(
                "the disk of {} is full; delete or trim streams, or free some of it otherwise",
                volume.folder().display()
            )));
        }
        self.credit_bytes
            .store(CREDIT_MAX_BYTES.min((spare_bytes - cost_bytes) / 2), Ordering::Relaxed);
        Ok(())
    }

    /// Gives up reserves if an object of this size needs them. Returns whether it fits.
    pub(crate) fn make_room(&self, size_bytes: u64) -> bool {
        self.volumes.iter().filter(|volume| !volume.make_room(size_bytes)).count() == 0
    }

    /// Takes or gives up each reserve as the room allows, whoever has been using the disk.
    pub(crate) fn measure(&self, owed_bytes: u64) {
        for volume in &self.volumes {
            if volume.spare_bytes(owed_bytes) >= 0 {
                volume.hold_reserve();
            } else {
                volume.make_room(0);
            }
        }
        let (volume, spare_bytes) = self.tightest(owed_bytes);
        if spare_bytes < 0 {
            self.credit_bytes.store(0, Ordering::Relaxed);
            self.wanted_bytes.fetch_max(volume.margin_bytes(), Ordering::Relaxed);
        } else if spare_bytes as u64 >= self.wanted_bytes.load(Ordering::Relaxed) {
            self.wanted_bytes.store(0, Ordering::Relaxed);
        }
    }

    fn tightest(&self, owed_bytes: u64) -> (&Volume, i64) {
        let spare = self.volumes.iter().map(|volume| (volume, volume.spare_bytes(owed_bytes)));
        spare.min_by_key(|(_, spare_bytes)| *spare_bytes).expect("only a watched disk is measured")
    }
}
