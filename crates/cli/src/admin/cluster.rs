//! The `pico admin` commands that show a cluster and move streams between its nodes.

use std::time::Duration;

use anyhow::{Result, bail};
use pico_client::StreamName;
use pico_meta::FORMAT_LEVEL;
use pico_record::Timestamp;
use reqwest::Method;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::api::{Api, encoded, words};
use crate::output::{notice, or_dash};
use crate::target::Named;

const WAIT_MAX: Duration = Duration::from_secs(30);
const WAIT_POLL: Duration = Duration::from_millis(20);

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Fail unless the node is ready, as a health check; it needs no token
    Ready,
    /// Show the cluster, as one node sees it
    Cluster,
    /// List the nodes, and say which have failed
    Nodes,
    /// Fail unless every node can use its WAL, the bucket and the database, and say why
    Stores,
    /// List the last joins, failures and moves, oldest first
    History,
    /// List the moves that are under way
    Transfers,
    /// Show where a stream is
    Stream {
        #[command(flatten)]
        named: Named,
        #[arg(long, value_name = "N", default_value_t = 0)]
        partition: u32,
    },
    /// Move a stream to a node, and keep it there
    Transfer {
        #[command(flatten)]
        named: Named,
        #[arg(long, value_name = "ID", allow_negative_numbers = true)]
        to_node: i32,
        /// Needed if the stream has several
        #[arg(long, value_name = "N")]
        partition: Option<u32>,
        /// Wait until it has arrived, for up to 30 s
        #[arg(long)]
        wait: bool,
    },
    /// Set a node's weight, and end its draining
    SetSlots {
        #[arg(allow_negative_numbers = true)]
        node: i32,
        #[arg(long, value_name = "N")]
        slots: u32,
    },
    /// Move all of a node's streams to the others, and wait until they have gone
    Drain {
        #[arg(allow_negative_numbers = true)]
        node: i32,
    },
    /// Stop listing a node that has failed, and will not return
    Dismiss {
        #[arg(allow_negative_numbers = true)]
        node: i32,
    },
}

fn partition_path(name: &StreamName, partition: u32) -> String {
    format!("/admin/topics/{}/partitions/{partition}", encoded(name.as_str()))
}

pub(super) async fn run(api: &Api, command: Command) -> Result<()> {
    let each = |reply: &Value, list: &str, line: fn(&Value) -> String| -> Vec<String> {
        reply[list].as_array().into_iter().flatten().map(line).collect()
    };
    let shows_view = matches!(
        command,
        Command::Cluster | Command::Nodes | Command::History | Command::Transfers
    );
    let (reply, lines): (_, Vec<_>) = match command {
        Command::Ready => {
            let reply = api.get("/ready").await?;
            let lines = vec![words(&reply, "node:nodeId ready")];
            (reply, lines)
        }
        Command::Cluster => {
            let reply = api.get("/admin/cluster").await?;
            let lines = cluster_lines(&reply);
            (reply, lines)
        }
        Command::Nodes => {
            let reply = api.get("/admin/nodes").await?;
            let lines = each(&reply, "nodes", node_line);
            // Only members go to stdout, where scripts count them.
            each(&reply, "failed", failed_line).iter().for_each(|line| notice!("{line}"));
            (reply, lines)
        }
        Command::Stores => return super::stores::run(api).await,
        Command::History => {
            let reply = api.get("/admin/history").await?;
            if reply["kept"] == false {
                notice!("no history is kept until the format level is 2");
            }
            let lines = each(&reply, "items", event_line).into_iter().rev().collect();
            (reply, lines)
        }
        Command::Transfers => {
            let reply = api.get("/admin/transfers").await?;
            let lines = each(&reply, "transfers", transfer_line);
            (reply, lines)
        }
        Command::Stream { named, partition } => {
            let reply = api.get(&partition_path(&named.name, partition)).await?;
            let first = "stream:name partition:index id:streamId owner:ownerNodeId state epoch";
            let second = "start:startOffset next:nextOffset current stored_bytes:storedBytes";
            let lines = vec![words(&reply, first), words(&reply, second)];
            (reply, lines)
        }
        Command::Transfer { named, to_node, partition, wait } => {
            (transfer(api, &named.name, partition, to_node, wait).await?, vec![])
        }
        Command::SetSlots { node, slots } => {
            let reply =
                api.post(&format!("/admin/nodes/{node}"), json!({ "slots": slots })).await?;
            notice!("{}", words(&reply, "node:nodeId slots"));
            (reply, vec![])
        }
        Command::Drain { node } => {
            api.post(&format!("/admin/nodes/{node}/drain"), json!({})).await?;
            let reply =
                poll(api, &format!("/admin/nodes/{node}"), |node| node["placedCount"] == 0).await?;
            notice!("drained node={node}");
            match reply["drained"].as_bool() {
                Some(true) => notice!("it is safe to stop"),
                Some(false) => bail!("node {node} has nothing left, but the cluster may need it"),
                None => {}
            }
            (reply, vec![])
        }
        Command::Dismiss { node } => {
            api.send(Method::POST, &format!("/admin/nodes/{node}/dismiss"), None).await?;
            notice!("dismissed node={node}");
            return Ok(());
        }
    };
    if shows_view && reply["current"] == false {
        notice!("this node cannot use the metadata database, so its view may be out of date");
    }
    api.print(&reply, lines)
}

fn cluster_lines(cluster: &Value) -> Vec<String> {
    let first = "cluster:clusterId node:nodeId epoch:nodeEpoch address:advertisedAddress registered appliedIndex formatLevel";
    let totals = "streams:streamCount objects:objectCount gcBacklog:gc/backlog leaseHolder";
    let or_unknown = |fields| words(cluster, fields).replace("=-", "=unknown");
    let restore = or_unknown("restorable:restore/covered");
    let restore = format!("{restore} asOf={}", time(&cluster["restore"]["asOfMs"]));
    vec![words(cluster, first), or_unknown(totals), restore]
}

fn time(ms: &Value) -> String {
    or_dash(ms.as_i64().map(|ms| Timestamp(ms).to_rfc3339()))
}

fn failed_line(node: &Value) -> String {
    let fields = words(node, "node:nodeId address:advertisedAddress recovered");
    format!("failed {fields} at={}", time(&node["failedAtMs"]))
}

fn event_line(event: &Value) -> String {
    let fields = match event["kind"].as_str() {
        Some("moved") => "event:kind from:fromNode to:toNode shards pins",
        Some("weighted") => "event:kind node:nodeId slots",
        Some("restored") => "event:kind",
        _ => "event:kind node:nodeId",
    };
    format!("at={} {}", time(&event["atMs"]), words(event, fields))
}

fn node_line(node: &Value) -> String {
    let fields = "node:nodeId epoch:nodeEpoch address:advertisedAddress slots opening:openingCount placed:placedCount fenced";
    let draining = if node["status"] == "draining" { " (draining)" } else { "" };
    let older = match node["formatLevel"].as_u64().filter(|&level| level < FORMAT_LEVEL.into()) {
        Some(level) => format!(" (format level {level})"),
        None => String::new(),
    };
    words(node, fields)
        + draining
        + if node["drained"] == true { " (safe to stop)" } else { "" }
        + &older
        + if node["local"] == true { " (this node)" } else { "" }
}

fn transfer_line(transfer: &Value) -> String {
    let what = if transfer["log"].is_object() {
        "stream:log/topic partition:log/partition"
    } else {
        "shard"
    };
    words(transfer, &format!("{what} from:fromNode to:toNode"))
}

async fn transfer(
    api: &Api,
    name: &StreamName,
    partition: Option<u32>,
    to_node: i32,
    wait: bool,
) -> Result<Value> {
    let reply = api
        .post(
            "/admin/transfers",
            json!({ "topic": name, "partition": partition, "toNode": to_node }),
        )
        .await?;
    notice!("transfer accepted {}", transfer_line(&reply));
    if wait {
        let path = partition_path(name, partition.unwrap_or(0));
        let arrived = poll(api, &path, |partition| partition["pendingTransfer"].is_null()).await?;
        if arrived["ownerNodeId"] != to_node {
            bail!(
                "node {to_node} could not take the stream; now {}",
                words(&arrived, "owner:ownerNodeId")
            );
        }
        notice!("transfer complete");
    }
    Ok(reply)
}

async fn poll(api: &Api, path: &str, is_done: impl Fn(&Value) -> bool) -> Result<Value> {
    let give_up = Instant::now() + WAIT_MAX;
    while Instant::now() < give_up {
        let reply = api.get(path).await?;
        if is_done(&reply) {
            return Ok(reply);
        }
        sleep(WAIT_POLL).await;
    }
    bail!(
        "the move is still under way after {} s; `pico admin transfers` shows it",
        WAIT_MAX.as_secs()
    )
}
