//! The stream listener's front: finds a request's protocol and route, and adds the headers that
//! every response has.

use std::sync::Arc;
use std::time::Duration;

use http::header::{self, HeaderValue};
use http::{Method, Request, StatusCode};
use hyper::body::Incoming;
use pico_engine::Engine;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::cors::{self, Origins};
use crate::error::ApiError;
use crate::live::EventCache;
use crate::request::{Call, decode_name, read_body};
use crate::response::empty;
use crate::{Body, Handler, Response, pico};

/// Start from `Options::default()` and set what differs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    pub long_poll_timeout: Duration,
    pub sse_max_duration: Duration,
    /// What a read returns unless it asks for another size.
    pub chunk_bytes: usize,
    pub request_max_bytes: usize,
    pub origins: Origins,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            long_poll_timeout: Duration::from_secs(25),
            sse_max_duration: Duration::from_secs(55),
            chunk_bytes: 64 << 10,
            request_max_bytes: 32 << 20,
            origins: Origins::default(),
        }
    }
}

/// The handler of the stream listener.
pub struct Api {
    /// `None` while the node is recovering.
    engine: watch::Receiver<Option<Engine>>,
    pub(crate) options: Options,
    /// Ends live reads, so that their connections can close.
    pub(crate) stopping: CancellationToken,
    pub(crate) events: EventCache,
}

enum Route<'a> {
    Pico(&'a str),
    Settings(&'a str),
}

impl Api {
    pub fn new(
        engine: watch::Receiver<Option<Engine>>,
        options: Options,
        stopping: CancellationToken,
    ) -> Self {
        Self { engine, options, stopping, events: EventCache::new() }
    }

    async fn answer(
        self: &Arc<Self>,
        head: &http::request::Parts,
        body: Incoming,
    ) -> Result<Response, ApiError> {
        let body = read_body(head, body, self.options.request_max_bytes).await?;
        if head.method == Method::OPTIONS {
            return Ok(cors::preflight());
        }
        let engine = self.engine.borrow().clone();
        let engine = engine
            .ok_or_else(|| pico_engine::Error::Unavailable("this node is starting".to_owned()))?;
        let call = Call { api: self, engine, head, body };
        match route(head.uri.path()) {
            Route::Pico("/") => Box::pin(pico::list(call)).await,
            Route::Pico(path) => pico::handle(call, decode_name(path)?).await,
            Route::Settings(path) => Box::pin(pico::settings(call, decode_name(path)?)).await,
        }
    }
}

fn route(path: &str) -> Route<'_> {
    let under = |prefix| match path.strip_prefix(prefix)? {
        "" => Some("/"),
        rest => rest.starts_with('/').then_some(rest),
    };
    match (under("/_streams"), under("/_pico")) {
        (Some(rest), _) => Route::Settings(rest),
        (_, Some(rest)) if rest.starts_with("/_streams/") => route(rest),
        (_, rest) => Route::Pico(rest.unwrap_or(path)),
    }
}

impl Handler for Api {
    async fn handle(self: Arc<Self>, request: Request<Incoming>) -> Response {
        let (head, body) = request.into_parts();
        let mut response = self.answer(&head, body).await.unwrap_or_else(|error| {
            error.log();
            match (error.redirect(&head.uri), route(head.uri.path())) {
                (Some(redirect), _) => redirect,
                (None, Route::Settings(_)) => error.message_only(),
                (None, Route::Pico(_))
                    if head.method == Method::DELETE && error.status == StatusCode::NOT_FOUND =>
                {
                    empty(error.status)
                }
                (None, Route::Pico(_)) => pico::error_response(&error),
            }
        });
        if head.method == Method::HEAD {
            *response.body_mut() = Body::default();
        }
        let headers = response.headers_mut();
        headers
            .entry(header::CACHE_CONTROL)
            .or_insert(const { HeaderValue::from_static("no-store") });
        headers
            .insert(header::X_CONTENT_TYPE_OPTIONS, const { HeaderValue::from_static("nosniff") });
        headers.insert(cors::RESOURCE_POLICY, const { HeaderValue::from_static("same-origin") });
        if head.method == Method::GET {
            // A stream of type text/html is someone's data, and must not run as this origin.
            let sandbox = const { HeaderValue::from_static("sandbox; default-src 'none'") };
            headers.insert(header::CONTENT_SECURITY_POLICY, sandbox);
            headers
                .insert(header::VARY, const { HeaderValue::from_static("Origin, Last-Event-ID") });
        }
        self.options.origins.allow(&head.headers, headers);
        response
    }
}
