//! The admin listener: whether a node is alive and ready, what an operator asks of the cluster, and
//! the dashboard that asks it for them. `table` has the routes, and `openapi.json` describes them.
//!
//! Replies have the fields of both generations of PicoMQ's API at once.

mod backups;
mod call;
mod check;
mod dashboard;
mod groups;
mod history;
mod lag;
mod metrics;
mod nodes;
mod overview;
mod partitions;
mod records;
mod rights;
mod stores;
mod subscriptions;
mod table;
mod tokens;
mod topics;
mod transactions;
mod transfers;
mod trims;

use std::sync::Arc;

use http::header::{self, HeaderValue};
use http::request::Parts;
use http::{Method, StatusCode};
use pico_auth::Audience;
use pico_metrics::{METRICS, Operation, Outcome, Protocol};
use pico_net::Buffers;
use pico_object::Bucket;
use pico_record::NodeId;
use pico_serve::{
    ApiError, Front, Handler, Hosts, ListenerPolicy, Response, Router, Unread, empty,
    json_response, with_body,
};
use serde_json::json;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use self::call::Call;
pub use self::table::admin_routes;

const BODY_MAX_BYTES: usize = 2 << 20;
/// It has budgets of its own, so that a node that is full still answers its operator.
const BUFFERS_MAX_BYTES: usize = 16 << 20;

/// The handler of the admin listener.
pub struct Admin {
    node_id: NodeId,
    front: Arc<Front>,
    /// For saying what holds up a node that has no engine yet.
    bucket: Bucket,
    buffers: Buffers,
    /// Cancelled when the node has begun to stop.
    draining: CancellationToken,
    hosts: Hosts,
    router: Router<table::Handler>,
}

impl Handler for Admin {
    fn front(&self) -> &Front {
        &self.front
    }

    fn buffers(&self) -> &Buffers {
        &self.buffers
    }

    async fn handle(self: Arc<Self>, head: Parts, body: Unread) -> Response {
        let began = Instant::now();
        let answer = match self.open_route(&head) {
            Some(response) => {
                self.front.check_page(self.policy(), &head).map(|()| response).map_err(Into::into)
            }
            None => self.answer(&head, body).await,
        };
        let mut response =
            answer.inspect_err(ApiError::log).unwrap_or_else(|error| error.message_only());
        METRICS.requests.count(
            Protocol::Admin,
            Operation::Other,
            began,
            Outcome::of_status(response.status().as_u16()),
        );
        let headers = response.headers_mut();
        headers.entry(header::CACHE_CONTROL).or_insert(HeaderValue::from_static("no-store"));
        headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
        headers.insert("cross-origin-resource-policy", HeaderValue::from_static("same-origin"));
        response
    }
}

impl Admin {
    pub fn new(
        node_id: NodeId,
        front: Arc<Front>,
        bucket: Bucket,
        hosts: Hosts,
        draining: CancellationToken,
    ) -> Self {
        let buffers = Buffers::new(BUFFERS_MAX_BYTES, BUFFERS_MAX_BYTES);
        Self {
            node_id,
            buffers,
            front,
            bucket,
            draining,
            hosts,
            router: Router::new(table::ROUTES),
        }
    }

    fn policy(&self) -> ListenerPolicy<'_> {
        ListenerPolicy {
            audience: Audience::Admin,
            hosts: &self.hosts,
            origins: None,
            body_max_bytes: BODY_MAX_BYTES,
        }
    }

    /// The answer to a request that needs no token, if it is one.
    fn open_route(&self, head: &Parts) -> Option<Response> {
        match (&head.method, head.uri.path()) {
            (&Method::GET | &Method::HEAD, "/health") => {
                Some(with_body(StatusCode::OK, HeaderValue::from_static("text/plain"), "ok"))
            }
            (&Method::GET | &Method::HEAD, "/ready") => Some(self.ready()),
            (&Method::OPTIONS, _) => Some(empty(StatusCode::NO_CONTENT)),
            (&Method::GET | &Method::HEAD, path) => dashboard::file(path),
            _ => None,
        }
    }

    async fn answer(&self, head: &Parts, body: Unread) -> Result<Response, ApiError> {
        self.check_start(head)?;
        let found = self.router.find(&head.method, head.uri.path());
        let (request, handler) = self.front.admit(self.policy(), head, body, found).await?;
        // So that what an operator has just done through one node shows at any other.
        request.engine.coordinator().catch_up().await;
        self.front.authority.confirm(&request.engine, &request.caller)?;
        let call = Call { front: &self.front, cluster: request.engine.cluster(), request };
        let answer = async {
            let answer = handler(&call).await;
            match answer.as_ref().err().and_then(ApiError::owner) {
                Some(owner) => Ok(call.pass_to(owner).await?),
                None => answer,
            }
        };
        self.front.run(&call, answer).await
    }

    /// Fails if the bucket keeps this node from starting or rejoining. No token can be checked meanwhile, so
    /// with auth on the cause, which names hosts, is left to the log.
    fn check_start(&self, head: &Parts) -> Result<(), ApiError> {
        let is_starting = self.front.engine.borrow().is_none();
        let Some(cause) = self.bucket.outage().filter(|_| is_starting) else { return Ok(()) };
        let is_public = !self.front.authority.is_required()
            && self.front.check_page(self.policy(), head).is_ok();
        let cause = if is_public { &cause } else { "its log says why" };
        let message =
            format!("node {} is starting, and cannot use the bucket: {cause}", self.node_id);
        Err(ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "unavailable", message))
    }

    fn ready(&self) -> Response {
        let view =
            self.front.engine.borrow().as_ref().map(|engine| (engine.epoch(), engine.cluster()));
        let serving = view.is_some() && !self.draining.is_cancelled();
        let fenced = view.as_ref().is_some_and(|(epoch, cluster)| !cluster.is_live(*epoch));
        let ready = serving && !fenced;
        let jobs =
            self.front.engine.borrow().as_ref().map(|engine| engine.operator().vitals().jobs);
        let failing =
            jobs.into_iter().flatten().filter_map(|(job, is_failing)| is_failing.then_some(job));
        let body = json!({
            "ready": ready,
            "serving": serving,
            "registered": view.is_some(),
            "fenced": fenced,
            "appliedIndex": view.map_or(0, |(_, cluster)| cluster.applied),
            "nodeId": self.node_id,
            "failingJobs": Vec::from_iter(failing),
        });
        json_response(if ready { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }, &body)
    }
}
