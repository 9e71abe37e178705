//! Asks another node a [`Question`], on its stream listener.
//!
//! The question travels in the query, which the signature covers. 204 is yes, and 409 is no.

use std::error::Error;
use std::panic::RefUnwindSafe;
use std::{fmt, io};

use async_trait::async_trait;
use bytes::Bytes;
use http::{Request, StatusCode};
use pico_cluster::{NodeInfo, Peers, Question, Reply, State};

use crate::forward::signed;
use crate::{Forwarder, Hops};

#[async_trait]
impl Peers for Forwarder {
    async fn ask(&self, cluster: &State, node: &NodeInfo, question: Question) -> Reply {
        let question = serde_json::to_vec(&question).expect("a question is plain data");
        let question = String::from_iter(form_urlencoded::byte_serialize(&question));
        let request = Request::post(format!("/__ds/ask?question={question}")).body(());
        let (head, ()) = request.expect("the query is encoded").into_parts();
        let Ok(request) = signed(cluster, &node.address, &head, Bytes::new(), Hops::default())
        else {
            return Reply::Unknown;
        };
        match self.send(request).await.map(|response| response.status()) {
            Ok(StatusCode::NO_CONTENT) => Reply::Yes,
            Ok(StatusCode::CONFLICT) => Reply::No,
            Err(error) if is_refused(&error) => Reply::Gone,
            _ => Reply::Unknown,
        }
    }
}

/// A pool of connections has no invariant that a panic elsewhere could break.
impl RefUnwindSafe for Forwarder {}

impl fmt::Debug for Forwarder {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Forwarder")
    }
}

fn is_refused(error: &(dyn Error + 'static)) -> bool {
    std::iter::successors(Some(error), |&error| error.source())
        .filter_map(|cause| cause.downcast_ref::<io::Error>())
        .any(|cause| cause.kind() == io::ErrorKind::ConnectionRefused)
}
