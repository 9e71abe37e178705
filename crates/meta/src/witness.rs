//! Remembers what the database has confirmed to this process, and holds it to that.
//!
//! Each check takes its copy of that memory before it sends its statement, so a commit that ends
//! meanwhile cannot make the database look behind. Once it is found behind, every write fails.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64};

use parking_lot::Mutex;
use pico_record::NodeEpoch;
use tokio::sync::SetOnce;

use crate::MetaError;
use crate::progress::{LANES, Progress, SeenCommand};

#[derive(Default)]
pub(crate) struct Witness {
    pub(crate) command: Mutex<SeenCommand>,
    pub(crate) commits: Mutex<BTreeMap<NodeEpoch, [u64; LANES]>>,
    /// Likewise, as of each lane's last commit for a client. Those counts are sure to be journaled.
    pub(crate) changed: Mutex<BTreeMap<NodeEpoch, [u64; LANES]>>,
    /// Each is held for as long as a transaction is open in it.
    pub(crate) lanes: [Arc<tokio::sync::Mutex<()>>; LANES],
    pub(crate) loss: SetOnce<MetaError>,
    /// How many commits were made for clients, as against upkeep.
    pub(crate) changes: AtomicU64,
    /// The cluster's, or 0 until the command log has been read.
    pub(crate) format_level: AtomicU32,
}

impl Witness {
    pub(crate) fn progress(&self, epoch: NodeEpoch) -> Progress {
        let commits = self.commits.lock().get(&epoch).copied().unwrap_or_default();
        Progress { command: *self.command.lock(), commits }
    }

    pub(crate) fn saw(&self, command: SeenCommand) {
        let mut newest = self.command.lock();
        *newest = command.max(*newest);
    }

    pub(crate) fn check(&self) -> Result<(), MetaError> {
        self.loss.get().cloned().map_or(Ok(()), Err)
    }
}
