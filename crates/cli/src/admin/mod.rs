//! `pico admin`: an operator's commands, against a node's admin listener.

mod api;
mod backup;
mod check;
mod cluster;
mod groups;
mod stores;
mod subscriptions;
mod tokens;
mod transactions;
mod usage;

use anyhow::{Result, anyhow};

use self::api::Api;
pub(crate) use self::backup::{BackupArgs, backup};
pub(crate) use self::groups::{GroupArgs, groups};
pub(crate) use self::subscriptions::{SubscriptionArgs, subscriptions};
pub(crate) use self::transactions::{TransactionArgs, transactions};
pub(crate) use self::usage::{UsageArgs, usage};
use crate::globals::Globals;
use crate::serve;

#[derive(clap::Args)]
struct Connection {
    /// The URL of a node's admin listener; without it, PICO_ADMIN_LISTEN says where that is [default: http://127.0.0.1:9090]
    #[arg(
        long,
        global = true,
        value_name = "URL",
        env = "PICO_ADMIN_ENDPOINT",
        hide_env_values = true
    )]
    admin_endpoint: Option<String>,
    /// Print the API's reply as it is
    #[arg(long, global = true)]
    json: bool,
}

impl Connection {
    fn api(&self, globals: &Globals) -> Result<Api> {
        let given = self.admin_endpoint.clone().filter(|text| !text.trim().is_empty());
        Api::new(globals, &given.map_or_else(local_endpoint, Ok)?, self.json)
    }
}

/// Where a `pico serve` with this environment has its admin listener, as in a container's health check.
fn local_endpoint() -> Result<String> {
    let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    let listen = variable("PICO_ADMIN_LISTEN").unwrap_or_else(|| "127.0.0.1:9090".to_owned());
    let address =
        serve::address(&listen).map_err(|reason| anyhow!("PICO_ADMIN_LISTEN: {reason}"))?;
    let scheme = if variable("PICO_TLS_CERTIFICATE").is_some() { "https" } else { "http" };
    Ok(match (address.ip().is_unspecified(), address.is_ipv4()) {
        (true, true) => format!("{scheme}://127.0.0.1:{}", address.port()),
        (true, false) => format!("{scheme}://[::1]:{}", address.port()),
        (false, _) => format!("{scheme}://{}", listen.trim()),
    })
}

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    connection: Connection,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    #[command(flatten)]
    Cluster(cluster::Command),
    /// Issue, list and revoke tokens
    #[command(subcommand)]
    Tokens(tokens::Command),
    /// Compare the catalog with the bucket; it changes nothing, and fails if it finds anything
    Check {
        /// Also read every object, and verify its checksums
        #[arg(long)]
        deep: bool,
    },
}

pub(crate) async fn run(globals: &Globals, args: Args) -> Result<()> {
    let api = || args.connection.api(globals);
    match args.command {
        Command::Cluster(command) => cluster::run(&api()?, command).await,
        Command::Check { deep } => check::run(&api()?, deep).await,
        Command::Tokens(command) => tokens::run(api, command).await,
    }
}
