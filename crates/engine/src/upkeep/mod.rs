//! Background work on streams that no one has asked for. Each job finds its work through an index,
//! so an idle stream costs it nothing, and an idle node makes no request to the bucket.

mod collection;
mod expiry;
mod images;
mod late_writes;
mod orphans;
mod pins;
mod retention;
mod room;
mod rows;

use std::sync::Arc;
use std::time::Duration;

use pico_runtime::Health;

pub(crate) use self::collection::Collector;
use self::images::Images;
use crate::checkpoint::Checkpointer;
use crate::compaction::{Cleaner, Compactor, Size};
use crate::error::Error;
use crate::log::Log;
use crate::member::Member;
use crate::participants::Participants;
use crate::stream::Streams;

pub(crate) fn start(
    streams: &Arc<Streams>,
    participants: &Arc<Participants>,
    log: &Arc<Log>,
    checkpointer: &Arc<Checkpointer>,
    compactor: Arc<Compactor>,
    cleaner: Arc<Cleaner>,
    collector: Arc<Collector>,
) {
    let (member, config) = (&streams.member, &streams.member.config);
    let often = config.upkeep_interval;
    repeat(member, "expiry", often, streams, expiry::run);
    repeat(member, "retention", often, streams, retention::run);
    repeat(member, "orphaned_transactions", often, streams, orphans::run);
    repeat(member, "decisions", often, participants, async |it| it.forget_decisions().await);
    repeat(member, "watches", often, participants, async |it| {
        it.drop_abandoned_followers();
        Ok(())
    });
    repeat(member, "cleanup", often, member, rows::delete_unused);
    repeat(member, "fork_copy", often, member, rows::copy_for_forks);
    repeat(member, "pins", often * 12, member, pins::run);
    repeat(member, "collection", often, &collector, async |collector| collector.run().await);
    repeat(member, "late_writes", config.late_write_interval(), &collector, late_writes::run);
    repeat(member, "compaction", often, &compactor, async |compactor| compactor.run().await);
    repeat(member, "cleaning", often, &cleaner, async |cleaner| cleaner.run(Size::Small).await);
    repeat(member, "large_cleaning", often, &cleaner, async |cleaner| {
        cleaner.run(Size::Large).await
    });
    repeat(member, "first_records", often, &compactor, async |compactor| {
        compactor.move_inline().await
    });
    let images = Arc::new(Images::new(member.clone(), collector.journal.clone(), log.disk.clone()));
    repeat(member, "image", often, &images, async |images| images.run().await);
    if log.disk.is_watched() {
        member.tasks.spawn("disk_watch", room::watch(member.clone(), log.clone()));
        let freeing = Arc::new((checkpointer.clone(), compactor, collector));
        repeat(member, "free_room", room::INTERVAL, &freeing, async |parts| {
            room::free(&parts.0, &parts.1, &parts.2).await
        });
    }
}

/// Runs a job again and again. One that fails has changed nothing that matters, and waits its turn.
fn repeat<T: Send + Sync + 'static, F>(
    member: &Member,
    name: &'static str,
    interval: Duration,
    subject: &Arc<T>,
    job: impl Fn(Arc<T>) -> F + Send + 'static,
) where
    F: Future<Output = Result<(), Error>> + Send + 'static,
{
    let subject = subject.clone();
    member.tasks.spawn(name, async move {
        let mut is_failing = false;
        loop {
            tokio::time::sleep(interval).await;
            let outcome = job(subject.clone()).await;
            match &outcome {
                Err(error) if error.is_fatal() => return outcome,
                Err(error @ Error::Corrupt(_)) => {
                    tracing::error!("{name} met damage, and leaves it alone: {error}")
                }
                Err(error) if !is_failing => {
                    tracing::warn!("{name} failed and will be retried: {error}")
                }
                _ => {}
            }
            is_failing = outcome.is_err();
            Health::of_this_job(if is_failing {
                Health::note_failure
            } else {
                Health::note_success
            });
        }
    });
}
