//! `GET /`: the listing, in the shapes of both generations of clients at once.

use http::StatusCode;
use pico_auth::{Caller, Denied, Kind, Op, Page};
use pico_engine::Listed;
use pico_record::{StreamName, Timestamp};
use pico_serve::{ApiError, Paging, Response, json_response};
use serde_json::{Value, json};

use crate::request::Call;

pub(crate) async fn list(call: &Call<'_>) -> Result<Response, ApiError> {
    let prefix = call.prefix(&call.query("prefix").unwrap_or_default());
    call.caller.check(Op::List, Some(&prefix)).map_err(|denied| match denied {
        Denied::Forbidden(reason) => {
            Denied::Forbidden(format!("{reason}; ask for a prefix that it covers"))
        }
        denied => denied,
    })?;
    let (streams, next) = match call.query("order").map(|order| order.to_lowercase()).as_deref() {
        None | Some("" | "name") => by_name(call, &prefix).await?,
        Some("recent") => by_activity(call, &prefix).await?,
        Some(_) => return Err(ApiError::bad_request("order is name or recent")),
    };
    let items: Vec<_> = streams.iter().map(|stream| item(&call.caller, stream)).collect();
    let body =
        json!({ "has_more": next.is_some(), "next": next, "streams": items, "items": items });
    Ok(json_response(StatusCode::OK, &body))
}

async fn by_name(call: &Call<'_>, prefix: &str) -> Result<Page<Listed>, ApiError> {
    let start_after =
        call.query("start_after").map(|name| call.caller.resolve(Kind::Stream, &name).into_owned());
    let (home, filter) =
        (call.caller.resolve(Kind::Stream, ""), call.caller.relative(Kind::Stream, prefix));
    let paging = match start_after {
        // Older clients, which page by name, may ask for any number.
        Some(_) => {
            let limit =
                call.query_number("limit")?.filter(|&limit| limit > 0).unwrap_or(usize::MAX);
            Paging::with_limit(&call.head.uri, filter, limit.min(Paging::LIMIT_MAX))?
        }
        None => Paging::of(&call.head.uri, filter)?,
    };
    let paging = paging.hiding(&home);
    let list = async |after: &str| {
        call.caller.list_streams(&call.engine, Op::List, prefix, after, paging.limit).await
    };
    let (mut streams, mut next) =
        list(paging.after.as_deref().or(start_after.as_deref()).unwrap_or_default()).await?;
    // An older client continues from the last name that it got, so a page must have one.
    while let Some(after) = next.as_ref().filter(|_| streams.is_empty()) {
        (streams, next) = list(after).await?;
    }
    Ok((streams, next.map(|name| paging.cursor(&name))))
}

async fn by_activity(call: &Call<'_>, prefix: &str) -> Result<Page<Listed>, ApiError> {
    call.caller.check_all(Op::List, prefix)?;
    if call.query("start_after").is_some() {
        return Err(ApiError::bad_request("order=recent is paged by cursor, not by start_after"));
    }
    let filter = format!("recent {}", call.caller.relative(Kind::Stream, prefix));
    let paging = Paging::of(&call.head.uri, &filter)?;
    let after = paging.after.as_deref().and_then(|key| {
        let (time, rest) = key.split_once(' ')?;
        Some((Timestamp(time.parse().ok()?), format!("{prefix}{rest}").parse().ok()?))
    });
    let (streams, next) = call.engine.list_recent(prefix, after, paging.limit).await?;
    Ok((
        streams,
        next.map(|(time, name)| {
            paging.cursor(&format!("{} {}", time.0, &name.as_str()[prefix.len()..]))
        }),
    ))
}

fn item(caller: &Caller, stream @ Listed { name, settings, tail, .. }: &Listed) -> Value {
    let source = stream
        .forked_from
        .as_ref()
        .map(StreamName::as_str)
        .filter(|source| caller.may(Op::Head, Some(source)));
    let mut item = json!({
        "name": caller.relative(Kind::Stream, name.as_str()),
        "content_type": settings.content_type.as_str(),
        "partitions": settings.partitions,
        "closed": tail.closed,
        "start_seq": tail.start,
        "next_seq": tail.next,
        "id": stream.id.to_string(),
        "attributes": stream.attributes,
        "created": stream.created,
        "appended": stream.appended,
        "forked_from": source.map(|source| caller.relative(Kind::Stream, source)),
    });
    if let Some(ttl_sec) = settings.expiry.ttl_sec() {
        item["ttl"] = ttl_sec.into();
    }
    if let Some(at) = settings.expiry.at() {
        item["expires_at"] = at.to_rfc3339().into();
    }
    item
}
