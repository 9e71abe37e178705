//! Counts what the benchmark does, and formats the result.

use std::ops::Sub;
use std::time::Duration;

use hdrhistogram::Histogram;
use parking_lot::Mutex;
use serde_json::{Value, json};

const QUANTILES: [(&str, &str, f64); 5] = [
    ("p50", "p50_ms", 0.5),
    ("p90", "p90_ms", 0.9),
    ("p99", "p99_ms", 0.99),
    ("p99.9", "p999_ms", 0.999),
    ("max", "max_ms", 1.0),
];

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Count {
    pub(super) records: u64,
    bytes: u64,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Totals {
    pub(super) written: Count,
    pub(super) read: Count,
}

#[derive(Default)]
pub(super) struct Meter(Mutex<Report>);

#[derive(Clone, Default)]
pub(super) struct Report {
    totals: Totals,
    pub(super) elapsed: Duration,
    /// Longer or shorter than `elapsed`, if reading came after writing.
    read_elapsed: Duration,
    appends: Latencies,
    /// From an append to a reader.
    deliveries: Latencies,
}

/// In microseconds.
#[derive(Clone)]
struct Latencies(Histogram<u64>);

impl Meter {
    pub(super) fn wrote(&self, records: u64, size_bytes: usize, latency: Duration) {
        let Report { totals, appends, .. } = &mut *self.0.lock();
        totals.written.add(records, size_bytes);
        appends.0.saturating_record(latency.as_micros() as u64);
    }

    /// Takes each record's size, and the microseconds since it was due if that is known.
    pub(super) fn read(&self, records: impl Iterator<Item = (usize, Option<u64>)>) {
        let Report { totals, deliveries, .. } = &mut *self.0.lock();
        for (size_bytes, latency_us) in records {
            totals.read.add(1, size_bytes);
            latency_us
                .into_iter()
                .for_each(|latency_us| deliveries.0.saturating_record(latency_us));
        }
    }

    pub(super) fn totals(&self) -> Totals {
        self.0.lock().totals
    }

    /// Forgets the latencies so far, and returns the totals to measure from.
    pub(super) fn restart(&self) -> Totals {
        let mut report = self.0.lock();
        (report.appends, report.deliveries) = Default::default();
        report.totals
    }

    pub(super) fn report(&self, before: Totals, elapsed: Duration) -> Report {
        let now = self.0.lock().clone();
        let (written, read) = (now.totals.written - before.written, now.totals.read - before.read);
        Report { totals: Totals { written, read }, elapsed, read_elapsed: elapsed, ..now }
    }
}

impl Count {
    fn add(&mut self, records: u64, size_bytes: usize) {
        self.records += records;
        self.bytes += size_bytes as u64;
    }

    /// MiB and records a second.
    fn per_second(self, elapsed: Duration) -> (f64, f64) {
        let seconds = elapsed.as_secs_f64().max(f64::EPSILON);
        (self.bytes as f64 / f64::from(1 << 20) / seconds, self.records as f64 / seconds)
    }

    pub(super) fn rates(self, elapsed: Duration) -> String {
        let (mib, records) = self.per_second(elapsed);
        format!("{mib:.2} MiB/s, {records:.0} records/s")
    }
}

impl Sub for Count {
    type Output = Self;
    fn sub(self, earlier: Self) -> Self {
        Self { records: self.records - earlier.records, bytes: self.bytes - earlier.bytes }
    }
}

impl Default for Latencies {
    fn default() -> Self {
        Self(Histogram::new_with_max(3_600_000_000, 3).expect("the bounds are valid"))
    }
}

impl Latencies {
    fn ms(&self, quantile: f64) -> f64 {
        self.0.value_at_quantile(quantile) as f64 / 1000.0
    }

    fn text(&self) -> String {
        QUANTILES.map(|(name, _, quantile)| format!("{name} {:.2}ms", self.ms(quantile))).join(" ")
    }
}

impl Report {
    /// All was read after the writing had ended.
    pub(super) fn replayed(&mut self, read: Count, elapsed: Duration) {
        (self.totals.read, self.read_elapsed) = (read, elapsed);
    }

    pub(super) fn text(&self, with_read: bool) -> String {
        let line = |count: Count, elapsed: Duration| {
            let (Count { bytes, records }, seconds) = (count, elapsed.as_secs_f64());
            format!("{} ({bytes} bytes, {records} records in {seconds:.1}s)", count.rates(elapsed))
        };
        let mut lines = vec![
            format!("Write: {}", line(self.totals.written, self.elapsed)),
            format!("Append latency: {}", self.appends.text()),
        ];
        if with_read {
            lines.push(format!("Read: {}", line(self.totals.read, self.read_elapsed)));
        }
        if !self.deliveries.0.is_empty() {
            lines.push(format!("Append to reader: {}", self.deliveries.text()));
        }
        lines.join("\n")
    }

    /// The objects for writing and for reading.
    pub(super) fn json(&self) -> (Value, Value) {
        let object = |count: Count, elapsed, latencies: Option<&Latencies>| {
            let (mib, records) = count.per_second(elapsed);
            let mut object = json!({ "mib_per_sec": mib, "records_per_sec": records, "bytes": count.bytes, "records": count.records });
            if let Some(latencies) = latencies {
                QUANTILES
                    .iter()
                    .for_each(|&(_, key, quantile)| object[key] = latencies.ms(quantile).into());
            }
            object
        };
        let deliveries = Some(&self.deliveries).filter(|latencies| !latencies.0.is_empty());
        (
            object(self.totals.written, self.elapsed, Some(&self.appends)),
            object(self.totals.read, self.read_elapsed, deliveries),
        )
    }
}
