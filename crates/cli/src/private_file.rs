//! TOML files that only their owner can read.

use std::io::{ErrorKind, Write};
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// A missing file is an empty one. An error gives the line's number, since its text may be secret.
pub(crate) fn load<T: DeserializeOwned + Default>(path: &Path) -> Result<T> {
    let parse = |text: String| {
        toml::from_str(&text).map_err(|error| {
            let before = &text.as_bytes()[..error.span().map_or(0, |span| span.start)];
            anyhow!("line {}: {}", before.split(|&byte| byte == b'\n').count(), error.message())
        })
    };
    let parsed = match std::fs::read_to_string(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(T::default()),
        text => text.map_err(anyhow::Error::new).and_then(parse),
    };
    parsed.with_context(|| format!("cannot read {}", path.display()))
}

/// Replaces the file in one step. A temporary file is made with mode 0600.
pub(crate) fn save(path: &Path, contents: &impl Serialize) -> Result<()> {
    let path = std::path::absolute(path)?;
    let path = path.canonicalize().unwrap_or(path);
    let write = || -> Result<()> {
        let folder = path.parent().context("it is not a file")?;
        std::fs::create_dir_all(folder)?;
        let mut staged = tempfile::NamedTempFile::new_in(folder)?;
        staged.write_all(toml::to_string(contents)?.as_bytes())?;
        staged.as_file().sync_all()?;
        Ok(staged.persist(&path).map(drop)?)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
