//! Reading an admin request, and paging its reply.

use std::borrow::Cow;
use std::str::FromStr;
use std::sync::Arc;

use bytes::Bytes;
use http::StatusCode;
use http::request::Parts;
use pico_cluster::State;
use pico_engine::Engine;
use pico_http::{ApiError, Forwarder, Hops, Response, json_response};
use pico_record::StreamName;
use pico_record::wire::without_bom;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

const LIMIT_DEFAULT: usize = 100;
const LIMIT_MAX: usize = 1000;

pub(crate) struct Call<'a> {
    pub(crate) engine: Engine,
    pub(crate) cluster: Arc<State>,
    pub(crate) head: &'a Parts,
    pub(crate) body: Bytes,
    pub(crate) hops: Hops,
    pub(crate) forwarder: &'a Forwarder,
}

pub(crate) fn number<T: FromStr>(what: &str, text: &str) -> Result<T, ApiError> {
    text.parse().map_err(|_| ApiError::bad_request(format!("{what} is a whole number")))
}

/// A stream's path, or a Kafka topic.
pub(crate) fn stream_name(text: &str) -> Result<StreamName, ApiError> {
    let path = || StreamName::new(&format!("/{}", text.strip_prefix('/').unwrap_or(text)));
    StreamName::of_kafka_topic(text).map_or_else(path, Ok).map_err(ApiError::bad_request)
}

impl Call<'_> {
    pub(crate) fn query(&self, name: &str) -> Option<Cow<'_, str>> {
        let mut pairs = form_urlencoded::parse(self.head.uri.query()?.as_bytes());
        pairs.find(|(key, value)| key == name && !value.is_empty()).map(|(_, value)| value)
    }

    pub(crate) fn flag(&self, name: &str) -> Option<bool> {
        self.query(name).map(|value| value.eq_ignore_ascii_case("true"))
    }

    pub(crate) fn json<T: DeserializeOwned>(&self) -> Result<T, ApiError> {
        serde_json::from_slice(without_bom(&self.body))
            .map_err(|error| ApiError::bad_request(format!("the body is malformed: {error}")))
    }

    /// A page of a list that is small enough to hold, and all of it under its older name.
    pub(crate) fn page(&self, all: Vec<Value>, older_name: &str) -> Result<Response, ApiError> {
        let limit = self.query("limit").map_or(Ok(LIMIT_DEFAULT), |text| number("limit", &text))?;
        if !(1..=LIMIT_MAX).contains(&limit) {
            return Err(ApiError::bad_request(format!("limit is 1 to {LIMIT_MAX}")));
        }
        let garbled = |_| ApiError::bad_request("the cursor is garbled");
        let first = self
            .query("cursor")
            .map_or(Ok(0), |text| text.parse().map_err(garbled))?
            .min(all.len());
        let end = all.len().min(first + limit);
        let next = (end < all.len()).then(|| end.to_string());
        Ok(json_response(
            StatusCode::OK,
            &json!({ "items": all[first..end], "next": next, older_name: all }),
        ))
    }
}
