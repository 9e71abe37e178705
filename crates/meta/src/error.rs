//! What can go wrong, sorted by what the caller should do about it.

use pico_record::Malformed;
use pico_runtime::Retryable;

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
    /// Nothing was committed: it is too large for one step, and older nodes cannot do it in several.
    #[error("{0}")]
    NeedsUpgrade(String),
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

impl Retryable for MetaError {
    fn is_transient(&self) -> bool {
        matches!(self, Self::Unavailable(_) | Self::InDoubt(_))
    }

    /// A later failure does not tell what became of a commit that was in doubt.
    fn after(self, earlier: &Self) -> Self {
        match (self, earlier) {
            (
                Self::Unavailable(cause) | Self::Refused(cause) | Self::NeedsUpgrade(cause),
                Self::InDoubt(_),
            ) => Self::InDoubt(cause),
            (error, _) => error,
        }
    }
}
