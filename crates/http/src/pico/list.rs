//! `GET /`: the listing, in the shapes of both generations of clients at once.

use http::{Method, StatusCode};
use pico_engine::Listed;
use serde_json::{Value, json};

use crate::error::ApiError;
use crate::request::Call;
use crate::{Paging, Response, json_response};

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
    let paging = match start_after {
        // Older clients, which page by name, may ask for any number.
        Some(_) => {
            let limit =
                call.query_number("limit")?.filter(|&limit| limit > 0).unwrap_or(usize::MAX);
            Paging::with_limit(&call.head.uri, &prefix, limit.min(Paging::LIMIT_MAX))?
        }
        None => Paging::of(&call.head.uri, &prefix)?,
    };
    let (after, limit) =
        (paging.after.as_deref().or(start_after.as_deref()).unwrap_or_default(), paging.limit);
    let mut listing = call.engine.list(&prefix, after, limit).await?;
    // An older client continues from the last name that it got, so a page must have one.
    while let Some(next) = listing.next.as_ref().filter(|_| listing.streams.is_empty()) {
        listing = call.engine.list(&prefix, next.as_str(), limit).await?;
    }
    let items: Vec<_> = listing.streams.iter().map(item).collect();
    let next = listing.next.map(|name| paging.cursor(name.as_str()));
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
