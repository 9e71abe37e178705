//! What one connection is doing, and what it makes the node hold.
//!
//! A connection is busy while its client waits for the node. While the node waits for the client,
//! to send a request or to take a response, it is idle.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use http::StatusCode;
use parking_lot::Mutex;
use pico_net::{Share, Unsent};
use tokio::time::{Instant, sleep_until};

use crate::{ApiError, Body, Response};

/// This many requests at once get their first bytes outside the node's bound on requests.
const FREE_REQUESTS: usize = 16;
/// A connection may have this much unsent, however full the node is: a page of the usual size.
const FREE_UNSENT_BYTES: usize = 128 << 10;

pub(crate) struct Activity {
    /// How many requests the node is working on, and when it last stopped working on one.
    working: Mutex<(usize, Instant)>,
    unsent: Unsent,
}

/// One request that the node is working on.
pub(crate) struct Busy(Arc<Activity>);

impl Activity {
    pub(crate) fn new() -> Arc<Self> {
        Arc::new(Self { working: Mutex::new((0, Instant::now())), unsent: Unsent::default() })
    }

    pub(crate) fn begin(self: &Arc<Self>) -> (Busy, Share) {
        let (requests, _) = &mut *self.working.lock();
        *requests += 1;
        (
            Busy(self.clone()),
            if *requests <= FREE_REQUESTS { Share::default() } else { Share::WITH_NOTHING_FREE },
        )
    }

    pub(crate) async fn idle_for(&self, time: Duration) {
        loop {
            let (requests, since) = *self.working.lock();
            match requests {
                0 if since.elapsed() >= time => return,
                0 => sleep_until(since + time).await,
                _ => sleep_until(Instant::now() + time).await,
            }
        }
    }
}

impl Busy {
    /// Keeps track of a response until it has gone out. That to a read, which can be taken back
    /// and asked for again, has to fit in the node's bound.
    pub(crate) fn send(self, response: Response, bound: Option<&Unsent>) -> Response {
        let (head, body) = response.into_parts();
        let body = match (body, bound) {
            (Body::Whole(bytes), Some(node)) if !bytes.is_empty() => {
                let charges = [node.charge(), self.0.unsent.charge()];
                if charges[0].room_bytes() == 0
                    && self.0.unsent.size_bytes() + bytes.len() > FREE_UNSENT_BYTES
                {
                    let message = "clients have yet to take too many responses from this node";
                    return ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "unavailable", message)
                        .message_only();
                }
                charges.iter().for_each(|charge| charge.add(bytes.len()));
                Body::Whole(
                    charges.into_iter().fold(bytes, |bytes, charge| charge.until_sent(bytes)),
                )
            }
            (Body::Streamed(mut chunks), _) => {
                let (activity, mut busy) = (self.0.clone(), None);
                let watched = stream::poll_fn(move |context| {
                    let next = chunks.poll_next_unpin(context);
                    busy = next
                        .is_pending()
                        .then(|| busy.take().unwrap_or_else(|| activity.begin().0));
                    next
                });
                Body::Streamed(watched.boxed())
            }
            (body, _) => body,
        };
        Response::from_parts(head, body)
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        let (requests, since) = &mut *self.0.working.lock();
        (*requests, *since) = (*requests - 1, Instant::now());
    }
}
