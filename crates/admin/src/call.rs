//! Reading an admin request, and paging its reply.

use std::borrow::Cow;
use std::ops::Deref;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::request::Parts;
use http::{Request, StatusCode, header};
use http_body_util::BodyExt;
use pico_cluster::{NodeInfo, State};
use pico_engine::Error;
use pico_serve::{Admitted, ApiError, Front, Paging, Response, json_response, parse_json, query};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::time::timeout;

/// For another node.
const PATIENCE: Duration = Duration::from_secs(10);

pub(crate) struct Call<'a> {
    pub(crate) front: &'a Front,
    pub(crate) cluster: Arc<State>,
    pub(crate) request: Admitted<'a>,
}

impl<'a> Deref for Call<'a> {
    type Target = Admitted<'a>;

    fn deref(&self) -> &Admitted<'a> {
        &self.request
    }
}

/// How many other nodes' answers are awaited at once.
pub(crate) const QUESTIONS_IN_FLIGHT: usize = 32;

pub(crate) fn ok(body: &Value) -> Result<Response, ApiError> {
    Ok(json_response(StatusCode::OK, body))
}

pub(crate) fn number<T: FromStr>(what: &str, text: &str) -> Result<T, ApiError> {
    text.parse().map_err(|_| ApiError::bad_request(format!("{what} is a whole number")))
}

impl Call<'_> {
    pub(crate) fn query(&self, name: &str) -> Option<Cow<'_, str>> {
        query(&self.head.uri, name).filter(|value| !value.is_empty())
    }

    pub(crate) fn query_number<T: FromStr>(&self, name: &str) -> Result<Option<T>, ApiError> {
        self.query(name).map(|text| number(name, &text)).transpose()
    }

    pub(crate) fn flag(&self, name: &str) -> Option<bool> {
        self.query(name).map(|value| value.eq_ignore_ascii_case("true"))
    }

    pub(crate) fn json<T: DeserializeOwned>(&self) -> Result<T, ApiError> {
        parse_json(&self.body)
    }

    /// A page of a list that is small enough to hold, and all of it under its older name, if any.
    pub(crate) fn page(
        &self,
        all: Vec<Value>,
        older_name: Option<&str>,
    ) -> Result<Response, ApiError> {
        ok(&self.page_body(all, older_name)?)
    }

    /// The same, for a reply that has more fields.
    pub(crate) fn page_body(
        &self,
        all: Vec<Value>,
        older_name: Option<&str>,
    ) -> Result<Value, ApiError> {
        let paging = Paging::of(&self.head.uri, "")?;
        let first =
            paging.after.as_ref().map_or(Ok(0), |count| number("a cursor", count))?.min(all.len());
        let end = all.len().min(first + paging.limit);
        let next = (end < all.len()).then(|| paging.cursor(&end.to_string()));
        let mut body = json!({ "items": all[first..end], "next": next });
        if let Some(name) = older_name {
            body[name] = all.into();
        }
        Ok(body)
    }

    /// Has another node answer this request.
    pub(crate) async fn pass_to(&self, node: &NodeInfo) -> Result<Response, Error> {
        let late = |_| Error::Unsettled(format!("node {} gave no answer in time", node.id));
        timeout(PATIENCE, self.send(node, self.head, self.body.clone())).await.map_err(late)?
    }

    /// Asks another node a question of this one's own, on the caller's behalf.
    pub(crate) async fn ask(&self, node: &NodeInfo, target: &str) -> Result<Value, Error> {
        let unanswered = || Error::Unavailable(format!("node {} gave no answer", node.id));
        let (mut head, ()) = Request::get(target).body(()).map_err(|_| unanswered())?.into_parts();
        let token = self.head.headers.get(header::AUTHORIZATION);
        head.headers.extend(token.map(|token| (header::AUTHORIZATION, token.clone())));
        let answer = async {
            let reply = Some(self.send(node, &head, Bytes::new()).await?)
                .filter(|reply| reply.status().is_success());
            let Ok(body) = reply.ok_or_else(unanswered)?.into_body().collect().await;
            serde_json::from_slice(&body.to_bytes()).map_err(|_| unanswered())
        };
        timeout(PATIENCE, answer).await.map_err(|_| unanswered())?
    }

    async fn send(&self, node: &NodeInfo, head: &Parts, body: Bytes) -> Result<Response, Error> {
        let address = node.admin_address.as_ref().ok_or_else(|| {
            Error::Unavailable(format!(
                "only node {} can answer, and it has no admin listener",
                node.id
            ))
        })?;
        self.front.forwarder.forward(&self.engine, node, address, head, body, self.hops).await
    }
}
