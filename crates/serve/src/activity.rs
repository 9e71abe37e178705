//! What one connection is doing, and what it makes the node hold.
//!
//! A connection is busy while its client waits for the node. While the node waits for the client,
//! to send a request or to take a response, it is idle.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, stream};
use http::StatusCode;
use parking_lot::Mutex;
use pico_metrics::METRICS;
use pico_net::{Accounts, Buffers, Capacity};
use pico_runtime::{Awaiting, Busy, Charge};
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Instant, sleep_until};

use crate::{ApiError, Body, Response};

/// A connection may have this many requests open, however many the node has.
const OWN_REQUESTS: usize = 16;
/// A read buffer of this size is part of what any connection takes.
const USUAL_BUFFER_BYTES: usize = 16 << 10;
/// About what a response takes besides its body.
const RESPONSE_BYTES: usize = 2 << 10;

pub(crate) struct Activity {
    state: Mutex<State>,
    /// How many of the requests that the node is working on are waiting for their bodies.
    receiving: AtomicUsize,
    own_requests: Capacity,
    head_max_bytes: usize,
    pub(crate) accounts: Accounts,
}

struct State {
    /// How many requests the node is working on, and when it last stopped working on one.
    working: usize,
    idle_since: Instant,
    /// What has arrived of the next request's head.
    head_bytes: usize,
    /// How far the connection's read buffer has grown, and the room that this takes between requests.
    buffer_bytes: usize,
    idle_buffer: Option<(Charge, Awaiting)>,
}

/// The node is working on a request until this is dropped.
struct Working(Arc<Activity>);

/// A request waits for its body until this is dropped.
pub(crate) struct Receiving<'a>(&'a Activity);

/// A request, until its response is complete.
pub(crate) struct Exchange {
    working: Working,
    place: OwnedSemaphorePermit,
}

impl Activity {
    pub(crate) fn new(buffers: &Buffers, head_max_bytes: usize) -> Arc<Self> {
        let state = State {
            working: 0,
            idle_since: Instant::now(),
            head_bytes: 0,
            buffer_bytes: 0,
            idle_buffer: None,
        };
        Arc::new(Self {
            state: Mutex::new(state),
            receiving: AtomicUsize::new(0),
            head_max_bytes,
            own_requests: Capacity::new(OWN_REQUESTS),
            accounts: buffers.accounts(),
        })
    }

    /// Notes that bytes have arrived. Between requests they are the next one's head.
    pub(crate) fn received(&self, size_bytes: usize) {
        let state = &mut *self.state.lock();
        if state.working == 0 {
            state.head_bytes = (state.head_bytes + size_bytes).min(self.head_max_bytes);
        }
        state.buffer_bytes = state.buffer_bytes.max(state.head_bytes).max(size_bytes);
    }

    /// Resolves when there is no room for its read buffer. It must be polled whenever the connection has been.
    pub(crate) fn until_too_large(&self) -> impl Future<Output = ()> {
        poll_fn(|_| match self.charge_idle_buffer() {
            Ok(()) => Poll::Pending,
            Err(Busy) => {
                METRICS.evicted_connections.inc();
                Poll::Ready(())
            }
        })
    }

    /// A long head, or a large body that has come and gone, leaves a buffer that cannot be made to wait or shrink.
    fn charge_idle_buffer(&self) -> Result<(), Busy> {
        let (state, account) = (&mut *self.state.lock(), &self.accounts.requests);
        if state.working > 0 || state.buffer_bytes <= USUAL_BUFFER_BYTES {
            return Ok(());
        }
        let (charge, _) =
            state.idle_buffer.get_or_insert_with(|| (account.charge(), account.awaiting()));
        // One that has no head in it may be in the midst of an answer, and is left to stall first.
        if state.head_bytes <= USUAL_BUFFER_BYTES {
            charge.settle(state.buffer_bytes);
        }
        charge.try_settle(state.buffer_bytes)
    }

    pub(crate) fn begin(self: &Arc<Self>, multiplexed: &Capacity) -> Result<Exchange, ApiError> {
        let place = self.own_requests.take().or_else(|| multiplexed.take());
        let place = place.ok_or_else(|| unavailable("too many requests are open (--memory)"))?;
        Ok(Exchange { working: self.work(), place })
    }

    fn work(self: &Arc<Self>) -> Working {
        let state = &mut *self.state.lock();
        (state.working, state.head_bytes, state.idle_buffer) = (state.working + 1, 0, None);
        Working(self.clone())
    }

    /// `None` while it is busy, or its client is sending a body or taking a response at a fair pace.
    pub(crate) fn idle_since(&self) -> Option<Instant> {
        let (state, Accounts { requests, responses }) = (self.state.lock(), &self.accounts);
        let is_working = state.working > self.receiving.load(Ordering::Relaxed);
        (!is_working && !requests.is_moving() && !responses.is_moving()).then_some(state.idle_since)
    }

    pub(crate) fn receive(&self) -> Receiving<'_> {
        self.receiving.fetch_add(1, Ordering::Relaxed);
        Receiving(self)
    }

    pub(crate) async fn idle_for(&self, time: Duration) {
        loop {
            let (requests, since) = {
                let state = self.state.lock();
                (state.working, state.idle_since)
            };
            match requests {
                0 if since.elapsed() >= time => return,
                0 => sleep_until(since + time).await,
                _ => sleep_until(Instant::now() + time).await,
            }
        }
    }
}

impl Exchange {
    /// Charges a response until it has gone out. One that was built under a [`Charge`] has that among its extensions.
    /// Any other to a read, which can be taken back and asked for again, has to fit.
    pub(crate) fn send(self, response: Response, is_read: bool) -> Response {
        let (mut head, body) = response.into_parts();
        let body = match body {
            Body::Whole(bytes) if bytes.is_empty() => Body::Whole(bytes),
            Body::Whole(bytes) => {
                let given = head.extensions.remove::<Charge>();
                let (must_fit, size_bytes) =
                    (is_read && given.is_none(), RESPONSE_BYTES + bytes.len());
                let mut charge =
                    given.unwrap_or_else(|| self.working.0.accounts.responses.charge());
                if must_fit && charge.try_settle(size_bytes) == Err(Busy) {
                    return unavailable(Busy::WITH_RESPONSES).message_only();
                }
                charge.settle(size_bytes);
                Body::Whole(charge.until_sent(bytes))
            }
            Body::Streamed(chunks) => Body::Streamed(self.stream(chunks)),
        };
        Response::from_parts(head, body)
    }

    /// The node is working from when it is asked for a chunk until it has one, and otherwise waits for the client.
    fn stream(self, mut chunks: BoxStream<'static, Bytes>) -> BoxStream<'static, Bytes> {
        let (activity, place) = (self.working.0.clone(), self.place);
        let (mut working, mut awaiting) = (None, Some(activity.accounts.responses.awaiting()));
        let watched = stream::poll_fn(move |context| {
            let (_place, account) = (&place, &activity.accounts.responses);
            let next = chunks.poll_next_unpin(context);
            working = next.is_pending().then(|| working.take().unwrap_or_else(|| activity.work()));
            awaiting =
                next.is_ready().then(|| awaiting.take().unwrap_or_else(|| account.awaiting()));
            let charged = |chunk: Bytes| {
                let mut charge = account.charge();
                charge.settle(chunk.len());
                charge.until_sent(chunk)
            };
            next.map(|chunk| chunk.map(charged))
        });
        watched.boxed()
    }
}

fn unavailable(message: &'static str) -> ApiError {
    ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "unavailable", message)
}

impl Drop for Working {
    fn drop(&mut self) {
        let state = &mut *self.0.state.lock();
        (state.working, state.idle_since) = (state.working - 1, Instant::now());
    }
}

impl Drop for Receiving<'_> {
    fn drop(&mut self) {
        self.0.receiving.fetch_sub(1, Ordering::Relaxed);
    }
}
