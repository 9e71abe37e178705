//! `pico config`: named connection settings, in a file that only its owner can read.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::args::Globals;
use crate::output::say;
use crate::{credentials, private_file};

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

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct File {
    default_profile: Option<String>,
    profiles: BTreeMap<String, Profile>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Profile {
    pub(crate) endpoint: Option<String>,
    pub(crate) protocol: Option<String>,
    pub(crate) http2: Option<bool>,
    pub(crate) ca_certificate: Option<PathBuf>,
}

pub(crate) fn path() -> Result<PathBuf> {
    let chosen = std::env::var_os("PICO_CONFIG").filter(|path| !path.is_empty()).map(PathBuf::from);
    let usual = || Some(dirs::config_dir()?.join("pico").join("config.toml"));
    chosen
        .or_else(usual)
        .context("there is no configuration folder here; set PICO_CONFIG to a file")
}

impl File {
    fn load() -> Result<Self> {
        path().map_or(Ok(Self::default()), |path| private_file::load(&path))
    }

    fn save(&self) -> Result<()> {
        private_file::save(&path()?, self)
    }

    fn profile(&self, name: &str) -> Result<&Profile> {
        self.profiles
            .get(name)
            .with_context(|| format!("there is no profile {name:?}; `pico config ls` lists them"))
    }
}

impl Profile {
    fn summary(&self) -> String {
        let http2 = self.http2.filter(|&on| on).map(|_| "http2".to_owned());
        let authorities = self.ca_certificate.as_ref().map(|path| path.display().to_string());
        [self.endpoint.clone(), self.protocol.clone(), http2, authorities]
            .into_iter()
            .flatten()
            .collect::<Vec<_>>()
            .join(" ")
    }
}

/// The profile of this name, or the default one, or an empty one.
pub(crate) fn selected(name: Option<&str>) -> Result<Profile> {
    let file = File::load()?;
    name.or(file.default_profile.as_deref())
        .map_or(Ok(Profile::default()), |name| file.profile(name).cloned())
}

/// The name under which the token of [`selected`] is stored.
pub(crate) fn selected_name(name: Option<&str>) -> Result<String> {
    let file = File::load()?;
    let name = name.or(file.default_profile.as_deref());
    name.map_or(Ok("default".to_owned()), |name| file.profile(name).map(|_| name.to_owned()))
}

pub(crate) fn run(globals: &Globals, command: Command) -> Result<()> {
    match command {
        Command::Path => say!("{}", path()?.display())?,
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
