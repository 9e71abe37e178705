//! How records get from the WAL into the bucket and the catalog: by a checkpoint while their owner
//! lives, and by recovery, which ends in the same checkpoint, after it has died.

mod checkpoint;
mod memtable;
mod recovery;
mod round;
mod upload;

use std::sync::Arc;

use futures_util::FutureExt;
use pico_meta::{Progress, settle};
use pico_metrics::METRICS;
use pico_record::{Partition, WalPosition};
use pico_wal::WalError;
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

pub(crate) use self::memtable::{Memtable, Reservation};
pub(crate) use self::recovery::{discard_wal, recover};
pub(crate) use self::round::{Misfit, Round};
pub(crate) use self::upload::{Maker, Run, upload};
use crate::shared::Shared;
use crate::state::Loaded;
use crate::{Error, links};

pub(crate) fn start(shared: &Arc<Shared>) {
    let (committed, to_trim) = watch::channel(WalPosition(0));
    shared.spawn(|shared| async move {
        let on_durable = |position, entries| {
            let all = &shared.cluster.state().subscriptions;
            shared.links.noting(|growth| {
                let grown = |name: &_, id, offsets| links::note(growth, all, name, id, offsets);
                shared.memtable.commit(position, entries, grown);
            });
        };
        let mut encoded = (Progress::default(), Progress::default().encode());
        let progress = || {
            let progress = shared.meta.progress(shared.epoch);
            if progress != encoded.0 {
                encoded = (progress, progress.encode());
            }
            // At level 1 the node that recovers this WAL may be one that cannot read evidence.
            (shared.cluster.state().format >= 2).then(|| encoded.1.clone())
        };
        Err(shared.wal.run(progress, on_durable).await.into())
    });
    shared.spawn(|shared| run_checkpoints(shared, committed));
    shared.spawn(|shared| trim_wal(shared, to_trim));
}

async fn run_checkpoints(
    shared: Arc<Shared>,
    committed: watch::Sender<WalPosition>,
) -> Result<(), Error> {
    loop {
        let mut generation = shared.memtable.take_when_due().await;
        if let Some(position) = generation.position {
            let began = Instant::now();
            save_now(&shared, std::mem::take(&mut generation.dirty)).await?;
            let commit = || shared.meta.commit_wal_position(shared.epoch, shared.epoch, position);
            settle("committing a checkpoint", commit).await?;
            committed.send_replace(position);
            // The floor marker of any other WAL is this checkpoint's witness.
            if shared.wal_backend.is_in_database() {
                shared.recorder.record_soon();
            }
            METRICS.checkpoints.observe(began.elapsed().as_secs_f64());
        }
        shared.memtable.release(generation);
    }
}

/// Saves what is durable of some partitions that this node serves. Only the end of the epoch may
/// cancel this.
pub(crate) async fn save_now(
    shared: &Arc<Shared>,
    partitions: Vec<(Arc<Loaded>, Partition)>,
) -> Result<(), Error> {
    let _turn = shared.saving.lock().await;
    checkpoint::save(shared, partitions).await
}

/// Frees the WAL below each position, once that is known to be committed.
async fn trim_wal(
    shared: Arc<Shared>,
    mut committed: watch::Receiver<WalPosition>,
) -> Result<(), Error> {
    let (wal, epoch) = (&shared.wal_backend, shared.epoch);
    loop {
        let again_at = wal.trim_again_at(epoch, *committed.borrow());
        let again_at =
            again_at.map(|at| at.min(Instant::now() + shared.config.late_write_interval()));
        let changed = match again_at {
            Some(again_at) => timeout_at(again_at, committed.changed()).await.unwrap_or(Ok(())),
            None => committed.changed().await,
        };
        if changed.is_err() {
            return Ok(());
        }
        let trim = || wal.trim(epoch, *committed.borrow());
        if let Err(error) = pico_wal::retry("trimming the WAL", trim).await {
            tracing::error!("the WAL cannot be trimmed: {error}");
        }
    }
}

/// Returns once the catalog has all that was durable when this was called.
pub(crate) async fn checkpoint_now(shared: &Shared) -> Result<(), Error> {
    let done = shared.memtable.demand_checkpoint();
    shared.until_ended(done.wait().map(|()| Ok(()))).await
}

/// Waits until every entry that has joined the WAL is durable.
pub(crate) async fn flush(shared: &Shared) -> Result<(), Error> {
    match shared.wal.last_ticket() {
        Some(ticket) => Ok(ticket.durable().await?),
        None => Ok(()),
    }
}

/// Ends the WAL for good, and saves all that it ever acknowledged.
pub(crate) async fn drain(shared: &Shared) -> Result<(), Error> {
    shared.memtable.close();
    flush(shared).await?;
    shared.wal.end(WalError::Transient(Error::stopping().to_string()));
    checkpoint_now(shared).await
}
