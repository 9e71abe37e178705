//! The cluster's last joins, failures and moves.

use pico_cluster::{Event, EventKind};
use pico_serve::{ApiError, Response};
use serde_json::{Value, json};

use crate::call::{Call, ok};

pub(crate) async fn list(call: &Call<'_>) -> Result<Response, ApiError> {
    let mut body =
        call.page_body(call.cluster.events.iter().rev().map(describe).collect(), None)?;
    body["kept"] = (call.cluster.format >= 2).into();
    body["current"] = call.is_current().into();
    ok(&body)
}

fn describe(event: &Event) -> Value {
    let mut item = match event.kind {
        EventKind::Joined { node } => json!({ "kind": "joined", "nodeId": node }),
        EventKind::Failed { node } => json!({ "kind": "failed", "nodeId": node }),
        EventKind::Stopped { node } => json!({ "kind": "stopped", "nodeId": node }),
        EventKind::Dismissed { node } => json!({ "kind": "dismissed", "nodeId": node }),
        EventKind::Draining { node } => json!({ "kind": "draining", "nodeId": node }),
        EventKind::Weighted { node, slots } => {
            json!({ "kind": "weighted", "nodeId": node, "slots": slots })
        }
        EventKind::Moved { from, to, shards, pins } => {
            json!({ "kind": "moved", "fromNode": from, "toNode": to, "shards": shards, "pins": pins })
        }
        EventKind::Restored => json!({ "kind": "restored" }),
    };
    item["atMs"] = json!(event.at);
    item
}
