//! Keeps a running node's evidence in the bucket, and stops the node when a store goes back on it.
//!
//! A file or bucket WAL is a witness with each batch. The progress marker covers the rest: commits that no
//! batch followed, and a WAL in Postgres, which can go back in time together with the catalog.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use pico_wal::WalError;
use tokio::sync::{Mutex, Notify, SetOnce};
use tokio::time::{sleep, timeout};

use super::detect::check_claims;
use super::markers::ProgressMarker;
use crate::Error;
use crate::error::retry;
use crate::shared::Shared;

/// While anything changes, the marker is written this often.
const INTERVAL: Duration = Duration::from_secs(20);
/// How long a node that is starting or ending waits to write it.
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(crate) struct Recorder {
    /// The marker that the bucket has. It is locked while the next is written.
    written: Mutex<ProgressMarker>,
    is_due: Notify,
    /// Another copy of the database has the bucket now, and this node must write nothing more to it.
    has_lost_bucket: AtomicBool,
    finished: SetOnce<()>,
}

impl Recorder {
    /// Has the marker written without waiting for its interval.
    pub(crate) fn record_soon(&self) {
        self.is_due.notify_one();
    }

    /// Resolves when an epoch that has ended has left its last marker, or has given up on that.
    pub(crate) async fn finished(&self) {
        self.finished.wait().await;
    }
}

pub(crate) fn start(shared: &Arc<Shared>) {
    shared.spawn(|shared| async move { Err(shared.meta.found_behind().await.into()) });
    shared.spawn(keep_recording);
    let ending = shared.clone();
    tokio::spawn(async move {
        // An abort is to be like a crash, and a clean stop writes its own.
        if ending.ended().await != Error::stopping() {
            record_now(&ending).await;
        }
        let _ = ending.recorder.finished.set(());
    });
    if shared.wal_backend.is_in_database() {
        shared.spawn(watch_wal);
    }
}

fn marker_now(shared: &Shared) -> ProgressMarker {
    ProgressMarker {
        acknowledged: shared.wal.acknowledged(),
        progress: shared.meta.progress(shared.epoch),
    }
}

/// Upkeep's own commits are no reason to write, so an idle node leaves the bucket alone.
async fn keep_recording(shared: Arc<Shared>) -> Result<(), Error> {
    let activity = || (shared.meta.changes(), shared.wal.acknowledged());
    let mut recorded = activity();
    loop {
        let is_due = timeout(INTERVAL, shared.recorder.is_due.notified()).await.is_ok();
        if is_due || activity() != recorded {
            recorded = activity();
            retry("recording progress", || shared.check_in()).await?;
        }
    }
}

async fn record(shared: &Shared) -> Result<(), Error> {
    let mut written = shared.recorder.written.lock().await;
    let marker = marker_now(shared);
    if marker != *written && !shared.recorder.has_lost_bucket.load(Ordering::Relaxed) {
        marker.write(&shared.bucket, shared.epoch).await?;
        *written = marker;
    }
    Ok(())
}

/// Leaves all that an epoch knows in the bucket as it begins or ends, so that a restart cannot forget a loss.
pub(crate) async fn record_now(shared: &Shared) {
    if timeout(PATIENCE, retry("recording progress", || record(shared))).await.is_err() {
        tracing::warn!("{} could not be told how far this node had come", shared.bucket);
    }
}

/// A WAL that is written to finds its own losses. This is for one that has fallen idle.
async fn watch_wal(shared: Arc<Shared>) -> Result<(), Error> {
    loop {
        sleep(shared.config.heartbeat_interval).await;
        if let Err(error @ WalError::Behind(_)) = shared.wal_backend.verify(shared.epoch).await {
            return Err(error.into());
        }
    }
}

impl Shared {
    /// Fails if a node on another copy of the database has taken over the bucket, and else brings the
    /// marker up to date. Nothing is deleted from the bucket without this, since it may be a witness.
    pub(crate) async fn check_in(&self) -> Result<(), Error> {
        let checked = check_claims(&self.stores(), &self.cluster, self.epoch).await;
        // If the database went back under this node instead, the marker is the evidence of that.
        if matches!(checked, Err(Error::LostData(_)))
            && self.meta.check_own_progress().await.is_ok()
        {
            self.recorder.has_lost_bucket.store(true, Ordering::Relaxed);
        }
        checked?;
        record(self).await
    }
}
