//! Profiles: named connection settings, in a file that only its owner can read.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::private_file;

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct File {
    pub(crate) default_profile: Option<String>,
    pub(crate) profiles: BTreeMap<String, Profile>,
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
    pub(crate) fn load() -> Result<Self> {
        path().map_or(Ok(Self::default()), |path| private_file::load(&path))
    }

    pub(crate) fn save(&self) -> Result<()> {
        private_file::save(&path()?, self)
    }

    pub(crate) fn profile(&self, name: &str) -> Result<&Profile> {
        self.profiles
            .get(name)
            .with_context(|| format!("there is no profile {name:?}; `pico config ls` lists them"))
    }
}

impl Profile {
    pub(crate) fn summary(&self) -> String {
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
