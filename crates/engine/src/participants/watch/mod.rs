//! Follows many streams, on any nodes, for one reader. It stores nothing.
//!
//! Each node has a [follower](follower) for the watch, which the watch polls. The watch's [cursor](cursor) moves only as
//! its reader takes an event. Whenever a follower fails or a partition moves, the watch opens followers again from that
//! cursor, just as a reader who resumes at another node does.

mod cursor;
mod follower;
mod forks;
mod messages;
mod start;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use pico_cluster::State;
use pico_meta::PartitionId;
use pico_metrics::METRICS;
use pico_record::{
    Batch, NodeEpoch, Offset, Partition, StoredRecord, StreamId, StreamName, Timestamp,
};
use pico_runtime::Charge;
use serde::{Deserialize, Serialize};
use tokio::task::JoinSet;
use tokio::time::sleep;

use self::cursor::Cursor;
pub(super) use self::follower::Follower;
use self::messages::Change;
pub(super) use self::messages::{Opening, Poll, Report};
pub use self::start::Watched;
use super::Participants;
use super::call::Request;
use crate::error::{Error, bad_batch};
use crate::stream::Failure;
use crate::watchers::Interest;

/// A cursor that lists no more partitions than this keeps its time.
const LISTED_FEW: usize = 64;
const LISTED_MAX: usize = 10_000;
/// How far the cursor's time stays behind the nodes', to allow for their clocks.
const MARGIN_MS: i64 = 30_000;
/// Before a follower is opened again, for each time in a row that it has failed.
const PAUSE: Duration = Duration::from_millis(50);
const PAUSES_MAX: u32 = 20;

/// From [`Engine::watch`](crate::Engine::watch).
pub struct Watch {
    node: Arc<Participants>,
    interest: Arc<Interest>,
    /// Stands for the request in the cursor's text.
    request: u32,
    /// Each with its id, if it is known to exist.
    named: BTreeMap<StreamName, Option<StreamId>>,
    /// Those that were asked for from the oldest record kept, whichever that is.
    from_start: BTreeSet<StreamName>,
    cursor: Cursor,
    cluster: Arc<State>,
    followers: BTreeMap<NodeEpoch, Remote>,
    /// Tasks of their own, so that a reader who stalls keeps none of them from finishing its query.
    polls: JoinSet<(NodeEpoch, Result<Report, Failure>)>,
    steps: VecDeque<Step>,
}

/// What a watch knows of a follower.
#[derive(Default)]
struct Remote {
    id: u64,
    settled: Option<Timestamp>,
    failures: u32,
}

enum Step {
    Change(Change),
    /// A follower's report has been delivered.
    Reported(NodeEpoch, Option<Timestamp>),
    /// A named stream was gone when the watch began. These come first.
    Gone(StreamName),
}

#[derive(Debug)]
pub enum WatchEvent {
    Page(WatchPage),
    Deleted(StreamName),
}

/// A partition's next records, or its close.
#[derive(Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct WatchPage {
    pub stream: StreamName,
    pub stream_id: StreamId,
    pub partition: Partition,
    /// Where the partition's next page begins.
    pub next: Offset,
    pub is_up_to_date: bool,
    /// Whether no page of this partition follows.
    pub is_closed: bool,
    /// Whether records before these were trimmed before the watch got to them.
    pub was_trimmed: bool,
    from: Offset,
    /// They travel apart from the rest.
    #[serde(skip)]
    batches: Vec<Batch>,
    #[serde(skip)]
    _charge: Charge,
}

impl WatchPage {
    pub fn records(&self) -> impl Iterator<Item = Result<StoredRecord<'_>, Error>> {
        let records = self.batches.iter().flat_map(|batch| batch.records(self.from));
        records.map(|record| record.map_err(|reason| bad_batch(&self.stream, reason)))
    }

    /// A page that does not only moves the cursor.
    fn says_anything(&self) -> bool {
        self.is_closed || self.was_trimmed || self.records().next().is_some()
    }

    fn id(&self) -> PartitionId {
        PartitionId { stream: self.stream_id, partition: self.partition }
    }
}

impl Watch {
    /// Waits for the next event, through any failover. Cancelling it loses nothing. After an error the watch is over.
    pub async fn next(&mut self) -> Result<WatchEvent, Error> {
        loop {
            while let Some(step) = self.steps.pop_front() {
                if let Some(event) = self.take(step)? {
                    return Ok(event);
                }
            }
            let (member, seen) = (&self.node.member, &self.cluster);
            let has_changed = |state: &Arc<State>| {
                (state.stamp != seen.stamp || !state.nodes.keys().eq(seen.nodes.keys()))
                    .then_some(())
            };
            let polled = tokio::select! {
                biased;
                reason = member.tasks.ended() => return Err(reason.refusal()),
                () = member.cluster.wait_for(has_changed) => None,
                Some(polled) = self.polls.join_next() => Some(polled.map_err(|_| Error::stopping())?),
            };
            match polled {
                Some((node, outcome)) => self.receive(node, outcome)?,
                None => self.open_all(false),
            }
        }
    }

    /// Resumes the same watch after the last event that [`next`](Self::next) has returned, at any node.
    pub fn cursor(&self) -> String {
        let gone = self
            .steps
            .iter()
            .map_while(|step| if let Step::Gone(name) = step { Some(name) } else { None });
        let owed = BTreeSet::from_iter(gone);
        let missing = self.named.iter().enumerate().filter_map(|(index, (name, id))| {
            let is_owed = owed.contains(name);
            (is_owed || id.is_none()).then_some((index, is_owed))
        });
        self.cursor.encode(self.request, &Vec::from_iter(missing))
    }

    fn receive(&mut self, node: NodeEpoch, outcome: Result<Report, Failure>) -> Result<(), Error> {
        match outcome {
            Ok(Report { changes, settled }) => {
                self.steps.extend(changes.into_iter().map(Step::Change));
                self.steps.push_back(Step::Reported(node, settled));
            }
            Err(failure @ (Failure::Invalid(_) | Failure::Broken(_))) => return Err(failure.into()),
            Err(_) => {
                self.followers.entry(node).or_default().failures += 1;
                self.open(node, false);
            }
        }
        Ok(())
    }

    fn take(&mut self, step: Step) -> Result<Option<WatchEvent>, Error> {
        Ok(match step {
            Step::Change(Change::Moved(place, mut page)) => {
                let before = self.cursor.listed.insert(page.id(), place);
                let is_first = before.is_some_and(|place| place.next == Offset(0));
                page.was_trimmed &= !(is_first && self.from_start.contains(&page.stream));
                if self.cursor.listed.len() > LISTED_MAX {
                    return Err(Error::TooMany(format!(
                        "over {LISTED_MAX} of the watch's partitions are active at once; use a subscription"
                    )));
                }
                self.named.entry(page.stream.clone()).and_modify(|id| *id = Some(page.stream_id));
                page.says_anything().then_some(WatchEvent::Page(page))
            }
            Step::Change(Change::Deleted(name, id)) => {
                self.cursor.forget(id);
                self.named
                    .entry(name.clone())
                    .and_modify(|known| *known = known.filter(|known| *known != id));
                // Another node than its owner may have deleted it, and be heard only after its successor.
                let is_late = self.cursor.listed.values().any(|place| place.name == name);
                (!is_late).then_some(WatchEvent::Deleted(name))
            }
            Step::Gone(name) => Some(WatchEvent::Deleted(name)),
            Step::Reported(node, settled) => {
                let remote = self.followers.entry(node).or_default();
                (remote.settled, remote.failures) = (settled.or(remote.settled), 0);
                self.shorten_cursor();
                self.poll(node, None);
                None
            }
        })
    }

    fn shorten_cursor(&mut self) {
        let settled = self.followers.values().map(|remote| remote.settled).min().flatten();
        // A node that is cut off may not know of all the others, and a shard that has no owner has no follower.
        let hears_all = || {
            self.node.member.heartbeat.check().is_ok()
                && self.cluster.shards.iter().all(|shard| shard.owner.is_some())
        };
        if let Some(since) = settled.map(|time| Timestamp(time.0 - MARGIN_MS))
            && since > self.cursor.since
            && self.is_long()
            && hears_all()
        {
            self.cursor.advance(since);
        }
    }

    fn is_long(&self) -> bool {
        self.cursor.listed.len() > LISTED_FEW
    }

    /// Drops what the followers have reported and the reader has not taken, but for deletes, and opens new ones.
    fn open_all(&mut self, is_new: bool) {
        self.close_followers();
        self.steps.retain(|step| matches!(step, Step::Gone(_) | Step::Change(Change::Deleted(..))));
        let cluster = self.node.member.cluster.state();
        self.cluster = cluster.clone();
        cluster.nodes.keys().for_each(|&node| self.open(node, is_new));
    }

    fn close_followers(&mut self) {
        self.polls = JoinSet::new();
        if let Some(own) = std::mem::take(&mut self.followers).get(&self.node.member.epoch) {
            self.node.followers.lock().remove(&own.id);
        }
    }

    fn open(&mut self, node: NodeEpoch, is_new: bool) {
        self.followers.entry(node).or_default().id = self.node.member.mint();
        let listed = Vec::from_iter(self.cursor.listed.clone());
        let mut known = self.named.clone();
        known.extend(listed.iter().map(|(id, place)| (place.name.clone(), Some(id.stream))));
        for step in &self.steps {
            if let Step::Change(Change::Deleted(name, id)) = step {
                known
                    .entry(name.clone())
                    .and_modify(|known| *known = known.filter(|known| known != id));
            }
        }
        let (interest, placement) = (self.interest.clone(), self.cluster.stamp);
        self.poll(
            node,
            Some(Box::new(Opening {
                interest,
                placement,
                listed,
                known: known.into_iter().collect(),
                is_new,
            })),
        );
    }

    fn poll(&mut self, node: NodeEpoch, opening: Option<Box<Opening>>) {
        let (remote, own) = (&self.followers[&node], self.node.clone());
        let poll = Poll { follower: remote.id, since: self.cursor.since, settles: self.is_long() };
        let pause = PAUSE * remote.failures.min(PAUSES_MAX);
        self.polls.spawn(async move {
            if !pause.is_zero() {
                sleep(pause).await;
            }
            let report = match node == own.member.epoch {
                true => own.follow(poll, opening).await,
                false => Box::pin(own.ask(node, Request::Follow(poll, opening)))
                    .await
                    .map(|answer| answer.report),
            };
            (node, report)
        });
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.close_followers();
        METRICS.watches.dec();
    }
}
