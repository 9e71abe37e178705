//! `pico read` and `pico tail`.

use std::io::{self, IsTerminal, Write};

use anyhow::{Result, bail};
use pico_client::{Client, Info, Offset, Page, Position, Stream, Timestamp};
use pico_record::wire::json;

use crate::args::Target;
use crate::output::printable;
use crate::streams;

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// The position, a tab and the body
    Text,
    /// Bodies as they are, one a line
    Raw,
    /// Whole records as JSON, which `append --format jsonl` takes back
    Jsonl,
}

#[derive(clap::Args)]
pub(crate) struct ReadArgs {
    #[command(flatten)]
    target: Target,
    /// The first position [default: the oldest record kept]
    #[arg(long, value_name = "N", value_parser = position, allow_negative_numbers = true)]
    from: Option<Position>,
    /// Begin at the first record of this time or later
    #[arg(long, value_name = "TIME", value_parser = streams::time, conflicts_with = "from")]
    since: Option<Timestamp>,
    #[arg(long, value_enum, default_value = "text", ignore_case = true)]
    format: Format,
}

#[derive(clap::Args)]
pub(crate) struct TailArgs {
    #[command(flatten)]
    target: Target,
    /// Go on until the stream is closed, through restarts of the node
    #[arg(short, long)]
    follow: bool,
    /// Begin with the last N records
    #[arg(short = 'n', long, value_name = "N")]
    lines: Option<u64>,
    #[arg(long, value_enum, default_value = "text", ignore_case = true)]
    format: Format,
}

fn position(text: &str) -> Result<Position, String> {
    match text {
        "-1" => Ok(Position::Start),
        "now" => Ok(Position::End),
        _ => text
            .parse()
            .map(|offset| Position::At(Offset(offset)))
            .map_err(|_| "expected a position, such as 0".to_owned()),
    }
}

/// What is known of a stream that must have one partition, or have one named.
pub(crate) async fn partition_info(stream: &Stream) -> Result<Info> {
    let info = streams::info(stream).await?;
    if info.next.is_none() {
        bail!(
            "{} has {} partitions; name one with --partition",
            stream.name(),
            info.settings.partitions
        );
    }
    Ok(info)
}

pub(crate) async fn read(client: &Client, args: ReadArgs) -> Result<()> {
    let stream = args.target.stream(client);
    let end = partition_info(&stream).await?.next;
    let mut from = args.since.map(Position::Time).or(args.from).unwrap_or(Position::Start);
    loop {
        let page = stream.read(from).await?;
        print(&page, args.format)?;
        // A writer who is as quick as this reader must not keep it going for ever.
        if page.up_to_date || Some(page.next) >= end {
            return Ok(());
        }
        from = Position::At(page.next);
    }
}

pub(crate) async fn tail(client: &Client, args: TailArgs) -> Result<()> {
    let stream = args.target.stream(client);
    let Info { start, next, .. } = partition_info(&stream).await?;
    let from = Offset(next.unwrap_or_default().0.saturating_sub(args.lines.unwrap_or(0)));
    let mut reader = stream.follow(Position::At(from.max(start.unwrap_or_default())));
    // With neither flag, it waits once for something new.
    let mut must_poll = args.lines.is_none();
    while let Some(page) = reader.next().await? {
        print(&page, args.format)?;
        if page.up_to_date
            && !args.follow
            && !(std::mem::take(&mut must_poll) && page.records.is_empty())
        {
            break;
        }
    }
    Ok(())
}

fn print(page: &Page, format: Format) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    let is_terminal = stdout.is_terminal();
    let mut out = Vec::new();
    for record in &page.records {
        match (format, record.body.as_deref()) {
            (Format::Jsonl, _) => json::encode(&mut out, record.as_stored()),
            (Format::Raw, body) => out.extend_from_slice(body.unwrap_or_default()),
            (Format::Text, None) => write!(out, "{}\t<null>", record.offset)?,
            (Format::Text, Some(body)) => match str::from_utf8(body) {
                Ok(text) if is_terminal => write!(out, "{}\t{}", record.offset, printable(text))?,
                Ok(text) => write!(out, "{}\t{text}", record.offset)?,
                Err(_) => write!(out, "{}\t<{} bytes>", record.offset, body.len())?,
            },
        }
        out.push(b'\n');
    }
    stdout.write_all(&out)?;
    stdout.flush()
}
