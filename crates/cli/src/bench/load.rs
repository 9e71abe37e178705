//! The benchmark's writers and readers.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use anyhow::{Result, ensure};
use pico_client::{Offset, Position, ProducerOptions, Protocol, Record, Stream};
use tokio::time::{Instant, sleep_until};

use super::Args;
use super::meter::Meter;

/// Records are cut from this much noise, so that compression cannot flatter the figures.
const NOISE_BYTES: usize = 4 << 20;

pub(super) struct Load {
    pub(super) args: Args,
    pub(super) meter: Meter,
    pub(super) protocol: Protocol,
    /// Each is tied to one of the connections.
    streams: Vec<Stream>,
    noise: Vec<u8>,
    began: Instant,
    requests: AtomicU64,
    stopped: AtomicBool,
}

impl Load {
    pub(super) fn new(args: Args, protocol: Protocol, streams: Vec<Stream>) -> Self {
        let mut noise = vec![0; NOISE_BYTES + args.record_size];
        fastrand::Rng::with_seed(1).fill(&mut noise);
        let (meter, requests, stopped) = Default::default();
        Self { args, meter, protocol, streams, noise, began: Instant::now(), requests, stopped }
    }

    pub(super) fn stop(&self) {
        self.stopped.store(true, Ordering::Relaxed);
    }

    /// The number of the next request, and when it was due. At a fixed rate, latency counts from
    /// then, so that a stall is charged for every request that it held up.
    async fn next_request(&self) -> Option<(usize, Instant)> {
        let number = self.requests.fetch_add(1, Ordering::Relaxed);
        let mut due = Instant::now();
        if self.args.target_mibps > 0.0 {
            let sent_mib = number as f64 * (self.args.record_size * self.args.batch) as f64
                / f64::from(1 << 20);
            due = self.began + Duration::from_secs_f64(sent_mib / self.args.target_mibps);
            while Instant::now() < due && !self.stopped.load(Ordering::Relaxed) {
                sleep_until(due.min(Instant::now() + Duration::from_millis(100))).await;
            }
        }
        (!self.stopped.load(Ordering::Relaxed)).then_some((number as usize, due))
    }

    fn records(&self, request: usize) -> impl Iterator<Item = Record<'_>> {
        let Args { record_size, batch, .. } = self.args;
        let body =
            move |index: usize| &self.noise[(index * record_size) % NOISE_BYTES..][..record_size];
        (request * batch..(request + 1) * batch).map(move |index| Record::of_body(body(index)))
    }

    pub(super) async fn write(self: Arc<Self>, index: usize) -> Result<()> {
        if self.args.producer {
            return self.clone().produce(self.streams[index].clone()).await;
        }
        while let Some((request, due)) = self.next_request().await {
            self.streams[request % self.streams.len()].append(self.records(request)).await?;
            self.meter.wrote(
                self.args.batch as u64,
                self.args.batch * self.args.record_size,
                due.elapsed(),
            );
        }
        Ok(())
    }

    async fn produce(self: Arc<Self>, stream: Stream) -> Result<()> {
        let (load, mut options) = (self.clone(), ProducerOptions::default());
        options.in_flight_max = self.args.in_flight.div_ceil(self.args.streams);
        if self.args.batch > 1 || self.protocol == Protocol::Ds {
            options.batch_max_records = self.args.batch as u64;
        }
        options.on_ack = Box::new(move |ack| {
            load.meter.wrote(ack.records.end - ack.records.start, ack.size_bytes, ack.latency)
        });
        let mut producer = stream.producer(options);
        while let Some((request, _)) = self.next_request().await {
            for record in self.records(request) {
                producer.send(record).await?;
            }
        }
        Ok(producer.flush().await?)
    }

    pub(super) async fn read(self: Arc<Self>, stream: Stream) -> Result<()> {
        let mut reader = stream.follow(Position::Start);
        let mut next = Offset(0);
        while let Some(page) = reader.next().await? {
            // Durable Streams joins the bodies, so it is bytes that are compared with offsets.
            let size_bytes = page
                .records
                .iter()
                .map(|record| record.body.as_ref().map_or(0, |body| body.len()))
                .sum();
            let count = page.next - std::mem::replace(&mut next, page.next);
            ensure!(
                size_bytes == count as usize * self.args.record_size,
                "{} gave {size_bytes} bytes for {count} records",
                stream.name()
            );
            self.meter.read(count, size_bytes);
        }
        Ok(())
    }
}
