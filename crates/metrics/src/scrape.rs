//! One answer to Prometheus.

use prometheus::{IntGaugeVec, Opts, Registry, TextEncoder};

use crate::{METRICS, Maker};

/// The process's metrics, and gauges that hold for this moment.
pub struct Scrape(Maker);

impl Default for Scrape {
    fn default() -> Self {
        let scrape = Self(Maker(Registry::new()));
        scrape.gauge(
            "uptime_seconds",
            "For how long the counters have run",
            METRICS.started.elapsed().as_secs(),
        );
        scrape
    }
}

impl Scrape {
    pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

    pub fn gauge(&self, name: &str, help: &str, value: u64) {
        self.family(name, help, &[]).with_label_values::<&str>(&[]).set(value as i64);
    }

    /// One for each value of a label.
    pub fn gauges<'a>(
        &self,
        name: &str,
        help: &str,
        label: &str,
        values: impl IntoIterator<Item = (&'a str, u64)>,
    ) {
        let family = self.family(name, help, &[label]);
        values
            .into_iter()
            .for_each(|(text, value)| family.with_label_values(&[text]).set(value as i64));
    }

    fn family(&self, name: &str, help: &str, labels: &[&str]) -> IntGaugeVec {
        self.0.add(IntGaugeVec::new(Opts::new(name, help).namespace("pico"), labels))
    }

    pub fn finish(self) -> String {
        let families = [self.0.0.gather(), METRICS.registry.gather()].concat();
        TextEncoder.encode_to_string(&families).expect("what is gathered has a name and a value")
    }
}
