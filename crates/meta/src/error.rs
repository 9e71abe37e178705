//! What can go wrong, sorted by what the caller should do about it.

use pico_record::Malformed;
use pico_runtime::Backoff;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum MetaError {
    /// Nothing was committed, and another attempt may succeed.
    #[error("the metadata database failed: {0}")]
    Unavailable(String),
    /// A commit got no answer, and so may have happened. Every write is safe to repeat.
    #[error("the metadata database did not confirm a commit: {0}")]
    InDoubt(String),
    /// Nothing was committed, and the same statement would be refused again.
    #[error("the metadata database refused a statement: {0}")]
    Refused(String),
    /// The write did not happen, and no later one by this epoch will.
    #[error("this node was fenced: another process has taken over its streams")]
    Fenced,
    /// The write did not happen, because someone else changed what it was based on.
    #[error("the catalog changed meanwhile: {0}")]
    Conflict(String),
    /// The database has forgotten commits that it had confirmed. Nothing more is read or written.
    #[error("{0}")]
    Behind(String),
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

/// Repeats `attempt` for as long as it may yet succeed. It fails with [`MetaError::InDoubt`] only if
/// a refusal keeps it from finding out what became of an earlier attempt.
pub async fn settle<T, F>(doing: &'static str, attempt: impl Fn() -> F) -> Result<T, MetaError>
where
    F: Future<Output = Result<T, MetaError>>,
{
    let (mut backoff, mut is_in_doubt) = (Backoff::new(doing), false);
    loop {
        match attempt().await {
            Err(error @ (MetaError::Unavailable(_) | MetaError::InDoubt(_))) => {
                is_in_doubt |= matches!(error, MetaError::InDoubt(_));
                backoff.wait(&error).await;
            }
            Err(MetaError::Refused(cause)) if is_in_doubt => return Err(MetaError::InDoubt(cause)),
            settled => return settled,
        }
    }
}
