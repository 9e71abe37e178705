//! Where a partition is, and where it stands.

use http::StatusCode;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use pico_engine::{Error, PartitionView};
use pico_http::{ApiError, Response, json_response};
use pico_record::{Offset, Partition, StreamName, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::call::{Call, number};
use crate::transfers;

/// The partition that the path names, or else the stream's first.
fn named<'a>(call: &'a Call<'_>) -> Result<(&'a StreamName, Partition), ApiError> {
    let index = call.subject.segment("index")?;
    let index = if index.is_empty() { 0 } else { number("a partition", &index)? };
    Ok((call.subject.stream(), Partition(index)))
}

/// Its owner answers if it can. Otherwise the catalog does, and the reply is not `current`.
pub(crate) async fn get(call: &Call<'_>) -> Result<Response, ApiError> {
    let (name, partition) = named(call)?;
    let PartitionView {
        stream,
        settings,
        assignment,
        tail,
        is_current,
        is_loaded,
        stored_bytes,
        ..
    } = call.engine.inspect(name, partition).await?;
    let state = &call.cluster;
    let owner = assignment.owner.and_then(|epoch| state.nodes.get(&epoch)).map(|node| &node.info);
    let is_local = assignment.owner == Some(call.engine.epoch());
    if let Some(owner) = owner.filter(|_| !is_local && call.hops.is_none())
        && let Ok(reply) = call.pass_to(owner).await
        && reply.status().is_success()
    {
        return Ok(reply);
    }
    let body = json!({
        "index": partition,
        "streamId": stream,
        "ownerNodeId": owner.map(|owner| owner.id),
        "epoch": assignment.stamp,
        "state": if is_loaded { "opened" } else { "closed" },
        "pendingTransfer": transfers::ends(state, &assignment),
        "startOffset": tail.start,
        "nextOffset": tail.next,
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
    });
    Ok(json_response(StatusCode::OK, &body))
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
    let time = call
        .query("timestamp")
        .map(|text| number("timestamp", &text).map(Timestamp))
        .transpose()?;
    Ok(json_response(StatusCode::OK, &json!(bounds(call, name, partition, time).await?)))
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
            let name = utf8_percent_encode(name.as_str(), NON_ALPHANUMERIC);
            let query = time.map(|time| format!("?timestamp={time}")).unwrap_or_default();
            let target = format!("/admin/topics/{name}/partitions/{partition}/bounds{query}");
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
