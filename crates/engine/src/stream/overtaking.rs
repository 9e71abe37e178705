//! A producer's request that has overtaken its predecessors waits a little for them, so that producers can pipeline.

use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use crate::error::Rejection;
use crate::log::Log;
use crate::request::Append;
use crate::state::Signal;

/// It waits for this long…
const WAIT: Duration = Duration::from_secs(1);
/// …if no more than this many are missing.
const MISSING_MAX: u64 = 1024;

/// When one request began to wait and when it gives up, once it has begun.
#[derive(Default)]
pub(super) struct Patience(Option<(Instant, Instant)>);

impl Patience {
    /// Whether to wait, in place of giving this refusal.
    pub(super) fn allows(&self, rejection: Rejection, request: &Append) -> bool {
        let missing = match (rejection, &request.producer) {
            (Rejection::Gap { expected, received }, _) => received - expected,
            (Rejection::EpochNotAtZero, Some(tag)) => tag.seq,
            _ => return false,
        };
        missing <= MISSING_MAX && self.0.is_none_or(|(_, until)| Instant::now() < until)
    }

    /// Waits until the partition has `admitted` another request. While the log is backed up, a predecessor may be
    /// in line there, so that time does not count, up to `longest` in all.
    pub(super) async fn wait(&mut self, admitted: &Signal, log: &Log, longest: Duration) {
        let now = Instant::now();
        let (since, until) = self.0.get_or_insert((now, now + WAIT));
        let was_backed_up = log.is_backed_up();
        let _ = timeout_at(*until, admitted.wait()).await;
        if was_backed_up || log.is_backed_up() {
            *until = (Instant::now() + WAIT).min(*since + longest).max(*until);
        }
    }
}
