//! The flags of `pico serve` that bound what clients can make a node hold.

use std::time::Duration;

use pico_engine::Append;
use pico_node::Config;
use pico_record::Settings;

use super::flags::{count, request_size, seconds, size};

#[derive(clap::Args)]
#[command(next_help_heading = "Limits")]
pub(super) struct Limits {
    /// The largest request body
    #[arg(long, value_name = "BYTES", default_value_t = 32 << 20, value_parser = request_size())]
    max_request_size: usize,
    /// The largest record: its key, headers and body [default: --max-request-size]
    #[arg(long, value_name = "BYTES", value_parser = request_size())]
    max_record_size: Option<usize>,
    /// Records in one append
    #[arg(long, value_name = "N", default_value_t = Append::MAX_RECORDS as usize, value_parser = count(1, Append::MAX_RECORDS))]
    max_batch_records: usize,
    /// The line and the headers of an HTTP request
    #[arg(long, value_name = "BYTES", default_value_t = 64 << 10, value_parser = count(8 << 10, 16 << 20))]
    max_header_size: usize,
    /// Arrays and objects within each other, on a JSON stream
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = size(1))]
    max_json_depth: usize,
    /// Partitions of one stream
    #[arg(long, value_name = "N", default_value_t = Settings::MAX_PARTITIONS as usize, value_parser = count(1, Settings::MAX_PARTITIONS.into()))]
    max_partitions: usize,
    /// Idempotent producers that one partition remembers
    #[arg(long, value_name = "N", default_value_t = 10_000, value_parser = size(1))]
    max_producers: usize,
    /// Consumer groups with members that this node coordinates
    #[arg(long, value_name = "N", default_value_t = 10_000, value_parser = size(1))]
    max_groups: usize,
    /// Open HTTP and Kafka connections [default: 100000, or what --memory and the limit on open files allow]
    #[arg(long, value_name = "N", value_parser = size(1))]
    max_connections: Option<usize>,
    /// All the request bodies that the node holds at once; it scales with --memory [default: 268435456]
    #[arg(long, value_name = "BYTES", value_parser = count(1 << 16, u32::MAX.into()))]
    max_in_flight_size: Option<usize>,
    /// How long a request may take to arrive, and an HTTP connection may stay unused
    #[arg(long, value_name = "SECONDS", default_value = "75", value_parser = some_seconds)]
    request_timeout_sec: Duration,
}

pub(super) fn some_seconds(text: &str) -> Result<Duration, String> {
    let time = Some(seconds(text)?).filter(|time| !time.is_zero());
    time.ok_or_else(|| "a time-out is longer than 0".to_owned())
}

impl Limits {
    pub(super) fn apply(self, config: &mut Config) {
        config.connections_max = self.max_connections;
        config.http.request_max_bytes = self.max_request_size;
        config.kafka.request_max_bytes = self.max_request_size;
        config.request_timeout = self.request_timeout_sec;
        config.kafka.request_timeout = self.request_timeout_sec;
        config.head_max_bytes = self.max_header_size;
        config.intake_max_bytes = self.max_in_flight_size.unwrap_or(config.intake_max_bytes);
        config.groups_max = self.max_groups;
        config.engine.producers_max = self.max_producers;
        let limits = &mut config.engine.limits;
        limits.record_bytes = self.max_record_size.unwrap_or(self.max_request_size);
        limits.records = self.max_batch_records as u64;
        limits.json_depth = self.max_json_depth;
        limits.partitions = self.max_partitions as u32;
    }
}
