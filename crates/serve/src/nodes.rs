//! Makes the one call that nodes make to each other for subscriptions.

use bytes::Bytes;
use http::{Request, StatusCode};
use pico_cluster::NodeInfo;
use pico_engine::{Engine, Error};
use pico_record::NodeEpoch;
use pico_subscriptions::{Peers, SubscriptionApi};

use crate::{Forwarder, Front, Hops};

/// The cluster's other nodes, over HTTP.
pub struct Nodes<'a> {
    engine: &'a Engine,
    forwarder: &'a Forwarder,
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

impl Front {
    /// Where this node takes requests about subscriptions.
    pub fn subscriptions<'a>(&'a self, engine: &'a Engine) -> SubscriptionApi<'a, Nodes<'a>> {
        SubscriptionApi { engine, peers: Nodes { engine, forwarder: &self.forwarder } }
    }
}
