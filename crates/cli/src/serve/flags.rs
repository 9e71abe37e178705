//! The flags of `pico serve`, and the configuration that they make.

use std::net::{SocketAddr, ToSocketAddrs};
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::builder::RangedU64ValueParser;
use pico_http::{DsOffsets, Routing};
use pico_node::Config;
use pico_record::NodeId;
use pico_record::wire::Protocol;
use pico_runtime::Memory;

use super::kafka::Kafka;
use super::limits::Limits;
use super::security::Security;
use crate::store_flags::StoreFlags;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    pub(crate) stores: StoreFlags,
    /// Make the metadata database again from the bucket, whenever it is empty or behind; safe to leave on
    #[arg(long, help_heading = "Storage")]
    restore: bool,
    /// Memory for records that are not yet checkpointed; it scales with --memory [default: 209715200]
    #[arg(long, value_name = "BYTES", value_parser = size(1 << 16), help_heading = "Storage")]
    wal_cache_size: Option<usize>,
    /// Memory for records read back from storage; it scales with --memory [default: 104857600]
    #[arg(long, value_name = "BYTES", help_heading = "Storage")]
    block_cache_size: Option<u64>,
    /// Checkpoint at this size, or at 2/5 of --wal-cache-size if that is less
    #[arg(long, value_name = "BYTES", default_value_t = 32 << 20, value_parser = size(1), help_heading = "Storage")]
    wal_upload_threshold: usize,
    /// Checkpoint at this age; 0 means the default
    #[arg(long, value_name = "MS", default_value_t = 60_000, help_heading = "Storage")]
    wal_upload_interval_ms: u32,
    /// How long an object that nothing refers to stays in the bucket
    #[arg(long, value_name = "SECONDS", default_value = "600", value_parser = seconds, help_heading = "Storage")]
    gc_grace_sec: Duration,
    /// Erase the bytes of deleted, expired and trimmed records within this time (30 days)
    #[arg(long, value_name = "SECONDS", default_value_t = 30 * 24 * 3600, value_parser = clap::value_parser!(u64).range(1..=1_000_000_000), help_heading = "Storage")]
    purge_deadline_sec: u64,
    /// The address for streams
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:4437", value_parser = address, help_heading = "Network")]
    listen: SocketAddr,
    /// The address for /health, /ready and `pico admin`
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:9090", value_parser = address, help_heading = "Network")]
    admin_listen: SocketAddr,
    /// Do not open the admin listener
    #[arg(long, help_heading = "Network")]
    no_admin: bool,
    /// The URL at which clients reach this node [default: from --listen]
    #[arg(long, value_name = "URL", help_heading = "Network")]
    http_address: Option<String>,
    /// The URL at which other nodes reach its admin listener [default: from --admin-listen]
    #[arg(long, value_name = "URL", help_heading = "Network")]
    admin_address: Option<String>,
    /// How a request gets to its stream's owner
    #[arg(
        long,
        value_enum,
        default_value = "redirect",
        ignore_case = true,
        help_heading = "Network"
    )]
    routing: RoutingMode,
    /// Connections that may wait to be accepted
    #[arg(long, value_name = "N", default_value_t = 1024, help_heading = "Network")]
    backlog: u32,

    #[command(flatten)]
    kafka: Kafka,

    /// How long a long poll waits
    #[arg(long, value_name = "SECONDS", default_value = "25", value_parser = seconds, help_heading = "Requests")]
    long_poll_timeout_sec: Duration,
    /// How long a response of server-sent events lasts
    #[arg(long, value_name = "SECONDS", default_value = "55", value_parser = seconds, help_heading = "Requests")]
    sse_max_duration_sec: Duration,
    /// What a read returns unless it asks for another size; without this flag, a catch-up read in Durable Streams gets 4 MiB [default: 65536]
    #[arg(long, value_name = "BYTES", value_parser = request_size(), help_heading = "Requests")]
    max_chunk_size: Option<usize>,
    /// How Durable Streams' offsets are written; Yjs needs opaque
    #[arg(
        long,
        value_enum,
        default_value = "plain",
        ignore_case = true,
        help_heading = "Requests"
    )]
    ds_offsets: OffsetForm,

    /// This node's id; a later start with the same id fences the earlier
    #[arg(
        long,
        value_name = "ID",
        default_value_t = 1,
        allow_negative_numbers = true,
        help_heading = "Node"
    )]
    node_id: i32,
    /// How much memory it may take, such as 256MiB; other bounds follow from it [default: 870MiB, or 3/4 of its container's limit if that is less]
    #[arg(long, value_name = "SIZE", value_parser = memory, help_heading = "Node")]
    memory: Option<Memory>,
    /// Its weight when shards are shared out; with 0 it gets none while others can take them
    #[arg(long, value_name = "N", default_value_t = 1, help_heading = "Node")]
    slots: u32,
    /// How often it tells the others that it is alive
    #[arg(long, value_name = "SECONDS", default_value = "0.5", value_parser = seconds, help_heading = "Node")]
    heartbeat_interval_sec: Duration,
    /// How long it may stay silent before they take over its streams
    #[arg(long, value_name = "SECONDS", default_value = "3", value_parser = seconds, help_heading = "Node")]
    node_timeout_sec: Duration,
    /// How long to keep serving after SIGTERM, while /ready fails
    #[arg(long, value_name = "SECONDS", default_value = "0", value_parser = seconds, help_heading = "Node")]
    shutdown_drain_sec: Duration,
    /// How long to wait then for the handover, for open requests, and for the last checkpoint
    #[arg(long, value_name = "SECONDS", default_value = "10", value_parser = seconds, help_heading = "Node")]
    shutdown_timeout_sec: Duration,
    /// How the log on stderr is written; RUST_LOG says how much
    #[arg(long, value_enum, default_value = "text", ignore_case = true, help_heading = "Node")]
    pub(crate) log_format: crate::logging::Format,

    #[command(flatten)]
    security: Security,
    #[command(flatten)]
    limits: Limits,

    // PicoMQ takes these, and here they have nothing to set.
    #[arg(long, hide = true)]
    cluster_id: Option<String>,
    #[arg(long, hide = true)]
    node_epoch: Option<String>,
    #[arg(long, hide = true, allow_hyphen_values = true)]
    schema_registry: Option<String>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum RoutingMode {
    /// The client is sent there with a 307
    Redirect,
    /// This node passes it on, so that a cluster works behind one address
    #[value(alias = "local")]
    Proxy,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum OffsetForm {
    /// The record's number
    Plain,
    /// Spaced apart, and good only for the stream that gave them
    Opaque,
}

pub(super) fn size(min: u64) -> RangedU64ValueParser<usize> {
    (min..=1 << 40).into()
}

pub(super) fn count(min: u64, max: u64) -> RangedU64ValueParser<usize> {
    (min..=max).into()
}

pub(super) fn request_size() -> RangedU64ValueParser<usize> {
    (1..=512 << 20).into()
}

fn memory(text: &str) -> Result<Memory, String> {
    let size_bytes = parse_size::parse_size(text.trim()).ok().and_then(|it| it.try_into().ok());
    size_bytes
        .filter(|size_bytes| (Memory::MIN.size_bytes()..=1 << 40).contains(size_bytes))
        .map(Memory::new)
        .ok_or_else(|| "expected a size from 64MiB to 1TiB, such as 256MiB or 2GiB".to_owned())
}

pub(crate) fn address(text: &str) -> Result<SocketAddr, String> {
    let resolved = text
        .trim()
        .to_socket_addrs()
        .ok()
        .and_then(|addresses| addresses.min_by_key(SocketAddr::is_ipv6));
    resolved.ok_or_else(|| "expected a host and a port, such as 127.0.0.1:4437".to_owned())
}

pub(crate) fn seconds(text: &str) -> Result<Duration, String> {
    let seconds = text.trim().parse().ok().filter(|seconds| (0.0..=1e9).contains(seconds));
    seconds
        .map(Duration::from_secs_f64)
        .ok_or_else(|| "expected seconds, such as 10 or 0.5".to_owned())
}

impl Args {
    pub(super) fn into_config(self, protocol: Protocol) -> Result<Config> {
        let mut config = Config::default();
        if let Some(memory) = self.memory.or_else(Memory::within_container) {
            config.set_memory(memory.size_bytes());
        }
        ensure!(self.restore || self.stores.cluster.is_none(), "--cluster goes with --restore");
        (config.stores, config.restore, config.cluster) =
            (self.stores.uris(), self.restore, self.stores.cluster);
        config.listen = self.listen;
        config.admin_listen = (!self.no_admin).then_some(self.admin_listen);
        config.backlog = self.backlog;
        config.shutdown_drain = self.shutdown_drain_sec;
        config.shutdown_timeout = self.shutdown_timeout_sec;

        let engine = &mut config.engine;
        engine.node.id = NodeId(self.node_id);
        let tidy = |url: String| url.trim().trim_end_matches('/').to_owned();
        engine.node.address = self.http_address.map(tidy).unwrap_or_default();
        engine.node.admin_address = self.admin_address.map(tidy);
        engine.node.slots = self.slots;
        engine.heartbeat_interval = self.heartbeat_interval_sec;
        engine.node.timeout_ms = self.node_timeout_sec.as_millis() as u64;
        ensure!(
            self.heartbeat_interval_sec >= Duration::from_millis(10),
            "--heartbeat-interval-sec is at least 0.01"
        );
        ensure!(
            self.node_timeout_sec > self.heartbeat_interval_sec,
            "--node-timeout-sec must be longer than --heartbeat-interval-sec"
        );
        engine.memtable_max_bytes = self.wal_cache_size.unwrap_or(engine.memtable_max_bytes);
        engine.block_cache_bytes = self.block_cache_size.unwrap_or(engine.block_cache_bytes);
        engine.checkpoint_bytes = self.wal_upload_threshold;
        engine.accept_loss = self.stores.accept_loss;
        engine.collection_grace = self.gc_grace_sec;
        engine.purge_deadline = Duration::from_secs(self.purge_deadline_sec);
        if self.wal_upload_interval_ms > 0 {
            engine.checkpoint_interval = Duration::from_millis(self.wal_upload_interval_ms.into());
        }

        let http = &mut config.http;
        http.protocol = protocol;
        if let RoutingMode::Proxy = self.routing {
            http.routing = Routing::Proxy;
        }
        http.long_poll_timeout = self.long_poll_timeout_sec;
        http.sse_max_duration = self.sse_max_duration_sec;
        if let Some(size_bytes) = self.max_chunk_size {
            (http.chunk_bytes, http.ds_catch_up_bytes) = (size_bytes, size_bytes);
        }
        if let OffsetForm::Opaque = self.ds_offsets {
            http.ds_offsets = DsOffsets::Opaque;
        }
        self.security.apply(&mut config)?;
        self.limits.apply(&mut config);
        self.kafka.apply(&mut config)?;
        Ok(config)
    }
}
