//! `/metrics`: what the process has counted, and what has to be looked up.

use std::time::Duration;

use http::{HeaderValue, StatusCode};
use pico_cluster::NodeStatus;
use pico_metrics::Scrape;
use pico_serve::{ApiError, Response, with_body};

use crate::call::Call;
use crate::nodes::other_node;

/// A scrape matters most when the database is away, so it does not wait long for that.
const SQL_PATIENCE: Duration = Duration::from_secs(2);
/// Lag is given for those of the cluster's first so many groups that this node coordinates.
const GROUPS_MAX: usize = 500;

pub(crate) async fn of_node(call: &Call<'_>) -> Result<Response, ApiError> {
    match other_node(call)? {
        Some(node) => Ok(call.pass_to(node).await?),
        None => own(call).await,
    }
}

pub(crate) async fn own(call: &Call<'_>) -> Result<Response, ApiError> {
    let scrape = Scrape::default();
    add_node(call, &scrape);
    let looked_up = async { tokio::join!(add_census(call, &scrape), add_lag(call, &scrape)) };
    let _ = tokio::time::timeout(SQL_PATIENCE, looked_up).await;
    Ok(with_body(StatusCode::OK, HeaderValue::from_static(Scrape::CONTENT_TYPE), scrape.finish()))
}

fn add_node(call: &Call<'_>, scrape: &Scrape) {
    let (vitals, cluster) = (call.engine.operator().vitals(), &call.cluster);
    scrape.gauge("loaded_streams", "Streams that are in memory", vitals.loaded_streams as u64);
    scrape.gauge("memtable_bytes", "Records that await a checkpoint", vitals.memtable_bytes as u64);
    scrape.gauge("memtable_max_bytes", "Past this, appends wait", vitals.memtable_max_bytes as u64);
    let buffers = &call.front.buffers;
    let sizes = [("requests", &buffers.requests), ("responses", &buffers.responses)]
        .map(|(kind, budget)| (kind, budget.size_bytes()));
    let held = sizes.map(|(kind, (size_bytes, _))| (kind, size_bytes as u64));
    scrape.gauges("buffered_bytes", "What the node holds for its clients", "kind", held);
    let bounds = sizes.map(|(kind, (_, max_bytes))| (kind, max_bytes as u64));
    scrape.gauges("buffered_max_bytes", "Past this, clients wait", "kind", bounds);
    scrape.gauge(
        "disk_full",
        "Whether appends are refused to keep a local disk's reserve",
        vitals.is_disk_full.into(),
    );
    scrape.gauge("format_level", "The format level that the cluster writes", cluster.format.into());
    let outages = vitals.outages.map(|(store, is_down)| (store, is_down.into()));
    scrape.gauges(
        "store_failing",
        "Whether a store has been failing for a while",
        "store",
        outages,
    );
    let jobs = vitals.jobs.iter().map(|&(job, is_failing)| (job, is_failing.into()));
    scrape.gauges(
        "job_failing",
        "Whether a background job has been failing for a while",
        "job",
        jobs,
    );
    let (shards, pins) = cluster.holdings(|held| held.owner == Some(call.engine.epoch()));
    scrape.gauge(
        "owned_shards",
        "Shards and pinned partitions that this node owns",
        (shards.len() + pins.len()) as u64,
    );
    let (shards, pins) = cluster.holdings(|held| held.moving_to.is_some());
    scrape.gauge(
        "pending_transfers",
        "Those that are moving, in the cluster",
        (shards.len() + pins.len()) as u64,
    );
    let states = [
        ("joining", NodeStatus::Joining),
        ("ready", NodeStatus::Ready),
        ("draining", NodeStatus::Draining),
        ("fenced", NodeStatus::Fenced),
    ];
    let counts = states.map(|(name, status)| (name, cluster.with_status(status).count() as u64));
    scrape.gauges("nodes", "The cluster's nodes", "state", counts);
    if cluster.format >= 2 {
        scrape.gauge(
            "failed_nodes",
            "Nodes that failed, and have neither returned nor been dismissed",
            cluster.failed.len() as u64,
        );
    }
}

/// One node speaks for the cluster, so that a sum over nodes is right.
async fn add_census(call: &Call<'_>, scrape: &Scrape) -> Option<()> {
    call.cluster.first_shard_owner().filter(|&owner| owner == call.engine.epoch())?;
    let census = call.engine.operator().census().await.ok()?;
    let age_ms = census.garbage_since.map_or(0, |since| call.engine.now().0 - since.0);
    scrape.gauge("streams", "Streams in the cluster", census.streams);
    let coverage = call.engine.operator().coverage().await.ok()?;
    scrape.gauge(
        "restorable",
        "Whether the bucket alone could bring the cluster back",
        coverage.as_of.is_some().into(),
    );
    scrape.gauge("objects", "Data objects in the bucket", census.objects);
    scrape.gauge("stored_bytes", "What they take", census.stored_bytes);
    scrape.gauge("gc_backlog_objects", "Objects that await deletion", census.dead_objects);
    scrape.gauge(
        "compaction_backlog_objects",
        "Objects that await their first merge",
        census.unmerged_objects,
    );
    scrape.gauge(
        "purge_backlog_bytes",
        "Dead records that are still in the bucket",
        census.garbage_bytes,
    );
    scrape.gauge(
        "purge_backlog_age_seconds",
        "For how long the oldest have been dead",
        age_ms.max(0) as u64 / 1000,
    );
    Some(())
}

async fn add_lag(call: &Call<'_>, scrape: &Scrape) -> Option<()> {
    let (groups, _) =
        call.caller.list_groups(&call.front.groups, &call.engine, "", "", GROUPS_MAX).await.ok()?;
    let here = call.cluster.id_of(call.engine.epoch());
    let own = Vec::from_iter(
        groups.iter().filter(|group| group.coordinator == here).map(|group| group.id.as_str()),
    );
    let lags = call.engine.coordinator().meta().groups.lags(&own).await.ok()?;
    let lags = lags.iter().map(|(group, lag)| (group.as_str(), *lag));
    scrape.gauges(
        "group_lag_records",
        "What a group has yet to read, as of the last checkpoints",
        "group",
        lags,
    );
    Some(())
}
