//! The budgets for what a node's clients send and are sent, and each connection's accounts with them.

use pico_metrics::METRICS;
use pico_runtime::{Account, Budget};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::io::{InspectReader, InspectWriter};

/// A Kafka producer's usual request is small.
const SMALL_REQUEST_MAX_BYTES: usize = 2 << 20;
/// A page of the usual size is small, with the blocks that it comes from.
const SMALL_RESPONSE_MAX_BYTES: usize = 1 << 20;
/// HTTP/2 buffers up to half this much for a request that is waiting for room, so only so many may.
const BYTES_PER_WAITING_REQUEST: usize = 2 << 20;
const WAITING_REQUESTS_MIN: usize = 32;

/// Cloning shares the bounds.
#[derive(Clone, Debug)]
pub struct Buffers {
    pub requests: Budget,
    pub responses: Budget,
}

/// One connection's. Cloning shares them.
#[derive(Clone, Debug)]
pub struct Accounts {
    pub requests: Account,
    pub responses: Account,
}

impl Buffers {
    pub fn new(requests_max_bytes: usize, responses_max_bytes: usize) -> Self {
        let waiting_max = WAITING_REQUESTS_MIN.max(requests_max_bytes / BYTES_PER_WAITING_REQUEST);
        Self {
            requests: Budget::new(requests_max_bytes, SMALL_REQUEST_MAX_BYTES, waiting_max),
            responses: Budget::new(responses_max_bytes, SMALL_RESPONSE_MAX_BYTES, usize::MAX),
        }
    }

    pub fn accounts(&self) -> Accounts {
        Accounts { requests: self.requests.account(), responses: self.responses.account() }
    }
}

impl Accounts {
    /// The same socket, which tells these accounts what moves through it.
    pub fn watch<S: AsyncRead + AsyncWrite>(
        &self,
        socket: S,
    ) -> impl AsyncRead + AsyncWrite + use<S> {
        let Self { requests, responses } = self.clone();
        let socket = InspectReader::new(socket, move |read: &[u8]| requests.moved(read.len()));
        InspectWriter::new(socket, move |written: &[u8]| responses.moved(written.len()))
    }

    /// Resolves when the connection is to be closed, because it has stalled while others need its room.
    pub async fn until_evicted(&self) {
        tokio::select! {
            biased;
            () = self.requests.until_evicted() => {}
            () = self.responses.until_evicted() => {}
        }
        METRICS.evicted_connections.inc();
    }
}
