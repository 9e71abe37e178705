//! The cluster as a whole, and its nodes.

use std::collections::BTreeMap;
use std::time::Duration;

use http::StatusCode;
use pico_cluster::{FailedNode, NodeInfo, NodeStatus, State};
use pico_engine::Error;
use pico_record::{NodeEpoch, NodeId};
use pico_serve::{ApiError, Response, empty, json_response};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::call::{Call, number, ok};
use crate::transfers;

const SQL_PATIENCE: Duration = Duration::from_millis(500);

pub(crate) async fn cluster(call: &Call<'_>) -> Result<Response, ApiError> {
    let (state, epoch, operator) = (&call.cluster, call.engine.epoch(), call.engine.operator());
    let me = &state.nodes.get(&epoch).ok_or(Error::Fenced)?.info;
    let (census, coverage) =
        tokio::try_join!(call.if_known(operator.census()), call.if_known(operator.coverage()))?;
    let pending = transfers::pending(state);
    let body = json!({
        "clusterId": state.id.map(|id| id.to_string()),
        "nodeId": me.id,
        "nodeEpoch": epoch,
        "advertisedAddress": me.address,
        "registered": true,
        "fenced": !state.is_live(epoch),
        "formatLevel": state.format,
        "appliedIndex": state.applied,
        "current": call.is_current(),
        "streamCount": census.map(|it| it.streams),
        "objectCount": census.map(|it| it.objects),
        "storedBytes": census.map(|it| it.stored_bytes),
        "gc": { "backlog": census.map(|it| it.dead_objects) },
        "compaction": { "backlog": census.map(|it| it.unmerged_objects) },
        "purge": {
            "backlogBytes": census.map(|it| it.garbage_bytes),
            "sinceMs": census.and_then(|it| it.garbage_since),
        },
        "restore": {
            "covered": coverage.map(|it| it.as_of.is_some()),
            "asOfMs": coverage.and_then(|it| it.as_of),
            "imageAtMs": coverage.and_then(|it| it.image_at),
        },
        "leaseHolder": state.first_shard_owner() == Some(epoch),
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
    let levels = FormatLevels::read(call).await;
    let nodes = epochs.into_iter().map(|epoch| describe(call, state, epoch, &levels));
    let failed = state.failed.iter().map(|node| describe_failed(state, node));
    let mut body = call.page_body(nodes.collect(), Some("nodes"))?;
    body["failed"] = json!((state.format >= 2).then(|| Vec::from_iter(failed)));
    body["current"] = call.is_current().into();
    ok(&body)
}

pub(crate) async fn get(call: &Call<'_>) -> Result<Response, ApiError> {
    reply(call, StatusCode::OK, node_id(call)?).await
}

pub(crate) async fn set_slots(call: &Call<'_>) -> Result<Response, ApiError> {
    #[derive(Deserialize)]
    struct Change {
        slots: u32,
    }

    let id = node_id(call)?;
    call.engine.operator().set_slots(id, call.json::<Change>()?.slots).await?;
    reply(call, StatusCode::OK, id).await
}

pub(crate) async fn drain(call: &Call<'_>) -> Result<Response, ApiError> {
    let id = node_id(call)?;
    call.engine.operator().drain(id).await?;
    reply(call, StatusCode::ACCEPTED, id).await
}

pub(crate) async fn dismiss(call: &Call<'_>) -> Result<Response, ApiError> {
    let id = node_id(call)?;
    // A view that is old may lack the failure.
    if call.cluster.failure_of(id).is_none() && call.is_current() {
        let message = format!("node {id} is not listed as failed");
        return Err(ApiError::new(StatusCode::NOT_FOUND, "not_found", message));
    }
    call.engine.operator().dismiss(id).await?;
    Ok(empty(StatusCode::NO_CONTENT))
}

/// The live node that the path names, unless it is this one.
pub(crate) fn other_node<'a>(call: &'a Call<'_>) -> Result<Option<&'a NodeInfo>, ApiError> {
    let id = node_id(call)?;
    let epoch = call.cluster.epoch_of(id).ok_or(Error::NoNode(id))?;
    Ok((epoch != call.engine.epoch()).then(|| &call.cluster.nodes[&epoch].info))
}

fn node_id(call: &Call<'_>) -> Result<NodeId, ApiError> {
    number("a node's id", &call.subject.segment("node")?).map(NodeId)
}

/// A node's newest epoch, as it stands now.
async fn reply(call: &Call<'_>, status: StatusCode, id: NodeId) -> Result<Response, ApiError> {
    let state = call.engine.cluster();
    let (epoch, _) =
        state.nodes.iter().rfind(|(_, node)| node.info.id == id).ok_or(Error::NoNode(id))?;
    Ok(json_response(status, &describe(call, &state, *epoch, &FormatLevels::read(call).await)))
}

/// The level that each node supports, which only its row says. Nodes are listed without the database too.
struct FormatLevels(BTreeMap<NodeEpoch, u32>);

impl FormatLevels {
    async fn read(call: &Call<'_>) -> Self {
        let rows = timeout(SQL_PATIENCE, call.engine.coordinator().meta().epochs.epochs()).await;
        let rows = rows.ok().and_then(Result::ok).unwrap_or_default();
        Self(rows.iter().map(|row| (row.epoch, row.format_level)).collect())
    }
}

fn describe(call: &Call<'_>, state: &State, epoch: NodeEpoch, levels: &FormatLevels) -> Value {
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
        "kafkaExternalAddress": node.info.kafka_external_address,
        "formatLevel": levels.0.get(&epoch),
        "slots": node.info.slots,
        "openingCount": arriving.0.len() + arriving.1.len(),
        "placedCount": shards.len() + pins.len(),
        "local": epoch == call.engine.epoch(),
        "fenced": node.status == NodeStatus::Fenced,
        "status": node.status,
        "drained": state.is_drained(epoch) && call.is_current(),
    })
}

fn describe_failed(state: &State, node: &FailedNode) -> Value {
    json!({
        "nodeId": node.id,
        "nodeEpoch": node.epoch,
        "advertisedAddress": node.address,
        "failedAtMs": node.at,
        "recovered": !state.nodes.contains_key(&node.epoch),
    })
}
