//! Where a partition is, and where it stands.

use futures_util::{StreamExt, TryStreamExt, stream};
use http::StatusCode;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use pico_engine::{Error, PartitionView, Stream};
use pico_record::{NodeId, Offset, Partition, StreamId, StreamName, Timestamp};
use pico_serve::{ApiError, Paging, Response};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::call::{Call, QUESTIONS_IN_FLIGHT, number, ok};
use crate::transfers;

/// The partition that the path names, or else the stream's first.
pub(crate) fn named<'a>(call: &'a Call<'_>) -> Result<(&'a StreamName, Partition), ApiError> {
    let index = call.subject.segment("index")?;
    let index = if index.is_empty() { 0 } else { number("a partition", &index)? };
    Ok((call.subject.stream(), Partition(index)))
}

/// The stream that the path names, at the owner of `partition`. `streamId` says which one of that name is meant.
pub(crate) async fn open(call: &Call<'_>, partition: Partition) -> Result<Stream, ApiError> {
    let (name, meant) = (call.subject.stream(), call.query_number("streamId")?.map(StreamId));
    let stream = call.engine.stream_at(name, partition).await?;
    if meant.is_some_and(|id| id != stream.id()) {
        let message = format!("{name} was deleted and created again");
        return Err(ApiError::new(StatusCode::GONE, "stream_replaced", message));
    }
    Ok(stream)
}

fn path(name: &StreamName, partition: Partition) -> String {
    format!(
        "/admin/topics/{}/partitions/{partition}",
        utf8_percent_encode(name.as_str(), NON_ALPHANUMERIC)
    )
}

pub(crate) async fn list(call: &Call<'_>) -> Result<Response, ApiError> {
    let (name, node) = (call.subject.stream(), call.query_number("node")?.map(NodeId));
    let filter = format!("{node:?}");
    let paging = Paging::of(&call.head.uri, &filter)?;
    let first = paging.after.as_ref().map_or(Ok(0), |index| number("a cursor", index))?;
    let owner = |partition| call.cluster.id_of(call.cluster.assignment(name, partition).owner?);
    let all = (first..call.engine.describe_one(name).await?.settings.partitions).map(Partition);
    let mut wanted = all.filter(|&partition| node.is_none() || owner(partition) == node);
    let views = Vec::from_iter(
        wanted.by_ref().take(paging.limit).map(|partition| view(call, name, partition)),
    );
    let next = wanted.next().map(|partition| paging.cursor(&partition.to_string()));
    let items: Vec<_> = stream::iter(views).buffered(QUESTIONS_IN_FLIGHT).try_collect().await?;
    ok(&json!({ "items": items, "next": next }))
}

pub(crate) async fn get(call: &Call<'_>) -> Result<Response, ApiError> {
    let (name, partition) = named(call)?;
    ok(&view(call, name, partition).await?)
}

/// Its owner answers if it can. Otherwise the catalog does, and the reply is not `current`.
pub(crate) async fn view(
    call: &Call<'_>,
    name: &StreamName,
    partition: Partition,
) -> Result<Value, Error> {
    let PartitionView {
        stream,
        settings,
        assignment,
        tail,
        is_current,
        is_loaded,
        stored_bytes,
        ..
    } = call.engine.operator().inspect(name, partition).await?;
    let state = &call.cluster;
    let owner = assignment.owner.and_then(|epoch| state.nodes.get(&epoch)).map(|node| &node.info);
    let is_local = assignment.owner == Some(call.engine.epoch());
    if let Some(owner) = owner.filter(|_| !is_local && call.hops.is_none())
        && let Ok(reply) = call.ask(owner, &path(name, partition)).await
    {
        return Ok(reply);
    }
    let cleaned_to = match settings.configs.is_compacted() {
        true => Some(call.engine.operator().cleaned_to(stream, partition).await?.max(tail.start)),
        false => None,
    };
    Ok(json!({
        "index": partition,
        "streamId": stream,
        "ownerNodeId": owner.map(|owner| owner.id),
        "epoch": assignment.stamp,
        "state": if is_loaded { "opened" } else { "closed" },
        "pendingTransfer": transfers::ends(state, &assignment),
        "startOffset": tail.start,
        "nextOffset": tail.next,
        "stableOffset": tail.stable,
        "cleanedOffset": cleaned_to,
        "current": is_current,
        "storedBytes": stored_bytes,

        "name": name,
        "nodeId": owner.map(|owner| owner.id),
        "ownerAdvertisedAddress": owner.map(|owner| &owner.address),
        "ownerLocal": is_local && call.hops.is_none(),
        "contentType": settings.content_type.as_str(),
        "ttlSeconds": settings.expiry.ttl_sec(),
        "expiresAtMs": settings.expiry.at(),
        "closed": tail.closed,
        "endOffset": tail.next,
    }))
}

/// Where a partition begins and ends, and where a time falls in it.
#[derive(Clone, Copy, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Bounds {
    pub(crate) start_offset: Offset,
    pub(crate) next_offset: Offset,
    /// Of the first record with that timestamp or a later one, or else the end.
    pub(crate) offset: Offset,
}

pub(crate) async fn get_bounds(call: &Call<'_>) -> Result<Response, ApiError> {
    let (name, partition) = named(call)?;
    let time = call.query_number("timestamp")?.map(Timestamp);
    let stable = open(call, partition).await?.tail(partition).await?.stable;
    let mut body = json!(bounds(call, name, partition, time).await?);
    body["stableOffset"] = json!(stable);
    ok(&body)
}

/// As its owner has them, whichever node that is.
pub(crate) async fn bounds(
    call: &Call<'_>,
    name: &StreamName,
    partition: Partition,
    time: Option<Timestamp>,
) -> Result<Bounds, Error> {
    let stream = match call.engine.stream_at(name, partition).await {
        Err(Error::NotOwner(owner)) => {
            let query = time.map(|time| format!("?timestamp={time}")).unwrap_or_default();
            let target = format!("{}/bounds{query}", path(name, partition));
            let answer = serde_json::from_value(call.ask(&owner, &target).await?);
            return answer
                .map_err(|error| Error::Unavailable(format!("node {}: {error}", owner.id)));
        }
        stream => stream?,
    };
    let tail = stream.tail(partition).await?;
    let found = match time {
        Some(time) => stream.first_since(partition, time).await?,
        None => None,
    };
    let offset = found.map_or(tail.next, |(offset, _)| offset);
    Ok(Bounds { start_offset: tail.start, next_offset: tail.next, offset })
}
