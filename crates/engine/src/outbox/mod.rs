//! Appends what `pico.append` has left in Postgres, each row exactly once.
//!
//! Every node reads the rows in their one order, and delivers those of its own partitions. The
//! append that holds a row also moves its partition's *mark* past that row, in the same WAL entry.
//! Only then is the row deleted. So whoever finds it still there can tell that it has been taken.
//! That holds as long as no row of a partition is delivered before an earlier one has been.

mod atomic;
mod deliver;
mod plan;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join;
use pico_cluster::State;
use pico_meta::outbox::{Mark, Pending, Unseen};
use pico_metrics::METRICS;
use pico_record::{Partition, StreamEpoch, StreamName};
use pico_runtime::{Backoff, Health};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use self::deliver::Outcome;
use self::plan::Plan;
use crate::error::Error;
use crate::member::Member;
use crate::participants::Participants;
use crate::stream::Streams;

const PAGE_ROWS: usize = 5000;
const OVERSIZED: &str = "its transaction was to be delivered whole, and has too many rows";
const POLL: Duration = Duration::from_millis(10);
/// An outbox that has had no row for [`QUIET_AFTER`] is looked at only this often.
const POLL_WHEN_QUIET: Duration = Duration::from_millis(250);
const QUIET_AFTER: Duration = Duration::from_secs(600);
/// It starts again from the beginning this often, in case the database has been replaced under it.
const REWIND_INTERVAL: Duration = Duration::from_secs(60);
const VACUUM_ROWS: u64 = 20_000;
const VACUUM_WHEN_IDLE_FOR: Duration = Duration::from_secs(10);

pub(crate) fn start(streams: &Arc<Streams>, participants: Arc<Participants>) {
    let member = &streams.member;
    if member.meta.outbox.exists() {
        let (removed, to_vacuum) = watch::channel(0);
        member.tasks.spawn(
            "outbox",
            OutboxDelivery { streams: streams.clone(), participants, removed, place: None }.run(),
        );
        member.tasks.spawn("outbox_vacuum", vacuum(member.clone(), to_vacuum));
    }
}

struct OutboxDelivery {
    streams: Arc<Streams>,
    participants: Arc<Participants>,
    /// How many rows it has deleted.
    removed: watch::Sender<u64>,
    /// Nothing is lost by forgetting this.
    place: Option<Place>,
}

/// Rows in their order, each with its stream's name and its partition.
type Page = Vec<(String, Partition, Pending)>;

/// How far a node has come.
struct Place {
    unseen: Unseen,
    /// It has dealt with all of its own rows up to here…
    after: Mark,
    /// …as ownership stood at this stamp.
    stamp: StreamEpoch,
    since: Instant,
}

impl OutboxDelivery {
    async fn run(mut self) -> Result<(), Error> {
        let (mut backoff, mut last_row) = (None, None::<Instant>);
        loop {
            match self.round().await {
                Ok(found) => {
                    Health::of_this_job(Health::note_success);
                    (backoff, last_row) = (None, found.then(Instant::now).or(last_row));
                    let is_quiet = last_row.is_none_or(|at| at.elapsed() > QUIET_AFTER);
                    sleep(if is_quiet { POLL_WHEN_QUIET } else { POLL }).await;
                }
                Err(error) if error.is_fatal() => return Err(error),
                // Its partition has moved, which the next round will see.
                Err(Error::NotOwner(_)) => sleep(POLL).await,
                // Only an operator can mend this, so asking again soon would be of no use.
                Err(error @ Error::Unusable(_)) => {
                    tracing::error!("the outbox is not being delivered: {error}");
                    Health::of_this_job(Health::note_failure);
                    sleep(REWIND_INTERVAL).await;
                }
                Err(error) => {
                    backoff.get_or_insert(Backoff::new("delivering the outbox")).wait(&error).await
                }
            }
        }
    }

    /// Delivers until it has caught up, and returns whether there were rows. A failure forgets its place.
    async fn round(&mut self) -> Result<bool, Error> {
        let Member { meta, epoch, cluster, .. } = &*self.streams.member;
        let (state, mut found) = (cluster.state(), false);
        let kept = self
            .place
            .take()
            .filter(|place| place.stamp == state.stamp && place.since.elapsed() < REWIND_INTERVAL);
        let mut place = kept.unwrap_or_else(|| Place {
            unseen: Unseen::default(),
            after: Mark::default(),
            stamp: state.stamp,
            since: Instant::now(),
        });
        while cluster.state().stamp == place.stamp {
            let (has_rows, has_more) = meta.outbox.take_turns(*epoch, &mut place.unseen).await?;
            let mut next = self.read_if(has_rows, place.after).await?;
            while let Some(rows) = next {
                next = self.page(&state, rows, &mut place.after).await?;
            }
            found |= has_rows;
            if !has_more {
                break;
            }
        }
        self.place = Some(place);
        Ok(found)
    }

    async fn read(&self, after: Mark) -> Result<Page, Error> {
        let Member { meta, epoch, .. } = &*self.streams.member;
        Ok(meta.outbox.pending_rows(*epoch, after, PAGE_ROWS).await?)
    }

    async fn read_if(&self, has_more: bool, after: Mark) -> Result<Option<Page>, Error> {
        if has_more { self.read(after).await.map(Some) } else { Ok(None) }
    }

    /// Delivers the whole transactions of a page. If there may be more, it returns the next page, which it has
    /// read meanwhile.
    async fn page(
        &self,
        state: &State,
        mut page: Page,
        after: &mut Mark,
    ) -> Result<Option<Page>, Error> {
        let (mut plan, mut strays, mut oversized) = (Plan::default(), Vec::new(), None);
        let has_more = loop {
            let mut rows = page;
            let is_full = rows.len() == PAGE_ROWS;
            let last_turn = rows.last().map(|(.., row)| row.mark.turn);
            let whole =
                rows.partition_point(|(.., row)| !is_full || Some(row.mark.turn) != last_turn);
            // A transaction that fills the page by itself goes on in the next.
            rows.truncate(if whole == 0 { PAGE_ROWS } else { whole });
            let (is_whole, mut together) = (!is_full || whole > 0, Vec::new());
            let mut rows = rows.into_iter().peekable();
            while let Some((name, partition, row)) = rows.next() {
                *after = row.mark;
                // Only a transaction that had its limits checked early, with `SET CONSTRAINTS`, can be so large.
                oversized = (row.is_atomic && !is_whole).then_some(row.xid).or(oversized);
                match StreamName::new(&name) {
                    _ if oversized == Some(row.xid) => {
                        strays.push((row, Some(OVERSIZED.to_owned())))
                    }
                    Ok(name) if row.is_atomic => together.push((name, partition, row)),
                    Ok(name) if self.owns(state, &name, partition) => {
                        plan.add(name, partition, row)
                    }
                    Ok(_) => {}
                    Err(reason) => strays.push((row, Some(reason.to_string()))),
                }
                if !together.is_empty() && rows.peek().is_none_or(|(.., next)| next.xid != row.xid)
                {
                    self.deliver(std::mem::take(&mut plan)).await?;
                    let rows = std::mem::take(&mut together);
                    self.remove(
                        &atomic::deliver(&self.streams, &self.participants, state, &rows).await?,
                    )
                    .await?;
                }
            }
            if is_whole || plan.is_full() {
                break is_full;
            }
            page = self.read(*after).await?;
        };
        let (delivered, next) = join(self.deliver(plan), self.read_if(has_more, *after)).await;
        delivered?;
        self.remove(&strays).await.and(next)
    }

    async fn deliver(&self, plan: Plan) -> Result<(), Error> {
        for wave in plan.into_waves(&self.streams.member.config.limits) {
            self.remove(&deliver::wave(&self.streams, wave).await?).await?;
        }
        Ok(())
    }

    async fn remove(&self, outcomes: &[Outcome]) -> Result<(), Error> {
        if outcomes.is_empty() {
            return Ok(());
        }
        self.streams.member.meta.outbox.remove_rows(self.streams.member.epoch, outcomes).await?;
        let (all, refused) =
            (outcomes.len(), outcomes.iter().filter(|(_, reason)| reason.is_some()).count());
        METRICS.outbox_delivered.inc_by((all - refused) as u64);
        METRICS.outbox_undeliverable.inc_by(refused as u64);
        self.removed.send_modify(|count| *count += all as u64);
        Ok(())
    }

    fn owns(&self, state: &State, name: &StreamName, partition: Partition) -> bool {
        state.assignment(name, partition).owner == Some(self.streams.member.epoch)
    }
}

/// Autovacuum comes by once a minute, by when a busy outbox has a million dead rows.
async fn vacuum(member: Arc<Member>, mut removed: watch::Receiver<u64>) -> Result<(), Error> {
    // The first pass is for what an earlier run has left.
    let mut vacuumed = 0;
    loop {
        let mut is_idle = false;
        while !is_idle {
            is_idle = timeout(VACUUM_WHEN_IDLE_FOR, removed.changed()).await.is_err();
            let (count, began) = (*removed.borrow(), Instant::now());
            if is_idle || count >= vacuumed + VACUUM_ROWS {
                vacuumed = count;
                if let Err(error) = member.meta.outbox.vacuum_outbox(member.epoch, is_idle).await {
                    tracing::debug!("vacuuming the outbox failed: {error}");
                }
                // An open transaction anywhere keeps the dead rows, and makes each try longer.
                sleep(began.elapsed() * 10).await;
            }
        }
        if removed.wait_for(|&count| count > vacuumed).await.is_err() {
            return Ok(());
        }
    }
}
