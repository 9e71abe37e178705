//! Moves what is durable from the WAL into the bucket and the catalog, and frees the WAL.

mod save;

use std::sync::Arc;

use futures_util::FutureExt;
use pico_metrics::METRICS;
use pico_record::{Partition, WalPosition};
use pico_runtime::retry;
use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, timeout_at};

pub(crate) use self::save::Saver;
use crate::error::Error;
use crate::evidence::Recorder;
use crate::log::Log;
use crate::member::Member;
use crate::state::Loaded;

pub(crate) struct Checkpointer {
    member: Arc<Member>,
    log: Arc<Log>,
    /// Locked while served partitions are saved, so that none is in two saves at once.
    saver: Mutex<Saver>,
}

impl Checkpointer {
    pub(crate) fn new(log: Arc<Log>, saver: Saver) -> Self {
        Self { member: saver.member.clone(), log, saver: Mutex::new(saver) }
    }

    pub(crate) fn start(self: &Arc<Self>, recorder: Arc<Recorder>) {
        let (committed, to_trim) = watch::channel(WalPosition(0));
        self.member.tasks.spawn("checkpoint", self.clone().run(committed, recorder));
        self.member.tasks.spawn("wal_trim", self.clone().trim_wal(to_trim));
    }

    async fn run(
        self: Arc<Self>,
        committed: watch::Sender<WalPosition>,
        recorder: Arc<Recorder>,
    ) -> Result<(), Error> {
        let Member { meta, epoch, .. } = &*self.member;
        loop {
            let mut generation = self.log.memtable.take_when_due().await;
            if let Some(position) = generation.position {
                let began = Instant::now();
                self.save(std::mem::take(&mut generation.dirty)).await?;
                let commit = || meta.epochs.commit_wal_position(*epoch, *epoch, position);
                retry("committing a checkpoint", commit).await?;
                committed.send_replace(position);
                // The floor marker of any other WAL is this checkpoint's witness.
                if self.log.backend.is_in_database() {
                    recorder.record_soon();
                }
                METRICS.checkpoints.observe(began.elapsed().as_secs_f64());
            }
            self.log.memtable.release(generation);
        }
    }

    /// Saves what is durable of some partitions that this node serves. Only the end of the epoch may
    /// cancel this.
    pub(crate) async fn save(
        &self,
        partitions: Vec<(Arc<Loaded>, Partition)>,
    ) -> Result<(), Error> {
        self.saver.lock().await.save(partitions).await
    }

    /// Frees the WAL below each position, once that is known to be committed.
    async fn trim_wal(
        self: Arc<Self>,
        mut committed: watch::Receiver<WalPosition>,
    ) -> Result<(), Error> {
        let (wal, epoch) = (&self.log.backend, self.member.epoch);
        loop {
            let again_at = wal.trim_again_at(epoch, *committed.borrow());
            let again_at = again_at
                .map(|at| at.min(Instant::now() + self.member.config.late_write_interval()));
            let changed = match again_at {
                Some(again_at) => timeout_at(again_at, committed.changed()).await.unwrap_or(Ok(())),
                None => committed.changed().await,
            };
            if changed.is_err() {
                return Ok(());
            }
            let trim = || wal.trim(epoch, *committed.borrow());
            if let Err(error) = retry("trimming the WAL", trim).await {
                tracing::error!("the WAL cannot be trimmed: {error}");
            }
        }
    }

    /// Returns once the catalog has all that was durable when this was called.
    pub(crate) async fn checkpoint(&self) -> Result<(), Error> {
        let done = self.log.memtable.demand_checkpoint();
        self.member.tasks.until_ended(done.wait().map(|()| Ok(()))).await
    }

    /// Ends the WAL for good, and saves all that it ever acknowledged.
    pub(crate) async fn drain(&self) -> Result<(), Error> {
        self.log.memtable.close();
        self.log.flush().await?;
        self.log.end(&Error::stopping());
        self.checkpoint().await
    }
}
