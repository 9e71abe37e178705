//! Moves of shards and of pinned partitions.

use http::StatusCode;
use pico_auth::Op;
use pico_cluster::{Assignment, State};
use pico_record::{NodeId, Partition, StreamName};
use pico_serve::{ApiError, Response, json_response, stream_or_topic};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::call::{Call, ok};

/// The ends of a move, if one is under way. A target that has left has no id any more.
pub(crate) fn ends(state: &State, held: &Assignment) -> Option<Value> {
    let to = held.moving_to?;
    let to = state.id_of(to).filter(|_| held.owner != Some(to));
    Some(json!({ "fromNode": held.owner.and_then(|owner| state.id_of(owner)), "toNode": to }))
}

pub(crate) fn pending(state: &State) -> Vec<Value> {
    let with = |held, key: &str, what: Value| {
        let mut item = ends(state, held)?;
        item[key] = what;
        Some(item)
    };
    let pins = state.all_pins().map(|(name, partition, pin)| {
        with(pin, "log", json!({ "topic": name, "partition": partition }))
    });
    let shards =
        state.shards.iter().enumerate().map(|(index, shard)| with(shard, "shard", index.into()));
    pins.chain(shards).flatten().collect()
}

pub(crate) async fn list(call: &Call<'_>) -> Result<Response, ApiError> {
    let mut body = call.page_body(pending(&call.cluster), Some("transfers"))?;
    body["current"] = call.is_current().into();
    ok(&body)
}

pub(crate) async fn begin(call: &Call<'_>) -> Result<Response, ApiError> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Transfer {
        #[serde(alias = "stream")]
        topic: String,
        partition: Option<Partition>,
        to_node: NodeId,
    }

    let Transfer { topic, partition, to_node } = call.json()?;
    let name = stream_or_topic(&topic)?;
    let begun = begin_for(call, &name, partition, to_node).await;
    // The reason for a refusal would tell whether the stream exists.
    if begun.as_ref().is_err_and(|error| error.status.is_client_error()) {
        call.caller.check(Op::Head, Some(name.as_str()))?;
    }
    begun
}

async fn begin_for(
    call: &Call<'_>,
    name: &StreamName,
    partition: Option<Partition>,
    to_node: NodeId,
) -> Result<Response, ApiError> {
    let view = call.engine.operator().inspect(name, partition.unwrap_or_default()).await?;
    if partition.is_none() && view.settings.partitions > 1 {
        return Err(ApiError::bad_request(format!(
            "{name} has {} partitions; name one",
            view.settings.partitions
        )));
    }
    let partition = partition.unwrap_or_default();
    call.engine.operator().transfer(name, partition, to_node).await?;
    let body = json!({
        "log": { "topic": name, "partition": partition },
        "fromNode": view.assignment.owner.and_then(|owner| call.cluster.id_of(owner)),
        "toNode": to_node,
        "stream": name,
        "streamId": view.stream,
        "pending": call.engine.cluster().assignment(name, partition).moving_to.is_some(),
    });
    Ok(json_response(StatusCode::ACCEPTED, &body))
}
