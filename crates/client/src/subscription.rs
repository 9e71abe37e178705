//! Following many streams at once, with cursors that the server keeps.

use std::time::Duration;

use http::Method;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use crate::transport::{Request, entropy};
use crate::{Batch, Client, Error};

/// For how long others wait after a worker has died.
const LEASE_MS: u64 = 10_000;

/// One worker of a subscription. Made by [`Client::subscription`].
///
/// Each record is delivered at least once, and in order within its partition. Of the workers of one
/// subscription, one at a time has a batch.
#[derive(Debug)]
pub struct Subscription {
    client: Client,
    path: String,
    worker: String,
}

impl Subscription {
    pub(crate) fn new(client: Client, id: &str) -> Self {
        let path = format!("/__ds/subscriptions/{}", utf8_percent_encode(id, NON_ALPHANUMERIC));
        Self { client, path, worker: format!("pico-{:016x}", entropy()) }
    }

    /// Subscribes to what is appended from now on to the streams that match `pattern`, in which `*`
    /// stands for one segment and `**` for any number. Returns whether the subscription is new. One
    /// that exists with another definition is an error.
    pub async fn create(&self, pattern: &str) -> Result<bool, Error> {
        let definition =
            json!({ "type": "pull-wake", "pattern": pattern, "lease_ttl_ms": LEASE_MS });
        let request = with_json(Method::PUT, self.path.clone(), &definition)?;
        Ok(self.client.send(request).await?.status() == 201)
    }

    /// Deletes it with its cursors, if it exists.
    pub async fn delete(&self) -> Result<(), Error> {
        self.client.send(Request::new(Method::DELETE, self.path.clone())).await.map(drop)
    }

    /// Waits for new records, through restarts of the node. What an earlier batch has not
    /// acknowledged comes again. Cancelling this loses nothing.
    ///
    /// A stream that cannot be read is an error only when no other has records.
    pub async fn next(&mut self) -> Result<Batch, Error> {
        let wait_ms = self.client.0.options.timeout.as_millis().min(60_000) / 3;
        let claim = json!({ "worker": self.worker, "wait_ms": wait_ms });
        let claim = with_json(Method::POST, format!("{}/claim", self.path), &claim)?;
        loop {
            let wake = match self.client.0.send(&claim, Duration::MAX).await {
                Err(error)
                    if matches!(error.code(), Some("no_pending_work" | "already_claimed")) =>
                {
                    continue;
                }
                reply => reply?.json()?,
            };
            let batch = Batch::read(&self.client, &self.path, wake).await?;
            if !batch.deliveries().is_empty() {
                return Ok(batch);
            }
            // The records were trimmed away, or their streams deleted.
            batch.ack().await?;
        }
    }
}

pub(crate) fn with_json(method: Method, path: String, body: &Value) -> Result<Request, Error> {
    Request { body: body.to_string().into(), ..Request::new(method, path) }
        .header("content-type", Some("application/json"))
}
