//! Removes what nothing refers to any more. The catalog alone says what that is: nothing is deleted
//! because a listing found it.

use std::time::Duration;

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
    // A reader who finds an object gone looks again, so a full disk need not wait out the grace.
    let grace = if shared.disk.is_full() { Duration::ZERO } else { config.collection_grace };
    let chore = Chore::Delete(now - grace);
    loop {
        let dead = meta.objects_for(steward, chore, PAGE_OBJECTS).await?;
        if dead.is_empty() {
            return Ok(());
        }
        shared.check_in().await?;
        shared.bucket.delete(dead.iter().copied().map(Bucket::data_key).collect()).await?;
        meta.finish_chore(*epoch, chore, &dead).await?;
    }
}
