//! What the benchmark writes, and when.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use bytes::Bytes;
use pico_runtime::Clock;
use tokio::time::{Instant, sleep_until};

use super::Args;
use super::meter::Meter;

/// Records are cut from this much noise, so that compression cannot flatter the figures.
const NOISE_BYTES: usize = 4 << 20;

pub(super) struct Load {
    pub(super) args: Args,
    pub(super) meter: Meter,
    pub(super) clock: Clock,
    noise: Bytes,
    /// When the first request was wanted.
    began: OnceLock<Instant>,
    requests: AtomicU64,
    stopped: AtomicBool,
}

impl Load {
    pub(super) fn new(args: Args) -> Self {
        let mut noise = vec![0; NOISE_BYTES + args.record_size];
        fastrand::Rng::with_seed(1).fill(&mut noise);
        let (meter, clock, began, requests, stopped) = Default::default();
        Self { args, meter, clock, noise: noise.into(), began, requests, stopped }
    }

    pub(super) fn stop(&self) {
        self.stopped.store(true, Ordering::Relaxed);
    }

    /// The number of the next request, and when it was due. At a fixed rate, latency counts from
    /// then, so that a stall is charged for every request that it held up.
    pub(super) async fn next_request(&self) -> Option<(usize, Instant)> {
        let number = self.requests.fetch_add(1, Ordering::Relaxed);
        let mut due = Instant::now();
        if self.args.target_mibps > 0.0 {
            let sent_mib = number as f64 * (self.args.record_size * self.args.batch) as f64
                / f64::from(1 << 20);
            due = *self.began.get_or_init(Instant::now)
                + Duration::from_secs_f64(sent_mib / self.args.target_mibps);
            while Instant::now() < due && !self.stopped.load(Ordering::Relaxed) {
                sleep_until(due.min(Instant::now() + Duration::from_millis(100))).await;
            }
        }
        (!self.stopped.load(Ordering::Relaxed)).then_some((number as usize, due))
    }

    pub(super) fn bodies(&self, request: usize) -> impl Iterator<Item = &[u8]> {
        let Args { record_size, batch, .. } = self.args;
        let body =
            move |index: usize| &self.noise[(index * record_size) % NOISE_BYTES..][..record_size];
        (request * batch..(request + 1) * batch).map(body)
    }

    /// One of its bodies, without copying it.
    pub(super) fn share(&self, body: &[u8]) -> Bytes {
        self.noise.slice_ref(body)
    }

    /// A whole request was acknowledged.
    pub(super) fn acknowledged(&self, due: Instant) {
        let Args { record_size, batch, .. } = self.args;
        self.meter.wrote(batch as u64, batch * record_size, due.elapsed());
    }
}
