//! What the clients have been told, and the checks that each new answer fits all earlier ones.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use pico_engine::Tail;
use pico_record::{Offset, Partition, StreamId};
use tokio::time::Instant;
use xxhash_rust::xxh3::xxh3_64_with_seed;

pub(crate) type Counts = BTreeMap<&'static str, u64>;
pub(crate) type Key = (StreamId, Partition);

pub(crate) struct History {
    began: Instant,
    prints: bool,
    /// A hash of everything that has happened, and when.
    pub(crate) trace: u64,
    pub(crate) counts: Counts,
    logs: BTreeMap<Key, Log>,
    /// Records whose writers were told that nothing was stored.
    refused: BTreeSet<String>,
    /// For each subscription and partition, the offset below which it has been given everything.
    delivered: BTreeMap<(&'static str, String, Partition), Offset>,
}

#[derive(Default)]
struct Log {
    records: BTreeMap<Offset, String>,
    offsets: BTreeMap<String, Offset>,
    known: Known,
    /// No trim has asked for more.
    start_max: Offset,
}

/// The least that any request which begins from now on must find.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Known {
    pub(crate) start: Offset,
    pub(crate) next: Offset,
}

impl History {
    pub(crate) fn new() -> Self {
        let (logs, refused, delivered, counts) = Default::default();
        Self {
            began: Instant::now(),
            prints: crate::variable("TRACE").is_some(),
            trace: 0,
            counts,
            logs,
            refused,
            delivered,
        }
    }

    pub(crate) fn note(&mut self, event: std::fmt::Arguments<'_>) {
        let line = format!("{:>8.3} {event}", self.began.elapsed().as_secs_f64());
        self.trace = xxh3_64_with_seed(line.as_bytes(), self.trace);
        if self.prints {
            println!("{line:.200}");
        }
    }

    pub(crate) fn count(&mut self, what: &'static str) {
        *self.counts.entry(what).or_default() += 1;
    }

    pub(crate) fn known(&mut self, key: Key) -> Known {
        self.logs.entry(key).or_default().known
    }

    /// A record was acknowledged at this offset, or read from it. Neither can ever change, and no
    /// two writes have the same body.
    pub(crate) fn saw(&mut self, key: Key, offset: Offset, body: &str) {
        let log = self.logs.entry(key).or_default();
        assert!(!self.refused.contains(body), "{body} was refused, yet is at {offset}");
        assert_eq!(
            log.records.entry(offset).or_insert_with(|| body.to_owned()),
            body,
            "offset {offset} has changed"
        );
        assert_eq!(
            *log.offsets.entry(body.to_owned()).or_insert(offset),
            offset,
            "{body} is stored twice"
        );
        log.known.next = log.known.next.max(offset + 1);
    }

    pub(crate) fn refused(&mut self, key: Key, body: String) {
        assert!(
            !self.logs.entry(key).or_default().offsets.contains_key(&body),
            "{body} was read, and then refused"
        );
        self.refused.insert(body);
    }

    pub(crate) fn delivered(
        &mut self,
        to: &'static str,
        name: &str,
        partition: Partition,
    ) -> &mut Offset {
        self.delivered.entry((to, name.to_owned(), partition)).or_default()
    }

    /// A subscription's worker has had these records. It may have had them before, but may skip none.
    pub(crate) fn deliver(
        &mut self,
        to: &'static str,
        name: &str,
        partition: Partition,
        offsets: Range<Offset>,
    ) {
        let delivered = self.delivered(to, name, partition);
        let before = std::mem::replace(delivered, offsets.end.max(*delivered));
        assert!(
            offsets.start <= before,
            "{to} skipped from {before} to {offsets:?} in {name}:{partition}"
        );
        self.count(if offsets.start < before { "delivered again" } else { "delivered" });
    }

    pub(crate) fn trim_asked(&mut self, key: Key, before: Offset) {
        let log = self.logs.entry(key).or_default();
        log.start_max = log.start_max.max(before);
    }

    pub(crate) fn saw_start(&mut self, key: Key, start: Offset) {
        let log = self.logs.entry(key).or_default();
        assert!(start <= log.start_max, "records below {start} are gone, and no one trimmed them");
        log.known.start = log.known.start.max(start);
    }

    /// A node said where the partition stands now, to a request that began when `before` was known.
    pub(crate) fn saw_tail(&mut self, key: Key, before: Known, tail: Tail) {
        self.saw_bounds(key, before, Known { start: tail.start, next: tail.next });
    }

    /// Like [`saw_tail`](Self::saw_tail), for an answer that came over Kafka.
    pub(crate) fn saw_bounds(&mut self, key: Key, before: Known, tail: Known) {
        assert!(
            tail.next >= before.next && tail.start >= before.start,
            "{tail:?} is behind {before:?}"
        );
        self.saw_start(key, tail.start);
        let known = &mut self.logs.entry(key).or_default().known;
        known.next = known.next.max(tail.next);
    }
}
