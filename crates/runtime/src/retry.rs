//! Waiting between attempts, and telling others that the attempts are failing.

use std::fmt::Display;
use std::sync::{PoisonError, RwLock};
use std::time::Duration;

use tokio::time::Instant;

/// Delays that double from 5 ms to 1 s.
#[derive(Debug)]
pub struct Backoff {
    doing: &'static str,
    failures: u32,
}

impl Backoff {
    /// `doing` names the work in the log, as in "writing the WAL".
    pub fn new(doing: &'static str) -> Self {
        Self { doing, failures: 0 }
    }

    /// Logs the first failure and then about one a minute, and waits for the next attempt.
    pub fn wait(&mut self, error: &dyn Display) -> tokio::time::Sleep {
        if self.failures.is_multiple_of(64) {
            tracing::warn!("{} failed and will be retried: {error}", self.doing);
        }
        let delay_ms = (5 << self.failures.min(8)).min(1000);
        self.failures += 1;
        tokio::time::sleep(Duration::from_millis(delay_ms))
    }
}

/// Remembers that something keeps failing, so that new callers are refused at once, with the
/// cause, instead of queueing up behind it.
#[derive(Debug, Default)]
pub struct Outage(RwLock<Option<(Instant, String)>>);

impl Outage {
    /// A shorter hiccup is retried without anyone noticing.
    const GRACE: Duration = Duration::from_secs(1);

    pub fn note(&self, error: &dyn Display) {
        let mut outage = self.0.write().unwrap_or_else(PoisonError::into_inner);
        let since = outage.as_ref().map_or_else(Instant::now, |(since, _)| *since);
        *outage = Some((since, error.to_string()));
    }

    pub fn clear(&self) {
        *self.0.write().unwrap_or_else(PoisonError::into_inner) = None;
    }

    /// The latest error, if nothing has succeeded for a while.
    pub fn cause(&self) -> Option<String> {
        let outage = self.0.read().unwrap_or_else(PoisonError::into_inner);
        let lasting = outage.as_ref().filter(|(since, _)| since.elapsed() >= Self::GRACE);
        lasting.map(|(_, cause)| cause.clone())
    }
}
