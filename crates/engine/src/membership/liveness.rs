//! Heartbeats, and watching other nodes' for silence.
//!
//! Time-outs here decide only when a node is fenced, and how long it trusts its tails. What keeps
//! two nodes from writing one stream is the fence itself.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use pico_cluster::{Command, State};
use pico_meta::MetaError;
use pico_metrics::METRICS;
use pico_record::NodeEpoch;
use pico_runtime::{Backoff, Health, retry};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::error::Error;
use crate::log::Log;
use crate::member::Member;
use crate::upload::Uploader;

const POLLS_PER_HEARTBEAT: u32 = 4;

/// For how long a count has been seen to stand still.
#[derive(Clone, Copy, Default)]
struct Stillness {
    count: Option<u64>,
    lasted: Duration,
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
pub(crate) async fn start(
    member: &Arc<Member>,
    log: &Arc<Log>,
    uploader: &Arc<Uploader>,
) -> Result<(), Error> {
    if !member.meta.is_exclusive() {
        retry("the first heartbeat", || beat(member)).await?;
        member.tasks.spawn("heartbeat", keep_beating(member.clone()));
        member.tasks.spawn("cluster_watch", watch(member.clone(), log.clone(), uploader.clone()));
    }
    Ok(())
}

/// A statement that outlasts the node's time-out is of no use any more.
async fn briefly<T>(
    member: &Member,
    work: impl Future<Output = Result<T, MetaError>>,
) -> Result<T, MetaError> {
    let late = |_| MetaError::Unavailable("no answer in time".to_owned());
    timeout(member.config.node_timeout(), work).await.map_err(late)?
}

async fn beat(member: &Member) -> Result<(), MetaError> {
    let sent = Instant::now();
    let outcome = briefly(member, member.meta.epochs.beat(member.epoch)).await;
    outcome.inspect_err(|error| member.heartbeat.failures.note(error))?;
    member.heartbeat.failures.clear();
    member.heartbeat.extend(sent + member.config.node_timeout());
    Ok(())
}

async fn keep_beating(member: Arc<Member>) -> Result<(), Error> {
    let (mut due, mut is_failing) = (Instant::now(), false);
    loop {
        due = Instant::now().max(due + member.config.heartbeat_interval);
        sleep_until(due).await;
        if member.heartbeat.is_resigning() {
            continue;
        }
        let outcome = beat(&member).await;
        match &outcome {
            Err(MetaError::Fenced) => return Err(Error::Fenced),
            Err(error) if !is_failing => tracing::warn!("heartbeats are failing: {error}"),
            _ => {}
        }
        is_failing = outcome.is_err();
        Health::of_this_job(if is_failing { Health::note_failure } else { Health::note_success });
    }
}

/// Keeps the view fresh, and fences nodes that have gone silent.
async fn watch(member: Arc<Member>, log: Arc<Log>, uploader: Arc<Uploader>) -> Result<(), Error> {
    let mut watcher = Watcher {
        member: &member,
        log: &log,
        uploader: &uploader,
        nodes: BTreeMap::new(),
        wal: Stillness::default(),
        looked: Instant::now(),
    };
    let heartbeat = member.config.heartbeat_interval;
    let (poll, mut backoff) = (heartbeat / POLLS_PER_HEARTBEAT, None);
    loop {
        backoff.as_mut().map_or_else(|| sleep(poll), Backoff::pause).await;
        match briefly(&member, watcher.look()).await {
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
    member: &'a Member,
    log: &'a Log,
    uploader: &'a Uploader,
    nodes: BTreeMap<NodeEpoch, Stillness>,
    wal: Stillness,
    looked: Instant,
}

impl Watcher<'_> {
    async fn look(&mut self) -> Result<(), MetaError> {
        let Member { meta, cluster, config, epoch, heartbeat, .. } = self.member;
        let sent = Instant::now();
        let (last, beats) = meta.commits.pulse(*epoch).await?;
        // Time counts only while this node's own heartbeats get through, and it is not paused itself.
        let is_heard =
            heartbeat.remaining() + config.heartbeat_interval * 2 >= config.node_timeout();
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
        heartbeat.note_poll(sent);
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
        let Member { config, epoch, heartbeat, .. } = self.member;
        // A WAL that works is no use once checkpoints have failed for long enough to fill the memtable.
        let is_blocked = self.log.memtable.is_full() && self.uploader.outage.cause().is_some();
        let awaited =
            is_blocked.then_some(u64::MAX).or(self.log.writer.awaited().map(|number| number.0));
        let stalled = self.wal.observe(awaited, elapsed);
        let resigns = stalled >= config.node_timeout() && state.has_successor(*epoch);
        if !heartbeat.set_resigning(resigns) && resigns {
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
            beats.iter().filter(|(epoch, _)| **epoch != self.member.epoch && state.is_live(**epoch))
        {
            let silent = self.nodes.entry(epoch).or_default().observe(Some(count), elapsed);
            if silent >= Duration::from_millis(state.nodes[&epoch].info.timeout_ms) {
                found = Some((epoch, count));
            }
        }
        found
    }
}
