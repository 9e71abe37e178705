//! Following many streams at once, with cursors that the server keeps.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use http::Method;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::json;

use crate::request::Request;
use crate::transport::{Transport, entropy};
use crate::{Batch, Error};

/// The length of a batch's lease, and so how long other workers wait after its worker has died.
const LEASE_MS: u64 = 10_000;

/// One worker of a subscription. Made by [`Client::subscription`](crate::Client::subscription).
///
/// Each record is delivered at least once, and in order within its partition. Of the workers of one
/// subscription, one at a time has a batch.
pub struct Subscription {
    transport: Arc<Transport>,
    path: String,
    worker: String,
}

impl Subscription {
    pub(crate) fn new(transport: Arc<Transport>, id: &str) -> Self {
        let path = format!("/__ds/subscriptions/{}", utf8_percent_encode(id, NON_ALPHANUMERIC));
        Self { transport, path, worker: format!("pico-{:016x}", entropy()) }
    }

    /// Subscribes to what is appended from now on to the streams that match `pattern`, in which `*`
    /// stands for one segment and `**` for any number. Returns whether the subscription is new. One
    /// that exists with another definition is an error.
    pub async fn create(&self, pattern: &str) -> Result<bool, Error> {
        let definition =
            json!({ "type": "pull-wake", "pattern": pattern, "lease_ttl_ms": LEASE_MS });
        let request = Request::with_json(Method::PUT, self.path.clone(), &definition)?;
        Ok(self.transport.send(request).await?.status() == 201)
    }

    /// Deletes the subscription with its cursors, if it exists.
    pub async fn delete(&self) -> Result<(), Error> {
        self.transport.send(Request::new(Method::DELETE, self.path.clone())).await.map(drop)
    }

    /// Waits for new records, through restarts of the node. What an earlier batch has not
    /// acknowledged comes again. Cancelling this loses nothing.
    ///
    /// A stream that cannot be read is an error only when no other has records.
    pub async fn next(&mut self) -> Result<Batch, Error> {
        let wait_ms = self.transport.options.timeout.as_millis().min(60_000) / 3;
        let claim = json!({ "worker": self.worker, "wait_ms": wait_ms });
        let claim = Request::with_json(Method::POST, format!("{}/claim", self.path), &claim)?;
        loop {
            let wake = match self.transport.send_with_patience(&claim, Duration::MAX).await {
                Err(error)
                    if matches!(error.code(), Some("no_pending_work" | "already_claimed")) =>
                {
                    continue;
                }
                reply => reply?.json()?,
            };
            let batch = Batch::read(&self.transport, &self.path, wake).await?;
            if !batch.deliveries().is_empty() {
                return Ok(batch);
            }
            // The records were trimmed away, or their streams deleted.
            batch.ack().await?;
        }
    }
}

impl fmt::Debug for Subscription {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Subscription")
            .field("client", &self.transport)
            .field("path", &self.path)
            .field("worker", &self.worker)
            .finish()
    }
}
