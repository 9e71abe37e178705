//! `pico admin stores`: whether each node can use its WAL, the bucket and the database.

use anyhow::{Result, ensure};
use futures_util::future::join_all;
use serde_json::{Value, json};

use super::api::{Api, words};

pub(super) async fn run(api: &Api) -> Result<()> {
    let nodes = api.get_all("/admin/nodes?fenced=false&").await?;
    let asking = nodes.iter().map(|node| stores_of(api, &node["nodeId"]));
    let stores = join_all(asking).await.concat();
    api.print(&json!(stores), stores.iter().map(line).collect())?;
    let is_well = stores.iter().all(|store| store["failing"] == false);
    ensure!(is_well, "not every node is known to be able to use its stores");
    Ok(())
}

/// A node that does not answer gets one item, with no store and the reason.
async fn stores_of(api: &Api, node: &Value) -> Vec<Value> {
    let mut stores = match api.get(&format!("/admin/nodes/{node}/stores")).await {
        Ok(reply) => reply["stores"].as_array().cloned().unwrap_or_default(),
        Err(error) => vec![json!({ "store": null, "failing": null, "cause": error.to_string() })],
    };
    stores.iter_mut().for_each(|store| store["nodeId"] = node.clone());
    stores
}

fn line(store: &Value) -> String {
    match store["failing"].as_bool() {
        Some(false) => words(store, "node:nodeId store failing"),
        Some(true) => words(store, "node:nodeId store failing cause"),
        None => words(store, "node:nodeId") + " failing=unknown " + &words(store, "cause"),
    }
}
