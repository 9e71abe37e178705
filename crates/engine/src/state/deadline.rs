//! When a stream expires. It never does early, whatever crashes: an access that would outlive the
//! logged deadline first logs a later one, with enough slack that most accesses need not.

use std::time::Duration;

use pico_record::{Expiry, Timestamp};
use pico_wal::Ticket;

#[derive(Debug)]
pub(crate) struct Deadline {
    /// What applies while the stream stays loaded.
    exact: Timestamp,
    /// What would apply after a crash, once `ticket` has resolved.
    logged: Timestamp,
    pub(crate) ticket: Option<Ticket>,
}

impl Deadline {
    pub(crate) fn new(stored: Option<Timestamp>) -> Self {
        let deadline = stored.unwrap_or(Timestamp::NEVER);
        Self { exact: deadline, logged: deadline, ticket: None }
    }

    /// The deadline of a stream that is created now.
    pub(crate) fn first(expiry: Expiry, now: Timestamp) -> Option<Timestamp> {
        expiry.at().or(expiry.ttl_sec().map(|ttl_sec| now + Duration::from_secs(ttl_sec)))
    }

    pub(crate) fn has_passed(&self, now: Timestamp) -> bool {
        now >= self.exact
    }

    /// Whether it has passed for good: not even a crash would bring the stream back.
    pub(crate) fn has_passed_for_good(&self, now: Timestamp) -> bool {
        now >= self.logged
    }

    /// Notes an access. If this returns a deadline, the caller logs it before it answers.
    pub(crate) fn renew(&mut self, expiry: Expiry, now: Timestamp) -> Option<Timestamp> {
        let ttl = Duration::from_secs(expiry.ttl_sec()?);
        self.exact = self.exact.max(now + ttl);
        (self.exact > self.logged).then(|| {
            self.logged = self.exact + (ttl / 10).max(Duration::from_secs(1));
            self.logged
        })
    }

    /// Takes in a deadline that another owner of the stream has saved.
    pub(crate) fn merge(&mut self, stored: Option<Timestamp>) {
        if let Some(stored) = stored.filter(|&stored| stored > self.logged) {
            (self.exact, self.logged) = (stored, stored);
        }
    }
}
