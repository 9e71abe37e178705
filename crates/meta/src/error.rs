//! What can go wrong, sorted by what the caller should do about it.

use pico_record::Malformed;
use pico_runtime::Backoff;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum MetaError {
    /// A write may have happened. Repeat it.
    #[error("the metadata database failed: {0}")]
    Unavailable(String),
    /// The write did not happen, and no later one by this epoch will.
    #[error("this node was fenced: another process has taken over its streams")]
    Fenced,
    /// The write did not happen, because someone else changed what it was based on.
    #[error("the catalog changed meanwhile: {0}")]
    Conflict(String),
    #[error("the metadata database is corrupt: {0}")]
    Corrupt(String),
    /// The database cannot be used as it is set up.
    #[error("{0}")]
    Unusable(String),
}

impl From<Malformed> for MetaError {
    fn from(reason: Malformed) -> Self {
        Self::Corrupt(reason.to_string())
    }
}

/// Repeats `attempt` until the database gives a definite answer.
pub async fn settle<T, F>(doing: &'static str, attempt: impl Fn() -> F) -> Result<T, MetaError>
where
    F: Future<Output = Result<T, MetaError>>,
{
    let mut backoff = Backoff::new(doing);
    loop {
        match attempt().await {
            Err(error @ MetaError::Unavailable(_)) => backoff.wait(&error).await,
            settled => return settled,
        }
    }
}
