//! `GET /`: the listing, in the shapes of both generations of clients at once.

use http::StatusCode;
use pico_auth::{Caller, Denied, Kind, Op};
use pico_engine::Listed;
use pico_serve::{ApiError, Paging, Response, json_response};
use serde_json::{Value, json};

use crate::request::Call;

pub(crate) async fn list(call: &Call<'_>) -> Result<Response, ApiError> {
    let prefix = call.query("prefix").unwrap_or_default();
    let prefix = format!("/{}", prefix.strip_prefix('/').unwrap_or(&prefix));
    let prefix = call.caller.resolve(Kind::Stream, &prefix);
    call.caller.check(Op::List, Some(&prefix)).map_err(|denied| match denied {
        Denied::Forbidden(reason) => {
            Denied::Forbidden(format!("{reason}; ask for a prefix that it covers"))
        }
        denied => denied,
    })?;
    let start_after =
        call.query("start_after").map(|name| call.caller.resolve(Kind::Stream, &name).into_owned());
    let paging = match start_after {
        // Older clients, which page by name, may ask for any number.
        Some(_) => {
            let limit =
                call.query_number("limit")?.filter(|&limit| limit > 0).unwrap_or(usize::MAX);
            Paging::with_limit(&call.head.uri, &prefix, limit.min(Paging::LIMIT_MAX))?
        }
        None => Paging::of(&call.head.uri, &prefix)?,
    };
    let list = async |after: &str| {
        call.caller.list_streams(&call.engine, Op::List, &prefix, after, paging.limit).await
    };
    let (mut streams, mut next) =
        list(paging.after.as_deref().or(start_after.as_deref()).unwrap_or_default()).await?;
    // An older client continues from the last name that it got, so a page must have one.
    while let Some(after) = next.as_ref().filter(|_| streams.is_empty()) {
        (streams, next) = list(after).await?;
    }
    let items: Vec<_> = streams.iter().map(|stream| item(&call.caller, stream)).collect();
    let next = next.map(|name| paging.cursor(&name));
    let body =
        json!({ "has_more": next.is_some(), "next": next, "streams": items, "items": items });
    Ok(json_response(StatusCode::OK, &body))
}

fn item(caller: &Caller, Listed { name, settings, tail, .. }: &Listed) -> Value {
    let mut item = json!({
        "name": caller.relative(Kind::Stream, name.as_str()),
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
