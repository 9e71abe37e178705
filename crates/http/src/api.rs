//! The stream listener's front: finds a request's protocol and route, and adds the headers that
//! every response has.

use std::sync::{Arc, OnceLock};

use http::header::{self, HeaderName, HeaderValue};
use http::request::Parts;
use http::{Method, StatusCode};
use pico_metrics::{METRICS, Operation, Outcome};
use pico_record::wire::Protocol;
use pico_serve::{
    ApiError, Body, CALL_PATH, Front, Handler, Hosts, ListenerPolicy, RESOURCE_POLICY, Response,
    Unread, WithHeaders, empty, preflight, printable,
};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::context::Context;
use crate::event_cache::EventCache;
use crate::options::Options;
use crate::request::{Call, Identity};
use crate::reroute::reroute;
use crate::table::Table;
use crate::target::Target;
use crate::{compression, ds, live, mistakes, pico, subscriptions};

const PROTOCOL: HeaderName = HeaderName::from_static(Protocol::HEADER);
const STREAM_ID: HeaderName = HeaderName::from_static("pico-stream-id");
/// A call between nodes may be this much larger than a client's request: records grow as they are encoded, and a
/// transaction's markers name all its partitions.
const CALL_EXTRA_BYTES: usize = 64 << 20;

/// The handler of the stream listener.
pub struct Api {
    context: Arc<Context>,
    hosts: Hosts,
    table: Table,
}

impl Api {
    pub fn new(
        front: Arc<Front>,
        options: Options,
        hosts: Hosts,
        stopping: CancellationToken,
    ) -> Self {
        let events = EventCache::new(options.memory);
        let context = Arc::new(Context { front, options, stopping, events });
        Self { context, hosts, table: Table::new() }
    }

    async fn answer(
        &self,
        head: &Parts,
        target: Target<'_>,
        body: Unread,
        opened: &OnceLock<Identity>,
    ) -> Result<Response, ApiError> {
        if head.method == Method::OPTIONS {
            return Ok(preflight());
        } else if let Some(refusal) = wrong_protocol(head, target) {
            return Ok(refusal);
        }
        let Options { origins, request_max_bytes, .. } = &self.context.options;
        let policy = ListenerPolicy {
            audience: target.audience(),
            hosts: &self.hosts,
            origins: Some(origins),
            body_max_bytes: match target.root {
                None => *request_max_bytes,
                Some(_) if target.path == CALL_PATH => {
                    request_max_bytes.saturating_add(CALL_EXTRA_BYTES)
                }
                Some(_) => subscriptions::BODY_MAX_BYTES,
            },
        };
        let found = self.table.find(&head.method, target);
        let (request, handler) = self.context.front.admit(policy, head, body, found).await?;
        mistakes::check(head, target)?;
        let call =
            Call { context: &self.context, request, root: target.root.unwrap_or_default(), opened };
        let answer = async {
            match handler(&call).await {
                Err(error) if error.owner().is_some() => {
                    Box::pin(reroute(&call, handler, error)).await
                }
                answer => answer,
            }
        };
        self.context.front.run(&call, answer).await
    }
}

/// Refuses a request that says it is in the other protocol.
fn wrong_protocol(head: &Parts, target: Target<'_>) -> Option<Response> {
    let spoken = target.spoken()?;
    head.headers.get(PROTOCOL).filter(|wanted| *wanted != spoken.as_str())?;
    let refusal = ApiError::bad_request(format!("this route speaks the protocol {spoken}"));
    Some(refusal.message_only().with(PROTOCOL, HeaderValue::from_static(spoken.as_str())))
}

fn error_response(
    error: &ApiError,
    head: &Parts,
    target: Target<'_>,
    opened: Option<&Identity>,
) -> Response {
    error.log();
    let response = error.redirect(&head.uri).unwrap_or_else(|| match target.spoken() {
        None if target.root.is_some() => subscriptions::error_response(error),
        None if target.is_settings() => error.message_only(),
        Some(Protocol::Ds) => ds::error_response(error, opened.and_then(|it| it.mark)),
        Some(_) if head.method == Method::DELETE && error.status == StatusCode::NOT_FOUND => {
            empty(error.status)
        }
        _ => pico::error_response(error),
    });
    let is_unsupported = error.status == StatusCode::UNSUPPORTED_MEDIA_TYPE;
    response.with_some(header::ACCEPT_ENCODING, is_unsupported.then_some(compression::CODINGS))
}

/// A request that was forwarded counts at both nodes.
fn count(head: &Parts, target: Target<'_>, began: Instant, status: StatusCode) {
    let operation = match head.method {
        _ if target.is_watch() => Operation::Follow,
        _ if target.spoken().is_none() || target.path == "/" => Operation::Other,
        Method::POST => Operation::Append,
        Method::GET if head.uri.query().is_some_and(|query| query.contains("live=")) => {
            Operation::Follow
        }
        Method::GET => Operation::Read,
        _ => Operation::Other,
    };
    let protocol = match target.protocol {
        Protocol::Ds => pico_metrics::Protocol::Ds,
        _ => pico_metrics::Protocol::Pico,
    };
    METRICS.requests.count(protocol, operation, began, Outcome::of_status(status.as_u16()));
}

impl Handler for Api {
    fn front(&self) -> &Front {
        &self.context.front
    }

    async fn handle(self: Arc<Self>, head: Parts, body: Unread) -> Response {
        let (target, began) =
            (Target::of(head.uri.path(), self.context.options.protocol), Instant::now());
        let opened = OnceLock::new();
        let answer = self.answer(&head, target, body, &opened).await;
        let mut response =
            answer.unwrap_or_else(|error| error_response(&error, &head, target, opened.get()));
        count(&head, target, began, response.status());
        response = live::keep_retrying(&head, response);
        if head.method == Method::HEAD {
            *response.body_mut() = Body::default();
        }
        let headers = response.headers_mut();
        if let Some(stream) = opened.get() {
            headers
                .entry(STREAM_ID)
                .or_insert_with(|| printable(itoa::Buffer::new().format(stream.id.0)));
        }
        headers
            .entry(header::CACHE_CONTROL)
            .or_insert(const { HeaderValue::from_static("no-store") });
        headers
            .insert(header::X_CONTENT_TYPE_OPTIONS, const { HeaderValue::from_static("nosniff") });
        headers.insert(RESOURCE_POLICY, const { HeaderValue::from_static("same-origin") });
        if head.method == Method::GET {
            // A stream of type text/html is someone's data, and must not run as this origin.
            let sandbox = const { HeaderValue::from_static("sandbox; default-src 'none'") };
            headers.insert(header::CONTENT_SECURITY_POLICY, sandbox);
            headers.insert(
                header::VARY,
                const {
                    HeaderValue::from_static(
                        "Origin, Authorization, Last-Event-ID, Accept-Encoding",
                    )
                },
            );
        }
        self.context.options.origins.allow(&head.headers, headers);
        response
    }
}
