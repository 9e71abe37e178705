//! Reading requests: bodies, names, headers and queries. What is wrong is named in the error.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{self, HeaderName};
use http::request::Parts;
use http::{StatusCode, Uri};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::{Body, Incoming};
use percent_encoding::percent_decode_str;
use pico_engine::{Engine, ProducerTag, Stream, Tail};
use pico_record::wire::without_bom;
use pico_record::{ContentType, Partition, StreamName};
use serde::de::DeserializeOwned;

use crate::error::ApiError;
use crate::response::empty;
use crate::{Api, Response};

/// A request that has been read in full.
pub(crate) struct Call<'a> {
    pub(crate) api: &'a Arc<Api>,
    pub(crate) engine: Engine,
    pub(crate) head: &'a Parts,
    pub(crate) body: Bytes,
}

/// Refuses a body that is, or claims to be, too large. Memory grows only as bytes arrive.
pub async fn read_body(
    head: &Parts,
    mut body: Incoming,
    max_bytes: usize,
) -> Result<Bytes, ApiError> {
    if body.is_end_stream() {
        return Ok(Bytes::new());
    }
    if body.size_hint().lower() <= max_bytes as u64 {
        match Limited::new(&mut body, max_bytes).collect().await {
            Ok(collected) => return Ok(collected.to_bytes()),
            Err(error) if error.is::<LengthLimitError>() => {}
            Err(error) => {
                return Err(ApiError::bad_request(format!(
                    "the body did not arrive whole: {error}"
                )));
            }
        }
    }
    // Closing on a client that is still sending resets the connection, and it never sees why.
    if !head.headers.contains_key(header::EXPECT) {
        let discard = async move { while let Some(Ok(_)) = body.frame().await {} };
        tokio::spawn(tokio::time::timeout(Duration::from_secs(2), discard));
    }
    Err(ApiError::too_large(max_bytes))
}

/// Part of a path, percent-decoded.
pub fn decode_segment(segment: &str) -> Result<Cow<'_, str>, ApiError> {
    let text = percent_decode_str(segment).decode_utf8();
    text.map_err(|_| ApiError::bad_request("the path is not UTF-8 once percent-decoded"))
}

/// The first value of a query parameter.
pub fn query<'a>(uri: &'a Uri, name: &str) -> Option<Cow<'a, str>> {
    let mut pairs = form_urlencoded::parse(uri.query()?.as_bytes());
    pairs.find(|(key, _)| key == name).map(|(_, value)| value)
}

pub fn parse_json<T: DeserializeOwned>(body: &[u8]) -> Result<T, ApiError> {
    serde_json::from_slice(without_bom(body))
        .map_err(|error| ApiError::bad_request(format!("the body is malformed: {error}")))
}

/// The stream that a path names.
pub(crate) fn decode_name(path: &str) -> Result<StreamName, ApiError> {
    let name = decode_segment(path)?;
    if name.starts_with("/_") {
        return Err(ApiError::bad_request(
            "paths that begin with /_ are routes, not streams, and this is none",
        ));
    }
    StreamName::new(&name).map_err(ApiError::bad_request)
}

/// A decimal number with no sign and no leading zero.
pub(crate) fn parse_number<T: TryFrom<u64>>(what: &str, text: &str) -> Result<T, ApiError> {
    let is_plain =
        text.bytes().all(|byte| byte.is_ascii_digit()) && (text == "0" || !text.starts_with('0'));
    if !is_plain {
        return Err(ApiError::bad_request(format!(
            "{what} is a whole number, with no sign and no leading zero"
        )));
    }
    let number = text.parse().ok().and_then(|number: u64| number.try_into().ok());
    number.ok_or_else(|| ApiError::bad_request(format!("{what} is too large")))
}

impl Call<'_> {
    /// A header's text. An empty one counts as absent.
    pub(crate) fn text(&self, name: &HeaderName) -> Result<Option<&str>, ApiError> {
        let value = self.head.headers.get(name).filter(|value| !value.is_empty());
        let text = value.map(|value| str::from_utf8(value.as_bytes())).transpose();
        text.map_err(|_| ApiError::bad_request(format!("{name} is not UTF-8")))
    }

    pub(crate) fn number<T: TryFrom<u64>>(&self, name: &HeaderName) -> Result<Option<T>, ApiError> {
        self.text(name)?.map(|text| parse_number(name.as_str(), text)).transpose()
    }

    pub(crate) fn flag(&self, name: &HeaderName) -> bool {
        self.head
            .headers
            .get(name)
            .is_some_and(|value| value.as_bytes().eq_ignore_ascii_case(b"true"))
    }

    /// The request's URL without its query, as its client reached this node.
    pub(crate) fn url(&self) -> String {
        let Parts { uri, headers, .. } = self.head;
        let host = headers
            .get(header::HOST)
            .and_then(|host| host.to_str().ok())
            .or(uri.authority().map(|host| host.as_str()));
        let is_https = headers.get("x-forwarded-proto").is_some_and(|scheme| scheme == "https");
        let origin =
            host.map(|host| format!("{}://{host}", if is_https { "https" } else { "http" }));
        origin.unwrap_or_default() + uri.path()
    }

    pub(crate) fn query(&self, name: &str) -> Option<Cow<'_, str>> {
        query(&self.head.uri, name)
    }

    pub(crate) fn query_number<T: TryFrom<u64>>(&self, name: &str) -> Result<Option<T>, ApiError> {
        self.query(name)
            .filter(|text| !text.is_empty())
            .map(|text| parse_number(name, &text))
            .transpose()
    }

    pub(crate) fn partition(&self) -> Result<Option<Partition>, ApiError> {
        Ok(self.query_number("partition")?.map(Partition))
    }

    /// The stream, and the partition that the request must name if there are several.
    pub(crate) async fn open(&self, name: &StreamName) -> Result<(Stream, Partition), ApiError> {
        let partition = self.partition()?;
        let stream = self.engine.stream_at(name, partition.unwrap_or_default()).await?;
        let partition = partition.map_or_else(|| only_partition(&stream), Ok)?;
        Ok((stream, partition))
    }

    /// For a HEAD: the stream, a partition's bounds, and whether it is clear which partition's.
    pub(crate) async fn inspect(
        &self,
        name: &StreamName,
    ) -> Result<(Stream, Tail, bool), ApiError> {
        let partition = self.partition()?;
        let stream = self.engine.stream_at(name, partition.unwrap_or_default()).await?;
        let tail = stream.tail(partition.unwrap_or_default()).await?;
        let is_clear = partition.is_some() || stream.settings().partitions == 1;
        Ok((stream, tail, is_clear))
    }

    pub(crate) async fn delete(&self, name: &StreamName) -> Result<Response, ApiError> {
        self.engine.stream(name).await?.delete().await?;
        Ok(empty(StatusCode::NO_CONTENT))
    }

    pub(crate) fn content_type(&self) -> Result<Option<ContentType>, ApiError> {
        self.text(&header::CONTENT_TYPE)?
            .map(ContentType::new)
            .transpose()
            .map_err(ApiError::bad_request)
    }

    /// An idempotent producer's id, epoch and sequence number, which come together or not at all.
    pub(crate) fn producer(
        &self,
        [id, epoch, seq]: &[HeaderName; 3],
    ) -> Result<Option<ProducerTag>, ApiError> {
        match (self.text(id)?, self.number(epoch)?, self.number(seq)?) {
            (None, None, None) => Ok(None),
            (Some(id), Some(epoch), Some(seq)) => {
                Ok(Some(ProducerTag { id: id.into(), epoch, seq }))
            }
            _ => Err(ApiError::bad_request(format!(
                "{id}, {epoch} and {seq} come together, and none is empty"
            ))),
        }
    }
}

pub(crate) fn only_partition(stream: &Stream) -> Result<Partition, ApiError> {
    match stream.settings().partitions {
        1 => Ok(Partition(0)),
        count => Err(ApiError::bad_request(format!(
            "{} has {count} partitions; name one with ?partition=N",
            stream.name()
        ))),
    }
}
