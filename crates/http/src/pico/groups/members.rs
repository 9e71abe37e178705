//! Joining a group, staying in it, and leaving it.

use std::time::Duration;

use pico_groups::{Caller, GroupError, Join, Joined, Profile, Protocol, SERVER_ASSIGNED};
use pico_serve::{ApiError, Response, parse_json};
use serde::Deserialize;
use serde_json::json;

use super::{names, no_content, ok, readable, whole_streams};
use crate::request::Call;

const SESSION_TIMEOUT_DEFAULT_MS: u32 = 30_000;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct JoinBody {
    subscription: Vec<String>,
    member_id: Option<String>,
    instance_id: Option<String>,
    client_id: Option<String>,
    session_timeout_ms: Option<u32>,
    rebalance_timeout_ms: Option<u32>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct HeartbeatBody {
    generation: i32,
    instance_id: Option<String>,
}

pub(crate) async fn join(call: &Call<'_>) -> Result<Response, ApiError> {
    let id = call.subject.group();
    let body: JoinBody = parse_json(&call.body)?;
    let streams: Vec<_> =
        body.subscription.iter().map(|name| readable(call, name)).collect::<Result<_, _>>()?;
    let session_ms = body.session_timeout_ms.unwrap_or(SESSION_TIMEOUT_DEFAULT_MS);
    if streams.is_empty() {
        return Err(ApiError::bad_request("a subscription names at least one stream"));
    } else if !(1000..=300_000).contains(&session_ms) {
        return Err(ApiError::bad_request("sessionTimeoutMs is 1000 to 300000"));
    }
    whole_streams(call, &streams).await?;
    let profile = Profile {
        instance: body.instance_id,
        client_id: body.client_id.unwrap_or_else(|| "pico".to_owned()),
        client_host: String::new(),
        session_timeout: Duration::from_millis(session_ms.into()),
        rebalance_timeout: Duration::from_millis(
            body.rebalance_timeout_ms.unwrap_or(session_ms).into(),
        ),
        protocols: vec![Protocol::subscribing_to(&streams)],
    };
    let member = body.member_id.filter(|member| !member.is_empty());
    let join = Join { member, protocol_type: SERVER_ASSIGNED.to_owned(), profile };
    let joined = call
        .context
        .stopping
        .run_until_cancelled(call.context.front.groups.join(call.engine.coordinator(), id, join))
        .await;
    let Joined { member, group, .. } = joined.unwrap_or(Err(GroupError::Moved))?;
    let own = group.members.iter().find(|other| other.id == member);
    Ok(ok(&json!({
        "memberId": member,
        "generation": group.generation,
        "assignment": own.map(|own| names(call, &own.assignment)),
        "members": Vec::from_iter(group.members.iter().map(|other| &other.id)),
    })))
}

pub(crate) async fn assignment(call: &Call<'_>) -> Result<Response, ApiError> {
    let (id, member) = (call.subject.group(), &*call.subject.segment("member")?);
    let generation = call.query("generation").and_then(|text| text.parse().ok());
    let generation = generation
        .ok_or_else(|| ApiError::bad_request("generation is required, as a whole number"))?;
    let instance = call.query("instanceId");
    let caller = Caller { member, instance: instance.as_deref(), generation };
    let assignment =
        call.context.front.groups.server_assignment(call.engine.coordinator(), id, caller).await?;
    Ok(ok(&json!({ "generation": generation, "assignment": names(call, &assignment) })))
}

pub(crate) async fn heartbeat(call: &Call<'_>) -> Result<Response, ApiError> {
    let (id, member) = (call.subject.group(), &*call.subject.segment("member")?);
    let HeartbeatBody { generation, instance_id } = parse_json(&call.body)?;
    let caller = Caller { member, instance: instance_id.as_deref(), generation };
    Ok(call
        .context
        .front
        .groups
        .heartbeat(call.engine.coordinator(), id, caller)
        .await
        .map(no_content)?)
}

pub(crate) async fn leave(call: &Call<'_>) -> Result<Response, ApiError> {
    let (id, member) = (call.subject.group(), &*call.subject.segment("member")?);
    let instance = call.query("instanceId");
    Ok(call
        .context
        .front
        .groups
        .leave(call.engine.coordinator(), id, member, instance.as_deref())
        .await
        .map(no_content)?)
}
