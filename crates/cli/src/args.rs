//! The command line: the list of commands, and the `PICO_*` variable behind each flag.

use std::path::PathBuf;

use clap::builder::BoolishValueParser;
use clap::{Arg, ArgAction, CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::globals::Globals;
use crate::{
    admin, append, append_all, auth, bench, config, read, restore, serve, streams, subscribe, watch,
};

/// Durable streams: a server, and its client.
#[derive(Parser)]
#[command(name = "pico", version)]
pub(crate) struct Cli {
    #[command(flatten)]
    pub(crate) globals: Globals,
    #[command(subcommand)]
    pub(crate) command: Command,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Run a node
    Serve(Box<serve::Args>),
    /// Append each line of stdin as a record
    Append(append::Args),
    /// Append to several streams, all or nothing, as the JSON on stdin says
    AppendAll(append_all::Args),
    /// Print a stream's records, up to its present end
    Read(read::ReadArgs),
    /// Print new records as they arrive
    Tail(read::TailArgs),
    /// Print the new records of many streams, on one connection
    Watch(watch::Args),
    /// Print the new records of all streams that match a pattern, or run a command for each
    Subscribe(subscribe::Args),
    #[command(flatten)]
    Stream(streams::Command),
    /// Print how many streams, records and bytes are under a prefix
    Du(admin::UsageArgs),
    /// Measure a node by writing and reading temporary streams
    Bench(bench::Args),
    /// Inspect and operate a cluster
    Admin(admin::Args),
    /// Copy a running cluster to another bucket, or bring an earlier copy up to date
    Backup(admin::BackupArgs),
    /// Make the metadata database again from the bucket, or from a backup
    Restore(restore::Args),
    /// List, describe, reset and delete consumer groups
    Groups(admin::GroupArgs),
    /// List and delete subscriptions
    Subscriptions(admin::SubscriptionArgs),
    /// List Kafka's transactions, and abort one
    Transactions(admin::TransactionArgs),
    /// Save a token, check it, or sign a narrower one
    #[command(subcommand)]
    Auth(auth::Command),
    /// Manage connection profiles
    #[command(subcommand)]
    Config(config::Command),
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
    /// Write a man page for each command into a folder
    Man { folder: PathBuf },
}

impl Cli {
    /// The command line, with a variable for every global flag and every flag of `serve`, which `restore` shares.
    pub(crate) fn describe() -> clap::Command {
        Self::command()
            .mut_args(with_variable)
            .mut_subcommand("serve", |serve| serve.mut_args(with_variable))
            .mut_subcommand("restore", |restore| {
                let is_own = |arg: &Arg| matches!(arg.get_long(), Some("from" | "dry-run"));
                restore.mut_args(|arg| if is_own(&arg) { arg } else { with_variable(arg) })
            })
    }

    pub(crate) fn from_command_line() -> Self {
        Self::from_arg_matches(&Self::describe().get_matches()).unwrap_or_else(|error| error.exit())
    }
}

fn with_variable(arg: Arg) -> Arg {
    // `--token` has two variables, PICO_TOKEN and PICO_ADMIN_TOKEN, which `Globals` reads itself.
    let Some(flag) = arg.get_long().filter(|flag| *flag != "token") else { return arg };
    let variable = format!("PICO_{}", flag.to_uppercase().replace('-', "_"));
    // Compose files and unit files write "not set" as an empty value.
    if std::env::var_os(&variable).is_some_and(|value| value.is_empty()) {
        return arg;
    }
    let is_switch = matches!(arg.get_action(), ArgAction::SetTrue);
    let arg = if is_switch { arg.value_parser(BoolishValueParser::new()) } else { arg };
    arg.env(variable).hide_env_values(true)
}
