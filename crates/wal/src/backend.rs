//! What a WAL needs from the place that stores it.

use std::fmt::Display;
use std::path::Path;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use pico_object::BucketError;
use pico_record::{Malformed, NodeEpoch, WalPosition};
use pico_runtime::Retryable;
use tokio::time::Instant;

use crate::Frame;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum WalError {
    /// A write may have happened. Retry it with the same bytes.
    #[error("{0}")]
    Transient(String),
    /// Nothing more can be trusted to this WAL, as after a failed sync.
    #[error("{0}")]
    Fatal(String),
    #[error("{place} is corrupt: {reason}")]
    Corrupt { place: String, reason: Malformed },
    /// This WAL or the database has forgotten what it had confirmed. The text says which.
    #[error("{0}")]
    Behind(String),
    /// A successor has taken over.
    #[error("another process has taken over and sealed this node's WAL")]
    Sealed,
}

impl Retryable for WalError {
    fn is_transient(&self) -> bool {
        matches!(self, Self::Transient(_))
    }
}

impl From<BucketError> for WalError {
    fn from(error: BucketError) -> Self {
        match error {
            BucketError::Corrupt { object, reason } => Self::Corrupt { place: object, reason },
            error => Self::Transient(error.to_string()),
        }
    }
}

/// How a writer paces itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tuning {
    /// The least average time between writes. An idle WAL writes at once all the same.
    pub batch_interval: Duration,
    /// A batch this large is written without waiting for the interval.
    pub batch_max_bytes: usize,
    /// At most [`Tuning::IN_FLIGHT_LIMIT`].
    pub in_flight_max: usize,
    /// A checkpoint is due after this many batches, which bounds the time that replay takes.
    pub replay_max_batches: u64,
}

impl Tuning {
    /// Bounds how far past its seal an old writer's late batches can land.
    pub const IN_FLIGHT_LIMIT: usize = 128;
}

/// Stores the frames of every epoch's WAL. It shows as its location, without secrets.
#[async_trait]
pub trait Backend: Display + Send + Sync + 'static {
    /// Starts an epoch's WAL, with a floor of 0. Repeating it is harmless.
    async fn create(&self, epoch: NodeEpoch) -> Result<(), WalError>;

    /// Stores a frame durably, unless its number is taken or lies past a seal. After `false`, a
    /// [`get`](Self::get) tells what is there; it may be nothing, if two writes raced.
    async fn put_if_absent(&self, frame: &Frame) -> Result<bool, WalError>;

    /// The verified frame at a number. Past a seal it may be anything, the seal included.
    async fn get(&self, epoch: NodeEpoch, number: WalPosition) -> Result<Option<Frame>, WalError>;

    /// The numbers under which pieces of an epoch's WAL are stored, in order. A piece is one frame,
    /// or in a file WAL a segment of them.
    async fn pieces(&self, epoch: NodeEpoch) -> Result<Vec<WalPosition>, WalError>;

    /// A piece as it is stored, damaged or not.
    async fn piece(&self, epoch: NodeEpoch, number: WalPosition)
    -> Result<Option<Bytes>, WalError>;

    /// The numbers of the frames that are stored, in order.
    async fn numbers(&self, epoch: NodeEpoch) -> Result<Vec<WalPosition>, WalError> {
        self.pieces(epoch).await
    }

    /// Fails if the store has forgotten a batch that it confirmed to this process, and has not freed.
    /// Only a store that can fail over to an older copy needs to look.
    async fn verify(&self, _epoch: NodeEpoch) -> Result<(), WalError> {
        Ok(())
    }

    /// The highest position that the WAL was trimmed to, or `None` if it was never created here.
    async fn floor(&self, epoch: NodeEpoch) -> Result<Option<WalPosition>, WalError>;

    /// Raises the floor, and then frees the batches below it.
    async fn trim(&self, epoch: NodeEpoch, floor: WalPosition) -> Result<(), WalError>;

    /// When a trim should be repeated, for the sake of a write that may have landed after it.
    fn trim_again_at(&self, _epoch: NodeEpoch, _floor: WalPosition) -> Option<Instant> {
        None
    }

    /// Frees all batches of an epoch that ended at `end`. Its seal, if it has one, stays for ever.
    async fn discard(&self, epoch: NodeEpoch, end: WalPosition) -> Result<(), WalError>;

    /// A URI, without secrets, by which another node can find it.
    fn location(&self) -> String;

    /// Whether it is a database, which can go back in time together with the catalog.
    fn is_in_database(&self) -> bool {
        false
    }

    /// Where it is, if on this machine.
    fn folder(&self) -> Option<&Path> {
        None
    }
}
