//! Whether this node may trust the tails that it has in memory.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::error::Error;

/// Until when no other node can have fenced this one for silence.
pub(crate) struct Heartbeat {
    is_alone: bool,
    until: Mutex<Option<Instant>>,
    /// A node whose WAL has stalled resigns by falling silent. If every node's has, no one is left
    /// to fence anyone, and all carry on when the WAL does.
    is_resigning: AtomicBool,
}

impl Heartbeat {
    pub(crate) fn new(is_alone: bool) -> Self {
        Self { is_alone, until: Mutex::default(), is_resigning: AtomicBool::new(false) }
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

    /// Fails if a successor may have moved the tails that this node has just looked at.
    pub(crate) fn check(&self) -> Result<(), Error> {
        if self.is_alone || !self.remaining().is_zero() {
            return Ok(());
        }
        let cause = "this node's heartbeat is stale, so it cannot tell where the stream ends";
        Err(Error::Unavailable(cause.to_owned()))
    }
}
