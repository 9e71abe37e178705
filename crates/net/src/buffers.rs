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
/// The line of waiting requests has as many bytes as their budget, and at least this.
const LINE_MIN_BYTES: usize = 32 << 20;

/// Cloning shares the bounds.
#[derive(Clone, Debug)]
pub struct Buffers {
    pub requests: Budget,
    pub responses: Budget,
    /// A place for each byte that goes on arriving for requests which are waiting for room.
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
        Self {
            requests: Budget::new(requests_max_bytes, SMALL_REQUEST_MAX_BYTES),
            responses: Budget::new(responses_max_bytes, SMALL_RESPONSE_MAX_BYTES),
            line: Capacity::new(requests_max_bytes.max(LINE_MIN_BYTES)),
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
