//! `GET /`: the listing, in the shapes of both generations of clients at once.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use http::{Method, StatusCode};
use pico_engine::Listed;
use pico_record::StreamName;
use pico_record::codec::checksum;
use serde_json::{Value, json};

use crate::error::ApiError;
use crate::request::Call;
use crate::{Response, json_response};

const LIMIT_DEFAULT: usize = 100;
const LIMIT_MAX: usize = 1000;

pub(crate) async fn list(call: &Call<'_>) -> Result<Response, ApiError> {
    match call.head.method {
        Method::GET | Method::HEAD => {}
        Method::PUT | Method::POST | Method::DELETE => {
            return Err(ApiError::bad_request(pico_record::InvalidName::Root));
        }
        _ => return Err(ApiError::method_not_allowed("GET")),
    }
    let prefix = call.query("prefix").unwrap_or_default();
    let prefix = format!("/{}", prefix.strip_prefix('/').unwrap_or(&prefix));
    let start_after = call.query("start_after");
    let limit = match call.query_number("limit")? {
        // Older clients, which page by name, may ask for any number.
        limit if start_after.is_some() => {
            limit.filter(|&limit| limit > 0).map_or(LIMIT_MAX, |limit: usize| limit.min(LIMIT_MAX))
        }
        None => LIMIT_DEFAULT,
        Some(limit @ 1..=LIMIT_MAX) => limit,
        Some(_) => return Err(ApiError::bad_request(format!("limit is 1 to {LIMIT_MAX}"))),
    };
    let after = match call.query("cursor").filter(|cursor| !cursor.is_empty()) {
        Some(cursor) => decode_cursor(&prefix, &cursor).ok_or_else(|| {
            ApiError::bad_request("the cursor is garbled, or came with another prefix")
        })?,
        None => start_after.unwrap_or_default().into_owned(),
    };
    let mut listing = call.engine.list(&prefix, &after, limit).await?;
    // An older client continues from the last name that it got, so a page must have one.
    while let Some(next) = listing.next.as_ref().filter(|_| listing.streams.is_empty()) {
        listing = call.engine.list(&prefix, next.as_str(), limit).await?;
    }
    let items: Vec<_> = listing.streams.iter().map(item).collect();
    let next = listing.next.map(|name| encode_cursor(&prefix, &name));
    let body =
        json!({ "has_more": next.is_some(), "next": next, "streams": items, "items": items });
    Ok(json_response(StatusCode::OK, &body))
}

fn item(Listed { name, settings, tail, .. }: &Listed) -> Value {
    let mut item = json!({
        "name": name,
        "content_type": settings.content_type.as_str(),
        "partitions": settings.partitions,
        "closed": tail.closed,
        "start_seq": tail.start,
        "next_seq": tail.next,
    });
    if let Some(ttl_sec) = settings.expiry.ttl_sec() {
        item["ttl"] = ttl_sec.into();
    }
    if let Some(at) = settings.expiry.at() {
        item["expires_at"] = at.to_rfc3339().into();
    }
    item
}

/// A checksum of the prefix and the last name, and then that name.
fn encode_cursor(prefix: &str, last: &StreamName) -> String {
    let sum = checksum(format!("{prefix}\n{last}").as_bytes());
    BASE64_URL_SAFE_NO_PAD.encode([&sum.to_be_bytes(), last.as_str().as_bytes()].concat())
}

fn decode_cursor(prefix: &str, cursor: &str) -> Option<String> {
    let bytes = BASE64_URL_SAFE_NO_PAD.decode(cursor).ok()?;
    let last = str::from_utf8(bytes.get(size_of::<u32>()..)?).ok()?.parse().ok()?;
    (encode_cursor(prefix, &last) == cursor).then(|| last.into())
}
