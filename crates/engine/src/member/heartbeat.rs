//! Whether this node may trust the tails that it has in memory, and its view of the cluster.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use pico_runtime::Outage;
use tokio::time::Instant;

use crate::error::Error;

/// Until when no other node can have fenced this one for silence.
pub(crate) struct Heartbeat {
    is_alone: bool,
    until: Mutex<Option<Instant>>,
    /// When the last poll of the command log that succeeded was sent.
    polled: Mutex<Instant>,
    /// A node whose WAL has stalled resigns by falling silent. If every node's has, no one is left
    /// to fence anyone, and all carry on when the WAL does.
    is_resigning: AtomicBool,
    pub(crate) failures: Outage,
}

impl Heartbeat {
    pub(crate) fn new(is_alone: bool) -> Self {
        let (until, is_resigning, failures) = Default::default();
        Self { is_alone, until, polled: Mutex::new(Instant::now()), is_resigning, failures }
    }

    pub(crate) fn note_poll(&self, sent: Instant) {
        *self.polled.lock() = sent;
    }

    pub(crate) fn view_age(&self) -> Duration {
        if self.is_alone { Duration::ZERO } else { self.polled.lock().elapsed() }
    }

    /// A heartbeat has committed, which keeps this node from being fenced until then.
    pub(crate) fn extend(&self, until: Instant) {
        *self.until.lock() = Some(until);
    }

    pub(crate) fn is_resigning(&self) -> bool {
        self.is_resigning.load(Ordering::Relaxed)
    }

    /// Returns whether the node was resigning before.
    pub(crate) fn set_resigning(&self, is_resigning: bool) -> bool {
        self.is_resigning.swap(is_resigning, Ordering::Relaxed)
    }

    pub(crate) fn remaining(&self) -> Duration {
        self.until
            .lock()
            .map_or(Duration::ZERO, |until| until.saturating_duration_since(Instant::now()))
    }

    /// Why the database has let the heartbeat go stale. One that this node withholds is not the database's fault.
    pub(crate) fn outage(&self) -> Option<String> {
        let cause = || self.failures.cause().unwrap_or("heartbeats get no answer".to_owned());
        (self.check().is_err() && !self.is_resigning()).then(cause)
    }

    /// Fails if a successor may have moved the tails that this node has just looked at.
    pub(crate) fn check(&self) -> Result<(), Error> {
        if self.is_alone || !self.remaining().is_zero() {
            return Ok(());
        }
        let cause = "this node's heartbeat is stale, so it cannot tell where the stream ends";
        Err(Error::Unavailable(cause.to_owned()))
    }
}
