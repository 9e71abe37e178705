//! The command line. A flag outranks its `PICO_*` variable, which outranks the profile.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail};
use clap::builder::BoolishValueParser;
use clap::{Arg, ArgAction, Args, CommandFactory, FromArgMatches, Parser, Subcommand};
use pico_client::{Client, ClientOptions, Partition, Protocol, Stream, StreamName};
use pico_record::wire::{ROUTES_ARE_KEPT, is_route};

use crate::{admin, append, auth, bench, profiles, read, serve, streams, subscribe};

const DEFAULT_ENDPOINT: &str = "http://127.0.0.1:4437";

/// Durable streams: a server, and its client.
#[derive(Parser)]
#[command(name = "pico", version)]
pub(crate) struct Cli {
    #[command(flatten)]
    pub(crate) globals: Globals,
    #[command(subcommand)]
    pub(crate) command: Command,
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Connection")]
pub(crate) struct Globals {
    /// A node's URL, or several separated by commas [default: http://127.0.0.1:4437]
    #[arg(long, global = true, value_name = "URL")]
    pub(crate) endpoint: Option<String>,
    /// pico or ds (Durable Streams), or kafka for `bench`; for `serve`, the one at the root [default: pico]
    #[arg(long, global = true, value_name = "NAME", value_parser = parse_wire)]
    pub(crate) protocol: Option<Wire>,
    /// Speak HTTP/2 from the first byte, with no fallback
    #[arg(long, global = true, num_args = 0..=1, require_equals = true, default_missing_value = "true",
          value_parser = BoolishValueParser::new(), value_name = "BOOL")]
    pub(crate) http2: Option<bool>,
    /// Take the connection's settings from this profile (see `pico config`)
    #[arg(long, global = true, value_name = "NAME")]
    pub(crate) profile: Option<String>,
    /// For a node with --auth required [env: PICO_TOKEN] [default: from `pico auth login`]
    #[arg(long, global = true, allow_hyphen_values = true)]
    pub(crate) token: Option<String>,
    /// Certificate authorities to trust besides the system's, in PEM form
    #[arg(long, global = true, value_name = "FILE")]
    pub(crate) ca_certificate: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Wire {
    Http(Protocol),
    Kafka,
}

fn parse_wire(text: &str) -> Result<Wire, &'static str> {
    match text.trim().eq_ignore_ascii_case("kafka") {
        true => Ok(Wire::Kafka),
        false => text
            .parse()
            .map(Wire::Http)
            .map_err(|_| "the protocol is pico or ds, or kafka for bench"),
    }
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Run a node
    Serve(Box<serve::Args>),
    /// Append each line of stdin as a record
    Append(append::Args),
    /// Print a stream's records, up to its present end
    Read(read::ReadArgs),
    /// Print new records as they arrive
    Tail(read::TailArgs),
    /// Print the new records of all streams that match a pattern, resuming where it stopped
    Subscribe(subscribe::Args),
    #[command(flatten)]
    Stream(streams::Command),
    /// Measure a node by writing and reading temporary streams
    Bench(bench::Args),
    /// Inspect and operate a cluster
    Admin(admin::Args),
    /// List, describe, reset and delete consumer groups
    Groups(admin::GroupArgs),
    /// List and delete subscriptions
    Subscriptions(admin::SubscriptionArgs),
    /// Save a token, check it, or sign a narrower one
    #[command(subcommand)]
    Auth(auth::Command),
    /// Manage connection profiles
    #[command(subcommand)]
    Config(profiles::Command),
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
}

impl Cli {
    /// The command line, with a variable for every global flag and every flag of `serve`.
    pub(crate) fn describe() -> clap::Command {
        Self::command()
            .mut_args(with_variable)
            .mut_subcommand("serve", |serve| serve.mut_args(with_variable))
    }

    pub(crate) fn from_command_line() -> Self {
        Self::from_arg_matches(&Self::describe().get_matches()).unwrap_or_else(|error| error.exit())
    }
}

fn with_variable(arg: Arg) -> Arg {
    // A token has two variables, which `credentials` reads.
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

impl Globals {
    pub(crate) fn http_protocol(&self) -> Result<Option<Protocol>> {
        match self.protocol {
            Some(Wire::Kafka) => bail!(
                "--protocol kafka is only for `pico bench`; a node serves Kafka on --kafka-listen"
            ),
            Some(Wire::Http(protocol)) => Ok(Some(protocol)),
            None => Ok(None),
        }
    }

    pub(crate) fn endpoint(&self) -> Result<String> {
        let saved = profiles::selected(self.profile.as_deref())?.endpoint;
        Ok(self.endpoint.clone().or(saved).unwrap_or_else(|| DEFAULT_ENDPOINT.to_owned()))
    }

    pub(crate) fn ca_certificate(&self) -> Result<Option<PathBuf>> {
        Ok(self
            .ca_certificate
            .clone()
            .or(profiles::selected(self.profile.as_deref())?.ca_certificate))
    }

    pub(crate) fn ca_certificate_text(&self) -> Result<Option<String>> {
        let read = |path: PathBuf| {
            std::fs::read_to_string(&path)
                .with_context(|| format!("cannot read {}", path.display()))
        };
        Ok(self
            .ca_certificate()?
            .map(read)
            .transpose()?
            .map(|pem| pem.trim_start_matches('\u{feff}').to_owned()))
    }

    pub(crate) fn client(&self) -> Result<Client> {
        let profile = profiles::selected(self.profile.as_deref())?;
        let mut options = ClientOptions::default();
        options.http2 = self.http2.or(profile.http2).unwrap_or(false);
        let saved = profile.protocol.as_deref().map(str::parse).transpose();
        let saved = saved.map_err(|reason| anyhow!("in the profile, {reason}"));
        options.protocol =
            self.http_protocol()?.map_or_else(|| saved.map(Option::unwrap_or_default), Ok)?;
        (options.token, options.ca_certificate) = (self.token()?, self.ca_certificate_text()?);
        Ok(Client::with_options(&self.endpoint()?, options)?)
    }
}

#[derive(Args)]
pub(crate) struct Named {
    /// The stream's name, such as /orders/42
    #[arg(value_name = "STREAM", value_parser = parse_name)]
    pub(crate) name: StreamName,
}

/// A stream, or one of its partitions.
#[derive(Args)]
pub(crate) struct Target {
    #[command(flatten)]
    named: Named,
    /// Needed if the stream has several
    #[arg(long, value_name = "N")]
    pub(crate) partition: Option<u32>,
}

impl Target {
    pub(crate) fn stream(&self, client: &Client) -> Stream {
        let stream = client.stream(self.named.name.clone());
        self.partition.map_or(stream.clone(), |index| stream.partition(Partition(index)))
    }
}

/// `orders` means `/orders`.
pub(crate) fn parse_name(text: &str) -> Result<StreamName, String> {
    let name = format!("/{}", text.strip_prefix('/').unwrap_or(text));
    if is_route(&name) {
        return Err(ROUTES_ARE_KEPT.to_owned());
    }
    StreamName::new(&name).map_err(|error| error.to_string())
}
