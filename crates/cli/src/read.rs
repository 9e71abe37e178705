//! `pico read` and `pico tail`.

use anyhow::{Result, bail};
use pico_client::{Client, Info, Offset, Position, Stream, Timestamp};

use crate::format::Format;
use crate::streams;
use crate::target::Target;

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
        args.format.print(&page.records)?;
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
    // Without `--lines` or `--follow`, `tail` waits once for new records before it stops.
    let mut must_poll = args.lines.is_none();
    while let Some(page) = reader.next().await? {
        args.format.print(&page.records)?;
        if page.up_to_date
            && !args.follow
            && !(std::mem::take(&mut must_poll) && page.records.is_empty())
        {
            break;
        }
    }
    Ok(())
}
