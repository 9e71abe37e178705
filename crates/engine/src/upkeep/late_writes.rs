//! Deletes writes that reached the bucket after what they belonged to was deleted, so that they do not
//! escape the purge deadline. A request that got no answer, or whose node died, can land for a while.

use pico_object::{Bucket, LATE_WRITE_HORIZON};
use pico_record::{ObjectId, Timestamp};

use crate::shared::Shared;
use crate::{Error, loss};

const PAGE_UPLOADS: usize = 1000;

pub(super) async fn run(shared: &Shared) -> Result<(), Error> {
    if shared.steward().of_departed {
        let settled_before = shared.now() - LATE_WRITE_HORIZON;
        sweep_uploads(shared, settled_before).await?;
        sweep_epochs(shared, settled_before).await?;
    }
    Ok(())
}

async fn sweep_uploads(shared: &Shared, settled_before: Timestamp) -> Result<(), Error> {
    let (Shared { meta, bucket, epoch, .. }, mut first) = (shared, ObjectId(0));
    loop {
        let page = meta.late_uploads(first, PAGE_UPLOADS).await?;
        let Some(last) = page.last() else { return Ok(()) };
        first = ObjectId(last.object.0 + 1);
        for upload in page {
            let key = Bucket::data_key(upload.object);
            if upload.is_collected && bucket.size(&key).await?.is_some() {
                shared.check_in().await?;
                bucket.delete(vec![key]).await?;
            }
            if upload.since <= settled_before {
                meta.forget_late_upload(*epoch, upload.object).await?;
            }
        }
    }
}

/// Frees departed epochs' WALs once more, and forgets the epochs of which nothing more can land.
async fn sweep_epochs(shared: &Shared, settled_before: Timestamp) -> Result<(), Error> {
    let (stores, mut rows) = (shared.stores(), shared.meta.epochs().await?);
    rows.retain(|row| row.ended.is_some());
    if !rows.is_empty() {
        shared.check_in().await?;
    }
    for row in rows {
        if let Some((location, end)) = &row.wal {
            match stores.wal_of(shared.cluster.id(), row.epoch, location).await {
                Ok(wal) => wal.discard(row.epoch, *end).await?,
                // A store that the cluster has moved its WAL away from may be gone for good.
                Err(Error::Unusable(_)) => {}
                Err(error) => return Err(error),
            }
        }
        if row.ended <= Some(settled_before) {
            loss::forget_progress(&shared.bucket, row.epoch).await?;
            shared.meta.forget_epoch(shared.epoch, row.epoch).await?;
        }
    }
    Ok(())
}
