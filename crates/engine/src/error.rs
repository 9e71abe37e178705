//! What can go wrong. [`Error::kind`] says what to do about it, and [`Error::outcome`] whether a write may
//! have happened all the same.

use pico_cluster::NodeInfo;
use pico_meta::MetaError;
use pico_object::BucketError;
use pico_record::{
    InvalidBatch, InvalidConfig, InvalidSettings, Malformed, NodeId, Offset, Partition, StreamName,
};
use pico_runtime::Retryable;
use pico_wal::WalError;
use serde::{Deserialize, Serialize};

/// What an operator can do about a store that has lost something.
pub(crate) const WAY_OUT: &str = "Nothing was deleted. Put back the store that has it, or start one \
    node with --accept-loss to go on without it";

/// The same, if that store is the metadata database.
const WAY_BACK: &str = "Nothing was deleted. Start with --restore to make it again from the bucket, or put \
                        back the one that has it all. Failing those, start one node with --accept-loss";

/// Whether the cause of an [`Error::LostData`] is the metadata database, which is then its first words.
pub(crate) fn is_of_database(cause: &str) -> bool {
    cause.starts_with("the metadata database")
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("the stream {0} does not exist")]
    NotFound(StreamName),
    #[error("the stream {0} was deleted; its name stays taken for as long as it has forks")]
    Gone(StreamName),
    #[error("there is no partition {partition}: the stream has {count}, counted from 0")]
    NoPartition { partition: Partition, count: u32 },
    #[error("{0}")]
    Invalid(String),
    /// A record is past its limit.
    #[error("{0}")]
    TooLarge(String),
    /// An append has more records than it may. Smaller ones would do.
    #[error("{0}")]
    TooMany(String),
    #[error("record {index} is not JSON, which this stream requires: {reason}")]
    NotJson { index: u64, reason: Malformed },
    /// The stream is compacted. These are the first of the records that have no key, and there is at least one.
    #[error("record {} has no key, which a compacted stream requires", indexes[0])]
    NoKey { indexes: Vec<u64> },
    #[error(transparent)]
    InvalidBatch(#[from] InvalidBatch),
    #[error("{0}")]
    Conflict(String),
    #[error(transparent)]
    Rejected(#[from] Rejection),
    #[error("that position was trimmed; the oldest record kept is {start}")]
    Trimmed { start: Offset },
    #[error("that position is past the end, which is {next}")]
    PastEnd { next: Offset },
    /// Ask that node instead.
    #[error("node {} is the owner", .0.id)]
    NotOwner(Box<NodeInfo>),
    /// Nothing happened. Retry.
    #[error("{0}")]
    Unavailable(String),
    /// The write may yet happen. Retry it only if it is idempotent.
    #[error("the write may or may not have happened: {0}")]
    Unsettled(String),
    /// The WAL broke while it held the write, and this engine has stopped.
    #[error("the write may or may not have happened: {0}")]
    WalFailed(String),
    /// Stored bytes are wrong or missing. They are left as they are.
    #[error("{0}")]
    Corrupt(String),
    /// The stores cannot be used as they are set up.
    #[error("{0}")]
    Unusable(String),
    #[error("this node was fenced: another process has taken over its streams")]
    Fenced,
    #[error("another process has taken this node's id")]
    Replaced,
    #[error("there is no live node {0}")]
    NoNode(NodeId),
    /// A store lacks what it once confirmed, and another store or this node is witness to that. The
    /// engine has stopped or will not start, and has changed nothing.
    #[error("{cause}. {}", if is_of_database(.0) { WAY_BACK } else { WAY_OUT }, cause = .0)]
    LostData(String),
}

/// Why an append does not fit the state of its partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Rejection {
    #[error("the stream is closed")]
    Closed { next: Offset },
    #[error("the stream's end is {next}, not where the append expected it")]
    Mismatch { next: Offset },
    #[error("this producer has been replaced by one with epoch {current}")]
    StaleEpoch { current: u64 },
    #[error("a producer's new epoch begins at sequence number 0")]
    EpochNotAtZero,
    #[error("expected the producer's sequence number {expected}, not {received}")]
    Gap { expected: u64, received: u64 },
    #[error("this producer is not known here, so it may be ahead of a batch that is still to come")]
    UnknownProducer,
    #[error("the writer's sequence token is not above the last one")]
    StaleWriterSeq,
    #[error(
        "the partition has {max} active producers, which is the limit (--max-producers, or --memory)"
    )]
    TooManyProducers { max: usize },
    #[error("the batch's transaction is not open in this partition")]
    NotInTransaction,
    #[error("the stream cannot be closed until its open Kafka transaction has ended")]
    InTransaction,
    #[error("the stream's attributes have changed")]
    AttributesChanged,
}

/// What a caller can do about an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The request is wrong, or does not fit the stream. The same one would fail again.
    Request,
    /// It may succeed later, or at another node.
    Transient,
    /// A store is damaged or cannot be used, which takes an operator.
    Storage,
}

/// What became of the write that returned an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    NotApplied,
    /// Repeat it only if it is idempotent.
    Unknown,
}

impl Error {
    /// The refusal of a create whose name a deleted stream still has.
    pub(crate) fn taken_by_deleted(name: StreamName) -> Self {
        Self::Conflict(Self::Gone(name).to_string())
    }

    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::NotFound(_)
            | Self::Gone(_)
            | Self::NoPartition { .. }
            | Self::Invalid(_)
            | Self::TooLarge(_)
            | Self::TooMany(_)
            | Self::NotJson { .. }
            | Self::NoKey { .. }
            | Self::InvalidBatch(_)
            | Self::Conflict(_)
            | Self::Rejected(_)
            | Self::Trimmed { .. }
            | Self::PastEnd { .. }
            | Self::NoNode(_) => ErrorKind::Request,
            Self::NotOwner(_)
            | Self::Unavailable(_)
            | Self::Unsettled(_)
            | Self::Fenced
            | Self::Replaced => ErrorKind::Transient,
            Self::WalFailed(_) | Self::Corrupt(_) | Self::Unusable(_) | Self::LostData(_) => {
                ErrorKind::Storage
            }
        }
    }

    pub fn outcome(&self) -> Outcome {
        match self {
            Self::Unsettled(_) | Self::WalFailed(_) => Outcome::Unknown,
            _ => Outcome::NotApplied,
        }
    }

    /// Whether the epoch that meets this error has to end.
    pub(crate) fn is_fatal(&self) -> bool {
        matches!(self, Self::Fenced | Self::LostData(_))
    }

    pub(crate) fn stopping() -> Self {
        Self::Unavailable("this node is stopping".to_owned())
    }

    /// This error as it concerns a request that came too late to have any effect.
    pub(crate) fn refusal(&self) -> Self {
        Self::Unavailable(self.to_string())
    }

    /// This error, as the reason why a WAL cannot be recovered.
    pub(crate) fn with_way_out(self) -> Self {
        match self {
            Self::Corrupt(cause) => Self::Corrupt(format!("{cause}. {WAY_OUT}")),
            Self::Unusable(cause) => Self::Unusable(format!("{cause}. {WAY_OUT}")),
            error => error,
        }
    }

    /// For a write whose ticket failed.
    pub(crate) fn of_ticket(error: WalError) -> Self {
        match error {
            WalError::Sealed | WalError::Transient(_) => Self::Unsettled(error.to_string()),
            error => Self::WalFailed(error.to_string()),
        }
    }
}

impl From<InvalidSettings> for Error {
    fn from(error: InvalidSettings) -> Self {
        Self::Invalid(error.to_string())
    }
}

impl From<InvalidConfig> for Error {
    fn from(error: InvalidConfig) -> Self {
        Self::Invalid(error.to_string())
    }
}

impl From<MetaError> for Error {
    fn from(error: MetaError) -> Self {
        match error {
            MetaError::Fenced => Self::Fenced,
            MetaError::Corrupt(_) => Self::Corrupt(error.to_string()),
            MetaError::Unusable(cause) => Self::Unusable(cause),
            MetaError::Behind(cause) => Self::LostData(cause),
            MetaError::NeedsUpgrade(cause) => Self::Unavailable(cause),
            MetaError::Refused(_) => Self::Unusable(error.to_string()),
            MetaError::InDoubt(_) => Self::Unsettled(error.to_string()),
            MetaError::Unavailable(_) | MetaError::Conflict(_) => {
                Self::Unavailable(error.to_string())
            }
        }
    }
}

impl From<BucketError> for Error {
    fn from(error: BucketError) -> Self {
        match error {
            BucketError::Failed { .. } => Self::Unavailable(error.to_string()),
            _ => Self::Corrupt(error.to_string()),
        }
    }
}

impl From<WalError> for Error {
    fn from(error: WalError) -> Self {
        match error {
            WalError::Transient(cause) => Self::Unavailable(cause),
            WalError::Behind(cause) => Self::LostData(cause),
            WalError::Fatal(cause) => Self::Unusable(cause),
            WalError::Corrupt { .. } => Self::Corrupt(error.to_string()),
            WalError::Sealed => Self::Fenced,
        }
    }
}

impl Retryable for Error {
    fn is_transient(&self) -> bool {
        matches!(self, Self::Unavailable(_))
    }
}

/// The catalog's rows for a stream do not parse.
pub(crate) fn bad_rows(name: &StreamName, reason: Malformed) -> Error {
    Error::Corrupt(format!("the catalog's rows for {name} are corrupt: {reason}"))
}

/// A stored batch passed its checksum, yet does not parse.
pub(crate) fn bad_batch(name: &StreamName, reason: Malformed) -> Error {
    Error::Corrupt(format!("a record batch of {name} is corrupt: {reason}"))
}
