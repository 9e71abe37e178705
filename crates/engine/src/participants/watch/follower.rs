//! One node's part in a watch: it follows the partitions that the node owns, and hands over their pages when polled.
//!
//! A follower is only a cache of the watch's cursor. After any failure it is dropped, and the watch opens another.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use pico_cluster::State;
use pico_meta::{Head, LoadedStream, PartitionId};
use pico_record::{Offset, Partition, StreamId, StreamName, Timestamp};
use pico_runtime::{Account, Budget, Charge};
use tokio::time::{Instant, timeout, timeout_at};

use super::WatchPage;
use super::cursor::{Cursor, Place};
use super::messages::{Change, Opening, Poll, Report};
use crate::error::Error;
use crate::participants::Participants;
use crate::participants::survey::Walk;
use crate::state::{PartitionState, Serving};
use crate::stream::{Description, Failure, Position, Stream, Tail};
use crate::watchers::Registration;

/// A poll with nothing to report is answered after this long.
const POLL_WAIT: Duration = Duration::from_secs(5);
/// A follower that has not been polled for this long is dropped.
const ABANDONED_AFTER: Duration = Duration::from_secs(15);
/// A report is sent once it has taken this long, or holds this much.
const REPORT_TIME: Duration = Duration::from_millis(500);
const REPORT_BYTES: usize = 256 << 10;
/// How often a follower finds out how far it is settled, and for how long it then waits for writes that are under way.
const SETTLE_INTERVAL: Duration = Duration::from_secs(1);
const SETTLE_WAIT: Duration = Duration::from_millis(500);
const PAGE_BYTES: usize = 64 << 10;
const READS_IN_FLIGHT: usize = 8;
/// Loads that are asked for together share a query.
const LOADS_IN_FLIGHT: usize = 256;

pub(in crate::participants) struct Follower {
    registration: Registration,
    account: Option<Account>,
    cluster: Arc<State>,
    cursor: Cursor,
    /// The named streams that the watch has not seen exist. Whenever they were created, it wants all of them.
    missing: BTreeSet<StreamName>,
    /// The partitions that this round has yet to look at.
    due: VecDeque<(StreamName, Partition)>,
    /// How many at the front of `due` have been loaded.
    prepared: usize,
    /// Through the catalog, in the first round.
    walk: Option<Walk>,
    /// What will be settled once this round ends.
    settling: Option<Timestamp>,
    /// When it may next find that out.
    settles_at: Instant,
    polled: Instant,
}

impl Participants {
    /// Polls a follower, or opens one. The first report comes without waiting for news.
    pub(in crate::participants) async fn follow(
        &self,
        poll: Poll,
        opening: Option<Box<Opening>>,
    ) -> Result<Report, Failure> {
        let (mut report, waits) = (Report::default(), opening.is_none());
        let mut follower = match opening {
            Some(opening) => {
                Box::new(Follower::open(self, *opening, poll.since, &mut report).await?)
            }
            None => self
                .followers
                .lock()
                .remove(&poll.follower)
                .ok_or_else(|| changed("a watch was given up"))?,
        };
        follower.cursor.advance(poll.since);
        follower.fill(self, &mut report, waits, poll.settles).await?;
        follower.polled = Instant::now();
        self.followers.lock().insert(poll.follower, follower);
        Ok(report)
    }

    pub(crate) fn drop_abandoned_followers(&self) {
        self.followers.lock().retain(|_, follower| follower.polled.elapsed() < ABANDONED_AFTER);
    }
}

fn changed(cause: &str) -> Failure {
    Failure::Changed(cause.to_owned())
}

impl Follower {
    /// It registers first, so that whatever changes while it looks around comes as news.
    async fn open(
        node: &Participants,
        opening: Opening,
        since: Timestamp,
        report: &mut Report,
    ) -> Result<Self, Failure> {
        let (streams, cluster) = (&node.streams, node.member.cluster.state());
        if cluster.stamp != opening.placement {
            return Err(changed("partitions have moved"));
        }
        let prefix = opening.interest.prefix.clone();
        let mut follower = Self {
            registration: streams.log.watchers.register(opening.interest),
            account: node.member.config.responses.as_ref().map(Budget::account),
            cluster,
            cursor: Cursor { since, listed: opening.listed.into_iter().collect() },
            missing: opening
                .known
                .iter()
                .filter(|(_, id)| id.is_none())
                .map(|(name, _)| name.clone())
                .collect(),
            due: VecDeque::new(),
            prepared: 0,
            walk: prefix.as_deref().filter(|_| !opening.is_new).map(Walk::of),
            settling: None,
            settles_at: Instant::now(),
            polled: Instant::now(),
        };
        let found = streams
            .describe(Vec::from_iter(opening.known.iter().map(|(name, _)| name.clone())))
            .await?;
        for (name, known) in opening.known {
            let is_gone = |id: &StreamId| found.get(&name).is_none_or(|stream| stream.id != *id);
            if let Some(id) =
                known.filter(is_gone).filter(|_| follower.owns(node, &name, Partition(0)))
            {
                follower.cursor.forget(id);
                report.changes.push(Change::Deleted(name, id));
            }
        }
        if !report.changes.is_empty() {
            streams.directory.confirm_absence().await?;
        }
        follower.add_known(node, found.into_values()).await?;
        let has_news =
            |it: &PartitionState| it.pending.appended >= since || !it.pending.open.is_empty();
        for loaded in prefix.iter().flat_map(|prefix| streams.directory.under(prefix)) {
            if loaded.lock().partitions.iter().flatten().any(has_news) {
                follower.add_due(node, &loaded.name, loaded.settings.partitions);
            }
        }
        // A reader who begins a watch and then reads a stream must find each record in one or the other.
        if opening.is_new {
            node.member
                .tasks
                .in_time("writes that are under way", follower.outwait_writes(node))
                .await??;
        }
        Ok(follower)
    }

    /// Makes due the streams that are named or listed, but loads none of which the catalog says that it is idle.
    async fn add_known(
        &mut self,
        node: &Participants,
        streams: impl Iterator<Item = Description>,
    ) -> Result<(), Error> {
        let listed = BTreeSet::from_iter(self.cursor.listed.keys().map(|id| id.stream));
        let mut unloaded = Vec::new();
        for Description { id, name, settings, .. } in streams {
            let is_due =
                listed.contains(&id) || self.missing.contains(&name) || settings.partitions > 1;
            if is_due || node.streams.directory.get(&name).is_some() {
                self.add_due(node, &name, settings.partitions);
            } else if self.owns(node, &name, Partition(0)) {
                unloaded.push(name);
            }
        }
        for LoadedStream { row, partitions } in
            node.member.query(node.member.meta.streams.load_by_name(&unloaded)).await?
        {
            let has_news = |head: &Head| {
                head.appended.max(row.created) >= self.cursor.since
                    || head.closed.is_closed()
                    || !head.open.is_empty()
            };
            if partitions.iter().any(|stored| has_news(&stored.head)) {
                self.add_due(node, &row.name, row.settings.partitions);
            }
        }
        if unloaded.is_empty() { Ok(()) } else { node.member.confirm_reads().await }
    }

    /// Returns once all that this node has stamped so far is readable, or has failed.
    async fn outwait_writes(&self, node: &Participants) -> Result<(), Error> {
        let log = &node.streams.log;
        log.watchers.outwait_creates(&self.registration.interest).await;
        log.memtable.holds().outwait().await;
        log.durable(log.writer.last_ticket()).await
    }

    fn owns(&self, node: &Participants, name: &StreamName, partition: Partition) -> bool {
        self.cluster.assignment(name, partition).owner == Some(node.member.epoch)
    }

    fn add_due(&mut self, node: &Participants, name: &StreamName, partitions: u32) {
        for partition in (0..partitions).map(Partition) {
            if self.owns(node, name, partition) {
                self.due.push_back((name.clone(), partition));
            }
        }
    }

    /// Goes on with its round, or begins the next. A round gives each partition that has changed one page.
    async fn fill(
        &mut self,
        node: &Participants,
        report: &mut Report,
        waits: bool,
        settles: bool,
    ) -> Result<(), Failure> {
        if waits && self.due.is_empty() && self.walk.is_none() {
            self.begin_round(node, report, settles).await?;
        }
        let (send_at, mut size_bytes) = (Instant::now() + REPORT_TIME, 0);
        while size_bytes < REPORT_BYTES && Instant::now() < send_at {
            if !self.due.is_empty() {
                size_bytes += self.read_some(node, report, size_bytes == 0).await?;
            } else if let Some(walk) = &mut self.walk {
                let (page, since) = (walk.next_page(node).await?, self.cursor.since);
                self.walk.take_if(|_| page.is_none());
                for stream in page.iter().flatten().filter(|stream| stream.appended >= since) {
                    self.add_due(node, &stream.name, stream.partitions);
                }
            } else {
                report.settled = self.settling.take();
                break;
            }
        }
        Ok(())
    }

    async fn begin_round(
        &mut self,
        node: &Participants,
        report: &mut Report,
        settles: bool,
    ) -> Result<(), Failure> {
        let (member, began) = (&node.member, Instant::now());
        if settles && began >= self.settles_at && member.heartbeat.check().is_ok() {
            let now = member.now();
            let outwaited = timeout(SETTLE_WAIT, self.outwait_writes(node)).await;
            self.settling = matches!(outwaited, Ok(Ok(()))).then_some(now);
            self.settles_at = Instant::now() + SETTLE_INTERVAL;
        }
        loop {
            let news = self.registration.take();
            if news.has_lost_some {
                return Err(changed("a watch fell too far behind"));
            }
            self.report_deleted(news.deleted, report);
            self.due = news
                .changed
                .into_iter()
                .filter(|(name, index)| self.owns(node, name, *index))
                .collect();
            if !self.due.is_empty()
                || !report.changes.is_empty()
                || timeout_at(began + POLL_WAIT, self.registration.arrival()).await.is_err()
            {
                return Ok(());
            }
        }
    }

    fn report_deleted(&mut self, deleted: Vec<(StreamName, StreamId)>, report: &mut Report) {
        for (name, id) in deleted {
            self.cursor.forget(id);
            report.changes.push(Change::Deleted(name, id));
        }
    }

    /// Reads a page each of the next few partitions that are due, and returns their size. Only a report's first page
    /// waits for room.
    async fn read_some(
        &mut self,
        node: &Participants,
        report: &mut Report,
        is_first: bool,
    ) -> Result<usize, Failure> {
        if self.prepared == 0 && self.due.len() > READS_IN_FLIGHT {
            self.prepared = self.due.len().min(LOADS_IN_FLIGHT);
            let loads = self
                .due
                .range(..self.prepared)
                .map(|(name, partition)| node.streams.open(name, *partition));
            join_all(Vec::from_iter(loads)).await;
        }
        let mut some = Vec::from_iter(self.due.drain(..READS_IN_FLIGHT.min(self.due.len())));
        self.prepared = self.prepared.saturating_sub(some.len());
        // Two reads of one partition would begin at the same offset.
        some.sort_unstable();
        some.dedup();
        let reads = some.iter().enumerate().map(async |(index, (name, partition))| {
            let read = async {
                let stream = node.streams.open(name, *partition).await?;
                let stream = stream.charging(self.account.as_ref());
                self.read(&stream.waiting_for_room(is_first && index == 0), *partition).await
            };
            match read.await {
                Err(Error::NotFound(_) | Error::Gone(_) | Error::NoPartition { .. }) => Ok(None),
                Err(error @ Error::PastEnd { .. }) => {
                    Err(Failure::Invalid(format!("{name}: {error}")))
                }
                moved => Ok(moved?),
            }
        });
        let pages = try_join_all(Vec::from_iter(reads)).await?;
        // A delete comes before the pages of its stream's successor, and no page of its own stream follows it.
        let (deleted, mut size_bytes) = (self.registration.take_deleted(), 0);
        let gone = BTreeSet::from_iter(deleted.iter().map(|(_, id)| *id));
        self.report_deleted(deleted, report);
        for (place, page) in
            pages.into_iter().flatten().filter(|(_, page)| !gone.contains(&page.stream_id))
        {
            if !page.is_up_to_date {
                self.registration.remind(page.stream.clone(), page.partition);
            }
            size_bytes += size_of::<Change>()
                + page.batches.iter().map(|batch| batch.as_bytes().len()).sum::<usize>();
            self.missing.remove(&page.stream);
            self.cursor.listed.insert(page.id(), place.clone());
            report.changes.push(Change::Moved(place, page));
        }
        Ok(size_bytes)
    }

    /// A partition's next page and its place after that, unless the cursor says all there is to say.
    async fn read(
        &self,
        stream: &Stream,
        partition: Partition,
    ) -> Result<Option<(Place, WatchPage)>, Error> {
        let listed = self.cursor.listed.get(&PartitionId { stream: stream.id(), partition });
        let is_by_time = listed.is_none()
            && stream.created() < self.cursor.since
            && !self.missing.contains(stream.name());
        let mut from = match is_by_time {
            true => Box::pin(stream.appended_since(partition, self.cursor.since)).await?,
            false => listed.map_or(Offset(0), |place| place.next),
        };
        let look = |Serving { partition: it, .. }: Serving<'_>| {
            (Tail::from(&it.durable), it.pending.next, it.pending.appended)
        };
        let (mut tail, admitted, appended) = stream.with_partition(partition, look).await?;
        if listed.is_none() {
            from = from.min(tail.stable);
        }
        // If all that is kept is new, there is no telling whether what was trimmed was too.
        let mut was_trimmed =
            is_by_time && from == tail.start && from > Offset(0) && appended >= self.cursor.since;
        let (mut next, mut batches, mut _charge) = (from, Vec::new(), Charge::default());
        if from != tail.stable {
            let page = match stream.read(partition, Position::At(from), PAGE_BYTES).await {
                Err(Error::Trimmed { .. }) => {
                    stream.read(partition, Position::Start, PAGE_BYTES).await?
                }
                page => page?,
            };
            was_trimmed |= page.from() > from;
            (from, next, tail, batches) =
                (page.from(), page.next(), page.tail(), page.batches().to_vec());
            if page.is_empty() && next < tail.stable {
                self.registration.remind(stream.name().clone(), partition);
            }
            _charge = page.into_charge();
        }
        let is_closed = tail.closed && next == tail.next;
        let quiet_since = (next == admitted).then(|| appended.max(stream.created()));
        let place = Place { name: stream.name().clone(), next, quiet_since, is_closed };
        let is_implied = !is_closed
            && batches.is_empty()
            && quiet_since.is_some_and(|time| time < self.cursor.since);
        if listed.map_or(is_implied, |listed| *listed == place) {
            return Ok(None);
        }
        let page = WatchPage {
            stream: stream.name().clone(),
            stream_id: stream.id(),
            partition,
            next,
            is_up_to_date: next >= tail.stable,
            is_closed: is_closed && !listed.is_some_and(|listed| listed.is_closed),
            was_trimmed,
            from,
            batches,
            _charge,
        };
        Ok(Some((place, page)))
    }
}
