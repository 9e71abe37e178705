//! Accepts connections, and speaks HTTP/1.1 or HTTP/2 on each, whichever the client begins with.

use std::convert::Infallible;
use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use http::Request;
use http::request::Parts;
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto::Builder;
use pico_net::{Arrival, Buffers, Listener, Place};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::io::InspectReader;
use tokio_util::sync::CancellationToken;

use crate::activity::Activity;
use crate::{Front, Response, Unread, seldom};

const STREAMS_PER_CONNECTION: u32 = 4096;
const EVICTED: &str = "it stalled, and its memory was needed";
const NO_ROOM: &str = "HTTP/1.1 503 Service Unavailable\r\nconnection: close\r\nretry-after: 1\r\n\
    content-type: text/plain\r\n\r\ntoo many connections are open (for streams, --max-connections)\n";

/// Answers requests.
pub trait Handler: Send + Sync + 'static {
    fn front(&self) -> &Front;

    /// What its connections are charged to.
    fn buffers(&self) -> &Buffers {
        &self.front().buffers
    }

    fn handle(self: Arc<Self>, head: Parts, body: Unread) -> impl Future<Output = Response> + Send;
}

/// Serves until `stop`, and then for up to `grace` more while requests finish.
pub async fn serve(
    listener: Listener,
    handler: Arc<impl Handler>,
    stop: CancellationToken,
    grace: Duration,
) {
    let mut listener = listener.speaking(&["h2", "http/1.1"], NO_ROOM);
    let (mut http, head_max_bytes) =
        (Builder::new(TokioExecutor::new()), handler.front().head_max_bytes);
    http.http1().max_buf_size(head_max_bytes);
    http.http2()
        .max_concurrent_streams(STREAMS_PER_CONNECTION)
        .max_header_list_size(head_max_bytes as u32)
        .initial_connection_window_size(8 << 20)
        .max_frame_size(256 << 10);
    let (http, mut connections) = (Arc::new(http), JoinSet::new());
    while let Some(arrival) = listener.accept(&stop).await {
        while connections.try_join_next().is_some() {}
        let connection = converse(http.clone(), arrival, handler.clone());
        connections.spawn(async {
            if let Err(error) = connection.await {
                tracing::debug!("a connection failed: {error}");
            }
        });
    }
    drop(listener);
    let _ = timeout(grace, connections.join_all()).await;
}

async fn converse(
    http: Arc<Builder<TokioExecutor>>,
    arrival: Arrival,
    handler: Arc<impl Handler>,
) -> Result<(), Box<dyn Error + Send + Sync>> {
    let closing = arrival.closing.clone();
    let Some(opened) = closing.run_until_cancelled(arrival.open()).await else { return Ok(()) };
    let ((socket, place), patience) = (opened?, handler.front().request_timeout);
    let activity = Activity::new(handler.buffers(), handler.front().head_max_bytes);
    let asked = activity.clone();
    place.ask_with(move || asked.idle_since());
    let service = service_fn(|request: Request<Incoming>| {
        let (head, body) = request.into_parts();
        let (handler, body) = (handler.clone(), Unread::new(&head, body, activity.clone()));
        let exchange = activity.begin(&handler.front().multiplexed);
        // Boxed, or a connection would keep the room for it through a long live read.
        Box::pin(async move {
            let is_read = head.method.is_safe();
            Ok::<_, Infallible>(match exchange {
                Ok(exchange) => exchange.send(handler.handle(head, body).await, is_read),
                Err(refusal) => refusal.message_only(),
            })
        })
    });
    let reading = activity.clone();
    let socket = InspectReader::new(socket, move |read: &[u8]| reading.received(read.len()));
    let socket = TokioIo::new(activity.accounts.watch(socket));
    let mut connection = std::pin::pin!(http.serve_connection(socket, service));
    let is_evicted = seldom(async {
        tokio::select! {
            biased;
            () = activity.accounts.until_evicted() => true,
            () = closing.cancelled() => false,
            () = activity.idle_for(patience) => false,
        }
    });
    tokio::select! {
        biased;
        ended = &mut connection => return ended,
        () = activity.until_too_large() => return Err(EVICTED.into()),
        is_evicted = is_evicted => if is_evicted { return Err(EVICTED.into()) },
    }
    // This closes one that is between requests. One that is sending a head, or is slow to take its
    // last response, has as long again, unless it was displaced.
    connection.as_mut().graceful_shutdown();
    let stalled = async {
        if !place.is_displaced() {
            return activity.idle_for(patience * 2).await;
        }
        // A request that was already on its way is served.
        sleep(Place::IDLE_MIN).await;
        while activity.idle_since().is_none_or(|since| since.elapsed() < Place::IDLE_MIN) {
            sleep(Place::IDLE_MIN).await;
        }
    };
    tokio::select! {
        biased;
        ended = connection => ended,
        () = activity.accounts.until_evicted() => Err(EVICTED.into()),
        () = Box::pin(stalled) => Err("it stalled".into()),
    }
}
