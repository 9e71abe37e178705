//! What is particular to the Pico protocol: binary batches, trims and listings.

use bytes::Bytes;
use http::Method;
use pico_record::wire::binary;
use pico_record::{HeaderBuffer, Offset};

use crate::reply::{Reply, unexpected};
use crate::request::Request;
use crate::{Error, Position, ReadRecord};

pub(crate) fn append(request: Request, batch: Bytes) -> Result<Request, Error> {
    Request { body: batch, ..request }.header("content-type", Some(binary::CONTENT_TYPE))
}

pub(crate) fn trim(request: Request, before: Offset) -> Result<Request, Error> {
    request.header("pico-trim-seq", Some(before))
}

pub(crate) fn read(request: Request, from: Position) -> Request {
    let request = match from {
        Position::Start => request.query("seq", Some(-1)),
        Position::At(offset) => request.query("seq", Some(offset)),
        Position::End => request.query("seq", Some("now")),
        Position::Time(time) => request.query("timestamp", Some(time)),
    };
    request.query("format", Some("binary"))
}

pub(crate) fn records(reply: &Reply) -> Result<Vec<ReadRecord>, Error> {
    let (bytes, mut records) = (reply.body(), Vec::new());
    let decoded = binary::decode_read(bytes, |stored| {
        let mut headers = HeaderBuffer::default();
        stored.record.headers.iter().for_each(|(name, value)| headers.push(name, value));
        let [key, body] = [stored.record.key, stored.record.body]
            .map(|part| part.map(|part| bytes.slice_ref(part)));
        records.push(ReadRecord {
            offset: stored.offset,
            timestamp: stored.timestamp,
            key,
            headers,
            body,
        });
    });
    decoded.map(|()| records).map_err(|reason| unexpected(format!("a malformed batch ({reason})")))
}

pub(crate) fn list(prefix: &str, cursor: Option<&str>, limit: usize) -> Request {
    let request = Request::new(Method::GET, "/".to_owned());
    request.query("prefix", Some(prefix)).query("limit", Some(limit)).query("cursor", cursor)
}
