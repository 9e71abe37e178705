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
    /// If it has the overdraft of the pool that `is_large` names.
    overdraft_bytes: Option<usize>,
}

/// No room came free in time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Busy;

impl Busy {
    /// What a client is told, if that budget is the one for responses.
    pub const WITH_RESPONSES: &str =
        "clients have yet to take too many responses from this node (--memory)";
}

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
        let Held { free_bytes, small_bytes, large_bytes, overdraft_bytes, .. } = self.held;
        free_bytes + small_bytes + large_bytes + overdraft_bytes.unwrap_or(0)
    }

    /// Whether it takes any of the budget's room.
    pub fn takes_room(&self) -> bool {
        self.size_bytes() > self.held.free_bytes
    }

    pub fn has_overdraft(&self) -> bool {
        self.held.overdraft_bytes.is_some()
    }

    /// Says how far it may grow, so that one which will be large takes none of the small ones' room on its way.
    pub fn expect(&mut self, size_bytes: usize) {
        let Some(Account(client)) = &self.account else { return };
        if !self.held.is_large && size_bytes > client.budget.0.small_max_bytes {
            if self.held.overdraft_bytes.is_some() {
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

    /// Takes the size of what has been filled, whether or not there is room.
    pub fn settle(&mut self, size_bytes: usize) {
        self.grow(size_bytes, Reach::Anything);
        self.shrink_to(size_bytes);
    }

    /// Like [`settle`](Self::settle) for a buffer that was filled without asking, unless the budget is far overfilled.
    pub fn try_settle(&mut self, size_bytes: usize) -> Result<(), Busy> {
        self.grow(size_bytes, Reach::HalfAgain).then(|| self.settle(size_bytes)).ok_or(Busy)
    }

    /// Gives back what it has beyond this size.
    pub fn shrink_to(&mut self, size_bytes: usize) {
        let excess_bytes @ 1.. = self.size_bytes().saturating_sub(size_bytes) else { return };
        let (Some(Account(client)), held) = (&self.account, &mut self.held) else { return };
        let room_bytes = excess_bytes.min(size_bytes + excess_bytes - held.free_bytes);
        held.free_bytes -= excess_bytes - room_bytes;
        client.free_bytes.fetch_sub(excess_bytes - room_bytes, Ordering::Relaxed);
        if room_bytes > 0 {
            client.room_bytes.fetch_sub(room_bytes, Ordering::Relaxed);
            held.give_back(&mut client.budget.0.state.lock(), room_bytes);
        }
    }

    /// Resolves when it takes room of which the budget is short.
    pub async fn until_needed(&self) {
        match self.account.as_ref().filter(|_| self.takes_room()) {
            Some(Account(client)) => client.budget.0.shortage.notified().await,
            None => std::future::pending().await,
        }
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
        let is_taken = client.budget.change(|state| held.take(state, more_bytes, reach));
        client.room_bytes.fetch_add(if is_taken { more_bytes } else { 0 }, Ordering::Relaxed);
        is_taken
    }

    async fn wait_for(&mut self, size_bytes: usize) -> Result<(), Busy> {
        let budget = self.account.as_ref().ok_or(Busy)?.0.budget.clone();
        let place = InLine::join(budget, self.held.is_large, size_bytes - self.size_bytes());
        let served = async {
            while !self.grow(size_bytes, Reach::Overdraft) {
                place.waiter.turn.notified().await;
            }
        };
        timeout(PATIENCE, served).await.map_err(|_| Busy)
    }
}

impl Held {
    fn take(&mut self, state: &mut State, size_bytes: usize, reach: Reach) -> bool {
        // A small charge has the large ones' room to spill into.
        let spills = state.large.has_room(size_bytes) && state.large.waiting.is_empty();
        let own = state.pool(self.is_large);
        let may_overdraw = self.overdraft_bytes.is_some()
            || own.has_overdraft()
                && (reach == Reach::Overdraft || self.is_large && reach != Reach::Room);
        let is_in_large = match reach {
            _ if own.has_room(size_bytes) => self.is_large,
            _ if spills => true,
            _ if may_overdraw => {
                self.overdraft_bytes = Some(self.overdraft_bytes.unwrap_or(0) + size_bytes);
                own.overdraft_bytes = self.overdraft_bytes;
                return true;
            }
            Reach::HalfAgain if !own.is_far_overfilled() => self.is_large,
            Reach::Anything => self.is_large,
            _ => return false,
        };
        state.pool(is_in_large).used_bytes += size_bytes;
        *if is_in_large { &mut self.large_bytes } else { &mut self.small_bytes } += size_bytes;
        true
    }

    fn give_back(&mut self, state: &mut State, mut size_bytes: usize) {
        let mut take_from = |part: &mut usize| {
            let returned = size_bytes.min(*part);
            (*part, size_bytes) = (*part - returned, size_bytes - returned);
            returned
        };
        if let Some(overdraft_bytes) = &mut self.overdraft_bytes {
            take_from(overdraft_bytes);
            self.overdraft_bytes.take_if(|left| *left == 0);
            state.pool(self.is_large).overdraft_bytes = self.overdraft_bytes;
        }
        state.large.used_bytes -= take_from(&mut self.large_bytes);
        state.small.used_bytes -= take_from(&mut self.small_bytes);
        state.wake_next();
    }

    /// For a small charge that is about to be large.
    fn end_overdraft(&mut self, state: &mut State) {
        let size_bytes = self.overdraft_bytes.take().unwrap_or(0);
        self.small_bytes += size_bytes;
        state.small.used_bytes += size_bytes;
        state.small.overdraft_bytes = None;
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
        self.shrink_to(0);
    }
}

impl InLine {
    fn join(budget: Budget, is_large: bool, size_bytes: usize) -> Self {
        let waiter = Arc::new(Waiter { size_bytes, since: Instant::now(), turn: Notify::new() });
        budget.change(|state| state.pool(is_large).waiting.push_back(waiter.clone()));
        Self { budget, is_large, waiter }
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
