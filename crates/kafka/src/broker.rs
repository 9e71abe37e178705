//! What the Kafka listener's connections share, and what one request has to work with.

use std::net::IpAddr;
use std::sync::OnceLock;
use std::time::Duration;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::protocol::Encodable;
use pico_auth::{Authority, Caller, Kind, Op};
use pico_engine::Engine;
use pico_groups::{GroupId, Groups};
use pico_metrics::{METRICS, Operation, Outcome, Protocol};
use pico_net::{Accounts, Buffers};
use pico_record::{Settings, StreamId, StreamName};
use pico_runtime::Memory;
use pico_transactions::{TransactionalId, Transactions};
use quick_cache::sync::Cache;
use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::error::{Failure, Fatal};
use crate::patterns::Patterns;
use crate::throttle::Toll;

const RECOVERY_WAIT: Duration = Duration::from_secs(10);
const NAMES_CACHED: usize = 50_000;

/// Start from `Options::default()` and set what differs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    pub request_max_bytes: usize,
    /// How long a request may take to arrive once it has begun, and a client to log in.
    pub request_timeout: Duration,
    /// How many topics a client that asks for all of them is told of.
    pub listed_topics_max: usize,
    /// Of a topic whose creator does not say.
    pub default_partitions: u32,
    /// Whether a Metadata request may create the topics that it names.
    pub auto_creates_topics: bool,
    /// For members with `group.protocol=consumer`. Those of other groups bring their own.
    pub session_timeout: Duration,
    /// A group that has had no members and no commits for this long is removed, with its offsets.
    pub offsets_retention: Option<Duration>,
    pub transactions: pico_transactions::Options,
    /// The node's, from which the bounds on its caches follow.
    pub memory: Memory,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            request_max_bytes: 32 << 20,
            request_timeout: Duration::from_secs(75),
            listed_topics_max: 10_000,
            default_partitions: 1,
            auto_creates_topics: true,
            session_timeout: Duration::from_secs(45),
            offsets_retention: None,
            transactions: Default::default(),
            memory: Memory::DEFAULT,
        }
    }
}

/// This node, as a Kafka broker.
pub struct Broker {
    /// `None` while the node is recovering.
    slot: watch::Receiver<Option<Engine>>,
    pub(crate) groups: Groups,
    pub(crate) transactions: Transactions,
    pub(crate) authority: Authority,
    pub(crate) buffers: Buffers,
    pub(crate) options: Options,
    /// An id never changes its name, so this never goes stale.
    pub(crate) names: Cache<StreamId, StreamName>,
    pub(crate) patterns: Patterns,
    /// Whether it gives out the nodes' external addresses.
    pub(crate) is_external: bool,
}

impl Broker {
    pub fn new(
        engine: watch::Receiver<Option<Engine>>,
        groups: Groups,
        transactions: Transactions,
        authority: Authority,
        buffers: Buffers,
        options: Options,
    ) -> Self {
        let (names, patterns) =
            (Cache::new(options.memory.scale(NAMES_CACHED)), Patterns::new(options.memory));
        Self {
            slot: engine,
            groups,
            transactions,
            authority,
            buffers,
            options,
            names,
            patterns,
            is_external: false,
        }
    }

    /// The same broker, for the clients of the external listener.
    pub fn external(self) -> Self {
        Self { is_external: true, ..self }
    }

    /// A node that is recovering keeps its clients waiting for a while.
    pub(crate) async fn engine(&self) -> Result<Engine, Fatal> {
        let mut engine = self.slot.borrow().clone();
        if engine.is_none() {
            let mut slot = self.slot.clone();
            let started = tokio::time::timeout(RECOVERY_WAIT, slot.wait_for(Option::is_some)).await;
            engine = started.ok().and_then(|started| started.ok()?.clone());
        }
        engine.ok_or(Fatal::Ended("this node is starting"))
    }
}

/// One request's surroundings.
pub(crate) struct Call<'a> {
    pub(crate) broker: &'a Broker,
    pub(crate) engine: Engine,
    pub(crate) caller: &'a Caller,
    /// On each topic, group and transactional id that the request names.
    pub(crate) needs: &'static [Op],
    pub(crate) version: i16,
    pub(crate) correlation_id: i32,
    pub(crate) client_id: kafka_protocol::protocol::StrBytes,
    pub(crate) client_host: IpAddr,
    /// Cancelled when the client has gone or the node is stopping, which ends any wait.
    pub(crate) closing: &'a CancellationToken,
    pub(crate) accounts: &'a Accounts,
    /// `None` unless the caller's token has rates.
    pub(crate) toll: Option<Toll<'a>>,
    pub(crate) began: Instant,
    /// Set if any part of it has failed.
    pub(crate) outcome: OnceLock<Outcome>,
}

impl Call<'_> {
    /// What a new topic has unless its creator says otherwise.
    pub(crate) fn default_settings(&self) -> Settings {
        let mut settings = Settings::default();
        settings.partitions = self.broker.options.default_partitions;
        settings
    }

    /// Whether the token is so far past its rates that this request must move no records.
    pub(crate) fn is_overdrawn(&self) -> bool {
        self.toll.is_some_and(|toll| toll.is_overdrawn)
    }

    /// Charges the token's rates for `response`, and returns the `throttle_time_ms` that now begins.
    pub(crate) fn throttle(&self, response: &impl Encodable, version: i16) -> i32 {
        self.toll.map_or(0, |toll| toll.end(response.compute_size(version).unwrap_or(0)))
    }

    /// Notes the worst of the failures among a request's parts.
    pub(crate) fn note<T>(&self, parts: &[Result<T, Failure>]) {
        if let Some(worst) =
            parts.iter().filter_map(|part| part.as_ref().err()).map(Failure::outcome).max()
        {
            let _ = self.outcome.set(worst);
        }
    }

    pub(crate) fn count(&self, operation: Operation) {
        METRICS.requests.count(
            Protocol::Kafka,
            operation,
            self.began,
            self.outcome.get().copied().unwrap_or_default(),
        );
    }

    /// A request whose row in the table needs nothing of this kind may name nothing of it.
    pub(crate) fn check(&self, kind: Kind, name: &str) -> Result<(), Failure> {
        let op = self.needs.iter().find(|op| op.kind() == kind);
        self.check_for(
            *op.ok_or(Failure::new(Code::ClusterAuthorizationFailed, "not with this request"))?,
            name,
        )
    }

    pub(crate) fn check_for(&self, op: Op, name: &str) -> Result<(), Failure> {
        let code = match op.kind() {
            Kind::Group => Code::GroupAuthorizationFailed,
            Kind::Transaction => Code::TransactionalIdAuthorizationFailed,
            _ => Code::TopicAuthorizationFailed,
        };
        self.caller.check(op, Some(name)).map_err(|denied| Failure::new(code, denied))
    }

    /// A group that the request names, if the caller may.
    pub(crate) fn group(&self, id: &str) -> Result<GroupId, Failure> {
        self.check(Kind::Group, id)?;
        Ok(GroupId::new(id)?)
    }

    /// A transactional id that the request names, if the caller may.
    pub(crate) fn transactional_id(&self, id: &str) -> Result<TransactionalId, Failure> {
        self.check(Kind::Transaction, id)?;
        Ok(TransactionalId::new(id)?)
    }

    /// The same, unless another node coordinates it.
    pub(crate) async fn coordinated_id(&self, id: &str) -> Result<TransactionalId, Failure> {
        let id = self.transactional_id(id)?;
        let coordinated = self.engine.coordinator().coordinate(id.as_str()).await;
        coordinated.map(|_| id).map_err(|error| Failure::from(error).at_coordinator())
    }
}
