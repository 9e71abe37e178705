//! Where a partition is, and where it stands.

use http::StatusCode;
use percent_encoding::percent_decode_str;
use pico_engine::PartitionView;
use pico_http::{ApiError, Response, json_response};
use pico_record::Partition;
use serde_json::json;

use crate::call::{Call, number, stream_name};
use crate::transfers;

/// Its owner answers if it can. Otherwise the catalog does, and the reply is not `current`.
pub(crate) async fn get(
    call: &Call<'_>,
    name: &str,
    index: Option<&str>,
) -> Result<Response, ApiError> {
    let name = percent_decode_str(name)
        .decode_utf8()
        .map_err(|_| ApiError::bad_request("the name is not UTF-8"))?;
    let name =
        stream_name(name.strip_prefix('/').filter(|rest| rest.starts_with('/')).unwrap_or(&name))?;
    let partition = Partition(index.map_or(Ok(0), |index| number("a partition", index))?);
    let PartitionView {
        stream,
        settings,
        assignment,
        tail,
        is_current,
        is_loaded,
        stored_bytes,
        ..
    } = call.engine.inspect(&name, partition).await?;
    let state = &call.cluster;
    let owner = assignment.owner.and_then(|epoch| state.nodes.get(&epoch)).map(|node| &node.info);
    let is_local = assignment.owner == Some(call.engine.epoch());
    if let Some(owner) = owner.filter(|_| !is_local && call.hops.is_none())
        && let Some(address) = &owner.admin_address
        && let Ok(reply) = call
            .forwarder
            .forward(&call.engine, owner, address, call.head, Default::default(), call.hops)
            .await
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
