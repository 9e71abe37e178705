//! Passing a request on to the node that can answer it.
//!
//! A forwarded request says how far its sender has read the command log, and the receiver catches
//! up before it routes, so requests only ever move towards a newer view. That claim is signed with
//! the cluster's secret, together with the method and the target. It grants nothing: the receiver
//! checks the client's own token again.

use std::sync::OnceLock;
use std::time::Duration;

use aws_lc_rs::hmac;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine as _};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::header::{self, HeaderName};
use http::request::Parts;
use http::uri::InvalidUri;
use http::{Request, StatusCode};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::{Client, ResponseFuture};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use pico_auth::Denied;
use pico_cluster::{NodeInfo, State};
use pico_engine::{Engine, Error};
use pico_net::Trust;
use pico_runtime::Budget;

use crate::error::ApiError;
use crate::response::printable;
use crate::{Body, Response};

const FORWARDED: HeaderName = HeaderName::from_static("pico-forwarded");
/// Views that cannot be brought up to date, while the database is away, may disagree.
const HOPS_MAX: u64 = 4;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
/// What is read ahead of a client that is slow to take a relayed response. A head has to fit.
const READ_MAX_BYTES: usize = 64 << 10;
/// These are about one connection, not about the message.
const HOP_BY_HOP: [HeaderName; 5] =
    [header::CONNECTION, header::EXPECT, header::TE, header::TRANSFER_ENCODING, header::UPGRADE];

/// Connections to other nodes.
pub struct Forwarder {
    trust: Trust,
    /// Made when it is first needed, which on a lone node is never.
    client: OnceLock<Client<HttpsConnector<HttpConnector>, Full<Bytes>>>,
    /// Shorter than the time after which the other side closes an unused connection.
    idle_timeout: Duration,
    /// For the answers to calls.
    pub(crate) budget: Option<Budget>,
}

/// How many nodes have passed a request on.
#[derive(Clone, Copy, Debug, Default)]
pub struct Hops(u64);

impl Forwarder {
    pub fn new(trust: Trust, request_timeout: Duration) -> Self {
        Self { trust, client: OnceLock::new(), idle_timeout: request_timeout / 2, budget: None }
    }

    pub fn charging(self, budget: Budget) -> Self {
        Self { budget: Some(budget), ..self }
    }

    pub(crate) fn send(&self, request: Request<Full<Bytes>>) -> ResponseFuture {
        self.client.get_or_init(|| self.connect()).request(request)
    }

    fn connect(&self) -> Client<HttpsConnector<HttpConnector>, Full<Bytes>> {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        // An owner may be unreachable from here, and yet stay in the cluster.
        tcp.set_keepalive(Some(Duration::from_secs(5)));
        tcp.set_keepalive_interval(Some(Duration::from_secs(1)));
        tcp.set_keepalive_retries(Some(5));
        #[cfg(target_os = "linux")]
        tcp.set_tcp_user_timeout(Some(Duration::from_secs(10)));
        tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
        let tls = HttpsConnectorBuilder::new().with_tls_config(self.trust.client_config());
        Client::builder(TokioExecutor::new())
            .http1_max_buf_size(READ_MAX_BYTES)
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(self.idle_timeout)
            .build(tls.https_or_http().enable_http1().wrap_connector(tcp))
    }
}

fn key(state: &State) -> hmac::Key {
    hmac::Key::new(hmac::HMAC_SHA256, state.secret.0.map(u64::to_be_bytes).as_flattened())
}

fn target(head: &Parts) -> &str {
    head.uri.path_and_query().map_or("/", |target| target.as_str())
}

fn signed_text(head: &Parts, claim: &str) -> String {
    format!("{claim} {} {}", head.method, target(head))
}

/// A request for the node at `address`, with this node's claim to have passed it on.
pub(crate) fn signed(
    state: &State,
    address: &str,
    head: &Parts,
    body: Bytes,
    hops: Hops,
) -> Result<Request<Full<Bytes>>, InvalidUri> {
    let mut request = Request::new(Full::new(body));
    (*request.method_mut(), *request.headers_mut()) = (head.method.clone(), head.headers.clone());
    *request.uri_mut() = format!("{address}{}", target(head)).parse()?;
    let headers = request.headers_mut();
    HOP_BY_HOP.iter().for_each(|name| drop(headers.remove(name)));
    if let Some(host) = head.uri.authority() {
        headers.insert(header::HOST, printable(host.as_str()));
    }
    let claim = format!("{}.{}", hops.0 + 1, state.applied);
    let tag = BASE64_URL_SAFE_NO_PAD
        .encode(hmac::sign(&key(state), signed_text(head, &claim).as_bytes()));
    headers.insert(FORWARDED, printable(format!("{claim}.{tag}")));
    Ok(request)
}

impl Hops {
    /// Whether the request comes straight from its client.
    pub fn is_none(self) -> bool {
        self.0 == 0
    }

    /// Fails unless the request comes from a node of this cluster.
    pub fn require_node(self) -> Result<(), Denied> {
        let refusal = || Denied::Forbidden("this route is for the cluster's own nodes".to_owned());
        if self.is_none() { Err(refusal()) } else { Ok(()) }
    }

    /// Verifies a request's claim to come from another node, if it makes one, and catches up with it.
    pub async fn of(engine: &Engine, head: &Parts) -> Result<Self, ApiError> {
        let Some(value) = head.headers.get(FORWARDED) else { return Ok(Self(0)) };
        let state = engine.cluster();
        let verified = || {
            let (claim, tag) = value.to_str().ok()?.rsplit_once('.')?;
            hmac::verify(
                &key(&state),
                signed_text(head, claim).as_bytes(),
                &BASE64_URL_SAFE_NO_PAD.decode(tag).ok()?,
            )
            .ok()?;
            let (hops, applied) = claim.split_once('.')?;
            hops.parse().ok().zip(applied.parse::<u64>().ok())
        };
        let refused = || {
            ApiError::new(
                StatusCode::FORBIDDEN,
                "permission_denied",
                "the request was not forwarded by a node of this cluster",
            )
        };
        let (hops, applied) = verified().ok_or_else(refused)?;
        if applied > state.applied {
            engine.coordinator().catch_up().await;
        }
        Ok(Self(hops))
    }
}

impl Forwarder {
    /// Sends a request to `node`, at `address`, and relays the response as it comes. After
    /// [`Error::Unavailable`] the node has not seen it.
    pub async fn forward(
        &self,
        engine: &Engine,
        node: &NodeInfo,
        address: &str,
        head: &Parts,
        body: Bytes,
        hops: Hops,
    ) -> Result<Response, Error> {
        let unreachable = |cause: String| {
            Error::Unavailable(format!("cannot reach node {} at {address}: {cause}", node.id))
        };
        if hops.0 >= HOPS_MAX {
            return Err(Error::Unavailable("the nodes disagree on who owns the stream".to_owned()));
        }
        let request = signed(&engine.cluster(), address, head, body, hops)
            .map_err(|error| unreachable(error.to_string()))?;

        // A node that is paused, or cut off, would leave the request hanging.
        let (engine, awaited) = (engine.clone(), node.clone());
        let mut departure = Box::pin(async move {
            tokio::select! {
                () = engine.coordinator().departure_of(&awaited) => {}
                _ = engine.ended() => {}
            }
            // One that left in good order may have a last answer on its way.
            tokio::time::sleep(CONNECT_TIMEOUT).await;
        });
        let response = tokio::select! {
            response = self.send(request) => response,
            () = &mut departure => return Err(Error::Unsettled(format!("node {} has left the cluster", node.id))),
        };
        match response {
            Ok(response) => Ok(relay(response, departure)),
            Err(error) if error.is_connect() || head.method.is_safe() => {
                Err(unreachable(pico_runtime::with_causes(&error)))
            }
            Err(error) => Err(Error::Unsettled(format!(
                "node {} gave no answer: {}",
                node.id,
                pico_runtime::with_causes(&error)
            ))),
        }
    }
}

fn relay(
    response: http::Response<Incoming>,
    until: impl Future<Output = ()> + Send + 'static,
) -> Response {
    let (mut head, body) = response.into_parts();
    HOP_BY_HOP.iter().for_each(|name| drop(head.headers.remove(name)));
    // A body that is cut short then falls short of its `Content-Length`, which its client notices.
    let chunks = stream::unfold(body, async |mut body| {
        Some((body.frame().await?.ok()?.into_data().ok()?, body))
    });
    let mut response = Response::new(Body::Streamed(chunks.take_until(until).boxed()));
    (*response.status_mut(), *response.headers_mut()) = (head.status, head.headers);
    response
}
