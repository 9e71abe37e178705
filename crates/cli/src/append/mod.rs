//! `pico append`: stdin to a stream, each line exactly once.
//!
//! Whatever stops the command, it flushes the earlier lines and then says where it stopped.

mod input;

use std::collections::VecDeque;
use std::io::{self, IsTerminal};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use indicatif::{HumanBytes, ProgressBar, ProgressStyle};
use parking_lot::Mutex;
use pico_client::{
    Ack, Client, Partition, Producer, ProducerError, ProducerOptions, Protocol, Record,
};
use pico_record::wire::{json, without_bom};

use self::input::Lines;
use crate::output::notice;
use crate::read::partition_info;
use crate::serve::stop_signal;
use crate::target::Target;

/// After Ctrl-C, lines that were already on their way have this long to arrive.
const DRAIN_TIME: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    target: Target,
    /// Send up to this many records in one request; a partial batch goes after 5 ms
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u64).range(1..=1_000_000))]
    batch: u64,
    /// Send all of stdin as one record
    #[arg(long, conflicts_with = "format")]
    whole: bool,
    #[arg(long, value_enum, default_value = "text", ignore_case = true)]
    format: Format,
    /// Give every record this key, which also picks the partition if there are several
    #[arg(long, conflicts_with = "format")]
    key: Option<String>,
    /// Records take their stream's type, so this has nothing to set.
    #[arg(long, hide = true)]
    content_type: Option<String>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    /// Each line is a record's body
    #[value(alias = "raw")]
    Text,
    /// Each line is a whole record, as `read --format jsonl` prints it
    Jsonl,
}

/// Ctrl-C ended the command, after it had flushed.
#[derive(Debug)]
pub(crate) struct Interrupted;

impl std::fmt::Display for Interrupted {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("interrupted")
    }
}

struct Appender {
    args: Args,
    is_json: bool,
    /// Durable Streams has no empty records.
    is_ds: bool,
    producer: Producer,
    /// The number of the last line taken.
    line: u64,
    /// The line of each record that is not yet acknowledged.
    unacknowledged: Arc<Mutex<VecDeque<u64>>>,
}

pub(crate) async fn run(client: &Client, args: Args) -> Result<()> {
    let mut stream = args.target.stream(client);
    if let (Some(key), None) = (&args.key, args.target.partition) {
        let partitions = crate::streams::info(&stream).await?.settings.partitions;
        stream = stream.partition(Partition::of_key(key.as_bytes(), partitions));
    }
    let info = partition_info(&stream).await?;
    let unacknowledged = Arc::<Mutex<VecDeque<u64>>>::default();
    // No progress bar when stdin is a terminal: it would overwrite the lines being typed.
    let bar = (io::stderr().is_terminal() && !io::stdin().is_terminal()).then(progress_bar);
    let mut options = ProducerOptions::default();
    options.batch_max_records = args.batch;
    options.on_ack = Box::new(reporter(bar.clone(), unacknowledged.clone()));
    let is_json = info.settings.content_type.is_json();
    let is_ds = client.protocol() == Protocol::Ds;
    ensure!(
        !is_ds || is_json || args.batch == 1,
        "Durable Streams would store a batch as one record, except on a JSON stream; leave out --batch"
    );
    let mut appender = Appender {
        args,
        is_json,
        is_ds,
        producer: stream.producer(options),
        line: 0,
        unacknowledged,
    };

    let fed = appender.feed().await;
    let flushed = tokio::select! {
        flushed = appender.producer.flush() => flushed.map_err(|failure| appender.explain(failure)),
        () = stop_signal()? => Err(anyhow!(Interrupted).context(match appender.unacknowledged.lock().front() {
            Some(line) => format!("lines from {line} on may not be stored"),
            None => "stopped".to_owned(),
        })),
    };
    bar.inspect(ProgressBar::abandon);
    flushed.and(fed)
}

impl Appender {
    /// Sends lines until the input ends or something goes wrong. If the producer has failed, the
    /// flush that follows says why.
    async fn feed(&mut self) -> Result<()> {
        let mut input = input::read_stdin(self.args.whole);
        let stop = stop_signal()?;
        let (interrupt, interrupted) = tokio::sync::watch::channel(false);
        let drained = async {
            stop.await;
            interrupt.send_replace(true);
            tokio::time::sleep(DRAIN_TIME).await;
        };
        let send_all = async {
            loop {
                let lines = tokio::select! {
                    lines = input.recv() => lines,
                    _ = self.producer.failed() => None,
                };
                let Some(lines) = lines else { return Ok(()) };
                let lines = lines.with_context(|| format!("cannot read line {}", self.line + 1))?;
                if lines.unfinished {
                    // If Ctrl-C cut the last line short, the signal has already arrived. Yield, so
                    // that `interrupted` shows it before the partial line is sent.
                    tokio::task::yield_now().await;
                }
                if !(lines.unfinished && *interrupted.borrow()) {
                    self.send(&lines).await?;
                }
            }
        };
        let fed = tokio::select! {
            biased;
            () = drained => Ok(()),
            fed = send_all => fed,
        };
        match fed {
            Ok(()) if *interrupted.borrow() => {
                Err(anyhow!(Interrupted).context(format!("stored {} lines", self.line)))
            }
            fed => fed,
        }
    }

    async fn send(&mut self, lines: &Lines) -> Result<()> {
        let is_jsonl = self.args.format == Format::Jsonl;
        for line in lines.iter() {
            let number = self.line + 1;
            let refused = |what: &str| match number {
                1 => format!("line 1 {what}, so nothing was stored"),
                _ => format!("line {number} {what}, so only the lines before it were stored"),
            };
            let line = if self.is_json && self.args.whole { without_bom(line) } else { line };
            let is_blank =
                (self.is_json || is_jsonl) && !self.args.whole && line.trim_ascii().is_empty();
            if is_blank || (self.is_ds && line.is_empty()) {
                self.line = number;
                continue;
            }
            let decoded = is_jsonl
                .then(|| json::decode(line))
                .transpose()
                .with_context(|| refused("is not a record"))?;
            let key = self.args.key.as_deref().map(str::as_bytes);
            let record = decoded
                .as_ref()
                .map_or(Record { key, ..Record::of_body(line) }, json::Decoded::record);
            if let Some(body) = record.body.filter(|_| self.is_json) {
                json::validate(body).with_context(|| refused("is not JSON"))?;
            }
            self.producer.send(record).await?;
            self.unacknowledged.lock().push_back(number);
            self.line = number;
        }
        Ok(())
    }

    fn explain(&self, failure: ProducerError) -> anyhow::Error {
        let lines = self.unacknowledged.lock();
        let (first, last) =
            (lines[0], lines[(failure.records.end - failure.records.start - 1) as usize]);
        let which = if first == last {
            format!("line {first} was")
        } else {
            format!("lines {first} to {last} were")
        };
        let context = match (failure.error.may_have_happened(), first) {
            (true, _) => format!("lines from {first} on may or may not be stored"),
            (false, 1) => format!("{which} refused, so nothing was stored"),
            (false, _) => format!("{which} refused, so only the lines before were stored"),
        };
        anyhow::Error::new(failure.error).context(context)
    }
}

fn progress_bar() -> ProgressBar {
    let style = ProgressStyle::with_template("{spinner} {human_pos} records, {msg} ({elapsed})");
    let bar = ProgressBar::no_length()
        .with_style(style.expect("the template is valid"))
        .with_message("0 B");
    bar.enable_steady_tick(Duration::from_millis(100));
    bar
}

fn reporter(
    bar: Option<ProgressBar>,
    unacknowledged: Arc<Mutex<VecDeque<u64>>>,
) -> impl FnMut(Ack) {
    let (mut size_bytes, mut first) = (0, None);
    move |Ack { records, appended, size_bytes: added, .. }| {
        unacknowledged.lock().drain(..(records.end - records.start) as usize);
        let Some(bar) = &bar else {
            return notice!("start={} next={}", appended.start, appended.next);
        };
        size_bytes += added as u64;
        let start = first.get_or_insert(appended.start);
        bar.set_message(format!(
            "{}, start={start} next={}",
            HumanBytes(size_bytes),
            appended.next
        ));
        bar.set_position(records.end);
    }
}
