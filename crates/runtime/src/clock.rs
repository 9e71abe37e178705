//! The time of day. It stamps records and drives expiry; safety never rests on it.

use std::time::{SystemTime, UNIX_EPOCH};

use pico_record::Timestamp;
use tokio::time::Instant;

/// The system's clock, or one that follows tokio's, which tests can pause and advance.
#[derive(Clone, Copy, Debug, Default)]
pub struct Clock {
    origin: Option<(Timestamp, Instant)>,
}

impl Clock {
    /// A clock that shows `now` at this moment, and then follows tokio's.
    pub fn starting_at(now: Timestamp) -> Self {
        Self { origin: Some((now, Instant::now())) }
    }

    #[expect(clippy::disallowed_methods, reason = "this is where real time enters")]
    pub fn now(&self) -> Timestamp {
        match self.origin {
            Some((timestamp, instant)) => timestamp + instant.elapsed(),
            None => Timestamp(0) + SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default(),
        }
    }
}
