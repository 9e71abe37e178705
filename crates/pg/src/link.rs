//! How backends reach the worker: a socket and a status file, in the folder that Postgres keeps for
//! its own passing files. Only the server's user can enter it, and no backup includes it.
//!
//! A connection takes one [`Request`], as a line of JSON. The answer is [`PAGE`] and a batch in the
//! Pico protocol's binary form, which is empty at the end of the stream, or a message after
//! [`NOT_FOUND`] or [`FAILURE`].

use serde::{Deserialize, Serialize};

pub(crate) const SOCKET: &str = "pg_stat_tmp/pico.socket";
const STATUS: &str = "pg_stat_tmp/pico.status";
const STAGED_STATUS: &str = "pg_stat_tmp/pico.status.new";

pub(crate) const PAGE: u8 = 0;
pub(crate) const FAILURE: u8 = 1;
pub(crate) const NOT_FOUND: u8 = 2;

#[derive(Serialize, Deserialize)]
pub(crate) enum Request {
    Read {
        stream: String,
        partition: Option<u32>,
        /// `None` is the oldest record kept.
        from: Option<u64>,
        max_count: usize,
    },
    /// For the tests.
    #[cfg(debug_assertions)]
    Panic,
}

/// What the worker last said of itself. Whether it still runs shows at the socket.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Status {
    pub(crate) pid: i32,
    /// Once it is serving.
    pub(crate) node: Option<Addresses>,
    /// Why a worker last ended or failed to start.
    pub(crate) last_error: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Addresses {
    pub(crate) id: i32,
    pub(crate) streams: String,
    pub(crate) admin: Option<String>,
    pub(crate) kafka: Option<String>,
}

impl Status {
    pub(crate) fn load() -> Self {
        std::fs::read(STATUS)
            .ok()
            .and_then(|bytes| serde_json::from_slice(&bytes).ok())
            .unwrap_or_default()
    }

    pub(crate) fn save(&self) -> std::io::Result<()> {
        std::fs::write(STAGED_STATUS, serde_json::to_vec(self)?)?;
        std::fs::rename(STAGED_STATUS, STATUS)
    }
}
