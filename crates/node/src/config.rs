//! All that a node is started with.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use pico_auth::Token;
use pico_engine::StoreUris;
use pico_record::ClusterId;
use pico_runtime::Memory;

const INTAKE_MAX_BYTES: usize = 256 << 20;
/// More than a connection takes while it holds nothing for its client.
const CONNECTION_BYTES: usize = 48 << 10;

/// Start from `Config::default()`, which is what `pico serve` runs with no flags.
#[derive(Clone)]
#[non_exhaustive]
pub struct Config {
    pub stores: StoreUris,
    /// Whether to [restore](pico_engine::Engine::restore) the metadata database first, if that is needed.
    pub restore: bool,
    /// The cluster to restore, if the bucket holds several.
    pub cluster: Option<ClusterId>,
    /// An empty `engine.node.address` becomes the address that the node listens on.
    pub engine: pico_engine::Config,
    pub http: pico_http::Options,
    pub kafka: pico_kafka::Options,
    pub listen: SocketAddr,
    pub admin_listen: Option<SocketAddr>,
    pub kafka_listen: Option<SocketAddr>,
    /// A second Kafka listener, whose clients are told each node's `kafka_external_address`.
    pub kafka_external_listen: Option<SocketAddr>,
    /// How many consumer groups with members it coordinates at most.
    pub groups_max: usize,
    /// Of all the requests that it holds at once.
    pub intake_max_bytes: usize,
    /// How many connections its memory allows, and as many requests that share one.
    pub(crate) clients_max: usize,
    /// On the stream and Kafka listeners together. By default, what memory and the limit on open files allow.
    pub connections_max: Option<usize>,
    /// Of an HTTP request's line and headers. At least 8 KiB.
    pub head_max_bytes: usize,
    /// How long an HTTP request may take to arrive, and its connection may stay unused.
    pub request_timeout: Duration,
    /// Whether every request needs a token.
    pub auth_required: bool,
    /// For how long a node that cannot read the metadata database goes by the tokens that it last saw.
    pub auth_stale_limit: Duration,
    /// Is given every right at the start, unless it has been revoked.
    pub bootstrap_token: Option<Token>,
    /// Makes every listener speak TLS only.
    pub tls: Option<TlsFiles>,
    /// Authorities to trust in calls to other nodes, besides the system's.
    pub tls_ca_certificate: Option<PathBuf>,
    pub tls_handshake_timeout: Duration,
    /// Permits listening beyond loopback without auth, though anyone who can connect can then do anything.
    pub insecure_allow_remote: bool,
    pub backlog: u32,
    /// How long a stopping node keeps serving while `/ready` fails.
    pub shutdown_drain: Duration,
    /// How long it then waits for requests, and after them for its last checkpoint.
    pub shutdown_timeout: Duration,
}

/// In PEM form. They are read again when they change.
#[derive(Clone, Debug)]
pub struct TlsFiles {
    /// A chain, with the node's own first.
    pub certificate: PathBuf,
    pub key: PathBuf,
}

impl Config {
    /// Sets every bound on memory to its share of so many bytes, which are at least 64 MiB. A bound that is set
    /// afterwards takes the place of its share.
    pub fn set_memory(&mut self, size_bytes: usize) {
        let memory = Memory::new(size_bytes);
        self.engine.fit_in(memory);
        (self.http.memory, self.kafka.memory) = (memory, memory);
        self.intake_max_bytes = memory.scale(INTAKE_MAX_BYTES);
        self.clients_max = memory.size_bytes() / CONNECTION_BYTES;
    }

    pub(crate) fn scheme(&self) -> &'static str {
        if self.tls.is_some() { "https" } else { "http" }
    }
}

impl Default for Config {
    fn default() -> Self {
        Self {
            stores: StoreUris {
                meta: "sqlite:./data/meta.db".to_owned(),
                storage: "file://./objects".to_owned(),
                wal: None,
            },
            restore: false,
            cluster: None,
            engine: pico_engine::Config::default(),
            http: pico_http::Options::default(),
            kafka: pico_kafka::Options::default(),
            listen: (Ipv4Addr::LOCALHOST, 4437).into(),
            admin_listen: Some((Ipv4Addr::LOCALHOST, 9090).into()),
            kafka_listen: Some((Ipv4Addr::LOCALHOST, 9092).into()),
            kafka_external_listen: None,
            groups_max: 10_000,
            intake_max_bytes: INTAKE_MAX_BYTES,
            clients_max: 100_000,
            connections_max: None,
            head_max_bytes: 64 << 10,
            request_timeout: Duration::from_secs(75),
            auth_required: false,
            auth_stale_limit: Duration::from_secs(900),
            bootstrap_token: None,
            tls: None,
            tls_ca_certificate: None,
            tls_handshake_timeout: Duration::from_secs(10),
            insecure_allow_remote: false,
            backlog: 1024,
            shutdown_drain: Duration::ZERO,
            shutdown_timeout: Duration::from_secs(10),
        }
    }
}
