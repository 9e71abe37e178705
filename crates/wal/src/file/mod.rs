//! The WAL in a local folder: segment files, one batch in flight, one `fdatasync` for each.
//!
//! A lock on the folder proves that no other process writes here.

mod log;
mod scan;

use std::collections::BTreeMap;
use std::fmt;
use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use pico_record::{NodeEpoch, WalPosition};
use pico_runtime::{create_folder, offload, try_in_place};
use tokio::time::Instant;

use self::log::{Log, failed};
pub(crate) use self::scan::ALIGN_BYTES;
use crate::{Backend, Frame, Tuning, WalError};

/// A write is quick if it takes no longer than this. After one that was, a small batch is written on the I/O thread.
const QUICK_WRITE: Duration = Duration::from_millis(1);

/// Keeps every epoch's WAL in a subfolder of its own.
#[derive(Debug)]
pub struct FileWal {
    folder: PathBuf,
    logs: Mutex<BTreeMap<NodeEpoch, Arc<Log>>>,
    lock: Arc<File>,
    was_quick: AtomicBool,
}

impl FileWal {
    pub const TUNING: Tuning = Tuning {
        batch_interval: Duration::ZERO,
        batch_max_bytes: 8 << 20,
        in_flight_max: 1,
        replay_max_batches: 50_000,
    };

    pub fn open(folder: &Path) -> Result<Self, WalError> {
        create_folder(folder).map_err(failed(folder))?;
        let lock = File::open(folder).map_err(failed(folder))?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => {
                WalError::Fatal(format!("another process is using the WAL in {}", folder.display()))
            }
            TryLockError::Error(error) => failed(folder)(error),
        })?;
        let (logs, was_quick) = Default::default();
        Ok(Self { folder: folder.to_owned(), logs, lock: Arc::new(lock), was_quick })
    }

    /// Whether a folder that no process is using holds batches which were never checkpointed.
    pub fn has_unrecovered_batches(folder: &Path) -> bool {
        let is_unused = File::open(folder).is_ok_and(|lock| lock.try_lock().is_ok());
        let epochs = std::fs::read_dir(folder).into_iter().flatten().flatten();
        let mut logs = epochs.filter_map(|entry| {
            Some(Log::new(entry.path(), NodeEpoch(entry.file_name().to_str()?.parse().ok()?)))
        });
        is_unused && logs.any(|log| log.numbers().map_or(true, |numbers| !numbers.is_empty()))
    }

    /// Whether an epoch's batches in a folder were written by a file WAL, or else by a bucket WAL. `None` if there
    /// are none to tell by.
    pub fn wrote(folder: &Path, epoch: NodeEpoch) -> Option<bool> {
        let mut entries = std::fs::read_dir(folder.join(epoch.to_string())).ok()?.flatten();
        entries.find_map(|entry| match entry.file_name().to_str()? {
            name if name == "seal" || name.ends_with(".segment") => Some(true),
            name => name.parse::<u64>().ok().map(|_| false),
        })
    }

    fn log(&self, epoch: NodeEpoch) -> Arc<Log> {
        let open = || Arc::new(Log::new(self.folder.join(epoch.to_string()), epoch));
        self.logs.lock().entry(epoch).or_insert_with(open).clone()
    }

    async fn with_log<T: Send + 'static>(
        &self,
        epoch: NodeEpoch,
        work: impl FnOnce(&Log) -> T + Send + 'static,
    ) -> T {
        // The work outlives a cancelled caller, and so must the lock.
        let held = (self.log(epoch), self.lock.clone());
        offload(move || work(&{ held }.0)).await
    }
}

#[async_trait]
impl Backend for FileWal {
    async fn create(&self, epoch: NodeEpoch) -> Result<(), WalError> {
        self.with_log(epoch, Log::create).await
    }

    async fn put_if_absent(&self, frame: &Frame) -> Result<bool, WalError> {
        let (began, epoch) = (Instant::now(), frame.epoch());
        let is_small = frame.bytes().len() as u64 <= ALIGN_BYTES && !frame.is_seal();
        let in_place = (is_small && self.was_quick.load(Ordering::Relaxed))
            .then(|| try_in_place(|| self.log(epoch).put_if_absent(frame)));
        let is_stored = match in_place.flatten() {
            Some(is_stored) => is_stored,
            None => {
                let frame = frame.clone();
                self.with_log(epoch, move |log| log.put_if_absent(&frame)).await
            }
        };
        self.was_quick.store(is_small && began.elapsed() <= QUICK_WRITE, Ordering::Relaxed);
        is_stored
    }

    async fn get(&self, epoch: NodeEpoch, number: WalPosition) -> Result<Option<Frame>, WalError> {
        self.with_log(epoch, move |log| log.get(number)).await
    }

    async fn pieces(&self, epoch: NodeEpoch) -> Result<Vec<WalPosition>, WalError> {
        self.with_log(epoch, Log::segments).await
    }

    async fn piece(&self, epoch: NodeEpoch, first: WalPosition) -> Result<Option<Bytes>, WalError> {
        self.with_log(epoch, move |log| log.segment(first)).await
    }

    async fn numbers(&self, epoch: NodeEpoch) -> Result<Vec<WalPosition>, WalError> {
        self.with_log(epoch, Log::numbers).await
    }

    async fn floor(&self, epoch: NodeEpoch) -> Result<Option<WalPosition>, WalError> {
        self.with_log(epoch, Log::floor).await
    }

    async fn trim(&self, epoch: NodeEpoch, floor: WalPosition) -> Result<(), WalError> {
        self.with_log(epoch, move |log| log.trim(floor)).await
    }

    async fn discard(&self, epoch: NodeEpoch, end: WalPosition) -> Result<(), WalError> {
        self.with_log(epoch, move |log| log.discard(end)).await?;
        self.logs.lock().remove(&epoch);
        Ok(())
    }

    fn location(&self) -> String {
        let folder = std::path::absolute(&self.folder).unwrap_or_else(|_| self.folder.clone());
        format!("file://{}", folder.display())
    }

    fn folder(&self) -> Option<&Path> {
        Some(&self.folder)
    }
}

impl fmt::Display for FileWal {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "file://{}", self.folder.display())
    }
}
