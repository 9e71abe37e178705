//! Heartbeats, and watching other nodes' for silence.
//!
//! Time-outs here decide only when a node is fenced, and how long it trusts its tails. What keeps
//! two nodes from writing one stream is the fence itself.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use pico_cluster::{Command, State};
use pico_meta::MetaError;
use pico_metrics::METRICS;
use pico_record::NodeEpoch;
use pico_runtime::Backoff;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::Error;
use crate::shared::Shared;

const POLLS_PER_HEARTBEAT: u32 = 4;

/// Until when no other node can have fenced this one for silence.
pub(crate) struct Lease {
    is_alone: bool,
    until: Mutex<Option<Instant>>,
    /// A node whose WAL has stalled resigns by falling silent. If every node's has, no one is left
    /// to fence anyone, and all carry on when the WAL does.
    is_resigning: AtomicBool,
}

/// For how long a count has been seen to stand still.
#[derive(Clone, Copy, Default)]
struct Stillness {
    count: Option<u64>,
    lasted: Duration,
}

impl Lease {
    pub(crate) fn new(is_alone: bool) -> Self {
        Self { is_alone, until: Mutex::default(), is_resigning: AtomicBool::new(false) }
    }

    fn remaining(&self) -> Duration {
        self.until
            .lock()
            .map_or(Duration::ZERO, |until| until.saturating_duration_since(Instant::now()))
    }

    /// Fails if a successor may have moved the tails that this node has just looked at.
    pub(crate) fn check(&self) -> Result<(), Error> {
        if self.is_alone || !self.remaining().is_zero() {
            return Ok(());
        }
        let cause = "this node's heartbeat is stale, so it cannot tell where the stream ends";
        Err(Error::Unavailable(cause.to_owned()))
    }
}

impl Stillness {
    fn observe(&mut self, count: Option<u64>, elapsed: Duration) -> Duration {
        let is_still = count.is_some() && count == self.count;
        *self =
            Self { count, lasted: if is_still { self.lasted + elapsed } else { Duration::ZERO } };
        self.lasted
    }
}

/// Returns after the first heartbeat. A node that has its database to itself needs none.
pub(super) async fn start(shared: &Arc<Shared>) -> Result<(), Error> {
    if !shared.meta.is_exclusive() {
        pico_meta::settle("the first heartbeat", || beat(shared)).await?;
        shared.spawn(keep_beating);
        shared.spawn(watch);
    }
    Ok(())
}

/// A statement that outlasts the node's time-out is of no use any more.
async fn briefly<T>(
    shared: &Shared,
    work: impl Future<Output = Result<T, MetaError>>,
) -> Result<T, MetaError> {
    let late = |_| MetaError::Unavailable("no answer in time".to_owned());
    timeout(shared.config.node_timeout(), work).await.map_err(late)?
}

async fn beat(shared: &Shared) -> Result<(), MetaError> {
    let sent = Instant::now();
    briefly(shared, shared.meta.beat(shared.epoch)).await?;
    *shared.lease.until.lock() = Some(sent + shared.config.node_timeout());
    Ok(())
}

async fn keep_beating(shared: Arc<Shared>) -> Result<(), Error> {
    let (mut due, mut is_failing) = (Instant::now(), false);
    loop {
        due = Instant::now().max(due + shared.config.heartbeat_interval);
        sleep_until(due).await;
        if shared.lease.is_resigning.load(Ordering::Relaxed) {
            continue;
        }
        let outcome = beat(&shared).await;
        match &outcome {
            Err(MetaError::Fenced) => return Err(Error::Fenced),
            Err(error) if !is_failing => tracing::warn!("heartbeats are failing: {error}"),
            _ => {}
        }
        is_failing = outcome.is_err();
    }
}

/// Keeps the view fresh, and fences nodes that have gone silent.
async fn watch(shared: Arc<Shared>) -> Result<(), Error> {
    let mut watcher = Watcher {
        shared: &shared,
        nodes: BTreeMap::new(),
        wal: Stillness::default(),
        looked: Instant::now(),
    };
    let heartbeat = shared.config.heartbeat_interval;
    let (poll, mut backoff) = (heartbeat / POLLS_PER_HEARTBEAT, None);
    loop {
        backoff.as_mut().map_or_else(|| sleep(poll), Backoff::pause).await;
        match briefly(&shared, watcher.look()).await {
            Ok(()) => backoff = None,
            Err(MetaError::Unavailable(_) | MetaError::InDoubt(_)) => {
                // The others may have been just as unable to reach the database.
                (watcher.nodes, watcher.wal) = Default::default();
                backoff.get_or_insert(Backoff::between("polling the command log", poll, heartbeat));
            }
            Err(error) => return Err(error.into()),
        }
    }
}

struct Watcher<'a> {
    shared: &'a Shared,
    nodes: BTreeMap<NodeEpoch, Stillness>,
    wal: Stillness,
    looked: Instant,
}

impl Watcher<'_> {
    async fn look(&mut self) -> Result<(), MetaError> {
        let Shared { meta, cluster, config, epoch, lease, .. } = self.shared;
        let (last, beats) = meta.pulse(*epoch).await?;
        // Time counts only while this node's own heartbeats get through, and it is not paused itself.
        let is_heard = lease.remaining() + config.heartbeat_interval * 2 >= config.node_timeout();
        let elapsed = std::mem::replace(&mut self.looked, Instant::now()).elapsed();
        let elapsed =
            if is_heard { elapsed.min(config.heartbeat_interval) } else { Duration::ZERO };
        let state = if last.0 > cluster.state().applied {
            cluster.refresh().await?
        } else {
            cluster.state()
        };
        if !state.is_live(*epoch) {
            return Err(MetaError::Fenced);
        }
        self.mind_own_wal(&state, elapsed);
        if let Some((epoch, silent_at)) = self.find_silent(&state, &beats, elapsed)
            && cluster.attempt(&state, &Command::Fence { epoch, silent_at }).await?
        {
            tracing::warn!(
                "fenced node {} (epoch {epoch}), which has gone silent",
                state.nodes[&epoch].info.id
            );
            METRICS.fencings.inc();
            cluster.refresh().await?;
        }
        Ok(())
    }

    fn mind_own_wal(&mut self, state: &State, elapsed: Duration) {
        let Shared { wal, config, epoch, lease, memtable, upload_outage, .. } = self.shared;
        // A WAL that works is no use once checkpoints have failed for long enough to fill the memtable.
        let is_blocked = memtable.is_full() && upload_outage.cause().is_some();
        let awaited = is_blocked.then_some(u64::MAX).or(wal.awaited().map(|number| number.0));
        let stalled = self.wal.observe(awaited, elapsed);
        let resigns = stalled >= config.node_timeout() && state.has_successor(*epoch);
        if !lease.is_resigning.swap(resigns, Ordering::Relaxed) && resigns {
            tracing::warn!(
                "this node cannot store appends, and stops its heartbeats so that another takes over"
            );
        }
    }

    fn find_silent(
        &mut self,
        state: &State,
        beats: &BTreeMap<NodeEpoch, u64>,
        elapsed: Duration,
    ) -> Option<(NodeEpoch, u64)> {
        self.nodes.retain(|epoch, _| beats.contains_key(epoch));
        let mut found = None;
        for (&epoch, &count) in
            beats.iter().filter(|(epoch, _)| **epoch != self.shared.epoch && state.is_live(**epoch))
        {
            let silent = self.nodes.entry(epoch).or_default().observe(Some(count), elapsed);
            if silent >= Duration::from_millis(state.nodes[&epoch].info.timeout_ms) {
                found = Some((epoch, count));
            }
        }
        found
    }
}
