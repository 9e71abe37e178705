//! The cluster as a whole, and its nodes.

use http::StatusCode;
use pico_cluster::{NodeStatus, State};
use pico_engine::Error;
use pico_http::{ApiError, Response, json_response};
use pico_record::{NodeEpoch, NodeId};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::call::{Call, number};
use crate::transfers;

pub(crate) async fn cluster(call: &Call<'_>) -> Result<Response, ApiError> {
    let (state, epoch, census) = (&call.cluster, call.engine.epoch(), call.engine.census().await?);
    let me = &state.nodes.get(&epoch).ok_or(Error::Fenced)?.info;
    let pending = transfers::pending(state);
    let body = json!({
        "clusterId": state.id.map(|id| id.to_string()),
        "nodeId": me.id,
        "nodeEpoch": epoch,
        "advertisedAddress": me.address,
        "registered": true,
        "fenced": !state.is_live(epoch),
        "appliedIndex": state.applied,
        "streamCount": census.streams,
        "objectCount": census.objects,
        "storedBytes": census.stored_bytes,
        "gc": { "backlog": census.dead_objects },
        "compaction": { "backlog": census.unmerged_objects },
        "purge": { "backlogBytes": census.garbage_bytes, "sinceMs": census.garbage_since },
        "leaseHolder": state.steward() == Some(epoch),
        "pendingTransferCount": pending.len(),
        "pendingTransfers": pending,
    });
    Ok(json_response(StatusCode::OK, &body))
}

pub(crate) async fn list(call: &Call<'_>) -> Result<Response, ApiError> {
    let (state, fenced) = (&call.cluster, call.flag("fenced"));
    let mut epochs: Vec<_> =
        state.nodes.keys().copied().filter(|&epoch| fenced != Some(state.is_live(epoch))).collect();
    epochs.sort_by_key(|epoch| state.nodes[epoch].info.id);
    call.page(epochs.into_iter().map(|epoch| describe(call, state, epoch)).collect(), Some("nodes"))
}

pub(crate) async fn get(call: &Call<'_>) -> Result<Response, ApiError> {
    reply(call, StatusCode::OK, node_id(call)?)
}

pub(crate) async fn set_slots(call: &Call<'_>) -> Result<Response, ApiError> {
    #[derive(Deserialize)]
    struct Change {
        slots: u32,
    }

    let id = node_id(call)?;
    call.engine.set_slots(id, call.json::<Change>()?.slots).await?;
    reply(call, StatusCode::OK, id)
}

pub(crate) async fn drain(call: &Call<'_>) -> Result<Response, ApiError> {
    let id = node_id(call)?;
    call.engine.drain(id).await?;
    reply(call, StatusCode::ACCEPTED, id)
}

pub(crate) fn node_id(call: &Call<'_>) -> Result<NodeId, ApiError> {
    number("a node's id", &call.subject.segment("node")?).map(NodeId)
}

/// A node's newest epoch, as it stands now.
fn reply(call: &Call<'_>, status: StatusCode, id: NodeId) -> Result<Response, ApiError> {
    let state = call.engine.cluster();
    let (epoch, _) =
        state.nodes.iter().rfind(|(_, node)| node.info.id == id).ok_or(Error::NoNode(id))?;
    Ok(json_response(status, &describe(call, &state, *epoch)))
}

fn describe(call: &Call<'_>, state: &State, epoch: NodeEpoch) -> Value {
    let node = &state.nodes[&epoch];
    let (shards, pins) = state.holdings(|held| held.owner == Some(epoch));
    let arriving =
        state.holdings(|held| held.moving_to == Some(epoch) && held.owner != Some(epoch));
    json!({
        "nodeId": node.info.id,
        "nodeEpoch": epoch,
        "advertisedAddress": node.info.address,
        "adminAddress": node.info.admin_address,
        "kafkaAddress": node.info.kafka_address,
        "slots": node.info.slots,
        "openingCount": arriving.0.len() + arriving.1.len(),
        "placedCount": shards.len() + pins.len(),
        "local": epoch == call.engine.epoch(),
        "fenced": node.status == NodeStatus::Fenced,
        "status": node.status,
    })
}
