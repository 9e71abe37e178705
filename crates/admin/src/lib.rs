//! The admin listener: whether a node is alive and ready, and what an operator asks of the cluster.
//!
//! Replies have the fields of both generations of PicoMQ's API at once.

mod call;
mod check;
mod groups;
mod nodes;
mod partitions;
mod transfers;

use std::sync::Arc;

use http::{Method, Request, StatusCode};
use hyper::body::Incoming;
use pico_engine::{Engine, Error};
use pico_groups::Groups;
use pico_http::{ApiError, Body, Forwarder, Handler, Hops, Response, json_response, read_body};
use pico_record::NodeId;
use serde_json::json;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use self::call::Call;
use self::groups::group_id;

const BODY_MAX_BYTES: usize = 64 << 10;

/// The handler of the admin listener.
pub struct Admin {
    node_id: NodeId,
    /// `None` while the node is recovering or rejoining.
    engine: watch::Receiver<Option<Engine>>,
    groups: Groups,
    /// Cancelled when the node has begun to stop.
    draining: CancellationToken,
    forwarder: Forwarder,
}

impl Handler for Admin {
    async fn handle(self: Arc<Self>, request: Request<Incoming>) -> Response {
        match (request.method(), request.uri().path()) {
            (&Method::GET | &Method::HEAD, "/health") => Response::new(Body::Whole("ok".into())),
            (&Method::GET | &Method::HEAD, "/ready") => self.ready(),
            _ => self.answer(request).await.unwrap_or_else(|error| error.message_only()),
        }
    }
}

impl Admin {
    pub fn new(
        node_id: NodeId,
        engine: watch::Receiver<Option<Engine>>,
        groups: Groups,
        draining: CancellationToken,
    ) -> Self {
        Self { node_id, engine, groups, draining, forwarder: Forwarder::default() }
    }

    async fn answer(&self, request: Request<Incoming>) -> Result<Response, ApiError> {
        let (head, body) = request.into_parts();
        let body = read_body(&head, body, BODY_MAX_BYTES).await?;
        let path = head.uri.path().strip_prefix("/admin/").ok_or_else(no_route)?;
        let engine = self
            .engine
            .borrow()
            .clone()
            .ok_or_else(|| Error::Unavailable("this node is starting".to_owned()))?;
        let hops = Hops::of(&engine, &head).await?;
        // So that what an operator has just done through one node shows at any other.
        engine.catch_up().await;
        let cluster = engine.cluster();
        let Self { forwarder, groups, .. } = self;
        let call = Call { engine, cluster, head: &head, body, hops, forwarder, groups };
        let answer = dispatch(&call, path).await;
        match answer.as_ref().err().and_then(ApiError::owner) {
            Some(owner) => Ok(call.pass_to(owner).await?),
            None => answer,
        }
    }

    fn ready(&self) -> Response {
        let view = self.engine.borrow().as_ref().map(|engine| (engine.epoch(), engine.cluster()));
        let serving = view.is_some() && !self.draining.is_cancelled();
        let fenced = view.as_ref().is_some_and(|(epoch, cluster)| !cluster.is_live(*epoch));
        let ready = serving && !fenced;
        let body = json!({
            "ready": ready,
            "serving": serving,
            "registered": view.is_some(),
            "fenced": fenced,
            "appliedIndex": view.map_or(0, |(_, cluster)| cluster.applied),
            "nodeId": self.node_id,
        });
        json_response(if ready { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }, &body)
    }
}

fn no_route() -> ApiError {
    ApiError::new(StatusCode::NOT_FOUND, "not_found", "no such route")
}

async fn dispatch(call: &Call<'_>, path: &str) -> Result<Response, ApiError> {
    match (call.head.method.as_str(), &path.split('/').collect::<Vec<_>>()[..]) {
        ("GET", ["check"]) => Ok(check::respond(call)),
        ("GET", ["cluster"]) => nodes::cluster(call).await,
        ("GET", ["nodes"]) => nodes::list(call),
        ("GET", ["nodes", id]) => nodes::get(call, id),
        ("POST", ["nodes", id]) => nodes::set_slots(call, id).await,
        ("POST", ["nodes", id, "drain"]) => nodes::drain(call, id).await,
        ("GET", ["transfers"]) => call.page(transfers::pending(&call.cluster), Some("transfers")),
        ("POST", ["transfers" | "transfer"]) => transfers::begin(call).await,
        ("GET", ["topics", topic, "partitions", index]) => {
            partitions::get(call, topic, Some(index)).await
        }
        ("GET", ["topics", topic, "partitions", index, "bounds"]) => {
            partitions::get_bounds(call, topic, index).await
        }
        ("GET", ["streams", ..]) => partitions::get(call, &path["streams".len()..], None).await,
        ("GET", ["groups"]) => groups::list(call).await,
        ("GET", ["groups", id]) => groups::get(call, group_id(id)?).await,
        ("DELETE", ["groups", id]) => groups::delete(call, group_id(id)?).await,
        ("GET", ["groups", id, "members"]) => groups::members(call, group_id(id)?).await,
        ("GET", ["groups", id, "offsets"]) => groups::offsets(call, group_id(id)?).await,
        ("DELETE", ["groups", id, "offsets"]) => groups::delete_offsets(call, group_id(id)?).await,
        ("POST", ["groups", id, "offsets", "reset"]) => groups::reset(call, group_id(id)?).await,
        _ => Err(no_route()),
    }
}
