//! `pico transactions`.

use anyhow::{Result, ensure};
use clap::builder::NonEmptyStringValueParser;
use serde_json::json;

use super::Connection;
use super::api::{encoded, words};
use crate::globals::Globals;

const SUMMARY: &str = "transaction:id state producer:producerId epoch:producerEpoch open_ms:openMs timeout_ms:timeoutMs partitions";

#[derive(clap::Args)]
pub(crate) struct TransactionArgs {
    #[command(flatten)]
    connection: Connection,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the transactional ids, each with its latest transaction; this is the default
    #[command(alias = "ls")]
    List {
        /// Only those that begin so
        #[arg(long, default_value = "")]
        prefix: String,
        /// Only those whose transaction has not ended
        #[arg(long)]
        open: bool,
    },
    /// Abort an open transaction, and fence its producer
    Abort {
        #[arg(value_parser = NonEmptyStringValueParser::new())]
        id: String,
    },
}

pub(crate) async fn transactions(globals: &Globals, args: TransactionArgs) -> Result<()> {
    let api = args.connection.api(globals)?;
    match args.command.unwrap_or(Command::List { prefix: String::new(), open: false }) {
        Command::List { prefix, open } => {
            let all = api
                .get_all(&format!("/admin/transactions?prefix={}&open={open}&", encoded(&prefix)))
                .await?;
            // With that operation a token sees every id.
            if !api.may_all(&["cluster_read"], "").await {
                api.note_hidden(&["transact"], &prefix, "transactional id").await;
            }
            api.print(&json!({ "items": all }), all.iter().map(|one| words(one, SUMMARY)).collect())
        }
        Command::Abort { id } => {
            let reply =
                api.post(&format!("/admin/transactions/{}/abort", encoded(&id)), json!({})).await?;
            ensure!(
                reply["aborted"] == true,
                "that id has no open transaction, so nothing was aborted"
            );
            api.print(&reply, vec![words(&reply, "transaction:id aborted")])
        }
    }
}
