//! Where every failure gets its Kafka error code. The code decides whether a client retries, looks
//! for another broker, or stops.

use std::fmt::Display;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::produce_response::BatchIndexAndErrorMessage as Culprit;
use kafka_protocol::protocol::StrBytes;
use pico_auth::Denied;
use pico_engine::{Error, ErrorKind, Rejection};
use pico_groups::GroupError;
use pico_metrics::Outcome;
use pico_record::{InvalidBatch, InvalidConfig, Malformed};
use pico_transactions::TransactionError;

const NO_KEY: &str = "the record has no key, which a compacted stream requires";

/// A failure of part of a request, which the client is told of.
#[derive(Clone, Debug)]
pub(crate) struct Failure {
    pub(crate) code: Code,
    message: StrBytes,
    /// The records of a batch that are at fault. Each has a message, since librdkafka shows no other.
    pub(crate) culprits: Vec<Culprit>,
}

/// A reason to close a connection.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Fatal {
    /// The client is at fault, and an operator may want to know.
    #[error("{0}")]
    Refused(String),
    #[error("{0}")]
    Ended(&'static str),
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

impl From<Malformed> for Fatal {
    fn from(reason: Malformed) -> Self {
        Self::Refused(format!("a request is malformed: {reason}"))
    }
}

impl From<Denied> for Fatal {
    fn from(denied: Denied) -> Self {
        match denied {
            Denied::Unchecked => Self::Ended("this node cannot check its token"),
            denied => Self::Refused(denied.to_string()),
        }
    }
}

pub(crate) fn text(text: impl Display) -> StrBytes {
    StrBytes::from_string(text.to_string())
}

/// A response's error code and message.
pub(crate) fn status<T>(outcome: &Result<T, Failure>) -> (i16, Option<StrBytes>) {
    outcome
        .as_ref()
        .map_or_else(|failure| (failure.code.code(), Some(failure.message.clone())), |_| (0, None))
}

pub(crate) fn code<T>(outcome: &Result<T, Failure>) -> i16 {
    status(outcome).0
}

impl Failure {
    pub(crate) fn new(code: Code, message: impl Display) -> Self {
        // A message may quote a name of any length, and a Kafka string holds 32 KiB.
        let mut message = message.to_string();
        message.truncate(message.floor_char_boundary(2000));
        Self { code, message: message.into(), culprits: Vec::new() }
    }

    pub(crate) fn outcome(&self) -> Outcome {
        if is_the_nodes(self.code) { Outcome::ServerError } else { Outcome::ClientError }
    }

    /// For a client that is too old to know PRODUCER_FENCED, if `is_old`.
    pub(crate) fn for_old_producer(self, is_old: bool) -> Self {
        match self.code {
            Code::ProducerFenced if is_old => Self { code: Code::InvalidProducerEpoch, ..self },
            _ => self,
        }
    }

    /// For a produce whose transaction could not be looked up. Every client retries NOT_ENOUGH_REPLICAS.
    pub(crate) fn at_partition(self) -> Self {
        match self.code.is_retriable() || self.code == Code::ConcurrentTransactions {
            true => Self { code: Code::NotEnoughReplicas, ..self },
            false => self.for_old_producer(true),
        }
    }

    /// For a request to a coordinator, where "not the leader" would make no sense.
    pub(crate) fn at_coordinator(self) -> Self {
        if self.code == Code::NotLeaderOrFollower { GroupError::Moved.into() } else { self }
    }

    /// For a request that any broker may answer, where "not the leader" would make no sense.
    pub(crate) fn at_any_broker(self) -> Self {
        match self.code {
            Code::NotLeaderOrFollower => Self { code: Code::RequestTimedOut, ..self },
            _ => self,
        }
    }
}

fn is_the_nodes(code: Code) -> bool {
    matches!(
        code,
        Code::NotLeaderOrFollower
            | Code::RequestTimedOut
            | Code::KafkaStorageError
            | Code::UnknownServerError
    )
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let code = match &error {
            Error::NotFound(_) | Error::Gone(_) | Error::NoPartition { .. } => {
                Code::UnknownTopicOrPartition
            }
            Error::Invalid(_) => Code::InvalidRequest,
            Error::InvalidBatch(InvalidBatch::Checksum | InvalidBatch::Malformed(_)) => {
                Code::CorruptMessage
            }
            Error::InvalidBatch(InvalidBatch::OldFormat(_)) => Code::UnsupportedForMessageFormat,
            Error::InvalidBatch(InvalidBatch::Codec(_)) => Code::UnsupportedCompressionType,
            Error::InvalidBatch(InvalidBatch::Inflates)
            | Error::TooLarge(_)
            | Error::TooMany(_) => Code::MessageTooLarge,
            Error::InvalidBatch(_) | Error::NotJson { .. } | Error::NoKey { .. } => {
                Code::InvalidRecord
            }
            Error::Conflict(_) | Error::Rejected(Rejection::Closed { .. }) => Code::PolicyViolation,
            Error::Rejected(Rejection::StaleEpoch { .. }) => Code::InvalidProducerEpoch,
            // Every client retries this one, and leaves its sequence numbers as they are.
            Error::Rejected(
                Rejection::UnknownProducer
                | Rejection::TooManyProducers { .. }
                | Rejection::NotInTransaction,
            ) => Code::NotEnoughReplicas,
            Error::Rejected(_) => Code::OutOfOrderSequenceNumber,
            Error::Trimmed { .. } | Error::PastEnd { .. } => Code::OffsetOutOfRange,
            Error::NotOwner(_) | Error::Unavailable(_) | Error::Fenced | Error::LostData(_) => {
                Code::NotLeaderOrFollower
            }
            Error::Unsettled(_) => Code::RequestTimedOut,
            Error::WalFailed(_) => Code::KafkaStorageError,
            _ => {
                tracing::error!("{error}");
                Code::UnknownServerError
            }
        };
        // Its cause would name hosts and buckets, and is in the node's log.
        if is_the_nodes(code) {
            Self::new(code, "this node cannot do that just now")
        } else {
            let (indexes, fault) = match &error {
                Error::NoKey { indexes } => (&indexes[..], NO_KEY.into()),
                Error::NotJson { index, .. } => (&[*index][..], error.to_string().into()),
                _ => (&[][..], StrBytes::new()),
            };
            let culprit = Culprit::default().with_batch_index_error_message(Some(fault));
            let at = |&index| culprit.clone().with_batch_index(index as i32);
            let culprits = indexes.iter().map(at).collect();
            Self { culprits, ..Self::new(code, error) }
        }
    }
}

impl From<InvalidConfig> for Failure {
    fn from(reason: InvalidConfig) -> Self {
        Self::new(Code::InvalidConfig, reason)
    }
}

impl From<GroupError> for Failure {
    fn from(error: GroupError) -> Self {
        let code = match &error {
            GroupError::InvalidId => Code::InvalidGroupId,
            GroupError::InvalidSessionTimeout => Code::InvalidSessionTimeout,
            GroupError::NotFound => Code::GroupIdNotFound,
            GroupError::NotEmpty => Code::NonEmptyGroup,
            GroupError::UnknownMember => Code::UnknownMemberId,
            GroupError::Fenced => Code::FencedInstanceId,
            GroupError::IllegalGeneration => Code::IllegalGeneration,
            GroupError::Rebalancing | GroupError::Superseded => Code::RebalanceInProgress,
            GroupError::InconsistentProtocol => Code::InconsistentGroupProtocol,
            GroupError::FencedEpoch => Code::FencedMemberEpoch,
            GroupError::StaleEpoch => Code::StaleMemberEpoch,
            GroupError::InstanceInUse => Code::UnreleasedInstanceId,
            GroupError::Full(_) => Code::GroupMaxSizeReached,
            GroupError::Busy(_) => Code::CoordinatorLoadInProgress,
            // Every client answers this one by finding the coordinator again, and retrying. In Kafka
            // it does not promise that nothing was stored.
            GroupError::Moved => Code::NotCoordinator,
            GroupError::Engine(error) if error.kind() == ErrorKind::Transient => {
                Code::NotCoordinator
            }
            GroupError::Engine(error) => return error.clone().into(),
            _ => Code::InvalidRequest,
        };
        Self::new(code, if code == Code::NotCoordinator { GroupError::Moved } else { error })
    }
}

impl From<TransactionError> for Failure {
    fn from(error: TransactionError) -> Self {
        let code = match &error {
            TransactionError::InvalidTimeout { .. } => Code::InvalidTransactionTimeout,
            TransactionError::NotFound => Code::TransactionalIdNotFound,
            TransactionError::UnknownProducer => Code::InvalidProducerIdMapping,
            TransactionError::Fenced => Code::ProducerFenced,
            TransactionError::OutOfTurn(_) => Code::InvalidTxnState,
            TransactionError::Ending => Code::ConcurrentTransactions,
            // Every client retries this one, and none takes it to promise that nothing was stored.
            TransactionError::Engine(cause)
                if cause.kind() == ErrorKind::Transient
                    || matches!(cause, Error::WalFailed(_) | Error::LostData(_)) =>
            {
                tracing::debug!("a request for a transaction failed: {cause}");
                return Self::new(
                    Code::CoordinatorNotAvailable,
                    "this node cannot do that just now",
                );
            }
            TransactionError::Engine(error) => return error.clone().into(),
            _ => Code::InvalidRequest,
        };
        Self::new(code, error)
    }
}

impl Fatal {
    pub(crate) fn no_room_to_answer(_: pico_runtime::Busy) -> Self {
        pico_metrics::METRICS.evicted_connections.inc();
        Self::Ended("there was no room for its response")
    }
}
