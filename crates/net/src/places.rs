//! The limit on open connections. At the limit, a newcomer takes the place of the one that has been idle for longest.
//!
//! Connections report nothing as they work. They are asked whether they are idle, and only when a place is needed.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use pico_metrics::METRICS;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

/// Cloning shares the limit.
#[derive(Clone)]
pub struct Places(Arc<Mutex<State>>);

/// A connection counts as open until this is dropped, or a newcomer displaces it.
pub struct Place {
    places: Places,
    id: u64,
}

struct State {
    max: usize,
    last_id: u64,
    occupants: BTreeMap<u64, Occupant>,
    /// Those that were idle at the last survey, and since when. The one that has been for longest is last.
    idle: Vec<(Instant, u64)>,
    surveyed: Option<Instant>,
}

struct Occupant {
    idle_since: Box<dyn Fn() -> Option<Instant> + Send>,
    closing: CancellationToken,
}

impl Places {
    pub fn new(max: usize) -> Self {
        let (occupants, idle) = Default::default();
        Self(Arc::new(Mutex::new(State { max, last_id: 0, occupants, idle, surveyed: None })))
    }

    /// Finds a place for a connection, whose `closing` is cancelled if it is displaced in its turn.
    pub(crate) fn take(&self, closing: &CancellationToken) -> Option<Place> {
        let (state, arrived) = (&mut *self.0.lock(), Instant::now());
        if state.occupants.len() >= state.max {
            state.remove_longest_idle()?.closing.cancel();
            METRICS.displaced_connections.inc();
        }
        state.last_id += 1;
        let idle_since = Box::new(move || Some(arrived));
        state.occupants.insert(state.last_id, Occupant { idle_since, closing: closing.clone() });
        Some(Place { places: self.clone(), id: state.last_id })
    }
}

impl State {
    fn remove_longest_idle(&mut self) -> Option<Occupant> {
        loop {
            match self.idle.last().copied() {
                Some((since, _)) if since.elapsed() < Place::IDLE_MIN => return None,
                Some((since, id)) => {
                    self.idle.pop();
                    if self.occupants.get(&id).is_some_and(|it| (it.idle_since)() == Some(since)) {
                        return self.occupants.remove(&id);
                    }
                }
                // Any that has fallen idle since then cannot have been so for long enough.
                None if self.surveyed.is_some_and(|at| at.elapsed() < Place::IDLE_MIN) => {
                    return None;
                }
                None => self.survey(),
            }
        }
    }

    fn survey(&mut self) {
        let idle = self.occupants.iter().filter_map(|(id, it)| Some(((it.idle_since)()?, *id)));
        self.idle = idle.collect();
        self.idle.sort_unstable_by_key(|&entry| Reverse(entry));
        self.surveyed = Some(Instant::now());
    }
}

impl Place {
    /// A connection that has been idle for less is about to send its first request, or its next.
    pub const IDLE_MIN: Duration = Duration::from_millis(250);

    /// Says how to ask since when the connection has been idle, if it is. Until then, it has been since it arrived.
    pub fn ask_with(&self, idle_since: impl Fn() -> Option<Instant> + Send + 'static) {
        if let Some(occupant) = self.places.0.lock().occupants.get_mut(&self.id) {
            occupant.idle_since = Box::new(idle_since);
        }
    }

    pub fn is_displaced(&self) -> bool {
        !self.places.0.lock().occupants.contains_key(&self.id)
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        // What it refers to is dropped outside the lock.
        let _occupant = self.places.0.lock().occupants.remove(&self.id);
    }
}
