//! `/_groups`: consumer groups whose members take whole streams, as the server shares them out.

pub(crate) mod members;
pub(crate) mod offsets;

use std::collections::BTreeSet;

use http::StatusCode;
use pico_auth::{Kind, Op};
use pico_engine::Description;
use pico_groups::{MemberView, Phase, SERVER_ASSIGNED, decode_names};
use pico_record::StreamName;
use pico_serve::{Admitted, ApiError, Paging, Response, empty, json_response, stream_named};
use serde_json::{Value, json};

use crate::request::Call;

fn ok(body: &Value) -> Response {
    json_response(StatusCode::OK, body)
}

fn no_content((): ()) -> Response {
    empty(StatusCode::NO_CONTENT)
}

/// A stream that a request names, which its caller must be able to read.
fn readable(call: &Call<'_>, text: &str) -> Result<StreamName, ApiError> {
    let name = stream_named(text, &call.caller)?;
    call.caller.check(Op::Read, Some(name.as_str()))?;
    Ok(name)
}

/// A subscription or an assignment, as far as the caller may see it.
fn names<'a>(call: &Call<'_>, encoded: &'a [u8]) -> Vec<&'a str> {
    let visible =
        decode_names(encoded).into_iter().filter(|name| call.caller.may(Op::Head, Some(name)));
    visible.map(|name| call.caller.relative(Kind::Stream, name)).collect()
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

pub(crate) async fn list(call: &Call<'_>) -> Result<Response, ApiError> {
    let Call { context, request: Admitted { caller, engine, head, .. }, .. } = call;
    let prefix = call.query("prefix").unwrap_or_default();
    let home = caller.resolve(Kind::Group, "");
    // An older node's cursor has the full id, and must be refused.
    let filter = format!("{}{prefix}", if home.is_empty() { "" } else { "relative " });
    let paging = Paging::of(&head.uri, &filter)?.hiding(&home);
    let prefix = caller.resolve(Kind::Group, &prefix);
    let after = paging.after.as_deref().unwrap_or_default();
    let (groups, next) =
        caller.list_groups(&context.front.groups, engine, &prefix, after, paging.limit).await?;
    let items =
        Vec::from_iter(groups.iter().map(|group| caller.relative(Kind::Group, group.id.as_str())));
    Ok(ok(&json!({ "items": items, "next": next.map(|last| paging.cursor(&last)) })))
}

pub(crate) async fn delete(call: &Call<'_>) -> Result<Response, ApiError> {
    Ok(call
        .context
        .front
        .groups
        .delete(call.engine.coordinator(), call.subject.group())
        .await
        .map(no_content)?)
}

pub(crate) async fn describe(call: &Call<'_>) -> Result<Response, ApiError> {
    let id = call.subject.group();
    let group = call.context.front.groups.describe(call.engine.coordinator(), id).await?;
    let member = |member: &MemberView| {
        let mut item = json!({ "memberId": member.id, "instanceId": member.instance, "clientId": member.client_id });
        if group.protocol_type == SERVER_ASSIGNED {
            item["subscription"] = names(call, &member.metadata).into();
            if group.phase == Phase::Stable {
                item["assignment"] = names(call, &member.assignment).into();
            }
        }
        item
    };
    let mut body = json!({
        "group": call.caller.relative(Kind::Group, id.as_str()),
        "state": group.phase.to_string(),
        "generation": group.generation,
        "members": Vec::from_iter(group.members.iter().map(member)),
    });
    if !group.protocol_type.is_empty() {
        body["protocolType"] = group.protocol_type.as_str().into();
    }
    Ok(ok(&body))
}
