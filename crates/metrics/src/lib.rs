//! Every metric of a process, in one table. `docs/reference/operations.md` says which to alert on.
//!
//! No label takes its values from clients, so the number of series is fixed. What has to be looked
//! up, and so is not counted as it happens, is added to a [`Scrape`].

mod requests;
mod scrape;

use std::sync::LazyLock;

use prometheus::core::Collector;
use prometheus::{
    Histogram, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGauge, Opts, Registry,
};
use tokio::time::Instant;

pub use self::requests::{Operation, Outcome, Protocol, Requests};
pub use self::scrape::Scrape;

const SECONDS: [f64; 16] = [
    0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0,
    30.0,
];

pub static METRICS: LazyLock<Metrics> = LazyLock::new(Metrics::new);

#[non_exhaustive]
pub struct Metrics {
    pub requests: Requests,
    pub appended_records: IntCounter,
    pub appended_bytes: IntCounter,
    pub read_bytes: IntCounter,
    pub atomic_appends: AtomicAppends,
    pub transactions: Transactions,
    pub wal_writes: Calls,
    pub wal_bytes: IntCounter,
    pub checkpoints: Histogram,
    pub compacted_bytes: IntCounter,
    pub cleaning_passes: IntCounter,
    pub cleaned_records: IntCounter,
    pub cache_hits: IntCounter,
    pub cache_misses: IntCounter,
    pub bucket: BucketCalls,
    pub bucket_put_bytes: IntCounter,
    pub bucket_get_bytes: IntCounter,
    pub sql_statements: Calls,
    pub journal_bytes: IntCounter,
    pub images: IntCounter,
    pub recoveries: IntCounter,
    pub fencings: IntCounter,
    pub rejoins: IntCounter,
    pub outbox_delivered: IntCounter,
    pub outbox_undeliverable: IntCounter,
    pub queue_wakes: IntCounter,
    pub queue_failures: IntCounter,
    pub dead_letters: IntCounter,
    pub watches: IntGauge,
    pub refused_connections: IntCounter,
    pub displaced_connections: IntCounter,
    pub evicted_connections: IntCounter,
    pub rate_limited: IntCounter,
    pub capped_listings: IntCounter,
    registry: Registry,
    started: Instant,
}

/// How long calls to a store take, and how many fail.
pub struct Calls {
    pub seconds: Histogram,
    pub errors: IntCounter,
}

/// By the way in which they were made.
pub struct AtomicAppends {
    pub at_once: IntCounter,
    pub in_steps: IntCounter,
}

/// By how they were decided.
pub struct Transactions {
    pub committed: IntCounter,
    pub aborted: IntCounter,
    pub timed_out: IntCounter,
}

/// By the kinds that are billed apart.
pub struct BucketCalls {
    pub put: Calls,
    pub get: Calls,
    pub head: Calls,
    pub list: Calls,
    pub delete: Calls,
}

impl Metrics {
    #[rustfmt::skip]
    fn new() -> Self {
        let new = Maker(Registry::new());
        let seconds = new.histograms("bucket_request_duration_seconds", "Requests to buckets, the WAL's included", &["kind"]);
        let errors = new.counters("bucket_request_errors_total", "Requests to buckets that failed", &["kind"]);
        let [put, get, head, list, delete] = ["put", "get", "head", "list", "delete"]
            .map(|kind| Calls { seconds: seconds.with_label_values(&[kind]), errors: errors.with_label_values(&[kind]) });
        let atomic = new.counters("atomic_appends_total", "Atomic appends that this node has led", &["path"]);
        let [at_once, in_steps] = ["at_once", "in_steps"].map(|path| atomic.with_label_values(&[path]));
        let decided = new.counters("transactions_total", "Kafka transactions that this node has decided", &["outcome"]);
        let [committed, aborted, timed_out] = ["committed", "aborted", "timed_out"].map(|outcome| decided.with_label_values(&[outcome]));
        Self {
            atomic_appends: AtomicAppends { at_once, in_steps },
            transactions: Transactions { committed, aborted, timed_out },
            requests: Requests::new(&new),
            appended_records: new.counter("appended_records_total", "Records that became durable"),
            appended_bytes: new.counter("appended_bytes_total", "Their size, as stored batches"),
            read_bytes: new.counter("read_bytes_total", "Stored batches that were read for clients"),
            wal_writes: new.calls("wal_write", "Attempts to write a WAL batch"),
            wal_bytes: new.counter("wal_bytes_total", "Bytes that were written to the WAL"),
            checkpoints: new.histogram("checkpoint_duration_seconds", "Checkpoints, retries included"),
            compacted_bytes: new.counter("compaction_bytes_total", "Bytes that compaction has written"),
            cleaning_passes: new.counter("cleaning_passes_total", "Passes over compacted partitions that were finished"),
            cleaned_records: new.counter("cleaned_records_total", "Replaced records and old tombstones that were removed"),
            cache_hits: new.counter("cache_hits_total", "Blocks that were found in the cache, or on their way"),
            cache_misses: new.counter("cache_misses_total", "Blocks that had to be fetched"),
            bucket: BucketCalls { put, get, head, list, delete },
            bucket_put_bytes: new.counter("bucket_put_bytes_total", "Bytes sent to buckets"),
            bucket_get_bytes: new.counter("bucket_get_bytes_total", "Bytes fetched from buckets"),
            sql_statements: new.calls("sql_statement", "Statements and commits in the metadata database"),
            journal_bytes: new.counter("journal_bytes_total", "Bytes of journal segments and images that this node wrote"),
            images: new.counter("images_total", "Images of the metadata database that this node wrote"),
            recoveries: new.counter("failovers_total", "WALs of other nodes, or of earlier runs, that this node recovered"),
            fencings: new.counter("fenced_others_total", "Silent nodes that this node fenced"),
            rejoins: new.counter("fenced_total", "Times that this node was fenced"),
            outbox_delivered: new.counter("outbox_delivered_total", "Rows from pico.append that were delivered"),
            outbox_undeliverable: new.counter("outbox_undeliverable_total", "Rows that went to pico.undeliverable"),
            queue_wakes: new.counter("queue_wakes_total", "Wakes of work queues that this node has granted"),
            queue_failures: new.counter("queue_failures_total", "Times that a stream has failed in a work queue"),
            dead_letters: new.counter("dead_letters_total", "Records that work queues have set aside"),
            watches: new.gauge("watches", "Watches of many streams that are open at this node"),
            refused_connections: new.counter("refused_connections_total", "Connections past a listener's limit"),
            displaced_connections: new.counter("displaced_connections_total", "Idle connections that were closed to make room for new ones"),
            evicted_connections: new.counter("evicted_connections_total", "Connections that had stalled, and were closed for their memory"),
            rate_limited: new.counter("rate_limited_total", "Requests that were refused or throttled for their token's rates"),
            capped_listings: new.counter("kafka_capped_listings_total", "Listings of all topics that were cut short"),
            registry: new.0,
            started: Instant::now(),
        }
    }
}

impl Calls {
    pub async fn measure<T, E>(&self, call: impl Future<Output = Result<T, E>>) -> Result<T, E> {
        self.measure_by(call, |outcome| outcome.is_err()).await
    }

    pub async fn measure_by<T>(
        &self,
        call: impl Future<Output = T>,
        is_failure: impl FnOnce(&T) -> bool,
    ) -> T {
        let began = Instant::now();
        let outcome = call.await;
        self.seconds.observe(began.elapsed().as_secs_f64());
        self.errors.inc_by(is_failure(&outcome).into());
        outcome
    }
}

/// Makes metrics, and registers them.
struct Maker(Registry);

impl Maker {
    fn add<M: Collector + Clone + 'static>(&self, metric: prometheus::Result<M>) -> M {
        let metric = metric.expect("its name and labels are legal");
        self.0.register(Box::new(metric.clone())).expect("its name is new");
        metric
    }

    fn counters(&self, name: &str, help: &str, labels: &[&str]) -> IntCounterVec {
        self.add(IntCounterVec::new(Opts::new(name, help).namespace("pico"), labels))
    }

    fn histograms(&self, name: &str, help: &str, labels: &[&str]) -> HistogramVec {
        self.add(HistogramVec::new(
            HistogramOpts::new(name, help).namespace("pico").buckets(SECONDS.into()),
            labels,
        ))
    }

    fn counter(&self, name: &str, help: &str) -> IntCounter {
        self.counters(name, help, &[]).with_label_values::<&str>(&[])
    }

    fn gauge(&self, name: &str, help: &str) -> IntGauge {
        self.add(IntGauge::with_opts(Opts::new(name, help).namespace("pico")))
    }

    fn histogram(&self, name: &str, help: &str) -> Histogram {
        self.histograms(name, help, &[]).with_label_values::<&str>(&[])
    }

    fn calls(&self, name: &str, help: &str) -> Calls {
        let errors = self.counter(&format!("{name}_errors_total"), &format!("{help} that failed"));
        Calls { seconds: self.histogram(&format!("{name}_duration_seconds"), help), errors }
    }
}
