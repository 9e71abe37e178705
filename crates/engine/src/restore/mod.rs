//! Makes the metadata database again from the bucket.
//!
//! | module | its step |
//! | --- | --- |
//! | `claim` | finds that a restore is needed, and makes this process the one that does it |
//! | `plan` | picks an image and segments that are whole, and only then ends the old cluster's journal |
//! | here | puts their rows back, joins under a new epoch, and replays every WAL |
//!
//! The bucket stays enough at every step, so a restore that is cut short simply begins again.

mod claim;
mod plan;

use std::fmt;
use std::sync::Arc;

use futures_util::StreamExt;
use pico_cluster::{Cluster, Command, State};
use pico_journal::Backup;
use pico_meta::{Changes, Rebuild};
use pico_object::Bucket;
use pico_record::codec::Reader;
use pico_record::{ClusterId, NodeEpoch, StreamEpoch, Timestamp};
use pico_runtime::{Backoff, Retryable, retry};
use tokio::time::Instant;

use self::claim::Claim;
use self::plan::Plan;
use crate::checkpoint::Saver;
use crate::config::Config;
use crate::disk::Disk;
use crate::error::Error;
use crate::evidence;
use crate::journal::Journal;
use crate::links::Links;
use crate::member::Member;
use crate::membership::{self, Rival};
use crate::recovery::Recovery;
use crate::stores::Stores;
use crate::upload::Uploader;

const DOING: &str = "restoring";
/// The lost commands may have given out stream epochs, which Kafka clients remember.
const SKIPPED_STREAM_EPOCHS: i32 = 100_000;
/// A backup does not know which epochs came after it. Ids that they minted, as for producers, must not come again.
const SKIPPED_EPOCHS_AFTER_BACKUP: u64 = 1000;

/// What came back. It shows as a report of a few lines.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Restored {
    pub cluster: ClusterId,
    /// When the last segment of the journal was cut, or the backup was begun.
    pub as_of: Timestamp,
    pub is_from_backup: bool,
    pub streams: u64,
    /// How many WALs were replayed in full after that.
    pub replayed_wals: u64,
    /// Damage that cost nothing.
    pub warnings: Vec<String>,
    /// What could not come back.
    pub losses: Vec<String>,
    /// Whether only the journal was read.
    is_preview: bool,
}

fn cluster_of(bucket: &Bucket) -> Result<ClusterId, Error> {
    bucket
        .cluster()
        .ok_or_else(|| Error::Unusable(format!("{bucket} is no cluster's part of a bucket")))
}

pub(crate) async fn preview(bucket: &Bucket, accept_loss: bool) -> Result<Restored, Error> {
    let plan = Plan::find(bucket, accept_loss).await?;
    Ok(Restored { is_preview: true, ..Restored::of(&plan, cluster_of(bucket)?) })
}

pub(crate) async fn run(
    stores: &Stores,
    config: &Config,
    on_progress: &(dyn Fn(u64, u64) + Send + Sync),
) -> Result<Option<Restored>, Error> {
    let cluster = cluster_of(&stores.bucket)?;
    loop {
        let Some(claim) = claim::take(stores, config, cluster).await? else { return Ok(None) };
        let outcome = match Plan::find(&stores.bucket, config.accept_loss).await {
            Ok(plan) => restore(stores, config, &claim, plan, on_progress).await,
            Err(error) => return claim.give_up().await.and(Err(error)),
        };
        match outcome {
            outcome if claim.is_held().await? => {
                let restored = outcome?;
                return claim.release().await.map(|()| Some(restored));
            }
            _ => tracing::warn!("another process has taken over the restore"),
        }
    }
}

async fn restore(
    stores: &Stores,
    config: &Config,
    claim: &Claim,
    mut plan: Plan,
    on_progress: &(dyn Fn(u64, u64) + Send + Sync),
) -> Result<Restored, Error> {
    let stores = Stores { meta: stores.meta.anew(), ..stores.clone() };
    let Stores { meta, bucket, .. } = &stores;
    let cluster = cluster_of(bucket)?;
    tracing::info!("restoring cluster {cluster} from {bucket}");
    let seal = plan.seal(bucket, config, claim).await?;
    let steps = plan.chain.piece_count() + 1;
    let mut rebuild = retry(DOING, || meta.restore.clear(config.seed)).await?;
    put_back(&plan, bucket, &mut rebuild, |done| on_progress(done, steps)).await?;
    let header = serde_json::to_string(&seal).expect("a header is plain data");
    retry(DOING, || rebuild.finish((seal.number, &header), plan.backup.is_none())).await?;

    claim.check().await?;
    let member = Arc::new(join(&stores, config, plan.backup.is_some()).await?);
    let (joined, disk) = (Instant::now(), Arc::new(Disk::under(&stores)));
    let uploader = Arc::new(Uploader::new(member.clone(), bucket.clone(), disk.clone()));
    let saver =
        Saver { member: member.clone(), uploader, links: Arc::new(Links::new(member.clone())) };
    let journal = Journal::new(member.clone(), stores.clone(), disk);
    let recovery = Recovery::new(journal.clone(), saver);
    if meta.outbox.exists() {
        retry(DOING, || meta.outbox.skip_turns_to(member.epoch, rebuild.newest_mark())).await?;
    }

    let mut restored = Restored::of(&plan, cluster);
    let (replayed_wals, losses) = recovery.replay_restored(joined).await?;
    restored.losses.extend(losses);
    let keeps_unknown = config.accept_loss && !restored.losses.is_empty();
    restored.losses.extend(recovery.settle_objects(keeps_unknown).await?);
    // An earlier attempt may have met a loss of which this one sees nothing.
    retry(DOING, || meta.restore.rewind_readers(member.epoch)).await?;
    membership::leave(&member, &journal).await?;
    retry(DOING, || Backup::forget(bucket)).await?;
    on_progress(steps, steps);
    Ok(Restored {
        streams: retry(DOING, || meta.census.streams()).await?,
        replayed_wals,
        ..restored
    })
}

/// Writes the rows of an image, and then those of the segments after it.
async fn put_back(
    plan: &Plan,
    bucket: &Bucket,
    rebuild: &mut Rebuild,
    on_progress: impl Fn(u64),
) -> Result<(), Error> {
    let (mut pieces, mut done) = (std::pin::pin!(plan.chain.pieces(bucket)), 0);
    while let Some(piece) = pieces.next().await.transpose()? {
        let mut reader = Reader::new(&piece.changes);
        while !reader.is_empty() {
            if rebuild.add(
                Changes::read(&mut reader).map_err(|reason| bucket.corrupt(&piece.key, reason))?,
            ) {
                write(rebuild).await?;
            }
        }
        done += 1;
        // An image may have a later stream of some name than the first segments do.
        if done == u64::from(plan.chain.image.parts) {
            write(rebuild).await?;
        }
        on_progress(done);
    }
    write(rebuild).await
}

async fn write(rebuild: &mut Rebuild) -> Result<(), Error> {
    let mut backoff = Backoff::new(DOING);
    loop {
        match rebuild.write().await {
            Err(error) if error.is_transient() => backoff.wait(&error).await,
            written => return Ok(written?),
        }
    }
}

/// Joins above every epoch that the bucket knows, and fences all the others.
async fn join(stores: &Stores, config: &Config, is_from_backup: bool) -> Result<Member, Error> {
    let cluster = Cluster::new(stores.meta.clone());
    let state = retry(DOING, || cluster.refresh()).await?;
    let claimed =
        retry(DOING, || evidence::claimed_after(&stores.bucket, state.last_epoch)).await?.pop();
    let skipped = if is_from_backup { SKIPPED_EPOCHS_AFTER_BACKUP } else { 0 };
    let first = NodeEpoch(claimed.unwrap_or(state.last_epoch).0 + skipped + 1);
    let epoch = membership::enter(&cluster, config, first, Rival::Fence, |_, _| true).await?;
    retry(DOING, || evidence::claim(&stores.bucket, epoch, config.seed)).await?;
    let stamp = StreamEpoch(state.stamp.0 + SKIPPED_STREAM_EPOCHS);
    // Only this makes an event: the restore is no node, and those that it fences have not failed.
    let restored = |state: &State| Command::Restored { stamp }.dated(state, config.clock.now());
    cluster.propose(|state| (state.stamp < stamp).then(|| restored(state))).await?;
    Ok(Member::new(config.clone(), epoch, stores.meta.clone(), cluster))
}

impl Restored {
    fn of(Plan { chain, backup, warnings, losses, .. }: &Plan, cluster: ClusterId) -> Self {
        Self {
            cluster,
            as_of: backup.as_ref().map_or(chain.last.time, |backup| backup.began_at_ms),
            is_from_backup: backup.is_some(),
            streams: chain.last.streams,
            replayed_wals: 0,
            warnings: warnings.clone(),
            losses: losses.clone(),
            is_preview: false,
        }
    }
}

impl fmt::Display for Restored {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { cluster, streams, replayed_wals, .. } = self;
        let (source, as_of) =
            (if self.is_from_backup { "a backup" } else { "its journal" }, self.as_of.to_rfc3339());
        write!(formatter, "cluster {cluster}, from {source} as of {as_of}: streams={streams}")?;
        match (self.is_preview, self.is_from_backup) {
            (false, _) => write!(formatter, " replayed_wals={replayed_wals}")?,
            (true, false) => write!(formatter, ", and whatever its WALs add")?,
            (true, true) => {}
        }
        self.warnings.iter().try_for_each(|warning| write!(formatter, "\ndamaged: {warning}"))?;
        self.losses.iter().try_for_each(|loss| write!(formatter, "\nlost: {loss}"))
    }
}
