//! The budgets for what a node's clients send and are sent, and each connection's accounts with them.

use pico_metrics::METRICS;
use pico_runtime::{Account, Budget};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::io::{InspectReader, InspectWriter};

use crate::Capacity;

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
    /// For requests that go on arriving while they wait for room.
    pub line: Capacity,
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
            requests: Budget::new(requests_max_bytes, SMALL_REQUEST_MAX_BYTES),
            responses: Budget::new(responses_max_bytes, SMALL_RESPONSE_MAX_BYTES),
            line: Capacity::new(waiting_max),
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
        let (reading, Self { requests, responses }) = (self.requests.clone(), self.clone());
        let socket = InspectReader::new(socket, move |read: &[u8]| reading.moved(read.len()));
        // A client that is taking one answer is not late with its next request.
        InspectWriter::new(socket, move |written: &[u8]| {
            responses.moved(written.len());
            requests.moved(written.len());
        })
    }

    /// Resolves when the connection is to be closed, because it has stalled while others need its room.
    pub async fn until_evicted(&self) {
        tokio::select! {
            biased;
            () = self.requests.until_evicted(&self.responses) => {}
            () = self.responses.until_evicted(&self.requests) => {}
        }
        METRICS.evicted_connections.inc();
    }
}
