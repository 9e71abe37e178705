//! What can be set on the stream listener.

use std::time::Duration;

use pico_record::wire::Protocol;
use pico_runtime::Memory;
use pico_serve::Origins;
use pico_subscriptions::Guard;

/// Start from `Options::default()` and set what differs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// The one at the root.
    pub protocol: Protocol,
    pub routing: Routing,
    pub long_poll_timeout: Duration,
    pub sse_max_duration: Duration,
    /// What a read returns unless it asks for another size.
    pub chunk_bytes: usize,
    /// The same for a catch-up read in Durable Streams, whose official client may take one page for all.
    pub ds_catch_up_bytes: usize,
    pub ds_offsets: DsOffsets,
    pub request_max_bytes: usize,
    pub origins: Origins,
    /// Where webhooks may lead.
    pub webhooks: Guard,
    /// The node's, from which the bounds on its caches follow.
    pub memory: Memory,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            protocol: Protocol::Pico,
            routing: Routing::Redirect,
            long_poll_timeout: Duration::from_secs(25),
            sse_max_duration: Duration::from_secs(55),
            chunk_bytes: 64 << 10,
            ds_catch_up_bytes: 4 << 20,
            ds_offsets: DsOffsets::Plain,
            request_max_bytes: 32 << 20,
            origins: Origins::default(),
            webhooks: Guard::default(),
            memory: Memory::DEFAULT,
        }
    }
}

/// How a request gets to the owner.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Routing {
    /// Its client is sent there.
    #[default]
    Redirect,
    /// This node passes it on, so that clients need only one address.
    Proxy,
}

/// How offsets are written in Durable Streams. Both forms are always read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum DsOffsets {
    /// The record's number.
    #[default]
    Plain,
    /// Spaced apart, so that one between two means the lower, and marked with their stream.
    Opaque,
}
