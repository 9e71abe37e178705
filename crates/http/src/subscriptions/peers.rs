//! Both ends of the one call that nodes make to each other for subscriptions.

use bytes::Bytes;
use http::{Request, StatusCode};
use pico_cluster::NodeInfo;
use pico_engine::{Engine, Error};
use pico_record::NodeEpoch;
use pico_subscriptions::Peers;

use crate::request::Call;
use crate::{ApiError, Forwarder, Hops, Response, empty};

/// The cluster's other nodes, over HTTP.
pub struct Nodes<'a> {
    pub(super) engine: &'a Engine,
    pub(super) forwarder: &'a Forwarder,
}

impl Peers for Nodes<'_> {
    async fn flush(&self, node: &NodeInfo, epoch: NodeEpoch, applied: u64) -> Result<(), Error> {
        let request = Request::post(format!("/__ds/flush?epoch={}&applied={applied}", epoch.0));
        let (head, ()) = request.body(()).expect("numbers are safe in a URL").into_parts();
        let sent = self.forwarder.forward(
            self.engine,
            node,
            &node.address,
            &head,
            Bytes::new(),
            Hops::default(),
        );
        match sent.await.map_err(|error| Error::Unavailable(error.to_string()))?.status() {
            StatusCode::NO_CONTENT => Ok(()),
            status => Err(Error::Unavailable(format!("node {} answered {status}", node.id))),
        }
    }
}

pub(crate) async fn flush(call: &Call<'_>) -> Result<Response, ApiError> {
    call.hops.require_node()?;
    let epoch = NodeEpoch(call.query_number("epoch")?.unwrap_or_default());
    let applied = call.query_number("applied")?.unwrap_or_default();
    pico_subscriptions::flush(&call.engine, epoch, applied).await?;
    Ok(empty(StatusCode::NO_CONTENT))
}
