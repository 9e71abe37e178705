//! A bound on the bytes that a node holds for its clients.
//!
//! A buffer gets a [`Charge`] before it is filled, on the [`Account`] of its client. Large charges have only three
//! quarters of a [`Budget`], so that small ones keep moving. While a budget is short of room, it evicts the clients that
//! have stalled.

mod account;
mod charge;
mod pool;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;

use self::account::Enrolled;
pub use self::account::{Account, Awaiting};
pub use self::charge::{Busy, Charge};
use self::pool::Pool;

const EVICTION_INTERVAL: Duration = Duration::from_millis(100);

/// Cloning shares the bound.
#[derive(Clone)]
pub struct Budget(Arc<Shared>);

struct Shared {
    /// A charge of more than this is large.
    small_max_bytes: usize,
    state: Mutex<State>,
    /// Those that can be evicted, each by a number of its own.
    clients: Mutex<(u64, BTreeMap<u64, Enrolled>)>,
    /// Fires again and again while it is short.
    shortage: Notify,
}

struct State {
    small: Pool,
    large: Pool,
    is_evicting: bool,
}

impl Budget {
    pub fn new(max_bytes: usize, small_max_bytes: usize) -> Self {
        let (small, large) = (Pool::new(max_bytes / 4), Pool::new(max_bytes - max_bytes / 4));
        Self(Arc::new(Shared {
            small_max_bytes,
            state: Mutex::new(State { small, large, is_evicting: false }),
            clients: Mutex::default(),
            shortage: Notify::new(),
        }))
    }

    pub fn account(&self) -> Account {
        Account::new(self.clone())
    }

    /// What it holds, and what it may.
    pub fn size_bytes(&self) -> (usize, usize) {
        let State { small, large, .. } = &*self.0.state.lock();
        let held = |pool: &Pool| pool.used_bytes + pool.overdraft_bytes.unwrap_or(0);
        (held(small) + held(large), small.max_bytes + large.max_bytes)
    }

    /// Changes the pools, and begins to evict if that leaves one short.
    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let state = &mut *self.0.state.lock();
        let changed = change(state);
        if state.is_short() && !std::mem::replace(&mut state.is_evicting, true) {
            tokio::spawn(self.clone().evict_while_short());
        }
        changed
    }

    async fn evict_while_short(self) {
        loop {
            tokio::time::sleep(EVICTION_INTERVAL).await;
            {
                let state = &mut *self.0.state.lock();
                state.is_evicting = state.is_short();
                if !state.is_evicting {
                    return;
                }
                // The last to be woken may have lost its room to a newcomer, and left enough for another.
                state.wake_next();
            }
            self.0.clients.lock().1.values().for_each(Enrolled::evict_if_stalled);
            self.0.shortage.notify_waiters();
        }
    }
}

impl State {
    fn is_short(&self) -> bool {
        self.small.is_short() || self.large.is_short()
    }

    fn wake_next(&self) {
        self.small.wake_next();
        self.large.wake_next();
    }

    fn pool(&mut self, is_large: bool) -> &mut Pool {
        if is_large { &mut self.large } else { &mut self.small }
    }
}

impl fmt::Debug for Budget {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Budget")
    }
}

/// No caller's code runs under its locks.
impl RefUnwindSafe for Budget {}
impl UnwindSafe for Budget {}
