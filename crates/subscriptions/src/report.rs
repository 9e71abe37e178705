//! Reports a subscription's status, and the cursor of each partition that it covers.

use std::collections::BTreeSet;
use std::ops::Bound;

use pico_cluster::Subscription;
use pico_engine::Engine;
use pico_meta::{Backlog, PartitionId};
use pico_record::{Offset, Partition, StreamName, Timestamp};

use crate::access::living_owner;
use crate::api::in_time;
use crate::definition::stream_at;
use crate::error::Result;
use crate::lease::holder;

#[derive(Clone, Debug)]
pub struct Status {
    pub generation: u64,
    pub holder: Option<String>,
    /// Why the subscription is not delivering.
    pub error: Option<String>,
    /// When delivery is retried after an error.
    pub next_attempt: Option<Timestamp>,
    pub backlog: Backlog,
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

pub async fn status(engine: &Engine, subscription: &Subscription) -> Result<Status> {
    let (meta, number, now) = (engine.coordinator().meta(), subscription.number, engine.now());
    let read =
        async { Ok((meta.wakes.wakes(&[number]).await?, meta.links.backlog(number).await?)) };
    let (mut wakes, backlog) = in_time(read).await?;
    let (wake, _) = wakes.remove(&number).unwrap_or_default();
    let orphaned = living_owner(&engine.cluster(), subscription, now).err();
    Ok(Status {
        generation: wake.generation,
        holder: holder(&wake, now).map(str::to_owned),
        next_attempt: (wake.last_error.is_some() && orphaned.is_none()).then_some(wake.due),
        error: orphaned.map(|denied| denied.to_string()).or(wake.last_error),
        backlog,
    })
}

/// The members among the next `limit` streams after the path `after`, and where to go on from. A
/// stream that has not grown under the subscription has no link, and its cursor is its tail.
pub async fn members(
    engine: &Engine,
    subscription: &Subscription,
    after: &str,
    limit: usize,
) -> Result<(Vec<Member>, Option<String>)> {
    let named = subscription.streams.range::<str, _>((Bound::Excluded(after), Bound::Unbounded));
    let named = named.take(limit + 1).map(|path| stream_at(&subscription.root, path));
    let mut names = named.collect::<Result<BTreeSet<_>>>()?;
    let mut last = None;
    if let Some(pattern) = &subscription.pattern {
        let (stem, is_wild) = pattern.stem();
        let own = stream_at(&subscription.root, stem).ok().filter(|_| stem > after);
        let mut found = Vec::from_iter(engine.describe(own).await?.into_keys());
        // List only below the stem, which the subscription's users may read: the paging cursor can
        // reveal a name that does not match the pattern.
        if is_wild {
            let listing = engine
                .list(&(subscription.full(stem) + "/"), &subscription.full(after), limit)
                .await?;
            found.extend(listing.streams.into_iter().map(|listed| listed.name));
            last = listing.next;
        }
        names.extend(found.into_iter().filter(|name| subscription.covers(name)));
    }
    let mut names = Vec::from_iter(names);
    names.retain(|name| last.as_ref().is_none_or(|last| name <= last));
    if names.len() > limit {
        names.truncate(limit);
        last = names.last().cloned();
    }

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
    let next = last.map(|last| subscription.path_of(last.as_str()).unwrap_or_default().to_owned());
    Ok((members, next))
}
