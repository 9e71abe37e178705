//! Accepts connections, and speaks HTTP/1.1 or HTTP/2 on each, whichever the client begins with.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use http::Request;
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto::Builder;
use hyper_util::server::graceful::GracefulShutdown;
use pico_net::accept;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use crate::Response;

/// Of a request's line and headers. More gets a 431.
const HEAD_MAX_BYTES: usize = 256 << 10;
const STREAMS_PER_CONNECTION: u32 = 4096;

/// Answers requests.
pub trait Handler: Send + Sync + 'static {
    fn handle(self: Arc<Self>, request: Request<Incoming>)
    -> impl Future<Output = Response> + Send;
}

/// Serves until `stop`, and then for up to `grace` more while requests finish.
pub async fn serve(
    listener: TcpListener,
    handler: Arc<impl Handler>,
    stop: CancellationToken,
    grace: Duration,
) {
    let mut http = Builder::new(TokioExecutor::new());
    http.http1().max_buf_size(HEAD_MAX_BYTES);
    http.http2()
        .max_concurrent_streams(STREAMS_PER_CONNECTION)
        .max_header_list_size(HEAD_MAX_BYTES as u32)
        .initial_connection_window_size(8 << 20)
        .max_frame_size(256 << 10);
    let connections = GracefulShutdown::new();
    let cut = CancellationToken::new();
    let _cut_on_return = cut.drop_guard_ref();
    while let Some(socket) = stop.run_until_cancelled(accept(&listener)).await {
        let handler = handler.clone();
        let service = service_fn(move |request| {
            let handler = handler.clone();
            async move { Ok::<_, Infallible>(handler.handle(request).await) }
        });
        let connection =
            connections.watch(http.serve_connection(TokioIo::new(socket), service).into_owned());
        tokio::spawn(cut.child_token().run_until_cancelled_owned(async {
            if let Err(error) = connection.await {
                tracing::debug!("a connection failed: {error}");
            }
        }));
    }
    drop(listener);
    let _ = tokio::time::timeout(grace, connections.shutdown()).await;
}
