//! Removes what nothing refers to any more. The catalog alone says what that is: nothing is deleted
//! because a listing found it.

use pico_meta::Chore;
use pico_object::Bucket;

use crate::Error;
use crate::shared::Shared;

const PAGE_OBJECTS: usize = 1000;

pub(super) async fn run(shared: &Shared) -> Result<(), Error> {
    let Shared { meta, epoch, config, .. } = shared;
    let (steward, now) = (shared.steward(), shared.now());
    if steward.of_departed {
        while meta.account_for_released(*epoch, now).await? {}
        shared.cluster.truncate(*epoch, config.snapshot_commands).await?;
        while meta.forget_producers(*epoch, now - config.producer_expiry).await? {}
    }
    let chore = Chore::Delete(now - config.collection_grace);
    loop {
        let dead = meta.objects_for(steward, chore, PAGE_OBJECTS).await?;
        if dead.is_empty() {
            break;
        }
        shared.bucket.delete(dead.iter().copied().map(Bucket::data_key).collect()).await?;
        meta.finish_chore(*epoch, chore, &dead).await?;
    }
    if steward.of_departed { forget_epochs(shared).await } else { Ok(()) }
}

/// Frees departed epochs' WALs once more, for the sake of batches that were still on their way.
async fn forget_epochs(shared: &Shared) -> Result<(), Error> {
    let cutoff = shared.now() - shared.config.collection_grace;
    for row in shared.meta.epochs().await? {
        if row.ended.is_some_and(|ended| ended <= cutoff) {
            if let Some((_, end)) = row.wal {
                shared.wal_backend.discard(row.epoch, end).await?;
            }
            shared.meta.forget_epoch(shared.epoch, row.epoch).await?;
        }
    }
    Ok(())
}
