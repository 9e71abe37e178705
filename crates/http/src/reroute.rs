//! Requests that come to a node which does not own their stream.

use std::time::Duration;

use http::header;
use http::request::Parts;
use pico_engine::Error;
use pico_runtime::Backoff;
use pico_serve::{Admitted, ApiError, Response};
use tokio::time::Instant;

use crate::options::Routing;
use crate::request::Call;
use crate::table::Handler;

/// An owner that cannot be reached is tried for this long, which outlasts a failover.
const PATIENCE: Duration = Duration::from_secs(10);
const FIRST_PAUSE: Duration = Duration::from_millis(25);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);

/// Takes over from a first attempt that ended in `NotOwner`, and so did nothing.
pub(crate) async fn reroute(
    call: &Call<'_>,
    handler: Handler,
    mut error: ApiError,
) -> Result<Response, ApiError> {
    let Call { context, request: Admitted { engine, head, body, hops, .. }, .. } = call;
    let redirects =
        context.options.routing == Routing::Redirect && hops.is_none() && can_follow(head);
    // The next node catches up too, so its view cannot be older and send the client back. Without
    // the database there is no such promise, and the request is forwarded, which counts its hops.
    if redirects && engine.coordinator().catch_up().await {
        return handler(call).await;
    }
    let give_up = Instant::now() + PATIENCE;
    let mut backoff = Backoff::between("forwarding a request", FIRST_PAUSE, LONGEST_PAUSE);
    while let Some(owner) = error.owner() {
        match context
            .front
            .forwarder
            .forward(engine, owner, &owner.address, head, body.clone(), *hops)
            .await
        {
            Err(Error::Unavailable(_)) if Instant::now() < give_up && hops.is_none() => {
                backoff.pause().await
            }
            answer => return Ok(answer?),
        }
        error = match handler(call).await {
            Ok(response) => return Ok(response),
            Err(error) => error,
        };
    }
    Err(error)
}

/// A page loses its origin on a redirect to another. `fetch` drops its token there, and in Node 20
/// cannot send a binary body twice. The official Python client's `httpx` follows no redirect at all.
fn can_follow(Parts { method, headers, .. }: &Parts) -> bool {
    let is_httpx = headers
        .get(header::USER_AGENT)
        .is_some_and(|name| name.as_bytes().starts_with(b"python-httpx"));
    let is_plain_read = method.is_safe() && !headers.contains_key(header::AUTHORIZATION);
    !is_httpx
        && !headers.contains_key(header::ORIGIN)
        && (is_plain_read || !headers.contains_key("sec-fetch-mode"))
}
