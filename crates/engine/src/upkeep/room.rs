//! Watches a local disk, and while it is full, frees what can be freed without the usual waits.

use std::sync::Arc;
use std::time::Duration;

use pico_runtime::offload;

use super::collection;
use crate::Error;
use crate::compaction::Compactor;
use crate::shared::Shared;

/// Also how long a write can be held up when another program fills the disk.
pub(super) const INTERVAL: Duration = Duration::from_millis(250);

/// Has a task of its own, since the work of freeing room may itself be waiting for the reserve.
pub(super) async fn watch(shared: Arc<Shared>) -> Result<(), Error> {
    let mut was_full = false;
    loop {
        let task = shared.clone();
        offload(move || task.disk.measure(task.memtable.size_bytes().0 as u64)).await;
        match (std::mem::replace(&mut was_full, shared.disk.is_full()), was_full) {
            (false, true) => tracing::warn!(
                "the disk is full, so appends and creates are refused until there is room"
            ),
            (true, false) => tracing::info!("the disk has room again"),
            _ => {}
        }
        tokio::time::sleep(INTERVAL).await;
    }
}

/// Each object is deleted before the next is copied, so that all of it fits the reserve.
pub(super) async fn free(shared: &Shared, compactor: &Compactor) -> Result<(), Error> {
    while shared.disk.is_full() {
        crate::durability::checkpoint_now(shared).await?;
        collection::run(shared).await?;
        shared.meta.give_back_room().await?;
        if !compactor.free_one_object().await? {
            break;
        }
    }
    Ok(())
}
