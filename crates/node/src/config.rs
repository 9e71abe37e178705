//! All that a node is started with.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use pico_engine::StoreUris;

/// Start from `Config::default()`, which is what `pico serve` runs with no flags.
#[derive(Clone)]
#[non_exhaustive]
pub struct Config {
    pub stores: StoreUris,
    /// An empty `engine.node.address` becomes the address that the node listens on.
    pub engine: pico_engine::Config,
    pub http: pico_http::Options,
    pub kafka: pico_kafka::Options,
    pub listen: SocketAddr,
    pub admin_listen: Option<SocketAddr>,
    pub kafka_listen: Option<SocketAddr>,
    /// How many consumer groups with members it coordinates at most.
    pub groups_max: usize,
    /// Of all the requests that it holds at once.
    pub intake_max_bytes: usize,
    /// Permits listening beyond loopback, though anyone who can connect can then do anything.
    pub insecure_allow_remote: bool,
    pub backlog: u32,
    /// How long a stopping node keeps serving while `/ready` fails.
    pub shutdown_drain: Duration,
    /// How long it then waits for requests, and after them for its last checkpoint.
    pub shutdown_timeout: Duration,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            stores: StoreUris {
                meta: "sqlite:./data/meta.db".to_owned(),
                storage: "file://./objects".to_owned(),
                wal: None,
            },
            engine: pico_engine::Config::default(),
            http: pico_http::Options::default(),
            kafka: pico_kafka::Options::default(),
            listen: (Ipv4Addr::LOCALHOST, 4437).into(),
            admin_listen: Some((Ipv4Addr::LOCALHOST, 9090).into()),
            kafka_listen: Some((Ipv4Addr::LOCALHOST, 9092).into()),
            groups_max: 10_000,
            intake_max_bytes: 256 << 20,
            insecure_allow_remote: false,
            backlog: 1024,
            shutdown_drain: Duration::ZERO,
            shutdown_timeout: Duration::from_secs(10),
        }
    }
}
