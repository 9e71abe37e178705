//! `pico auth`: keeping a token, seeing whether it works, and signing narrower ones.

use std::io::{BufRead, IsTerminal, Read, stdin};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use pico_client::{Bearer, Claims, Error, Matcher, Op, StreamName};
use pico_runtime::Clock;

use crate::globals::Globals;
use crate::output::{notice, printable, say};
use crate::target::parse_name;
use crate::{credentials, profiles};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Save a token for the profile, from --token or stdin
    Login,
    /// Forget the profile's token
    Logout,
    /// Ask a node whether it takes the token
    Status,
    /// Derive a short-lived token for one stream or prefix; it needs no node
    #[command(group(clap::ArgGroup::new("streams").required(true)))]
    Sign {
        /// The stream, such as /chats/jo
        #[arg(value_name = "STREAM", value_parser = parse_name, group = "streams")]
        name: Option<StreamName>,
        /// Every stream whose name begins so
        #[arg(long, group = "streams")]
        prefix: Option<String>,
        /// read, head, list, create, append, trim, close or delete
        #[arg(long, value_delimiter = ',', default_value = "read")]
        op: Vec<Op>,
        /// At most 24h
        #[arg(long, value_name = "TIME", default_value = "15m", value_parser = lifetime)]
        expires_in: Duration,
    },
}

pub(crate) fn lifetime(text: &str) -> Result<Duration, &'static str> {
    let text = text.trim().to_lowercase();
    let units = [("s", 1), ("m", 60), ("h", 3600), ("d", 86_400)];
    let read = |(unit, seconds): (&str, u64)| {
        Some(u64::from(text.strip_suffix(unit)?.trim().parse::<u32>().ok()?) * seconds)
    };
    let seconds = units.into_iter().find_map(read).filter(|&seconds| seconds > 0);
    seconds
        .map(Duration::from_secs)
        .ok_or("expected a number and a unit, such as 90s, 30m, 12h or 30d")
}

pub(crate) async fn run(globals: &Globals, command: Command) -> Result<()> {
    let profile = profiles::selected_name(globals.profile.as_deref())?;
    match command {
        Command::Login => {
            let token: Bearer = globals.token.clone().map_or_else(read_token, Ok)?.parse()?;
            credentials::store(&profile, Some(&token))?;
            notice!("saved token={} profile={profile}", printable(token.id()));
        }
        Command::Logout => {
            notice!("removed={} profile={profile}", credentials::store(&profile, None)?)
        }
        Command::Status => status(globals, &profile).await?,
        Command::Sign { name, prefix, op, expires_in } => {
            let token = globals
                .token()?
                .context("signing needs a token; give --token, or run `pico auth login`")?;
            let Bearer::Token(token) = token else { bail!("a signed token cannot sign another") };
            ensure!(expires_in <= Claims::LIFETIME_MAX, "a signed token lasts 24h at most");
            let exact = name.map(|name| Matcher::Exact(name.into()));
            let streams = exact.unwrap_or(Matcher::Prefix(prefix.unwrap_or_default()));
            say!(
                "{}",
                token
                    .sign(&Claims::new(streams, op, Clock::default().now() + expires_in)?)
                    .reveal()
            )?;
        }
    }
    Ok(())
}

/// The first line that is not blank.
fn read_token() -> Result<String> {
    if stdin().is_terminal() {
        notice!("Paste the token, and press Enter:");
    }
    let is_filled = |line: &std::io::Result<String>| {
        !line.as_ref().is_ok_and(|line| line.trim_start_matches('\u{feff}').trim().is_empty())
    };
    let line = stdin().lock().take(64 << 10).lines().find(is_filled);
    line.context("there is no token on stdin")?.context("cannot read the token from stdin")
}

async fn status(globals: &Globals, profile: &str) -> Result<()> {
    let endpoint = globals.endpoint()?;
    let Some(token) = globals.token()? else {
        say!("profile={profile} token=none endpoint={endpoint}")?;
        bail!("there is no token; `pico auth login` saves one");
    };
    // A node checks the token first, so any answer but 401 means that it accepted the token.
    let rejection =
        match globals.client()?.stream("/_".parse()?).read(pico_client::Position::End).await {
            Err(Error::Refused(refusal)) => Some(refusal).filter(|refusal| refusal.status == 401),
            other => other.map(|_| None)?,
        };
    let status = if rejection.is_some() { "rejected" } else { "authenticated" };
    say!("profile={profile} token={} endpoint={endpoint} status={status}", printable(token.id()))?;
    rejection.map_or(Ok(()), |refusal| Err(Error::Refused(refusal).into()))
}
