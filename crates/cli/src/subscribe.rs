//! `pico subscribe`: prints the batches of a subscription, and acknowledges each once printed.

use std::pin::pin;
use std::time::Duration;

use anyhow::{Result, bail};
use clap::builder::NonEmptyStringValueParser;
use pico_client::{Batch, Client};
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use crate::format::Format;
use crate::output::{notice, printable};
use crate::serve::stop_signal;

/// For a batch that is being printed when a signal comes.
const GRACE: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The subscription, which remembers what has been printed
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    name: String,
    /// Its streams, such as '/devices/*': * is one segment, and ** any number. Needed the first time
    #[arg(long)]
    pattern: Option<String>,
    /// Text and jsonl also name each record's stream
    #[arg(long, value_enum, default_value = "text", ignore_case = true)]
    format: Format,
}

pub(crate) async fn run(client: &Client, Args { name, pattern, format }: Args) -> Result<()> {
    let name = name.strip_prefix('/').unwrap_or(&name);
    let mut subscription = client.subscription(name);
    if let Some(pattern) = pattern {
        match subscription.create(&pattern).await {
            Err(error) if error.code() == Some("conflict") => {
                bail!("{error}; leave out --pattern to resume it, or see `pico subscriptions`")
            }
            is_new => notice!("subscription={} created={}", printable(name), is_new?),
        }
    }
    let mut stop = pin!(stop_signal()?);
    loop {
        let batch = tokio::select! {
            biased;
            () = &mut stop => return Ok(()),
            batch = subscription.next() => batch,
        };
        let mut delivered = pin!(match batch {
            Err(error) if error.code() == Some("not_found") =>
                bail!("{error}; --pattern makes one"),
            batch => deliver(batch?, format),
        });
        tokio::select! {
            delivered = &mut delivered => delivered?,
            () = &mut stop => return timeout(GRACE, delivered).await.unwrap_or(Ok(())),
        }
    }
}

async fn deliver(batch: Batch, format: Format) -> Result<()> {
    // Printing has its own thread, so that the lease is renewed while a pipe is full.
    match spawn_blocking(move || (format.print_deliveries(batch.deliveries()), batch)).await? {
        (Ok(()), batch) => Ok(batch.ack().await.map(drop)?),
        (Err(error), batch) => {
            batch.release().await?;
            Err(error.into())
        }
    }
}
