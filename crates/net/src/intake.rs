//! A bound on the bytes of all the requests that a node holds at once.
//!
//! A request is charged for what has arrived of it, in a few steps, and not for what it claims. Its
//! first bytes are free, so that small requests get through while others wait. Large requests, of
//! which a few stalled ones could take all the room, have only three quarters of it.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

const FREE_BYTES: usize = 16 << 10;
const LARGE_BYTES: usize = 2 << 20;
const GROWTH: usize = 4;
/// Requests that each hold some room and wait for more would otherwise wait for ever.
const PATIENCE: Duration = Duration::from_secs(5);
/// What goes on arriving for a request that waits is buffered, so only so many may.
const WAITING_MAX: usize = 128;

/// Cloning shares the bound.
#[derive(Clone, Debug)]
pub struct Intake {
    usual: Pool,
    large: Pool,
}

#[derive(Clone, Debug)]
struct Pool {
    /// A permit for each byte.
    room: Arc<Semaphore>,
    waiting: Arc<Semaphore>,
    max_bytes: usize,
}

/// The room that one request has. Dropping it gives the room back.
#[derive(Debug)]
pub struct Share {
    free_bytes: usize,
    permit: Option<OwnedSemaphorePermit>,
}

impl Share {
    /// For a request that is one of many on its connection, whose free bytes would add up.
    pub const WITH_NOTHING_FREE: Self = Self { free_bytes: 0, permit: None };
}

impl Default for Share {
    fn default() -> Self {
        Self { free_bytes: FREE_BYTES, permit: None }
    }
}

/// No room came free in time.
#[derive(Clone, Copy, Debug)]
pub struct Busy;

impl Pool {
    fn new(max_bytes: usize) -> Self {
        let max_bytes = max_bytes.min(u32::MAX as usize);
        let [room, waiting] =
            [max_bytes, WAITING_MAX].map(|permits| Arc::new(Semaphore::new(permits)));
        Self { room, waiting, max_bytes }
    }

    async fn wait_for(&self, size_bytes: u32) -> Option<OwnedSemaphorePermit> {
        let _turn = self.waiting.try_acquire().ok()?;
        tokio::time::timeout(PATIENCE, self.room.clone().acquire_many_owned(size_bytes))
            .await
            .ok()?
            .ok()
    }
}

impl Intake {
    pub fn new(max_bytes: usize) -> Self {
        Self { usual: Pool::new(max_bytes / 4), large: Pool::new(max_bytes - max_bytes / 4) }
    }

    /// Makes sure that `share` covers `size_bytes`, of a request that has at most `whole_bytes`.
    /// Returns what it covers now. A request that is larger than the bound gets all of it.
    pub async fn cover(
        &self,
        share: &mut Share,
        size_bytes: usize,
        whole_bytes: usize,
    ) -> Result<usize, Busy> {
        let held = share.permit.as_ref().map_or(0, OwnedSemaphorePermit::num_permits);
        let covered = share.free_bytes + held;
        if size_bytes <= covered {
            return Ok(covered.min(whole_bytes));
        }
        let wanted = (covered * GROWTH).min(whole_bytes).max(size_bytes);
        let pool = if whole_bytes > LARGE_BYTES { &self.large } else { &self.usual };
        let more = (wanted - share.free_bytes).min(pool.max_bytes) - held;
        let permit = match pool.room.clone().try_acquire_many_owned(more as u32) {
            Ok(permit) => permit,
            Err(_) => Box::pin(pool.wait_for(more as u32)).await.ok_or(Busy)?,
        };
        match (&mut share.permit, permit) {
            (Some(held), permit) => held.merge(permit),
            (none, permit) => *none = Some(permit),
        }
        Ok(wanted)
    }
}
