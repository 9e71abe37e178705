//! Background work on streams that no one has asked for. Each job finds its work through an index,
//! so an idle stream costs it nothing, and an idle node makes no request to the bucket.

mod collection;
mod expiry;
mod late_writes;
mod retention;
mod room;

use std::sync::Arc;
use std::time::Duration;

use crate::Error;
use crate::compaction::Compactor;
use crate::shared::Shared;

pub(crate) fn start(shared: &Arc<Shared>) {
    let often = shared.config.upkeep_interval;
    let compactor = Arc::new(Compactor::new(shared.clone()));
    repeat(shared, "expiry", often, shared.clone(), async |shared| expiry::run(&shared).await);
    repeat(shared, "retention", often, shared.clone(), async |shared| {
        retention::run(&shared).await
    });
    repeat(shared, "collection", often, shared.clone(), async |shared| {
        collection::run(&shared).await
    });
    repeat(shared, "compaction", often, compactor.clone(), async |compactor| compactor.run().await);
    repeat(
        shared,
        "deleting late writes",
        shared.config.late_write_interval(),
        shared.clone(),
        async |shared| late_writes::run(&shared).await,
    );
    if shared.disk.is_watched() {
        shared.spawn(room::watch);
        let subject = Arc::new((shared.clone(), compactor.clone()));
        repeat(shared, "freeing room", room::INTERVAL, subject, async |subject| {
            room::free(&subject.0, &subject.1).await
        });
    }
    let seldom = often.max(shared.config.checkpoint_interval);
    repeat(shared, "moving first records", seldom, compactor, async |compactor| {
        compactor.move_inline().await
    });
}

/// Runs a job again and again. One that fails has changed nothing that matters, and waits its turn.
fn repeat<T: Send + Sync + 'static, F>(
    shared: &Arc<Shared>,
    name: &'static str,
    interval: Duration,
    subject: Arc<T>,
    job: impl Fn(Arc<T>) -> F + Send + 'static,
) where
    F: Future<Output = Result<(), Error>> + Send + 'static,
{
    shared.spawn(|_| async move {
        let mut is_failing = false;
        loop {
            tokio::time::sleep(interval).await;
            let outcome = job(subject.clone()).await;
            match &outcome {
                Err(Error::Fenced | Error::LostData(_)) => return outcome,
                Err(error @ Error::Corrupt(_)) => {
                    tracing::error!("{name} met damage, and leaves it alone: {error}")
                }
                Err(error) if !is_failing => {
                    tracing::warn!("{name} failed and will be retried: {error}")
                }
                _ => {}
            }
            is_failing = outcome.is_err();
        }
    });
}
