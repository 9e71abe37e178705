//! Consumer groups: who is in one, and moving or removing its offsets.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::{StreamExt, TryStreamExt, stream};
use http::StatusCode;
use pico_auth::Op;
use pico_engine::Error;
use pico_groups::{
    Committed, GroupError, GroupId, GroupView, ListedGroup, MemberView, PartitionId,
    SERVER_ASSIGNED, decode_names,
};
use pico_kafka::consumer;
use pico_record::{NodeId, Offset, Partition, Timestamp};
use pico_serve::{ApiError, Paging, Response, empty};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::call::{Call, QUESTIONS_IN_FLIGHT, ok};
use crate::lag::{readable, totals};
use crate::partitions::{Bounds, bounds};

pub(crate) async fn list(call: &Call<'_>) -> Result<Response, ApiError> {
    let prefix = call.query("prefix").unwrap_or_default();
    let paging = Paging::of(&call.head.uri, &prefix)?;
    let after = paging.after.as_deref().unwrap_or_default();
    let (groups, mut next) = call
        .caller
        .list_groups(&call.front.groups, &call.engine, &prefix, after, paging.limit)
        .await?;
    let item = |group: &ListedGroup| {
        let mut item = summary(&group.id, &group.view, group.coordinator);
        item["members"] = group.member_count.into();
        item
    };
    let mut items = Vec::from_iter(groups.iter().map(item));
    if call.flag("lag") == Some(true) {
        let ids = Vec::from_iter(groups.into_iter().map(|group| group.id));
        let totals = totals(call, &ids).await?;
        if totals.len() < ids.len() {
            items.truncate(totals.len());
            next = Some(ids[totals.len() - 1].to_string());
        }
        items.iter_mut().zip(totals).for_each(|(item, total)| item["lag"] = json!(total));
    }
    ok(&json!({ "items": items, "next": next.map(|last| paging.cursor(&last)) }))
}

fn summary(id: &GroupId, group: &GroupView, coordinator: Option<NodeId>) -> Value {
    let some = |text: &str| Some(text.to_owned()).filter(|text| !text.is_empty());
    json!({
        "groupId": id.as_str(),
        "state": group.phase.to_string(),
        "protocolType": some(&group.protocol_type),
        "protocolName": some(&group.protocol),
        "generation": group.generation,
        "members": group.members.len(),
        "coordinatorNodeId": coordinator,
    })
}

pub(crate) async fn get(call: &Call<'_>) -> Result<Response, ApiError> {
    let id = call.subject.group();
    let group = call.front.groups.describe(call.engine.coordinator(), id).await?;
    let mut body = summary(id, &group, call.cluster.id_of(call.engine.epoch()));
    if call.flag("lag") == Some(true) {
        body["lag"] = json!(totals(call, std::slice::from_ref(id)).await?.first());
    }
    ok(&body)
}

pub(crate) async fn members(call: &Call<'_>) -> Result<Response, ApiError> {
    let id = call.subject.group();
    let group = call.front.groups.describe(call.engine.coordinator(), id).await?;
    let assigned = group
        .members
        .iter()
        .flat_map(|member| &member.standing)
        .flat_map(|standing| &standing.assigned);
    let streams = call
        .engine
        .describe_ids(&Vec::from_iter(BTreeSet::from_iter(assigned.map(|id| id.stream))))
        .await?;
    let names = BTreeMap::from_iter(streams.into_iter().map(|stream| (stream.id, stream.name)));
    let item = |member: &MemberView| {
        let mut hidden = 0;
        let mut share = |topic: &str, partitions: &[i32]| {
            let is_visible = call.caller.may(Op::Head, Some(topic));
            hidden += usize::from(!is_visible);
            is_visible.then(|| json!({ "topic": topic, "partitions": partitions }))
        };
        let assignment: Option<Vec<_>> = match group.protocol_type.as_str() {
            _ if group.is_incremental => member.standing.as_ref().map(|standing| {
                let streams = consumer::by_stream(&standing.assigned).into_iter();
                streams
                    .filter_map(|(id, partitions)| share(names.get(&id)?.as_str(), &partitions))
                    .collect()
            }),
            SERVER_ASSIGNED => Some(
                decode_names(&member.assignment)
                    .iter()
                    .filter_map(|name| share(name, &[0]))
                    .collect(),
            ),
            consumer::PROTOCOL_TYPE => consumer::assignment(&member.assignment).map(|topics| {
                topics
                    .iter()
                    .filter_map(|(name, partitions)| share(name.as_str(), partitions))
                    .collect()
            }),
            _ => None,
        };
        json!({
            "memberId": member.id,
            "instanceId": member.instance,
            "clientId": member.client_id,
            "clientHost": member.client_host,
            "assignment": assignment,
            "hiddenStreams": hidden,
        })
    };
    call.page(group.members.iter().map(item).collect(), None)
}

pub(crate) async fn delete(call: &Call<'_>) -> Result<Response, ApiError> {
    let id = call.subject.group();
    call.front.groups.delete(call.engine.coordinator(), id).await?;
    Ok(empty(StatusCode::NO_CONTENT))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Reset {
    topic: String,
    partitions: Option<Vec<Partition>>,
    to: Target,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Target {
    Earliest,
    Latest,
    Offset(Offset),
    Timestamp(Timestamp),
}

pub(crate) async fn reset(call: &Call<'_>) -> Result<Response, ApiError> {
    let id = call.subject.group();
    let Reset { topic, partitions, to } = call.json()?;
    let name = readable(call, &topic)?;
    call.engine.coordinator().coordinate(id.as_str()).await?;
    let stream = &call.engine.describe_one(&name).await?;
    let count = stream.settings.partitions;
    let locate = |partition: Partition| async move {
        if partition.0 >= count {
            return Err(Error::NoPartition { partition, count });
        }
        let time = if let Target::Timestamp(time) = to { Some(time) } else { None };
        let Bounds { start_offset, next_offset, offset } =
            bounds(call, &stream.name, partition, time).await?;
        Ok(match to {
            Target::Earliest => (partition, start_offset),
            Target::Offset(wanted) => (partition, wanted.clamp(start_offset, next_offset)),
            Target::Latest | Target::Timestamp(_) => (partition, offset),
        })
    };
    let partitions = partitions.unwrap_or_else(|| (0..count).map(Partition).collect());
    let found: BTreeMap<_, _> =
        stream::iter(partitions).map(locate).buffered(QUESTIONS_IN_FLIGHT).try_collect().await?;
    let offsets = found.iter().map(|(&partition, &next)| {
        (
            PartitionId { stream: stream.id, partition },
            Some(Committed { next, metadata: None, leader_epoch: None }),
        )
    });
    call.front.groups.commit(call.engine.coordinator(), id, None, offsets.collect()).await?;
    let items =
        found.iter().map(|(partition, offset)| json!({ "partition": partition, "offset": offset }));
    ok(&json!({ "partitions": Vec::from_iter(items) }))
}

pub(crate) async fn delete_offsets(call: &Call<'_>) -> Result<Response, ApiError> {
    let id = call.subject.group();
    if !call.front.groups.describe(call.engine.coordinator(), id).await?.members.is_empty() {
        return Err(GroupError::NotEmpty.into());
    }
    let only = call
        .query("topic")
        .map(|topic| readable(call, &topic).map(|name| [name].into()))
        .transpose()?;
    let mut rows = call.front.groups.offsets(call.engine.coordinator(), id, only).await?;
    rows.retain(|row| call.caller.may(Op::Read, Some(row.name.as_str())));
    call.front
        .groups
        .commit(
            call.engine.coordinator(),
            id,
            None,
            rows.iter().map(|row| (row.id, None)).collect(),
        )
        .await?;
    Ok(empty(StatusCode::NO_CONTENT))
}
