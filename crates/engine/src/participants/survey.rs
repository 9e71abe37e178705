//! Surveys of the streams under a prefix that count every acknowledged append.
//!
//! Every node is asked for what it has not checkpointed, and only then is the catalog read. So whatever a checkpoint
//! moves in between is seen in one of the two.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use pico_cluster::NodeStatus;
use pico_meta::{Activity, Holding, PartitionId};
use pico_record::{Offset, Partition, StreamId, StreamName, Timestamp};
use pico_runtime::Backoff;
use tokio::time::Instant;

use super::Participants;
use super::call::{Answer, Request};
use crate::error::Error;
use crate::stream::{Listed, Unsaved, check_prefix};

/// The most streams under a prefix that are put in order of activity.
const RECENT_MAX_STREAMS: usize = 10_000;
/// Most prefixes have few streams, and a page reads as many names as it could hold.
const FIRST_PAGE_STREAMS: usize = 256;
const PAGE_STREAMS: usize = 2500;
const STEP_PARTITIONS: usize = 500;
const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

/// What the streams under a prefix hold.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    pub streams: u64,
    /// The offsets from each partition's start to its end, gaps included.
    pub records: u64,
    /// As they are stored, which in a data object may be compressed. What forks share counts for each.
    pub stored_bytes: u64,
}

/// A place among the streams under a prefix, in order of name.
pub(super) struct Walk {
    prefix: String,
    /// `None` at the end.
    after: Option<String>,
}

impl Walk {
    pub(super) fn of(prefix: &str) -> Self {
        Self { prefix: prefix.to_owned(), after: Some(String::new()) }
    }

    pub(super) async fn next_page(
        &mut self,
        participants: &Participants,
    ) -> Result<Option<Vec<Activity>>, Error> {
        let (member, Some(after)) = (&participants.member, &self.after) else { return Ok(None) };
        let limit = if after.is_empty() { FIRST_PAGE_STREAMS } else { PAGE_STREAMS };
        let page = member.query(member.meta.streams.activity(&self.prefix, after, limit)).await?;
        self.after = page.get(limit - 1).map(|last| last.name.to_string());
        // A database that has gone back may lack the rest.
        if self.after.is_none() {
            member.confirm_reads().await?;
        }
        Ok(Some(page))
    }
}

impl Participants {
    pub(crate) async fn list_recent(
        self: &Arc<Self>,
        prefix: &str,
        after: Option<(Timestamp, StreamName)>,
        limit: usize,
    ) -> Result<(Vec<Listed>, Option<(Timestamp, StreamName)>), Error> {
        let unsaved = self.unsaved(prefix).await?;
        let (mut walk, mut all) = (Walk::of(prefix), Vec::new());
        while let Some(page) = walk.next_page(self).await? {
            for Activity { id, name, appended, .. } in page {
                let later = unsaved.range(partitions_of(id)).map(|(_, it)| it.appended);
                all.push((Reverse(later.fold(appended, Timestamp::max)), name, id));
            }
            if all.len() > RECENT_MAX_STREAMS {
                return Err(Error::Invalid(format!(
                    "at most {RECENT_MAX_STREAMS} streams can be put in order of activity, and this prefix has more; ask for a longer one"
                )));
            }
        }
        all.retain(|(time, name, _)| {
            after.as_ref().is_none_or(|(at, last)| (*time, name) > (Reverse(*at), last))
        });
        all.sort_unstable();
        let has_more = all.len() > limit;
        all.truncate(limit);
        let next = all.last().filter(|_| has_more).map(|(time, name, _)| (time.0, name.clone()));

        let ids = Vec::from_iter(all.iter().map(|(.., id)| *id));
        let rows = self.member.query(self.member.meta.streams.list_ids(&ids)).await?;
        let mut listed =
            BTreeMap::from_iter(self.streams.as_listed(rows)?.into_iter().map(|it| (it.id, it)));
        let current = all.into_iter().filter_map(|(Reverse(appended), _, id)| {
            let stream = listed.remove(&id)?;
            let later = unsaved
                .get(partitions_of(id).start())
                .map(|it| it.tail)
                .filter(|it| it.next > stream.tail.next);
            Some(Listed { appended, tail: later.unwrap_or(stream.tail), ..stream })
        });
        Ok((current.collect(), next))
    }

    pub(crate) async fn usage(self: &Arc<Self>, prefix: &str) -> Result<Usage, Error> {
        let unsaved = self.unsaved(prefix).await?;
        let (mut walk, mut usage) = (Walk::of(prefix), Usage::default());
        while let Some(page) = walk.next_page(self).await? {
            usage.streams += page.len() as u64;
            let mut starts = Vec::new();
            for Activity { id: stream, partitions, .. } in page {
                for id in
                    (0..partitions).map(|index| PartitionId { stream, partition: Partition(index) })
                {
                    starts.push((id, unsaved.get(&id).map_or(Offset(0), |it| it.tail.start)));
                    if starts.len() == STEP_PARTITIONS {
                        self.count(std::mem::take(&mut starts), &unsaved, &mut usage).await?;
                    }
                }
            }
            self.count(starts, &unsaved, &mut usage).await?;
        }
        Ok(usage)
    }

    /// Adds what some partitions hold, each from an offset on.
    async fn count(
        &self,
        mut starts: Vec<(PartitionId, Offset)>,
        unsaved: &BTreeMap<PartitionId, Unsaved>,
        usage: &mut Usage,
    ) -> Result<(), Error> {
        let (member, mut is_first) = (&self.member, true);
        while !starts.is_empty() {
            let mut holdings = member.query(member.meta.streams.holdings(&starts)).await?;
            if std::mem::take(&mut is_first) {
                self.recount_trimmed(&mut holdings, unsaved).await?;
            }
            starts = holdings.iter().filter_map(|it| Some((it.id, it.rest?))).collect();
            usage.stored_bytes += holdings.iter().map(|it| it.stored_bytes).sum::<u64>();
            for holding in holdings.into_iter().filter(|it| it.rest.is_none()) {
                let (mut start, mut next) = (holding.offsets.start, holding.offsets.end);
                if let Some(later) = unsaved.get(&holding.id) {
                    usage.stored_bytes += later.bytes_from(next);
                    (start, next) = (start.max(later.tail.start), next.max(later.tail.next));
                }
                usage.records += next - start;
            }
        }
        Ok(())
    }

    /// A row's size includes what was trimmed of its extent. So a trimmed partition's first extent is counted by its
    /// blocks, and the rest is left for the next step.
    async fn recount_trimmed(
        &self,
        holdings: &mut [Holding],
        unsaved: &BTreeMap<PartitionId, Unsaved>,
    ) -> Result<(), Error> {
        let start_of = |it: &Holding| {
            unsaved.get(&it.id).map_or(Offset(0), |it| it.tail.start).max(it.offsets.start)
        };
        let trimmed =
            holdings.iter().map(|it| (it.id, start_of(it))).filter(|(_, start)| *start > Offset(0));
        let rows = self
            .member
            .query(self.member.meta.extents.rows_from(&Vec::from_iter(trimmed), 1))
            .await?;
        let mut firsts = BTreeMap::from_iter(rows.into_iter().map(|row| (row.id, row.extent)));
        for holding in holdings {
            if let Some(mut first) = firsts.remove(&holding.id) {
                first.start = first.start.max(start_of(holding));
                (holding.stored_bytes, holding.rest) = (first.stored_bytes(), Some(first.end));
            }
        }
        Ok(())
    }

    /// What all nodes have under a prefix that the catalog lacks. It waits for the WAL of one that has failed.
    pub(super) async fn unsaved(
        self: &Arc<Self>,
        prefix: &str,
    ) -> Result<BTreeMap<PartitionId, Unsaved>, Error> {
        check_prefix(prefix)?;
        self.member.check_level_2("no node can be asked for its newest appends").await?;
        let answers = self.ask_all(|| Request::Unsaved(prefix.to_owned())).await?;
        Ok(answers.into_iter().flat_map(|it| it.unsaved).map(|it| (it.id, it)).collect())
    }

    /// Fails unless the database that was just read has lost no node's commits. If it has gone back, it may lack creates
    /// and deletes that a restore would bring back, and only the nodes that made them can tell.
    pub(crate) async fn confirm_with_all(self: &Arc<Self>) -> Result<(), Error> {
        match self.member.format_level() >= 2 && self.member.config.peers.is_some() {
            true => self.ask_all(|| Request::Confirm).await.map(drop),
            false => self.member.confirm_reads().await,
        }
    }

    /// Every node's answer, once none has failed and awaits its recovery.
    async fn ask_all(
        self: &Arc<Self>,
        request: impl Fn() -> Request,
    ) -> Result<Vec<Answer>, Error> {
        let member = &self.member;
        let give_up = Instant::now() + member.config.request_timeout;
        let mut backoff = Backoff::between("asking the nodes", FIRST_PAUSE, LONGEST_PAUSE);
        loop {
            let cluster = match member.meta.is_exclusive() {
                true => member.cluster.state(),
                false => member.query(member.cluster.refresh()).await?,
            };
            let nodes = cluster.nodes.iter().filter(|(_, node)| node.status != NodeStatus::Joining);
            let asked = nodes.map(|(&node, _)| self.ask(node, request()));
            let cause = match cluster.with_status(NodeStatus::Fenced).next() {
                Some(_) => "a node has failed, and its WAL is being recovered".to_owned(),
                None => match try_join_all(Vec::from_iter(asked)).await {
                    Ok(answers) => return Ok(answers),
                    Err(failure) => failure.into_cause(),
                },
            };
            if Instant::now() >= give_up {
                return Err(Error::Unavailable(cause));
            }
            backoff.pause().await;
        }
    }
}

fn partitions_of(stream: StreamId) -> std::ops::RangeInclusive<PartitionId> {
    PartitionId { stream, partition: Partition(0) }..=PartitionId {
        stream,
        partition: Partition(u32::MAX),
    }
}
