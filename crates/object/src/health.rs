//! Whether a bucket is failing, going by the requests of all who share it.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

/// A shorter run of failures is a hiccup.
pub(crate) const GRACE: Duration = Duration::from_secs(1);
/// Longer than any job waits between attempts, so an outage does not seem to end while none is under way.
const MEMORY: Duration = Duration::from_secs(30);

/// Reads and writes are kept apart, since a bucket that has lost the right to one still does the other.
#[derive(Debug, Default)]
pub(crate) struct Health {
    pub(crate) reads: Failures,
    pub(crate) writes: Failures,
    /// When a probe last succeeded.
    pub(crate) probed: Mutex<Option<Instant>>,
}

/// The failures since the last success.
#[derive(Debug, Default)]
pub(crate) struct Failures(Mutex<Option<Run>>);

#[derive(Debug)]
struct Run {
    first: Instant,
    last: Instant,
    cause: String,
}

impl Failures {
    /// Notes that a request which was sent at `sent` has failed.
    pub(crate) fn note(&self, sent: Instant, cause: String) {
        let mut run = self.0.lock();
        let first = run.as_ref().filter(|run| run.last.elapsed() < MEMORY).map(|run| run.first);
        *run = Some(Run { first: first.unwrap_or(sent), last: Instant::now(), cause });
    }

    pub(crate) fn clear(&self) {
        *self.0.lock() = None;
    }

    /// The latest cause, if the failures have lasted and are recent.
    pub(crate) fn cause(&self) -> Option<String> {
        let is_outage = |run: &&Run| run.last - run.first >= GRACE && run.last.elapsed() < MEMORY;
        self.0.lock().as_ref().filter(is_outage).map(|run| run.cause.clone())
    }
}
