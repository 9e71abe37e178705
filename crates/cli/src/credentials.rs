//! `credentials.toml`, which holds a token for each profile.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;
use pico_client::Bearer;

use crate::{private_file, profiles};

fn path() -> Result<PathBuf> {
    Ok(profiles::path()?.with_file_name("credentials.toml"))
}

/// The saved tokens, by the name of their profile.
pub(crate) fn load() -> Result<BTreeMap<String, String>> {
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
