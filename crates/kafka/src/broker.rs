//! What the Kafka listener's connections share, and what one request has to work with.

use std::net::IpAddr;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use pico_engine::Engine;
use pico_groups::Groups;
use pico_net::Intake;
use pico_record::{StreamId, StreamName};
use quick_cache::sync::Cache;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::unsent::{Charge, Unsent};

const NAMES_CACHED: usize = 50_000;

/// Start from `Options::default()` and set what differs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    pub request_max_bytes: usize,
    /// How long a request may take to arrive once it has begun.
    pub request_timeout: Duration,
    /// How many topics a client that asks for all of them is told of.
    pub listed_topics_max: usize,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            request_max_bytes: 32 << 20,
            request_timeout: Duration::from_secs(60),
            listed_topics_max: 10_000,
        }
    }
}

/// This node, as a Kafka broker.
pub struct Broker {
    /// `None` while the node is recovering.
    pub(crate) engine: watch::Receiver<Option<Engine>>,
    pub(crate) groups: Groups,
    pub(crate) intake: Intake,
    pub(crate) unsent: Unsent,
    pub(crate) options: Options,
    /// An id never changes its name, so this never goes stale.
    pub(crate) names: Cache<StreamId, StreamName>,
    /// How often a listing of all topics was cut short.
    pub(crate) capped_listings: AtomicU64,
}

impl Broker {
    pub fn new(
        engine: watch::Receiver<Option<Engine>>,
        groups: Groups,
        intake: Intake,
        options: Options,
    ) -> Self {
        let (names, capped_listings) = (Cache::new(NAMES_CACHED), AtomicU64::new(0));
        Self { engine, groups, intake, unsent: Unsent::default(), options, names, capped_listings }
    }
}

/// One request's surroundings.
pub(crate) struct Call<'a> {
    pub(crate) broker: &'a Broker,
    pub(crate) engine: Engine,
    pub(crate) version: i16,
    pub(crate) correlation_id: i32,
    pub(crate) client_id: kafka_protocol::protocol::StrBytes,
    pub(crate) client_host: IpAddr,
    /// Cancelled when the client has gone or the node is stopping, which ends any wait.
    pub(crate) closing: &'a CancellationToken,
    pub(crate) charge: Charge,
}
