//! `pico bench`: writes temporary streams as fast as a node acknowledges, and reads them back.

mod load;
mod meter;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use pico_client::{Protocol, Settings, Stream, StreamName};
use serde_json::json;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use self::load::Load;
use self::meter::Meter;
use crate::args::Globals;
use crate::output::{notice, say};
use crate::serve::{seconds, stop_signal};

/// How many streams are created or deleted at once.
const SETUP_IN_FLIGHT: usize = 128;
/// How long readers have to catch up once the writers have stopped.
const CATCH_UP_TIME: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Bytes in each record
    #[arg(short = 'b', long, value_name = "BYTES", default_value_t = 1024, value_parser = count(64 << 20))]
    record_size: usize,
    /// Records in each request
    #[arg(short = 'n', long, value_name = "N", default_value_t = 1, value_parser = count(1_000_000))]
    batch: usize,
    /// Requests in flight, over all streams
    #[arg(short = 'w', long, value_name = "N", default_value_t = 32, value_parser = count(100_000))]
    in_flight: usize,
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = count(10_000_000))]
    streams: usize,
    /// Connections with --http2; over HTTP/1.1, each request in flight has its own
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = count(10_000))]
    connections: usize,
    /// How long to measure
    #[arg(short = 'd', long, value_name = "SECONDS", default_value = "15", value_parser = seconds)]
    duration: Duration,
    /// How long to run before measuring
    #[arg(long, value_name = "SECONDS", default_value = "0", value_parser = seconds)]
    warmup: Duration,
    /// How often to print progress; 0 means never
    #[arg(long, value_name = "SECONDS", default_value = "1", value_parser = seconds)]
    interval: Duration,
    /// Write no faster than this; 0 means no limit
    #[arg(short = 't', long, value_name = "MIB_PER_SEC", default_value_t = 0.0)]
    target_mibps: f64,
    /// Write through one batching idempotent producer for each stream
    #[arg(long)]
    producer: bool,
    /// Only write
    #[arg(long)]
    no_read: bool,
    /// Leave the streams in place
    #[arg(long)]
    keep: bool,
    #[arg(long, value_enum, default_value = "text", ignore_case = true)]
    output: Output,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Output {
    Text,
    Json,
}

fn count(max: u64) -> clap::builder::RangedU64ValueParser<usize> {
    (1..=max).into()
}

pub(crate) async fn run(globals: &Globals, args: Args) -> Result<()> {
    ensure!(
        args.record_size * args.batch <= 512 << 20,
        "--record-size times --batch is over 512 MiB, which no node takes"
    );
    ensure!(
        args.target_mibps == 0.0 || args.target_mibps >= 1e-6,
        "--target-mibps is 0, or at least 0.000001"
    );
    let clients: Vec<_> = (0..args.connections).map(|_| globals.client()).collect::<Result<_>>()?;
    let protocol = clients[0].protocol();
    ensure!(
        protocol != Protocol::Ds || args.batch == 1,
        "Durable Streams would store a batch as one record; leave out --batch"
    );
    let run_id = pico_runtime::entropy() as u32;
    let name = |index| StreamName::new(&format!("/bench/{run_id:08x}/{index}"));
    let names: Vec<_> = (0..args.streams).map(name).collect::<Result<_, _>>()?;
    // With fewer streams than connections, each stream has a handle on several.
    let handle =
        |index: usize| clients[index % clients.len()].stream(names[index % names.len()].clone());
    let handles: Vec<_> = (0..clients.len().next_multiple_of(names.len())).map(handle).collect();
    let streams = handles[..names.len()].to_vec();
    for_each(&streams, async |stream| stream.create(Settings::default()).await.map(drop)).await?;

    let keep = args.keep;
    let measured = measure(Arc::new(Load::new(args, protocol, handles)), &streams).await;
    let deleted = if keep {
        Ok(())
    } else {
        for_each(&streams, async |stream| stream.delete().await.map(drop)).await
    };
    measured.and(deleted)
}

async fn for_each(
    streams: &[Stream],
    work: impl AsyncFn(&Stream) -> Result<(), pico_client::Error>,
) -> Result<()> {
    Ok(stream::iter(streams)
        .map(|stream| work(stream))
        .buffer_unordered(SETUP_IN_FLIGHT)
        .try_collect()
        .await?)
}

async fn measure(load: Arc<Load>, streams: &[Stream]) -> Result<()> {
    let args = &load.args;
    let mut readers = JoinSet::new();
    for stream in streams.iter().filter(|_| !args.no_read) {
        readers.spawn(load.clone().read(stream.clone()));
    }
    let writers = if args.producer { args.streams } else { args.in_flight };
    let writers = try_join_all((0..writers).map(|index| {
        let writer = tokio::spawn(load.clone().write(index));
        async { writer.await? }
    }));
    let stop = stop_signal()?;
    let window = async {
        sleep(args.warmup).await;
        let (began, before) = (Instant::now(), load.meter.restart());
        tokio::select! {
            () = sleep(args.duration) => {}
            () = stop => {}
            () = show_progress(&load.meter, args.interval) => {}
        }
        load.stop();
        Ok(load.meter.report(before, began.elapsed()))
    };
    let (report, _) = tokio::try_join!(window, writers)?;

    if !args.no_read {
        for_each(streams, async |stream| stream.close().await.map(drop)).await?;
        timeout(CATCH_UP_TIME, readers.join_all())
            .await
            .unwrap_or_default()
            .into_iter()
            .collect::<Result<()>>()?;
        let totals = load.meter.totals();
        ensure!(
            totals.read == totals.written,
            "wrote {} records, and read {} back",
            totals.written.records,
            totals.read.records
        );
    }
    match args.output {
        Output::Text => notice!("{}", report.text(!args.no_read)),
        Output::Json => {
            let (write, read) = report.json();
            let Args { record_size, batch, in_flight, streams, connections, .. } = args;
            say!(
                "{}",
                json!({
                    "protocol": load.protocol.as_str(), "record_size": record_size, "batch": batch, "in_flight": in_flight,
                    "streams": streams, "connections": connections, "elapsed_sec": report.elapsed.as_secs_f64(),
                    "write": write, "read": read,
                })
            )?;
        }
    }
    Ok(())
}

async fn show_progress(meter: &Meter, interval: Duration) {
    if interval.is_zero() {
        return std::future::pending().await;
    }
    let began = Instant::now();
    loop {
        let (since, before) = (Instant::now(), meter.totals());
        sleep(interval).await;
        let (now, elapsed) = (meter.totals(), since.elapsed());
        let [written, read] = [now.written - before.written, now.read - before.read]
            .map(|count| count.rates(elapsed));
        notice!("{:>5.0}s  write {written}  read {read}", began.elapsed().as_secs_f64());
    }
}
