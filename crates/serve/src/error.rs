//! Where every error gets its status. The protocols only choose how to write it down.

use std::fmt::Display;

use http::header::{self, HeaderValue};
use http::{StatusCode, Uri};
use pico_auth::{Caller, Debt, Denied, Op, TokenError};
use pico_cluster::NodeInfo;
use pico_engine::{Error, Rejection};
use pico_groups::GroupError;
use pico_record::StreamName;
use pico_subscriptions::SubscriptionError;
use pico_transactions::TransactionError;
use serde_json::json;

use crate::response::{WithHeaders, empty};
use crate::{Response, json_response};

/// An error, with its status.
#[derive(Debug)]
pub struct ApiError {
    pub status: StatusCode,
    /// The Pico protocol's name for it.
    pub code: &'static str,
    pub message: String,
    pub cause: Option<Box<Error>>,
    is_logged: bool,
    retry_after_sec: Option<u32>,
}

impl ApiError {
    pub fn new(status: StatusCode, code: &'static str, message: impl Display) -> Self {
        let is_brief =
            matches!(status, StatusCode::SERVICE_UNAVAILABLE | StatusCode::GATEWAY_TIMEOUT);
        let (message, retry_after_sec) = (message.to_string(), is_brief.then_some(1));
        Self { status, code, message, cause: None, is_logged: false, retry_after_sec }
    }

    pub fn bad_request(message: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "bad_request", message)
    }

    /// As this caller may hear it. The cause of a fault names hosts and buckets.
    pub fn told_to(self, caller: &Caller) -> Self {
        if !self.status.is_server_error() || caller.may(Op::ClusterRead, None) {
            return Self { message: caller.reword(self.message), ..self };
        }
        self.log();
        let message = match self.status {
            StatusCode::SERVICE_UNAVAILABLE => {
                "this node cannot do that just now, and has done nothing; try again"
            }
            _ => {
                "the request failed in the node, whose log says why; a write may or may not have happened"
            }
        };
        Self { message: message.to_owned(), is_logged: true, ..self }
    }

    pub fn rejection(&self) -> Option<Rejection> {
        if let Error::Rejected(rejection) = self.cause.as_deref()? {
            Some(*rejection)
        } else {
            None
        }
    }

    pub fn log(&self) {
        if self.status == StatusCode::INTERNAL_SERVER_ERROR && !self.is_logged {
            tracing::error!("{}", self.message);
        }
    }

    /// The node to ask instead, if that is what is wrong.
    pub fn owner(&self) -> Option<&NodeInfo> {
        if let Error::NotOwner(owner) = self.cause.as_deref()? { Some(owner) } else { None }
    }

    /// Sends the client to the owner, if that is what is wrong.
    pub fn redirect(&self, uri: &Uri) -> Option<Response> {
        let owner = self.owner()?;
        let location =
            HeaderValue::try_from(format!("{}{}", owner.address, uri.path_and_query()?)).ok()?;
        Some(empty(StatusCode::TEMPORARY_REDIRECT).with(header::LOCATION, location))
    }

    /// Adds what any protocol says with this status.
    pub fn finish(&self, response: Response) -> Response {
        let challenge =
            (self.status == StatusCode::UNAUTHORIZED).then(|| HeaderValue::from_static("Bearer"));
        response
            .with_some(header::RETRY_AFTER, self.retry_after_sec)
            .with_some(header::WWW_AUTHENTICATE, challenge)
    }

    /// As `{"error": "<message>"}`.
    pub fn message_only(&self) -> Response {
        self.finish(json_response(self.status, &json!({ "error": self.message })))
    }
}

impl From<Error> for ApiError {
    fn from(error: Error) -> Self {
        let (status, code) = match &error {
            Error::Invalid(_)
            | Error::TooMany(_)
            | Error::NotJson { .. }
            | Error::NoKey { .. }
            | Error::PastEnd { .. } => (400, "bad_request"),
            Error::Rejected(Rejection::EpochNotAtZero) => (400, "bad_request"),
            Error::Rejected(Rejection::StaleEpoch { .. }) => (403, "fenced"),
            Error::NotFound(_) | Error::NoPartition { .. } | Error::NoNode(_) => (404, "not_found"),
            Error::Rejected(Rejection::Closed { .. }) => (409, "closed"),
            Error::Rejected(Rejection::Gap { .. }) => (409, "sequence_gap"),
            Error::Rejected(Rejection::Mismatch { .. } | Rejection::AttributesChanged) => {
                (412, "match_failed")
            }
            Error::TooLarge(_) => (413, "too_large"),
            Error::Rejected(Rejection::TooManyProducers { .. }) => (429, "capacity_exceeded"),
            Error::Rejected(_) | Error::Conflict(_) => (409, "conflict"),
            Error::Trimmed { .. } => (410, "offset_gone"),
            Error::Gone(_) => (410, "gone"),
            Error::WalFailed(_) => (500, "durability"),
            Error::Unavailable(_) | Error::NotOwner(_) | Error::Fenced => (503, "unavailable"),
            // The node is about to exit, and its next start may restore.
            Error::LostData(_) => (503, "unavailable"),
            Error::Unsettled(_) => (504, "timeout"),
            _ => (500, "internal"),
        };
        let mut message = error.to_string();
        if let Error::NotFound(name) = &error
            && let topic = &name.as_str()[1..]
            && let Some(stream) = StreamName::of_kafka_topic(topic).filter(|stream| stream != name)
        {
            message = format!("{message}; the Kafka topic {topic} is at {stream}");
        }
        let status = StatusCode::from_u16(status).expect("these are statuses");
        Self { cause: Some(Box::new(error)), ..Self::new(status, code, message) }
    }
}

impl From<GroupError> for ApiError {
    fn from(error: GroupError) -> Self {
        let (status, code) = match error {
            GroupError::Engine(Error::Unavailable(_) | Error::Fenced) | GroupError::Moved => {
                (StatusCode::SERVICE_UNAVAILABLE, "coordinator_unavailable")
            }
            GroupError::Engine(error) => return error.into(),
            GroupError::Fenced => (StatusCode::FORBIDDEN, "fenced"),
            GroupError::NotFound => (StatusCode::NOT_FOUND, "not_found"),
            GroupError::UnknownMember => (StatusCode::NOT_FOUND, "unknown_member"),
            GroupError::Rebalancing => (StatusCode::CONFLICT, "rebalance_in_progress"),
            GroupError::IllegalGeneration | GroupError::StaleEpoch => {
                (StatusCode::CONFLICT, "illegal_generation")
            }
            GroupError::InconsistentProtocol => (StatusCode::CONFLICT, "inconsistent_protocol"),
            GroupError::NotEmpty | GroupError::Superseded => (StatusCode::CONFLICT, "conflict"),
            GroupError::Full(_) | GroupError::Busy(_) => {
                (StatusCode::TOO_MANY_REQUESTS, "capacity_exceeded")
            }
            _ => (StatusCode::BAD_REQUEST, "bad_request"),
        };
        Self::new(status, code, error)
    }
}

impl From<TransactionError> for ApiError {
    fn from(error: TransactionError) -> Self {
        match error {
            TransactionError::Engine(error) => error.into(),
            TransactionError::NotFound => Self::new(StatusCode::NOT_FOUND, "not_found", error),
            error => Self::bad_request(error),
        }
    }
}

impl From<SubscriptionError> for ApiError {
    fn from(error: SubscriptionError) -> Self {
        let (status, code) = match error {
            SubscriptionError::Engine(error) => return error.into(),
            SubscriptionError::Denied(denied) => return denied.into(),
            SubscriptionError::WebhookRejected(_) => {
                (StatusCode::BAD_REQUEST, "webhook_url_rejected")
            }
            SubscriptionError::Full(_) => (StatusCode::TOO_MANY_REQUESTS, "capacity_exceeded"),
            SubscriptionError::NotFound => (StatusCode::NOT_FOUND, "not_found"),
            SubscriptionError::Differs(_) => (StatusCode::CONFLICT, "conflict"),
            SubscriptionError::NoPendingWork => (StatusCode::CONFLICT, "no_pending_work"),
            SubscriptionError::AlreadyClaimed { .. } => (StatusCode::CONFLICT, "already_claimed"),
            SubscriptionError::Fenced => (StatusCode::CONFLICT, "fenced"),
            _ => (StatusCode::BAD_REQUEST, "bad_request"),
        };
        Self::new(status, code, error)
    }
}

impl From<Denied> for ApiError {
    fn from(denied: Denied) -> Self {
        match denied {
            Denied::Unauthenticated(reason) => {
                Self::new(StatusCode::UNAUTHORIZED, "unauthenticated", reason)
            }
            Denied::Forbidden(reason) => {
                Self::new(StatusCode::FORBIDDEN, "permission_denied", reason)
            }
            Denied::Unchecked => Self::new(StatusCode::SERVICE_UNAVAILABLE, "unavailable", denied),
        }
    }
}

impl From<Debt> for ApiError {
    fn from(Debt { time, rate }: Debt) -> Self {
        let seconds = time.as_nanos().div_ceil(1_000_000_000).try_into().unwrap_or(u32::MAX);
        let message =
            format!("the token is past its {rate}, so nothing was done; try again in {seconds} s");
        let error = Self::new(StatusCode::TOO_MANY_REQUESTS, "rate_limited", message);
        Self { retry_after_sec: Some(seconds), ..error }
    }
}

impl From<TokenError> for ApiError {
    fn from(error: TokenError) -> Self {
        match error {
            TokenError::Denied(denied) => denied.into(),
            TokenError::Engine(error) => error.into(),
            error => Self::new(StatusCode::NOT_FOUND, "not_found", error),
        }
    }
}
