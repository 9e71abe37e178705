//! `pico config`: sets, shows and deletes connection profiles.

use anyhow::{Context, Result, ensure};

use crate::credentials;
use crate::globals::Globals;
use crate::output::say;
use crate::profiles::{self, File, Profile};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Save the connection flags given into a profile; the first becomes the default
    Set {
        name: String,
        /// Turn HTTP/2 off again
        #[arg(long)]
        no_http2: bool,
    },
    /// Print a profile, or the one in use
    Get { name: Option<String> },
    /// List the profiles
    Ls,
    /// Choose the default profile
    Use { name: String },
    /// Delete a profile
    Rm { name: String },
    /// Print the file's path
    Path,
}

pub(crate) fn run(globals: &Globals, command: Command) -> Result<()> {
    match command {
        Command::Path => say!("{}", profiles::path()?.display())?,
        Command::Ls => {
            let file = File::load()?;
            for (name, profile) in &file.profiles {
                let mark =
                    if file.default_profile.as_ref() == Some(name) { " (default)" } else { "" };
                say!("{name}{mark}\t{}", profile.summary())?;
            }
        }
        Command::Get { name } => {
            let file = File::load()?;
            let name = name.as_ref().or(globals.profile.as_ref()).or(file.default_profile.as_ref());
            let name = name.context("there is no default profile; `pico config set` makes one")?;
            say!("{name}\t{}", file.profile(name)?.summary())?;
        }
        Command::Set { name, no_http2 } => {
            let http2 = if no_http2 { Some(false) } else { globals.http2 };
            let given = Profile {
                endpoint: globals.endpoint.clone(),
                protocol: globals.http_protocol()?.map(|protocol| protocol.to_string()),
                http2,
                ca_certificate: globals
                    .ca_certificate
                    .as_ref()
                    .map(std::path::absolute)
                    .transpose()?,
            };
            ensure!(
                given != Profile::default(),
                "nothing to set; give --endpoint, --protocol, --http2 or --ca-certificate (`pico auth login` saves a token)"
            );
            given.endpoint.as_deref().map(pico_client::Client::new).transpose()?;
            let mut file = File::load()?;
            let profile = file.profiles.entry(name.clone()).or_default();
            profile.endpoint = given.endpoint.or(profile.endpoint.take());
            profile.protocol = given.protocol.or(profile.protocol.take());
            profile.http2 = given.http2.or(profile.http2);
            profile.ca_certificate = given.ca_certificate.or(profile.ca_certificate.take());
            file.default_profile.get_or_insert(name);
            file.save()?;
        }
        Command::Use { name } => {
            let file = File::load()?;
            file.profile(&name)?;
            File { default_profile: Some(name), ..file }.save()?;
        }
        Command::Rm { name } => {
            let mut file = File::load()?;
            file.profile(&name)?;
            file.profiles.remove(&name);
            file.default_profile.take_if(|default| *default == name);
            credentials::store(&name, None)?;
            file.save()?;
        }
    }
    Ok(())
}
