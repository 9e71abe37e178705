//! `/_groups`: consumer groups whose members take whole streams, as the server shares them out.

mod members;
mod offsets;

use std::collections::BTreeSet;

use http::StatusCode;
use pico_engine::Description;
use pico_groups::{GroupId, GroupView, MemberView, Phase, SERVER_ASSIGNED, decode_names};
use pico_record::StreamName;
use serde_json::{Value, json};

use crate::error::ApiError;
use crate::request::Call;
use crate::{Paging, Response, decode_segment, empty, json_response};

pub(crate) async fn groups(call: &Call<'_>, path: &str) -> Result<Response, ApiError> {
    let segments: Vec<_> = path[1..].split('/').map(decode_segment).collect::<Result<_, _>>()?;
    let segments: Vec<&str> = segments.iter().map(AsRef::as_ref).collect();
    let method = call.head.method.as_str();
    let (id, rest) = match (method, &segments[..]) {
        ("GET", [""]) => return list(call).await,
        (_, [""] | []) => return Err(ApiError::method_not_allowed("GET")),
        (_, [id, rest @ ..]) => (&GroupId::new(id)?, rest),
    };
    let (groups, engine) = (&call.api.groups, &call.engine);
    match (method, rest) {
        ("GET", []) => Ok(ok(&describe(id, &groups.describe(engine, id).await?))),
        ("DELETE", []) => Ok(groups.delete(engine, id).await.map(no_content)?),
        (_, []) => Err(ApiError::method_not_allowed("GET and DELETE")),
        ("POST", ["members"]) => members::join(call, id).await,
        ("GET", ["members", member]) => members::assignment(call, id, member).await,
        ("DELETE", ["members", member]) => members::leave(call, id, member).await,
        (_, ["members", _]) => Err(ApiError::method_not_allowed("GET and DELETE")),
        ("POST", ["members", member, "heartbeat"]) => members::heartbeat(call, id, member).await,
        (_, ["members"] | ["members", _, "heartbeat"]) => Err(ApiError::method_not_allowed("POST")),
        ("GET", ["offsets"]) => offsets::fetch(call, id).await,
        ("PUT", ["offsets"]) => offsets::commit(call, id).await,
        (_, ["offsets"]) => Err(ApiError::method_not_allowed("GET and PUT")),
        _ => Err(ApiError::new(StatusCode::NOT_FOUND, "not_found", "no such route")),
    }
}

fn ok(body: &Value) -> Response {
    json_response(StatusCode::OK, body)
}

fn no_content((): ()) -> Response {
    empty(StatusCode::NO_CONTENT)
}

/// `orders` means `/orders`.
fn stream_name(text: &str) -> Result<StreamName, ApiError> {
    StreamName::new(&format!("/{}", text.strip_prefix('/').unwrap_or(text)))
        .map_err(ApiError::bad_request)
}

/// Fails if any of these streams has several partitions, and returns those that exist.
async fn whole_streams(
    call: &Call<'_>,
    names: &[StreamName],
) -> Result<Vec<Description>, ApiError> {
    const STREAMS_MAX: usize = 10_000;
    if names.len() > STREAMS_MAX {
        let reason = format!("a request names at most {STREAMS_MAX} streams");
        return Err(ApiError::new(StatusCode::TOO_MANY_REQUESTS, "capacity_exceeded", reason));
    }
    let found = call.engine.describe(BTreeSet::from_iter(names.iter().cloned())).await?;
    match found.values().find(|stream| stream.settings.partitions > 1) {
        None => Ok(found.into_values().collect()),
        Some(stream) => Err(ApiError::bad_request(format!(
            "{} has several partitions, and only Kafka's groups can share those out",
            stream.name
        ))),
    }
}

async fn list(call: &Call<'_>) -> Result<Response, ApiError> {
    let prefix = call.query("prefix").unwrap_or_default();
    let paging = Paging::of(&call.head.uri, &prefix)?;
    let after = paging.after.as_deref().unwrap_or_default();
    let page = call.api.groups.list(&call.engine, &prefix, after, paging.limit).await?;
    let items: Vec<_> = page.groups.iter().map(|group| group.id.as_str()).collect();
    Ok(ok(&json!({ "items": items, "next": page.next.map(|last| paging.cursor(last.as_str())) })))
}

fn describe(id: &GroupId, group: &GroupView) -> Value {
    let member = |member: &MemberView| {
        let mut item = json!({ "memberId": member.id, "instanceId": member.instance, "clientId": member.client_id });
        if group.protocol_type == SERVER_ASSIGNED {
            item["subscription"] = decode_names(&member.metadata).into();
            if group.phase == Phase::Stable {
                item["assignment"] = decode_names(&member.assignment).into();
            }
        }
        item
    };
    let mut body = json!({
        "group": id.as_str(),
        "state": group.phase.to_string(),
        "generation": group.generation,
        "members": Vec::from_iter(group.members.iter().map(member)),
    });
    if !group.protocol_type.is_empty() {
        body["protocolType"] = group.protocol_type.as_str().into();
    }
    body
}
