//! `pico config`: named connection settings, in a file that only its owner can read.

use std::collections::BTreeMap;
use std::io::{ErrorKind, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::args::Globals;
use crate::output::say;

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
}

fn path() -> Result<PathBuf> {
    let chosen = std::env::var_os("PICO_CONFIG").filter(|path| !path.is_empty()).map(PathBuf::from);
    let usual = || Some(dirs::config_dir()?.join("pico").join("config.toml"));
    chosen
        .or_else(usual)
        .context("there is no configuration folder here; set PICO_CONFIG to a file")
}

impl File {
    fn load() -> Result<Self> {
        let Ok(path) = path() else { return Ok(Self::default()) };
        let parsed = match std::fs::read_to_string(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Self::default()),
            text => text.map_err(anyhow::Error::new).and_then(|text| Ok(toml::from_str(&text)?)),
        };
        parsed.with_context(|| format!("cannot read {}", path.display()))
    }

    /// Replaces the file in one step. A temporary file is made with mode 0600.
    fn save(&self) -> Result<()> {
        let path = std::path::absolute(path()?)?;
        let path = path.canonicalize().unwrap_or(path);
        let write = || -> Result<()> {
            let folder = path.parent().context("it is not a file")?;
            std::fs::create_dir_all(folder)?;
            let mut staged = tempfile::NamedTempFile::new_in(folder)?;
            staged.write_all(toml::to_string(self)?.as_bytes())?;
            staged.as_file().sync_all()?;
            Ok(staged.persist(&path).map(drop)?)
        };
        write().with_context(|| format!("cannot write {}", path.display()))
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
        [self.endpoint.clone(), self.protocol.clone(), http2]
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
            };
            ensure!(
                given != Profile::default(),
                "nothing to set; give --endpoint, --protocol or --http2"
            );
            given.endpoint.as_deref().map(pico_client::Client::new).transpose()?;
            let mut file = File::load()?;
            let profile = file.profiles.entry(name.clone()).or_default();
            profile.endpoint = given.endpoint.or(profile.endpoint.take());
            profile.protocol = given.protocol.or(profile.protocol.take());
            profile.http2 = given.http2.or(profile.http2);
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
            file.save()?;
        }
    }
    Ok(())
}
