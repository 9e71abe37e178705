//! `pico subscriptions`.

use anyhow::{Context, Result};
use clap::builder::NonEmptyStringValueParser;
use serde_json::{Value, json};

use super::Connection;
use super::api::{Api, encoded, words};
use crate::globals::Globals;
use crate::output::{notice, printable};

const SUMMARY: &str = "subscription:name type pattern status pending_streams:backlog/streams \
    pending_records:backlog/records holder error:lastError";
const QUEUE: &str = "workers:workerCount oldest_waiting_ms:oldestWaitingMs failing:failing/streams dead_letters:deadLetters";
const DEFINITION: &str = "shared from max_attempts:maxAttempts dead_letter_stream:deadLetterStream \
    retry_delay_ms:retryDelayMs lease_ttl_ms:leaseTtlMs seeking";
const WORKER: &str = "worker:name wakes streams";
const FAILING: &str = "failing:stream partition seq:offset failures error";

#[derive(clap::Args)]
pub(crate) struct SubscriptionArgs {
    #[command(flatten)]
    connection: Connection,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the subscriptions, each with its backlog; this is the default
    #[command(alias = "ls")]
    List,
    /// Show a subscription's workers, and the streams that fail
    Describe {
        #[arg(value_parser = NonEmptyStringValueParser::new())]
        name: String,
    },
    /// Move a subscription's cursors back or forward
    Seek {
        #[arg(value_parser = NonEmptyStringValueParser::new())]
        name: String,
        /// now, earliest, or a time
        #[arg(long, value_name = "WHEN", required_unless_present = "offset")]
        to: Option<String>,
        /// Only this stream's, by its path below the subscription's root
        #[arg(long)]
        stream: Option<String>,
        #[arg(long, value_name = "N", requires = "stream")]
        partition: Option<u32>,
        /// The position of the stream's next record, in place of --to
        #[arg(long, value_name = "N", requires = "stream", conflicts_with = "to")]
        offset: Option<u64>,
    },
    /// Send a subscription's dead letters back, each to the end of its own stream
    Redrive {
        #[arg(value_parser = NonEmptyStringValueParser::new())]
        name: String,
    },
    /// Sign webhook calls with a new key from now on
    RotateKey,
    /// Delete a subscription, with its cursors
    Delete {
        #[arg(value_parser = NonEmptyStringValueParser::new())]
        name: String,
    },
}

pub(crate) async fn subscriptions(globals: &Globals, args: SubscriptionArgs) -> Result<()> {
    let api = args.connection.api(globals)?;
    match args.command.unwrap_or(Command::List) {
        Command::List => {
            let all = api.get_all("/admin/subscriptions?").await?;
            api.note_hidden(&["read", "describe_group"], "", "subscription").await;
            api.print(&json!({ "items": all }), all.iter().map(summary).collect())
        }
        Command::Describe { name } => describe(&api, &name).await,
        Command::Seek { name, to, stream, partition, offset } => {
            let seek = json!({ "subscription": name, "to": to, "stream": stream, "partition": partition, "offset": offset });
            let reply = api.post("/admin/seeks", seek).await?;
            api.print(&reply, vec![words(&reply, "subscription seeking")])
        }
        Command::Redrive { name } => redrive(&api, &name).await,
        Command::RotateKey => {
            let reply = api.post("/admin/webhook-keys", json!({})).await?;
            api.print(&reply, vec![words(&reply, "kid")])
        }
        Command::Delete { name } => {
            api.delete(&format!("/admin/subscriptions/{}", encoded(&name))).await?;
            notice!("deleted=true");
            Ok(())
        }
    }
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn summary(subscription: &Value) -> String {
    let mut fields = subscription.clone();
    fields["workerCount"] = items(&subscription["workers"]).len().into();
    let line = match subscription["retryDelayMs"].is_null() {
        true => words(&fields, SUMMARY),
        false => words(&fields, &SUMMARY.replace("holder", QUEUE)),
    };
    line + if subscription["backlog"]["exact"] == false { " (more may be pending)" } else { "" }
}

async fn describe(api: &Api, name: &str) -> Result<()> {
    let name = format!("/{}", name.strip_prefix('/').unwrap_or(name));
    // Of the names that begin with it, it is the first.
    let page = api.get(&format!("/admin/subscriptions?limit=1&prefix={}", encoded(&name))).await?;
    let found = items(&page["items"]).first().filter(|found| found["name"] == name);
    if found.is_none() {
        api.note_hidden(&["read", "describe_group"], "", "subscription").await;
    }
    let found = found.with_context(|| format!("there is no subscription {}", printable(&name)))?;
    let workers = items(&found["workers"]).iter().map(|worker| words(worker, WORKER));
    let failing = items(&found["failing"]["items"]).iter().map(|stream| words(stream, FAILING));
    api.print(
        found,
        [summary(found), words(found, DEFINITION)]
            .into_iter()
            .chain(workers)
            .chain(failing)
            .collect(),
    )
}

/// Goes only as far as the dead letters went when it began, so that those which fail again are not sent round for ever.
async fn redrive(api: &Api, name: &str) -> Result<()> {
    let (mut step, mut sent, mut skipped) = (json!({ "more": true }), 0, 0);
    while step["more"] == true {
        step = api
            .post("/admin/redrives", json!({ "subscription": name, "until": step["until"] }))
            .await?;
        sent += step["sent"].as_u64().unwrap_or(0);
        skipped += step["skipped"].as_u64().unwrap_or(0);
    }
    let totals = json!({ "sent": sent, "skipped": skipped });
    api.print(&totals, vec![words(&totals, "sent skipped")])
}
