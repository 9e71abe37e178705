//! A request's body: read within the node's limits, or else thrown away.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::request::Parts;
use http::{StatusCode, Version, header};
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use pico_net::{Capacity, Intake};
use pico_runtime::{Busy, Charge};
use tokio::time::timeout;

use crate::ApiError;
use crate::activity::Activity;

const DISCARD_TIME: Duration = Duration::from_secs(2);

/// Closing on a client that is still sending resets the connection, and it never sees why. So
/// dropping this reads on for a moment, and keeps nothing.
pub struct Unread {
    body: Option<Incoming>,
    /// Whether the client sends it without being asked to.
    is_coming: bool,
    /// How much of it the connection takes in without being asked.
    buffered_bytes: u32,
    pub(crate) connection: Arc<Activity>,
}

impl Unread {
    pub(crate) fn new(head: &Parts, body: Incoming, connection: Arc<Activity>) -> Self {
        let body = Some(body).filter(|body| !body.is_end_stream());
        let is_coming = !head.headers.contains_key(header::EXPECT);
        let buffered_bytes = if head.version == Version::HTTP_2 { 2 << 20 } else { 160 << 10 };
        Self { body, is_coming, buffered_bytes, connection }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.body.is_none()
    }

    /// Refuses a body that is, or claims to be, too large. Memory grows only as bytes arrive.
    pub(crate) async fn read(
        mut self,
        max_bytes: usize,
        line: &Capacity,
        patience: Duration,
    ) -> Result<(Bytes, Charge), ApiError> {
        let Some(body) = &mut self.body else { return Ok(Default::default()) };
        let whole_bytes = body.size_hint().exact().unwrap_or(max_bytes as u64);
        if whole_bytes > max_bytes as u64 {
            return Err(too_large(max_bytes));
        }
        self.is_coming = true;
        let _receiving = self.connection.receive();
        let (account, line) =
            (&self.connection.accounts.requests, Some((line, self.buffered_bytes)));
        let mut intake = Intake::new(account, whole_bytes as usize, line);
        let read = timeout(patience, gather(body, whole_bytes as usize, &mut intake))
            .await
            .map_err(|_| {
                let message =
                    format!("the body took over {patience:?} to arrive (--request-timeout-sec)");
                ApiError::new(StatusCode::REQUEST_TIMEOUT, "timeout", message)
            })??;
        self.body = None;
        Ok((read, intake.finish()))
    }
}

async fn gather(
    body: &mut Incoming,
    whole_bytes: usize,
    intake: &mut Intake<'_>,
) -> Result<Bytes, ApiError> {
    let mut bytes = Vec::new();
    while let Some(frame) = body.frame().await {
        let cut_short =
            |error| ApiError::bad_request(format!("the body did not arrive whole: {error}"));
        let Ok(data) = frame.map_err(cut_short)?.into_data() else { continue };
        let size_bytes = bytes.len() + data.len();
        if size_bytes > whole_bytes {
            return Err(too_large(whole_bytes));
        }
        let covered = intake.cover(size_bytes).await?;
        if bytes.is_empty() && body.is_end_stream() {
            return Ok(data);
        }
        // A copy, since each small piece would pin a whole buffer.
        bytes.reserve_exact(covered - bytes.len());
        bytes.extend_from_slice(&data);
    }
    Ok(bytes.into())
}

impl From<Busy> for ApiError {
    fn from(_: Busy) -> Self {
        let message = "this node holds too many bytes of requests (--max-in-flight-size)";
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "unavailable", message)
    }
}

fn too_large(max_bytes: usize) -> ApiError {
    let message = format!(
        "the body is over this listener's limit of {max_bytes} bytes (for streams, --max-request-size)"
    );
    ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, "internal", message)
}

impl Drop for Unread {
    fn drop(&mut self) {
        if let Some(mut body) = self.body.take().filter(|_| self.is_coming) {
            let discard = async move { while let Some(Ok(_)) = body.frame().await {} };
            tokio::spawn(async { timeout(DISCARD_TIME, discard).await });
        }
    }
}
