//! The room in the memtable. Large entries have only part of it, so that a small one does not wait behind them.

use std::ops::AddAssign;

use tokio::sync::{AcquireError, OwnedSemaphorePermit, Semaphore, SemaphorePermit};

/// What an entry takes beyond its records: its slot, its buffer's header and a checkpoint's copies.
pub(crate) const ENTRY_OVERHEAD_BYTES: usize = 192;
/// An entry of this size is large.
const LARGE_BYTES: usize = 128 << 10;

pub(super) struct Room {
    /// A permit for each byte.
    all: Semaphore,
    /// Large entries wait here first.
    large: Semaphore,
    pub(super) max_bytes: usize,
    pub(super) large_max_bytes: usize,
}

/// What some entries have of a [`Room`].
#[derive(Clone, Copy, Default)]
pub(super) struct Taken {
    pub(super) size_bytes: usize,
    large_bytes: usize,
}

/// Room for one entry. Dropping it gives the room back.
pub(crate) struct Reservation<'a> {
    room: &'a Room,
    all: SemaphorePermit<'a>,
    large: Option<SemaphorePermit<'a>>,
    /// Its place in the WAL's queue, if it needs one.
    pub(super) turn: Option<OwnedSemaphorePermit>,
}

impl Room {
    pub(super) fn new(max_bytes: usize) -> Self {
        let max_bytes = max_bytes.clamp(1, Semaphore::MAX_PERMITS);
        let large_max_bytes = max_bytes - max_bytes / 8;
        let (all, large) = (Semaphore::new(max_bytes), Semaphore::new(large_max_bytes));
        Self { all, large, max_bytes, large_max_bytes }
    }

    /// What an entry with so many bytes of records needs. One that is larger than the whole memtable gets all of it.
    pub(super) fn needed(&self, size_bytes: usize) -> Taken {
        self.kept((size_bytes + ENTRY_OVERHEAD_BYTES).min(self.max_bytes).min(u32::MAX as usize))
    }

    /// What an entry has, given the size that [`Reservation::keep`] returned.
    pub(super) fn kept(&self, size_bytes: usize) -> Taken {
        let is_large = size_bytes >= LARGE_BYTES;
        Taken {
            size_bytes,
            large_bytes: if is_large { size_bytes.min(self.large_max_bytes) } else { 0 },
        }
    }

    pub(super) fn try_take(&self, needed: Taken) -> Option<Reservation<'_>> {
        let large = match needed.large_bytes {
            0 => None,
            size_bytes => Some(self.large.try_acquire_many(size_bytes as u32).ok()?),
        };
        let all = self.all.try_acquire_many(needed.size_bytes as u32).ok()?;
        Some(Reservation { room: self, all, large, turn: None })
    }

    pub(super) async fn take(&self, needed: Taken) -> Result<Reservation<'_>, AcquireError> {
        let large = match needed.large_bytes {
            0 => None,
            size_bytes => Some(self.large.acquire_many(size_bytes as u32).await?),
        };
        let all = self.all.acquire_many(needed.size_bytes as u32).await?;
        Ok(Reservation { room: self, all, large, turn: None })
    }

    pub(super) fn give_back(&self, taken: Taken) {
        self.all.add_permits(taken.size_bytes);
        self.large.add_permits(taken.large_bytes);
    }

    pub(super) fn taken_bytes(&self) -> usize {
        self.max_bytes - self.all.available_permits()
    }

    /// Whether entries are waiting. They have then been given all that there is.
    pub(super) fn is_full(&self) -> bool {
        self.all.available_permits() == 0 || self.large.available_permits() == 0
    }

    pub(super) fn close(&self) {
        self.all.close();
        self.large.close();
    }

    pub(super) fn is_closed(&self) -> bool {
        self.all.is_closed()
    }
}

impl AddAssign for Taken {
    fn add_assign(&mut self, more: Self) {
        self.size_bytes += more.size_bytes;
        self.large_bytes += more.large_bytes;
    }
}

impl Reservation<'_> {
    pub(super) fn size_bytes(&self) -> usize {
        self.all.num_permits()
    }

    pub(crate) fn is_large(&self) -> bool {
        self.size_bytes() >= LARGE_BYTES
    }

    /// The same, with no more than an entry of this size needs, unless it is too small for that.
    pub(crate) fn fitted(mut self, size_bytes: usize) -> Option<Self> {
        let needed = self.room.needed(size_bytes);
        drop(self.all.split(self.size_bytes().checked_sub(needed.size_bytes)?));
        if let Some(large) = &mut self.large {
            drop(large.split(large.num_permits() - needed.large_bytes));
        }
        Some(self)
    }

    /// Keeps the room until a checkpoint releases it, and returns its size.
    pub(crate) fn keep(self) -> usize {
        let size_bytes = self.size_bytes();
        self.large.into_iter().chain([self.all]).for_each(SemaphorePermit::forget);
        size_bytes
    }
}
