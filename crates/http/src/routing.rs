//! Requests that come to a node which does not own their stream.

use std::time::Duration;

use pico_engine::Error;
use tokio::time::{Instant, sleep};

use crate::Response;
use crate::error::ApiError;
use crate::forward::Hops;
use crate::request::Call;
use crate::route::Route;

/// An owner that cannot be reached is tried for this long, which outlasts a failover.
const PATIENCE: Duration = Duration::from_secs(10);
const PAUSE: Duration = Duration::from_millis(100);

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

/// Takes over from a first attempt that ended in `NotOwner`, and so did nothing.
pub(crate) async fn reroute(
    call: Call<'_>,
    route: Route<'_>,
    hops: Hops,
    mut error: ApiError,
) -> Result<Response, ApiError> {
    let Call { api, engine, head, body } = &call;
    // The next node catches up too, so its view cannot be older and send the client back. Without
    // the database there is no such promise, and the request is forwarded, which counts its hops.
    if api.options.routing == Routing::Redirect && hops.is_none() && engine.catch_up().await {
        return call.dispatch(route).await;
    }
    let give_up = Instant::now() + PATIENCE;
    while let Some(owner) = error.owner() {
        match api.forwarder.forward(engine, owner, &owner.address, head, body.clone(), hops).await {
            Err(Error::Unavailable(_)) if Instant::now() < give_up && hops.is_none() => {
                sleep(PAUSE).await
            }
            answer => return Ok(answer?),
        }
        error = match call.dispatch(route).await {
            Ok(response) => return Ok(response),
            Err(error) => error,
        };
    }
    Err(error)
}
