//! Reports a subscription's status, and the cursor of each partition that it covers.

use std::collections::BTreeMap;

use pico_cluster::{Delivery, Subscription};
use pico_engine::Engine;
use pico_meta::{Backlog, NamedLink, PartitionId};
use pico_record::{Offset, Partition, StreamName, Timestamp};

use crate::access::living_owner;
use crate::api::in_time;
use crate::coverage::covered;
use crate::error::Result;
use crate::lease::holder;
use crate::seek::Walk;

const LISTED_MAX_LEASES: usize = 1000;
const LISTED_MAX_FAILING: usize = 20;

#[derive(Clone, Debug)]
pub struct Status {
    pub generation: u64,
    /// Those that hold a wake, by name.
    pub workers: Vec<Worker>,
    /// Why the subscription is not delivering.
    pub error: Option<String>,
    /// When delivery is retried after an error.
    pub next_attempt: Option<Timestamp>,
    pub backlog: Backlog,
    /// How many partitions are failing, up to [`Backlog::LINKS_MAX`], and those that are tried next.
    pub failing: (u64, Vec<Failing>),
    /// Whether its cursors are still being put in their places, so that the backlog is not yet whole.
    pub is_seeking: bool,
    /// How many records its dead-letter stream has that were not sent back.
    pub dead_letters: u64,
}

#[derive(Clone, Debug, Default)]
pub struct Worker {
    pub name: String,
    pub wakes: usize,
    /// In a work queue, how many partitions those have.
    pub streams: Option<usize>,
    pub lease_ends: Timestamp,
}

/// A partition whose first unacknowledged record has failed.
#[derive(Clone, Debug)]
pub struct Failing {
    pub member: Member,
    pub failures: u32,
    pub error: String,
    /// `None` while a worker has it, or its record is being set aside.
    pub next_attempt: Option<Timestamp>,
}

/// A partition that a subscription covers.
#[derive(Clone, Debug)]
pub struct Member {
    pub name: StreamName,
    /// `None` if the stream has only one partition.
    pub partition: Option<Partition>,
    pub acked: Offset,
}

impl Status {
    pub fn word(&self) -> &'static str {
        if self.error.is_some() { "failed" } else { "active" }
    }
}

impl From<NamedLink> for Failing {
    fn from((link, name, partitions): NamedLink) -> Self {
        Self {
            member: Member {
                name,
                partition: (partitions > 1).then_some(link.id.partition),
                acked: link.acked,
            },
            failures: link.failures,
            error: link.last_error.unwrap_or_default(),
            next_attempt: Some(link.turn).filter(|turn| *turn != Timestamp::NEVER),
        }
    }
}

pub async fn status(engine: &Engine, subscription: &Subscription) -> Result<Status> {
    in_time(async {
        let (meta, number, now) = (engine.coordinator().meta(), subscription.number, engine.now());
        let (glance, backlog) =
            (meta.wakes.glance(number).await?, meta.links.backlog(number).await?);
        let (wake, orphaned) =
            (&glance.wake, living_owner(&engine.cluster(), subscription, now).err());
        let worker = |name: &str| Worker {
            name: name.to_owned(),
            wakes: 1,
            streams: None,
            lease_ends: wake.due,
        };
        let mut status = Status {
            generation: wake.generation,
            workers: Vec::from_iter(holder(wake, now).map(worker)),
            next_attempt: (wake.last_error.is_some() && orphaned.is_none()).then_some(wake.due),
            error: orphaned.map(|denied| denied.to_string()).or(wake.last_error.clone()),
            backlog,
            failing: (0, Vec::new()),
            is_seeking: Walk::of(subscription, glance.seek.as_deref())?.is_some(),
            dead_letters: 0,
        };
        if subscription.queue.is_some() {
            add_queue(engine, subscription, &mut status).await?;
        }
        Ok(status)
    })
    .await
}

async fn add_queue(
    engine: &Engine,
    subscription: &Subscription,
    status: &mut Status,
) -> Result<()> {
    let (meta, number) = (engine.coordinator().meta(), subscription.number);
    let mut workers = BTreeMap::<_, Worker>::new();
    for lease in meta.queues.leases(number, engine.now(), LISTED_MAX_LEASES).await? {
        let worker = workers.entry(lease.holder.clone()).or_default();
        let streams = Some(worker.streams.unwrap_or(0) + lease.links.len());
        *worker =
            Worker { name: lease.holder, wakes: worker.wakes + 1, streams, lease_ends: lease.due };
    }
    status.workers = workers.into_values().collect();

    let (failing, count) =
        meta.queues.failing(number, LISTED_MAX_FAILING, Backlog::LINKS_MAX).await?;
    let waiting = failing.iter().map(|(link, ..)| link.waiting);
    status.backlog.waiting = waiting.chain(status.backlog.waiting).min();
    status.failing = (count, failing.into_iter().map(Failing::from).collect());
    // No one else hears that a webhook is failing.
    if let (Delivery::Webhook { .. }, None, Some(first)) =
        (&subscription.delivery, &status.error, status.failing.1.first())
    {
        (status.error, status.next_attempt) = (Some(first.error.clone()), first.next_attempt);
    }

    let Some(name) = subscription.dead_letter_stream() else { return Ok(()) };
    let Some(stream) = engine.describe([name.clone()]).await?.remove(name) else { return Ok(()) };
    let id = PartitionId { stream: stream.id, partition: Partition(0) };
    let redriven = meta.wakes.redriven(number, stream.id).await?;
    if let Some(span) = engine.participants().spans(&[(id, stream.name)].into()).await?.get(&id) {
        status.dead_letters = span.offsets.end.0.saturating_sub(redriven.max(span.offsets.start).0);
    }
    Ok(())
}

/// The members among the next `limit` streams after the path `after`, and where to go on from. A
/// stream that has not grown under the subscription has no link, and its cursor is its tail.
pub async fn members(
    engine: &Engine,
    subscription: &Subscription,
    after: &str,
    limit: usize,
) -> Result<(Vec<Member>, Option<String>)> {
    let (names, next) = covered(engine, subscription, after, limit).await?;
    let tails = engine.tails(&names).await?;
    let ids = Vec::from_iter(tails.values().map(|(id, _)| *id));
    let cursors = in_time(async {
        Ok(engine.coordinator().meta().links.cursors(subscription.number, &ids).await?)
    })
    .await?;
    let mut members = Vec::new();
    for name in names {
        let Some((stream, tails)) = tails.get(&name) else {
            members.push(Member { name, partition: None, acked: Offset(0) });
            continue;
        };
        for (partition, tail) in (0..).map(Partition).zip(tails) {
            let acked = *cursors.get(&PartitionId { stream: *stream, partition }).unwrap_or(tail);
            let partition = (tails.len() > 1).then_some(partition);
            members.push(Member { name: name.clone(), partition, acked });
        }
    }
    Ok((members, next))
}
