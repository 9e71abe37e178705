//! Counts what the benchmark does, and words the result.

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

/// The totals, and the latency of appends in microseconds.
pub(super) struct Meter(Mutex<(Totals, Histogram<u64>)>);

pub(super) struct Report {
    pub(super) elapsed: Duration,
    totals: Totals,
    latency_us: Histogram<u64>,
}

impl Default for Meter {
    fn default() -> Self {
        let histogram = Histogram::new_with_max(3_600_000_000, 3).expect("the bounds are valid");
        Self(Mutex::new((Totals::default(), histogram)))
    }
}

impl Meter {
    pub(super) fn wrote(&self, records: u64, size_bytes: usize, latency: Duration) {
        let (totals, latency_us) = &mut *self.0.lock();
        totals.written.add(records, size_bytes);
        latency_us.saturating_record(latency.as_micros() as u64);
    }

    pub(super) fn read(&self, records: u64, size_bytes: usize) {
        self.0.lock().0.read.add(records, size_bytes);
    }

    pub(super) fn totals(&self) -> Totals {
        self.0.lock().0
    }

    /// Forgets the latencies so far, and returns the totals to measure from.
    pub(super) fn restart(&self) -> Totals {
        self.0.lock().1.reset();
        self.totals()
    }

    pub(super) fn report(&self, before: Totals, elapsed: Duration) -> Report {
        let (now, latency_us) = self.0.lock().clone();
        Report {
            elapsed,
            totals: Totals { written: now.written - before.written, read: now.read - before.read },
            latency_us,
        }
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

impl Report {
    fn latency_ms(&self, quantile: f64) -> f64 {
        self.latency_us.value_at_quantile(quantile) as f64 / 1000.0
    }

    pub(super) fn text(&self, with_read: bool) -> String {
        let line = |count: Count| {
            let seconds = self.elapsed.as_secs_f64();
            format!(
                "{} ({} bytes, {} records in {seconds:.1}s)",
                count.rates(self.elapsed),
                count.bytes,
                count.records
            )
        };
        let latency = QUANTILES
            .map(|(name, _, quantile)| format!("{name} {:.2}ms", self.latency_ms(quantile)));
        let read =
            if with_read { format!("\nRead: {}", line(self.totals.read)) } else { String::new() };
        format!("Write: {}\nAppend latency: {}{read}", line(self.totals.written), latency.join(" "))
    }

    /// The objects for writing and for reading.
    pub(super) fn json(&self) -> (Value, Value) {
        let object = |count: Count| {
            let (mib, records) = count.per_second(self.elapsed);
            json!({ "mib_per_sec": mib, "records_per_sec": records, "bytes": count.bytes, "records": count.records })
        };
        let mut write = object(self.totals.written);
        for (_, key, quantile) in QUANTILES {
            write[key] = self.latency_ms(quantile).into();
        }
        (write, object(self.totals.read))
    }
}
