//! Waiting between attempts, and telling others that the attempts are failing.

use std::cell::RefCell;
use std::fmt::Display;
use std::sync::{PoisonError, RwLock};
use std::time::Duration;

use fastrand::Rng;
use tokio::time::{Instant, Sleep, sleep};

use crate::health::Health;

thread_local! {
    static JITTER: RefCell<Rng> = RefCell::new(Rng::with_seed(crate::entropy()));
}

/// Makes the jitter of every [`Backoff`] on this thread follow from a seed, so that a run repeats.
pub fn seed_jitter(seed: u64) {
    JITTER.set(Rng::with_seed(seed));
}

/// Delays that double, by default from 5 ms to 1 s. Each is off by up to a quarter either way, so
/// that callers who failed together do not come back together.
#[derive(Debug)]
pub struct Backoff {
    doing: &'static str,
    failures: u32,
    next: Duration,
    longest: Duration,
}

impl Backoff {
    /// `doing` names the work in the log, as in "writing the WAL".
    pub fn new(doing: &'static str) -> Self {
        Self::between(doing, Duration::from_millis(5), Duration::from_secs(1))
    }

    pub fn between(doing: &'static str, first: Duration, longest: Duration) -> Self {
        Self { doing, failures: 0, next: first, longest }
    }

    /// Logs the first failure and then every 64th, and waits for the next attempt. Within a background
    /// job, the failure counts against that job's [`Health`].
    pub fn wait(&mut self, error: &dyn Display) -> Sleep {
        Health::of_this_job(Health::note_failure);
        if self.failures.is_multiple_of(64) {
            tracing::warn!("{} failed and will be retried: {error}", self.doing);
        }
        self.failures += 1;
        self.pause()
    }

    /// Waits for the next attempt, after a failure that is not worth a line in the log.
    pub fn pause(&mut self) -> Sleep {
        let delay = self.next.mul_f64(0.75 + JITTER.with_borrow_mut(Rng::f64) / 2.0);
        self.next = self.longest.min(self.next * 2);
        sleep(delay)
    }
}

/// The retrying has ended, one way or another.
impl Drop for Backoff {
    fn drop(&mut self) {
        if self.failures > 0 {
            Health::of_this_job(Health::note_success);
        }
    }
}

/// An error that says whether another attempt may succeed.
pub trait Retryable: Display + Sized {
    fn is_transient(&self) -> bool;

    /// This error, as it stands given how the attempt before it failed.
    fn after(self, _earlier: &Self) -> Self {
        self
    }
}

/// Repeats `attempt`, with back-off, until it succeeds or fails for good. `doing` names it in the log.
pub async fn retry<T, E: Retryable, F>(doing: &'static str, attempt: impl Fn() -> F) -> Result<T, E>
where
    F: Future<Output = Result<T, E>>,
{
    let (mut backoff, mut earlier) = (Backoff::new(doing), None);
    loop {
        let error = match attempt().await {
            Ok(done) => return Ok(done),
            Err(error) => error,
        };
        let is_transient = error.is_transient();
        let error = match &earlier {
            Some(earlier) => error.after(earlier),
            None => error,
        };
        if !is_transient {
            return Err(error);
        }
        let pause = backoff.wait(&error);
        earlier = Some(error);
        pause.await;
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
