//! One part of a budget: how much of it is taken, and who is waiting for the rest.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::Instant;

/// Once the first in line has waited this long, the last goes first. Behind a crowd that will stall as soon as it
/// is served, everyone would time out.
const BACKED_UP_AFTER: Duration = Duration::from_millis(500);

pub(super) struct Pool {
    pub(super) max_bytes: usize,
    pub(super) used_bytes: usize,
    /// What one charge has beyond the pool's room. Without that, charges that each hold some room and want more would wait
    /// for each other, and one that exceeds the pool would wait for ever.
    pub(super) overdraft_bytes: Option<usize>,
    pub(super) waiting: VecDeque<Arc<Waiter>>,
}

pub(super) struct Waiter {
    pub(super) size_bytes: usize,
    pub(super) since: Instant,
    pub(super) turn: Notify,
}

impl Pool {
    pub(super) fn new(max_bytes: usize) -> Self {
        Self { max_bytes, used_bytes: 0, overdraft_bytes: None, waiting: VecDeque::new() }
    }

    pub(super) fn has_room(&self, size_bytes: usize) -> bool {
        self.used_bytes + size_bytes <= self.max_bytes
    }

    pub(super) fn has_overdraft(&self) -> bool {
        self.overdraft_bytes.is_none() && self.has_room(0)
    }

    pub(super) fn is_far_overfilled(&self) -> bool {
        self.used_bytes > self.max_bytes + self.max_bytes / 2
    }

    pub(super) fn is_short(&self) -> bool {
        !self.has_room(0) || !self.waiting.is_empty()
    }

    /// Wakes one waiter that can be served. It wakes the next as it leaves.
    pub(super) fn wake_next(&self) {
        let Some(first) = self.waiting.front().filter(|_| self.has_room(0)) else { return };
        let mut ready =
            self.waiting.iter().filter(|it| self.has_overdraft() || self.has_room(it.size_bytes));
        let is_backed_up = first.since.elapsed() >= BACKED_UP_AFTER;
        if let Some(next) = if is_backed_up { ready.next_back() } else { ready.next() } {
            next.turn.notify_one();
        }
    }
}
