//! One client's dealings with a budget, and whether it has stalled.
//!
//! While the node waits for a client, the client has a deadline, which each byte that it sends or takes puts off.

use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::{Budget, Charge};

/// A client has stalled when it has moved nothing for this long…
const STALL_TIME: Duration = Duration::from_secs(1);
/// …or has fallen that far behind this pace.
const SLOWEST_BYTES_PER_SEC: f64 = (32 << 10) as f64;

/// Cloning shares it.
#[derive(Clone)]
pub struct Account(pub(super) Arc<Client>);

pub(super) struct Client {
    pub(super) budget: Budget,
    /// What its charges hold outside the budget.
    pub(super) free_bytes: AtomicUsize,
    /// How many things the node is waiting for it to send or take, and its deadline, if there are any.
    awaited: Mutex<Option<(usize, Instant)>>,
    evicted: Notify,
}

/// The node is waiting for the client until this is dropped.
pub struct Awaiting(Account);

struct Enrolment<'a>(&'a Budget, u64);

impl Account {
    pub(super) fn new(budget: Budget) -> Self {
        let (free_bytes, awaited, evicted) = Default::default();
        Self(Arc::new(Client { budget, free_bytes, awaited, evicted }))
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
            *deadline = (*deadline + earned).min(Instant::now() + STALL_TIME);
        }
    }

    /// Resolves when the client has stalled while the budget is short. Its caller then drops all that it holds.
    pub async fn until_evicted(&self) {
        let budget = &self.0.budget;
        let _enrolment = {
            let (last, clients) = &mut *budget.0.clients.lock();
            *last += 1;
            clients.insert(*last, self.0.clone());
            Enrolment(budget, *last)
        };
        self.0.evicted.notified().await;
    }

    /// Evicts the client at once, because it has sent more than there is room for.
    pub fn evict(&self) {
        self.0.evicted.notify_one();
    }

    /// Resolves when the budget is short, for a caller who is holding room at leisure.
    pub async fn until_short(&self) {
        self.0.budget.0.shortage.notified().await;
    }
}

impl Client {
    pub(super) fn evict_if_stalled(&self) {
        if self.awaited.lock().is_some_and(|(_, deadline)| deadline < Instant::now()) {
            self.evicted.notify_one();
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
