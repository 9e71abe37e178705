//! The room that one buffer has in a budget, or several that are filled for one purpose.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};

use super::pool::Waiter;
use super::{Account, Awaiting, Budget, State};

/// A client may hold this much outside the budget, so that its small requests never wait.
const FREE_BYTES: usize = 16 << 10;
const PATIENCE: Duration = Duration::from_secs(5);

/// Dropping it gives the room back. The default one is on no account, and covers anything.
#[derive(Debug, Default)]
pub struct Charge {
    account: Option<Account>,
    held: Held,
}

#[derive(Debug, Default)]
struct Held {
    free_bytes: usize,
    small_bytes: usize,
    large_bytes: usize,
    is_large: bool,
    /// Of the pool that `is_large` names.
    has_overdraft: bool,
}

/// No room came free in time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Busy;

/// How far a charge may go when its pool has no room.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Reach {
    Room,
    Overdraft,
    /// For what is already in memory and can be given up.
    HalfAgain,
    Anything,
}

/// A place in a pool's line, until this is dropped.
struct InLine {
    budget: Budget,
    is_large: bool,
    waiter: Arc<Waiter>,
}

struct Unsent {
    bytes: Bytes,
    _awaiting: Option<Awaiting>,
    _charge: Charge,
}

impl Charge {
    pub(super) fn new(account: Account) -> Self {
        Self { account: Some(account), held: Held::default() }
    }

    pub fn size_bytes(&self) -> usize {
        self.held.free_bytes + self.held.small_bytes + self.held.large_bytes
    }

    /// Whether it takes any of the budget's room.
    pub fn takes_room(&self) -> bool {
        self.size_bytes() > self.held.free_bytes
    }

    /// Says how far it may grow, so that one which will be large takes none of the small ones' room on its way.
    pub fn expect(&mut self, size_bytes: usize) {
        let Some(Account(client)) = &self.account else { return };
        if !self.held.is_large && size_bytes > client.budget.0.small_max_bytes {
            if self.held.has_overdraft {
                client.budget.change(|state| self.held.end_overdraft(state));
            }
            self.held.is_large = true;
        }
    }

    /// Grows to at least this size, if there is room now.
    pub fn try_cover(&mut self, size_bytes: usize) -> bool {
        self.grow(size_bytes, Reach::Room)
    }

    /// Grows to at least this size, and waits a few seconds for the room if it must.
    pub async fn cover(&mut self, size_bytes: usize) -> Result<(), Busy> {
        match self.grow(size_bytes, Reach::Overdraft) {
            true => Ok(()),
            false => Box::pin(self.wait_for(size_bytes)).await,
        }
    }

    /// Takes the size of what has been filled, whether or not there is room. It should grow no more.
    pub fn settle(&mut self, size_bytes: usize) {
        self.grow(size_bytes, Reach::Anything);
        self.give_back(size_bytes, true);
    }

    /// Like [`settle`](Self::settle) for a buffer that was filled without asking, unless the budget is far overdrawn.
    pub fn try_settle(&mut self, size_bytes: usize) -> Result<(), Busy> {
        self.grow(size_bytes, Reach::HalfAgain).then(|| self.settle(size_bytes)).ok_or(Busy)
    }

    /// Gives back what it has beyond this size, though it may grow again.
    pub fn shrink_to(&mut self, size_bytes: usize) {
        self.give_back(size_bytes, false);
    }

    /// Holds the room, and waits for the client, for as long as any part of `bytes` is kept.
    pub fn until_sent(self, bytes: Bytes) -> Bytes {
        let _awaiting = self.account.as_ref().map(Account::awaiting);
        Bytes::from_owner(Unsent { bytes, _awaiting, _charge: self })
    }

    fn grow(&mut self, size_bytes: usize, reach: Reach) -> bool {
        let more_bytes @ 1.. = size_bytes.saturating_sub(self.size_bytes()) else { return true };
        self.expect(size_bytes);
        let (Some(Account(client)), held) = (&self.account, &mut self.held) else { return true };
        let within_free = |taken: usize| Some(taken + more_bytes).filter(|&sum| sum <= FREE_BYTES);
        if client.free_bytes.fetch_update(Ordering::Relaxed, Ordering::Relaxed, within_free).is_ok()
        {
            held.free_bytes += more_bytes;
            return true;
        }
        client.budget.change(|state| held.take(state, more_bytes, reach))
    }

    async fn wait_for(&mut self, size_bytes: usize) -> Result<(), Busy> {
        let budget = self.account.as_ref().ok_or(Busy)?.0.budget.clone();
        let place = InLine::join(budget, self.held.is_large, size_bytes - self.size_bytes())?;
        let served = async {
            while !self.grow(size_bytes, Reach::Overdraft) {
                place.waiter.turn.notified().await;
            }
        };
        timeout(PATIENCE, served).await.map_err(|_| Busy)
    }

    fn give_back(&mut self, kept_bytes: usize, is_settled: bool) {
        let mut excess_bytes = self.size_bytes().saturating_sub(kept_bytes);
        let (Some(Account(client)), held) = (&self.account, &mut self.held) else { return };
        let [large_bytes, small_bytes, free_bytes] =
            [&mut held.large_bytes, &mut held.small_bytes, &mut held.free_bytes].map(|part| {
                let returned = excess_bytes.min(*part);
                (*part, excess_bytes) = (*part - returned, excess_bytes - returned);
                returned
            });
        client.free_bytes.fetch_sub(free_bytes, Ordering::Relaxed);
        if large_bytes + small_bytes > 0 || (is_settled && held.has_overdraft) {
            let state = &mut *client.budget.0.state.lock();
            state.large.used_bytes -= large_bytes;
            state.small.used_bytes -= small_bytes;
            if is_settled { held.end_overdraft(state) } else { state.wake_next() }
        }
    }
}

impl Held {
    /// A small charge has the large ones' room to spill into.
    fn take(&mut self, state: &mut State, size_bytes: usize, reach: Reach) -> bool {
        let spills = state.large.has_room(size_bytes) && state.large.waiting.is_empty();
        let own = state.pool(self.is_large);
        let is_in_large = if own.has_room(size_bytes) || self.has_overdraft {
            self.is_large
        } else if spills {
            true
        } else {
            match reach {
                Reach::Overdraft if own.has_overdraft() => {
                    (own.is_overdraft_taken, self.has_overdraft) = (true, true);
                }
                Reach::HalfAgain if !own.is_far_overdrawn() => {}
                Reach::Anything => {}
                _ => return false,
            }
            self.is_large
        };
        state.pool(is_in_large).used_bytes += size_bytes;
        *if is_in_large { &mut self.large_bytes } else { &mut self.small_bytes } += size_bytes;
        true
    }

    fn end_overdraft(&mut self, state: &mut State) {
        if std::mem::take(&mut self.has_overdraft) {
            state.pool(self.is_large).is_overdraft_taken = false;
        }
        state.wake_next();
    }
}

/// A clone is charged nothing, as it goes with a clone of buffers that are shared.
impl Clone for Charge {
    fn clone(&self) -> Self {
        Self { account: self.account.clone(), held: Held::default() }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        if self.size_bytes() > 0 || self.held.has_overdraft {
            self.give_back(0, true);
        }
    }
}

impl InLine {
    fn join(budget: Budget, is_large: bool, size_bytes: usize) -> Result<Self, Busy> {
        let waiter = Arc::new(Waiter { size_bytes, since: Instant::now(), turn: Notify::new() });
        budget.change(|state| {
            let line = &mut state.pool(is_large).waiting;
            (line.len() < budget.0.waiting_max).then(|| line.push_back(waiter.clone())).ok_or(Busy)
        })?;
        Ok(Self { budget, is_large, waiter })
    }
}

impl Drop for InLine {
    fn drop(&mut self) {
        let state = &mut *self.budget.0.state.lock();
        let pool = state.pool(self.is_large);
        pool.waiting.retain(|waiter| !Arc::ptr_eq(waiter, &self.waiter));
        pool.wake_next();
    }
}

impl AsRef<[u8]> for Unsent {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}
