//! Asks another node a [`Question`], or calls on it for a transaction, on its stream listener.
//!
//! The question travels in the query, which the signature covers. 204 is yes, and 409 is no. A call travels in
//! the body, and its digest in the query.

use std::error::Error;
use std::panic::RefUnwindSafe;
use std::{fmt, io};

use async_trait::async_trait;
use aws_lc_rs::digest;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use bytes::Bytes;
use http::{Request, StatusCode};
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use pico_cluster::{CallError, NodeInfo, Peers, Question, Reply, State};
use pico_runtime::with_causes;

use crate::forward::signed;
use crate::{Forwarder, Hops};

pub const CALL_PATH: &str = "/__ds/call";
const LARGE_ANSWER_BYTES: usize = 128 << 10;

/// How a call's query stands for its body.
pub fn body_digest(body: &[u8]) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(digest::digest(&digest::SHA256, body))
}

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

    async fn call(
        &self,
        cluster: &State,
        node: &NodeInfo,
        request: Bytes,
    ) -> Result<Bytes, CallError> {
        let target =
            Request::post(format!("{CALL_PATH}?sha256={}", body_digest(&request))).body(());
        let (head, ()) = target.expect("a digest is safe in a URL").into_parts();
        let request = signed(cluster, &node.address, &head, request, Hops::default())
            .map_err(|error| CallError::NotTaken(error.to_string()))?;
        let response = self.send(request).await.map_err(|error| match error.is_connect() {
            true => CallError::NotTaken(with_causes(&error)),
            false => CallError::NoAnswer(with_causes(&error)),
        })?;
        match response.status() {
            StatusCode::OK => self.collect(response.into_body()).await,
            // A proxy in between may have passed it on all the same.
            status @ (StatusCode::BAD_GATEWAY | StatusCode::GATEWAY_TIMEOUT) => {
                Err(CallError::NoAnswer(status.to_string()))
            }
            status => Err(CallError::NotTaken(format!("it answered {status}"))),
        }
    }
}

impl Forwarder {
    /// An answer keeps its room for as long as any of its records is kept. Only one with many waits for that.
    async fn collect(&self, body: Incoming) -> Result<Bytes, CallError> {
        let mut charge = self.budget.as_ref().map(|it| it.account().charge()).unwrap_or_default();
        let size_bytes = body.size_hint().lower() as usize;
        if size_bytes >= LARGE_ANSWER_BYTES {
            let no_room = |_| CallError::NoAnswer("there is no room for its answer".to_owned());
            charge.cover(2 * size_bytes).await.map_err(no_room)?;
        }
        let body =
            body.collect().await.map_err(|error| CallError::NoAnswer(with_causes(&error)))?;
        let bytes = body.to_bytes();
        charge.settle(bytes.len());
        Ok(charge.until_sent(bytes))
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
