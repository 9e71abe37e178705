//! Tells the catalog which partitions have grown, for the subscriptions that cover them.
//!
//! It does so within moments, but no append waits for it. What is certain is that a head never
//! passes its links: a checkpoint waits for them, and recovery writes them again from the WAL.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use pico_cluster::Subscriptions;
use pico_meta::{Growth, PartitionId, settle};
use pico_record::{Offset, StreamName};
use tokio::sync::Notify;
use tokio::time::sleep;

use crate::shared::Shared;
use crate::state::Signal;
use crate::{Engine, Error};

/// Between writes, so that a busy node gathers many changes into each.
const PAUSE: Duration = Duration::from_millis(20);
const CHUNK_LINKS: usize = 1000;

#[derive(Default)]
pub(crate) struct Links {
    queue: Mutex<Queue>,
    work: Notify,
    written: Notify,
}

#[derive(Default)]
struct Queue {
    waiting: Growth,
    /// Fires when those are written.
    done: Signal,
    /// That of the write before.
    last: Option<Signal>,
}

/// Adds a partition's new offsets, which follow any that it has there.
pub(crate) fn note(
    growth: &mut Growth,
    all: &Subscriptions,
    name: &StreamName,
    id: PartitionId,
    offsets: Range<Offset>,
) {
    if !all.is_empty() && !offsets.is_empty() {
        for number in all.covering(name) {
            growth.entry((number, id)).or_insert(offsets.clone()).end = offsets.end;
        }
    }
}

impl Links {
    /// Whoever sees the records that `commit` makes readable, and then flushes, covers what it notes.
    pub(crate) fn noting(&self, commit: impl FnOnce(&mut Growth)) {
        let waiting = &mut self.queue.lock().waiting;
        commit(waiting);
        if !waiting.is_empty() {
            self.work.notify_one();
        }
    }

    /// Waits until the catalog has all that was noted.
    pub(crate) async fn flush(&self) {
        let awaited = {
            let queue = self.queue.lock();
            if queue.waiting.is_empty() { queue.last.clone() } else { Some(queue.done.clone()) }
        };
        if let Some(signal) = awaited {
            signal.wait().await;
        }
    }
}

pub(crate) async fn run(shared: Arc<Shared>) -> Result<(), Error> {
    let links = &shared.links;
    loop {
        links.work.notified().await;
        let (growth, done) = {
            let queue = &mut *links.queue.lock();
            let done = std::mem::take(&mut queue.done);
            queue.last = Some(done.clone());
            (std::mem::take(&mut queue.waiting), done)
        };
        write(&shared, growth).await?;
        let _ = done.set(());
        links.written.notify_waiters();
        sleep(PAUSE).await;
    }
}

pub(crate) async fn write(shared: &Shared, growth: Growth) -> Result<(), Error> {
    let mut rest = growth.into_iter();
    while rest.len() > 0 {
        let chunk = Growth::from_iter(rest.by_ref().take(CHUNK_LINKS));
        settle("linking streams", || shared.meta.grow_links(shared.epoch, &chunk, shared.now()))
            .await?;
    }
    Ok(())
}

impl Engine {
    /// Returns once subscriptions' links cover every append that this node has acknowledged.
    pub async fn flush_links(&self) -> Result<(), Error> {
        self.shared().in_time("the metadata database", self.shared().links.flush()).await
    }

    /// Resolves when this node has next written some links. Other nodes' give no such hint.
    pub async fn links_written(&self) {
        self.shared().links.written.notified().await;
    }
}
