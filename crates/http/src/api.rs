//! The stream listener's front: finds a request's protocol and route, and adds the headers that
//! every response has.

use std::sync::Arc;
use std::time::Duration;

use http::header::{self, HeaderName, HeaderValue};
use http::request::Parts;
use http::{Method, Request, StatusCode};
use hyper::body::Incoming;
use pico_engine::Engine;
use pico_groups::Groups;
use pico_record::wire::Protocol;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::cors::{self, Origins};
use crate::error::ApiError;
use crate::forward::{Forwarder, Hops};
use crate::live::EventCache;
use crate::request::{Call, decode_name, read_body};
use crate::response::{WithHeaders, empty};
use crate::route::Route;
use crate::routing::{Routing, reroute};
use crate::{Body, Handler, Response, ds, pico};

const PROTOCOL: HeaderName = HeaderName::from_static(Protocol::HEADER);

/// Start from `Options::default()` and set what differs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// The one at the root.
    pub protocol: Protocol,
    pub routing: Routing,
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
            protocol: Protocol::Pico,
            routing: Routing::Redirect,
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
    pub(crate) groups: Groups,
    pub(crate) options: Options,
    /// Ends live reads, so that their connections can close.
    pub(crate) stopping: CancellationToken,
    pub(crate) events: EventCache,
    pub(crate) forwarder: Forwarder,
}

impl Api {
    pub fn new(
        engine: watch::Receiver<Option<Engine>>,
        groups: Groups,
        options: Options,
        stopping: CancellationToken,
    ) -> Self {
        Self {
            engine,
            groups,
            options,
            stopping,
            events: EventCache::new(),
            forwarder: Forwarder::default(),
        }
    }

    async fn answer(
        self: &Arc<Self>,
        head: &Parts,
        route: Route<'_>,
        body: Incoming,
    ) -> Result<Response, ApiError> {
        let body = read_body(head, body, self.options.request_max_bytes).await?;
        if head.method == Method::OPTIONS {
            return Ok(cors::preflight());
        } else if let Some(refusal) = wrong_protocol(head, route) {
            return Ok(refusal);
        }
        let engine = self.engine.borrow().clone();
        let engine = engine
            .ok_or_else(|| pico_engine::Error::Unavailable("this node is starting".to_owned()))?;
        let hops = Hops::of(&engine, head).await?;
        let call = Call { api: self, engine, head, body };
        match call.dispatch(route).await {
            Err(error) if error.owner().is_some() => {
                Box::pin(reroute(call, route, hops, error)).await
            }
            answer => answer,
        }
    }
}

impl Call<'_> {
    pub(crate) async fn dispatch(&self, route: Route<'_>) -> Result<Response, ApiError> {
        match route {
            Route::Settings(path) => Box::pin(pico::settings(self, decode_name(path)?)).await,
            Route::Groups(path) => Box::pin(pico::groups(self, path)).await,
            Route::Stream(Protocol::Ds, path) => ds::handle(self, decode_name(path)?).await,
            Route::Stream(_, "/") => Box::pin(pico::list(self)).await,
            Route::Stream(_, path) => pico::handle(self, decode_name(path)?).await,
        }
    }
}

/// Refuses a request that says it is in the other protocol.
fn wrong_protocol(head: &Parts, route: Route<'_>) -> Option<Response> {
    let Route::Stream(spoken, _) = route else { return None };
    head.headers.get(PROTOCOL).filter(|wanted| *wanted != spoken.as_str())?;
    let refusal = ApiError::bad_request(format!("this route speaks the protocol {spoken}"));
    Some(refusal.message_only().with(PROTOCOL, HeaderValue::from_static(spoken.as_str())))
}

fn error_response(error: &ApiError, head: &Parts, route: Route<'_>) -> Response {
    error.log();
    error.redirect(&head.uri).unwrap_or_else(|| match route {
        Route::Settings(_) => error.message_only(),
        Route::Stream(Protocol::Ds, _) => ds::error_response(error),
        Route::Stream(..)
            if head.method == Method::DELETE && error.status == StatusCode::NOT_FOUND =>
        {
            empty(error.status)
        }
        _ => pico::error_response(error),
    })
}

impl Handler for Api {
    async fn handle(self: Arc<Self>, request: Request<Incoming>) -> Response {
        let (head, body) = request.into_parts();
        let route = Route::of(head.uri.path(), self.options.protocol);
        let answer = self.answer(&head, route, body).await;
        let mut response = answer.unwrap_or_else(|error| error_response(&error, &head, route));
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
