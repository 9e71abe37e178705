//! Which streams are written to most. Each loaded stream counts its own records, so the figures are
//! exact, and nothing is kept here but the leaders.

use std::cmp::Reverse;
use std::time::Duration;

use pico_record::StreamName;
use tokio::time::Instant;

const LEADERS: usize = 10;
pub(crate) const WINDOW: Duration = Duration::from_secs(5);

/// One stream's records in one window.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Tally {
    window: u32,
    records: u32,
}

type Leaders = Vec<(StreamName, u32)>;

pub(crate) struct Hottest {
    origin: Instant,
    window: u32,
    /// Most records first.
    current: Leaders,
    previous: Leaders,
}

impl Hottest {
    pub(crate) fn new() -> Self {
        Self { origin: Instant::now(), window: 0, current: Vec::new(), previous: Vec::new() }
    }

    /// Moves on to the present window.
    pub(crate) fn tick(&mut self) {
        let window = (self.origin.elapsed().as_secs() / WINDOW.as_secs()) as u32;
        if window != self.window {
            self.previous = std::mem::take(&mut self.current);
            self.previous.retain(|_| window == self.window + 1);
            self.window = window;
        }
    }

    pub(crate) fn count(&mut self, name: &StreamName, tally: &mut Tally, records: u64) {
        let before = if tally.window == self.window { tally.records } else { 0 };
        *tally = Tally { window: self.window, records: before.saturating_add(records as u32) };
        if tally.records > self.current.get(LEADERS - 1).map_or(0, |(_, least)| *least) {
            match self.current.iter_mut().find(|(leader, _)| leader == name) {
                Some((_, count)) => *count = tally.records,
                None => self.current.push((name.clone(), tally.records)),
            }
            self.current.sort_by_key(|(_, count)| Reverse(*count));
            self.current.truncate(LEADERS);
        }
    }

    /// Records a second, in the last whole window.
    pub(crate) fn rates(&mut self) -> Vec<(StreamName, f64)> {
        self.tick();
        self.previous
            .iter()
            .map(|(name, count)| (name.clone(), f64::from(*count) / WINDOW.as_secs_f64()))
            .collect()
    }
}
