//! Where a command gets its token: a flag, a variable, or `credentials.toml`, which has one for
//! each profile.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result};
use pico_client::Bearer;

use crate::args::Globals;
use crate::{private_file, profiles};

fn path() -> Result<PathBuf> {
    Ok(profiles::path()?.with_file_name("credentials.toml"))
}

fn load() -> Result<BTreeMap<String, String>> {
    path().map_or(Ok(BTreeMap::new()), |path| private_file::load(&path))
}

/// Sets or removes a profile's token, and returns whether it had one.
pub(crate) fn store(profile: &str, token: Option<&Bearer>) -> Result<bool> {
    let mut tokens = load()?;
    let had_one = tokens.remove(profile).is_some();
    tokens.extend(token.map(|token| (profile.to_owned(), token.reveal())));
    if had_one || token.is_some() {
        private_file::save(&path()?, &tokens)?;
    }
    Ok(had_one)
}

impl Globals {
    pub(crate) fn token(&self) -> Result<Option<Bearer>> {
        self.token_from(&["PICO_TOKEN"])
    }

    pub(crate) fn admin_token(&self) -> Result<Option<Bearer>> {
        self.token_from(&["PICO_ADMIN_TOKEN", "PICO_TOKEN"])
    }

    fn token_from(&self, variables: &[&'static str]) -> Result<Option<Bearer>> {
        let variables = variables.iter().map(|&name| (name, std::env::var(name).ok()));
        let mut given = [("--token", self.token.clone())].into_iter().chain(variables);
        let is_set = |text: &String| !text.trim().is_empty();
        let (source, text) = match given.find(|(_, text)| text.as_ref().is_some_and(is_set)) {
            Some(given) => given,
            None => (
                "credentials.toml",
                load()?.remove(&profiles::selected_name(self.profile.as_deref())?),
            ),
        };
        text.map(|text| text.parse()).transpose().context(source)
    }
}
