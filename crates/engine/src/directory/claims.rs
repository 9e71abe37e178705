//! Keeps two queues from working on one name at once. They take turns in the order in which they asked.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use pico_record::StreamName;
use tokio::sync::watch;

use super::job::Kind;

#[derive(Default)]
pub(super) struct Claims {
    /// The first queue of each name has it, and the others wait.
    turns: Mutex<BTreeMap<StreamName, Vec<Kind>>>,
    passed_on: watch::Sender<()>,
}

impl Claims {
    /// Returns whether `queue` has the name. If not, it must ask again until it has, and then release it.
    pub(super) fn claim(&self, name: &StreamName, queue: Kind) -> bool {
        let mut turns = self.turns.lock();
        let turns = turns.entry(name.clone()).or_default();
        if !turns.contains(&queue) {
            turns.push(queue);
        }
        turns[0] == queue
    }

    /// Gives up a name. Doing so twice is harmless.
    pub(super) fn release(&self, name: &StreamName, queue: Kind) {
        let mut turns = self.turns.lock();
        let Some(waiting) = turns.get_mut(name) else { return };
        waiting.retain(|kind| *kind != queue);
        if waiting.is_empty() {
            turns.remove(name);
        } else {
            self.passed_on.send_replace(());
        }
    }

    pub(super) fn is_claimed(&self, name: &StreamName) -> bool {
        self.turns.lock().contains_key(name)
    }

    /// Changes whenever a name passes to a queue that was waiting for it.
    pub(super) fn watch(&self) -> watch::Receiver<()> {
        self.passed_on.subscribe()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_queue_that_keeps_asking_cannot_starve_one_that_waits() {
        let (claims, name) = (Claims::default(), "/s".parse().unwrap());
        let passed_on = claims.watch();
        assert!(claims.claim(&name, Kind::Open) && !claims.claim(&name, Kind::Create));
        claims.release(&name, Kind::Open);
        assert!(passed_on.has_changed().unwrap());
        assert!(!claims.claim(&name, Kind::Open) && claims.claim(&name, Kind::Create));
        claims.release(&name, Kind::Create);
        assert!(claims.claim(&name, Kind::Open));
        claims.release(&name, Kind::Open);
        assert!(!claims.is_claimed(&name));
    }
}
