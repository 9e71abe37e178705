//! Whether a background job keeps failing, however deep in it the retrying happens.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use tokio::time::Instant;

/// A shorter run of failures is a hiccup.
const GRACE: Duration = Duration::from_secs(1);

tokio::task_local! {
    static JOB: Health;
}

/// When a job's present run of failures began, and when it last failed. Clones share it.
#[derive(Clone, Debug, Default)]
pub struct Health(Arc<Mutex<Option<(Instant, Instant)>>>);

impl Health {
    /// Runs a job. Each [`Backoff`](crate::Backoff) in it reports here.
    pub fn watch<F: Future>(&self, job: F) -> impl Future<Output = F::Output> + use<F> {
        JOB.scope(self.clone(), job)
    }

    /// Does nothing outside [`watch`](Self::watch).
    pub fn of_this_job(note: impl FnOnce(&Self)) {
        let _ = JOB.try_with(note);
    }

    pub fn note_failure(&self) {
        let (mut run, now) =
            (self.0.lock().unwrap_or_else(PoisonError::into_inner), Instant::now());
        *run = Some((run.map_or(now, |(first, _)| first), now));
    }

    pub fn note_success(&self) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = None;
    }

    pub fn has_just_failed(&self) -> bool {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).is_some()
    }

    pub fn is_failing(&self) -> bool {
        let run = *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        run.is_some_and(|(first, last)| last - first >= GRACE)
    }
}
