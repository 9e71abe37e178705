//! One client's dealings with a budget, and whether it has stalled.
//!
//! While the node waits for a client, the client has a deadline, which each byte that it sends or takes puts off.

use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::{Budget, Charge};

/// A client has stalled when it has moved nothing for this long…
const STALL_TIME: Duration = Duration::from_secs(1);
/// …or has fallen that far behind this pace.
const SLOWEST_BYTES_PER_SEC: f64 = (64 << 10) as f64;

/// Cloning shares it.
#[derive(Clone)]
pub struct Account(pub(super) Arc<Client>);

pub(super) struct Client {
    pub(super) budget: Budget,
    /// What its charges hold outside the budget, and in it.
    pub(super) free_bytes: AtomicUsize,
    pub(super) room_bytes: AtomicUsize,
    /// How many things the node is waiting for it to send or take, and its deadline, if there are any.
    awaited: Mutex<Option<(usize, Instant)>>,
    suspected: Notify,
}

/// A client that can be evicted, with its account in another budget.
pub(super) struct Enrolled {
    own: Account,
    other: Account,
}

/// The node is waiting for the client until this is dropped.
pub struct Awaiting(Account);

struct Enrolment<'a>(&'a Budget, u64);

impl Account {
    pub(super) fn new(budget: Budget) -> Self {
        let (free_bytes, room_bytes, awaited, suspected) = Default::default();
        Self(Arc::new(Client { budget, free_bytes, room_bytes, awaited, suspected }))
    }

    /// A charge of nothing, as yet.
    pub fn charge(&self) -> Charge {
        Charge::new(self.clone())
    }

    pub fn awaiting(&self) -> Awaiting {
        self.0.awaited.lock().get_or_insert_with(|| (0, Instant::now() + STALL_TIME)).0 += 1;
        Awaiting(self.clone())
    }

    /// Notes that the client has sent or taken some bytes.
    pub fn moved(&self, size_bytes: usize) {
        if let Some((_, deadline)) = &mut *self.0.awaited.lock() {
            let earned = Duration::from_secs_f64(size_bytes as f64 / SLOWEST_BYTES_PER_SEC);
            // However far it has fallen behind, which may be the node's doing, it can catch up.
            let now = Instant::now();
            let behind = now.saturating_duration_since(*deadline);
            *deadline =
                (*deadline + behind.saturating_sub(STALL_TIME) + earned).min(now + STALL_TIME);
        }
    }

    /// Resolves when the client has stalled while the budget is short. Its caller then drops all that it holds. A stall
    /// on its `other` account counts too, if that may be what keeps it from giving back this one's room.
    pub async fn until_evicted(&self, other: &Self) {
        let (budget, enrolled) =
            (&self.0.budget, || Enrolled { own: self.clone(), other: other.clone() });
        let _enrolment = {
            let (last, clients) = &mut *budget.0.clients.lock();
            *last += 1;
            clients.insert(*last, enrolled());
            Enrolment(budget, *last)
        };
        // By the time that this is polled again, its connection has had the chance to move.
        loop {
            self.0.suspected.notified().await;
            if enrolled().has_stalled() {
                return;
            }
        }
    }

    /// Whether the client is in the midst of sending or taking something, and has not stalled.
    pub fn is_moving(&self) -> bool {
        self.0.awaited.lock().is_some_and(|(_, deadline)| deadline >= Instant::now())
    }

    fn is_overdue(&self) -> bool {
        self.0.awaited.lock().is_some_and(|(_, deadline)| deadline < Instant::now())
    }
}

impl Enrolled {
    fn has_stalled(&self) -> bool {
        let Self { own, other } = self;
        own.is_overdue() || (own.0.room_bytes.load(Ordering::Relaxed) > 0 && other.is_overdue())
    }

    pub(super) fn evict_if_stalled(&self) {
        if self.has_stalled() {
            self.own.0.suspected.notify_one();
        }
    }
}

impl Drop for Awaiting {
    fn drop(&mut self) {
        self.0.0.awaited.lock().take_if(|(count, _)| {
            *count -= 1;
            *count == 0
        });
    }
}

impl Drop for Enrolment<'_> {
    fn drop(&mut self) {
        self.0.0.clients.lock().1.remove(&self.1);
    }
}

impl fmt::Debug for Account {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Account")
    }
}

/// No caller's code runs under its lock.
impl RefUnwindSafe for Account {}
impl UnwindSafe for Account {}
