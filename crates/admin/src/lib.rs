//! The admin listener: whether a node is alive and ready, and what an operator asks of the cluster.

mod check;

use std::sync::Arc;

use http::{Method, Request, StatusCode};
use hyper::body::Incoming;
use pico_engine::Engine;
use pico_http::{Body, Handler, Response, json_response};
use pico_record::NodeId;
use serde_json::json;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

/// The handler of the admin listener.
#[derive(Debug)]
pub struct Admin {
    pub node_id: NodeId,
    /// `None` while the node is recovering.
    pub engine: watch::Receiver<Option<Engine>>,
    /// Cancelled when the node has begun to stop.
    pub draining: CancellationToken,
}

impl Handler for Admin {
    async fn handle(self: Arc<Self>, request: Request<Incoming>) -> Response {
        match (request.method(), request.uri().path()) {
            (&Method::GET | &Method::HEAD, "/health") => Response::new(Body::Whole("ok".into())),
            (&Method::GET | &Method::HEAD, "/ready") => self.ready(),
            (&Method::GET, "/admin/check") => match self.engine.borrow().clone() {
                Some(engine) => {
                    let mut query = form_urlencoded::parse(
                        request.uri().query().unwrap_or_default().as_bytes(),
                    );
                    check::respond(
                        engine,
                        query.any(|(key, value)| {
                            key == "deep" && value.eq_ignore_ascii_case("true")
                        }),
                    )
                }
                None => json_response(
                    StatusCode::SERVICE_UNAVAILABLE,
                    &json!({ "error": "this node is starting" }),
                ),
            },
            _ => json_response(StatusCode::NOT_FOUND, &json!({ "error": "no such route" })),
        }
    }
}

impl Admin {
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
