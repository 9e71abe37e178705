//! `pico subscriptions`.

use anyhow::Result;
use clap::builder::NonEmptyStringValueParser;
use serde_json::json;

use super::Connection;
use super::api::{encoded, words};
use crate::globals::Globals;
use crate::output::notice;

const SUMMARY: &str = "subscription:name type pattern status pending_streams:backlog/streams \
    pending_records:backlog/records holder error:lastError";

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
            api.print(&json!({ "items": all }), all.iter().map(|one| words(one, SUMMARY)).collect())
        }
        Command::Delete { name } => {
            api.delete(&format!("/admin/subscriptions/{}", encoded(&name))).await?;
            notice!("deleted=true");
            Ok(())
        }
    }
}
