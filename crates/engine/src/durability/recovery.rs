//! Recovers a fenced epoch: reads its WAL up to a seal, applies the entries that the catalog lacks,
//! and checkpoints them. A restart and a failover both come through here.
//!
//! Every step can be repeated, so recovery survives its own node dying, or another node racing it.

use std::sync::Arc;

use pico_cluster::Command;
use pico_meta::{EpochRow, EpochState, settle};
use pico_metrics::METRICS;
use pico_record::{Malformed, NodeEpoch, WalPosition};
use pico_wal::{Backend, WalError, replay};
use tokio::time::Instant;

use super::round::{Misfit, Round};
use crate::error::retry;
use crate::shared::Shared;
use crate::{Error, loss, peers};

/// Returns once `subject`, which was fenced no later than `fenced_by`, has left the cluster. After
/// [`Error::Unavailable`], call it again.
pub(crate) async fn recover(
    shared: &Arc<Shared>,
    subject: NodeEpoch,
    fenced_by: Instant,
) -> Result<(), Error> {
    let row = settle("reading node epochs", || shared.meta.epoch(subject)).await?;
    let replayed = async {
        let Some(location) = unrecovered_wal(row.as_ref()) else { return Ok(None) };
        match replay_wal(shared, subject, location).await {
            // Another node may have finished first, and freed the WAL under this one's feet.
            Err(error) => {
                let row = settle("reading node epochs", || shared.meta.epoch(subject)).await?;
                unrecovered_wal(row.as_ref()).map_or(Ok(None), |_| Err(error))
            }
            replayed => replayed,
        }
    };
    let silenced = async {
        if row.as_ref().is_some_and(|row| row.was_replaced) {
            peers::silence(shared, subject, fenced_by).await;
        }
        Ok(())
    };
    let (replayed, ()) = futures_util::future::try_join(replayed, silenced).await?;
    let (epoch, at) = (subject, shared.now());
    shared
        .cluster
        .propose(|state| state.nodes.contains_key(&epoch).then_some(Command::Leave { epoch, at }))
        .await?;
    if let Some((wal, end)) = replayed {
        METRICS.recoveries.inc();
        discard_wal(shared, &*wal, subject, end).await;
    }
    Ok(())
}

/// Where a fenced epoch's WAL is.
fn unrecovered_wal(row: Option<&EpochRow>) -> Option<&str> {
    let (location, _) = row.filter(|row| row.state == EpochState::Fenced)?.wal.as_ref()?;
    Some(location)
}

/// Frees the WAL of an epoch that has left. Upkeep tries again later, whatever comes of this.
pub(crate) async fn discard_wal(
    shared: &Shared,
    wal: &dyn Backend,
    epoch: NodeEpoch,
    end: WalPosition,
) {
    if let Ok(Err(error)) =
        tokio::time::timeout(shared.config.request_timeout, wal.discard(epoch, end)).await
    {
        tracing::warn!("the WAL of epoch {epoch} could not be freed yet: {error}");
    }
}

/// Returns the WAL and its end, unless another node has recovered it first.
async fn replay_wal(
    shared: &Arc<Shared>,
    subject: NodeEpoch,
    location: &str,
) -> Result<Option<(Arc<dyn Backend>, WalPosition)>, Error> {
    const DOING: &str = "committing a recovery";
    let checked = loss::checked_wal(&shared.stores(), &shared.cluster, subject, location).await?;
    let Some((backend, committed)) = checked else { return Ok(None) };
    let corrupt = |reason| {
        Error::from(WalError::Corrupt {
            place: format!("the WAL of epoch {subject} in {backend}"),
            reason,
        })
    };
    // Ids are never reused and the database is not behind, so a stream that is not there was deleted.
    let refuse_gap = |Misfit { name, offsets, .. }| {
        let gap = |name| {
            format!(
                "its entry for {name} at {} does not follow what the catalog has",
                offsets.start
            )
        };
        name.map_or(Ok(()), |name| Err(corrupt(Malformed::new(gap(name)))))
    };
    let (mut wal, mut sealed) = (replay(&*backend, subject, committed), false);
    while !sealed {
        let (mut round, mut last) = (Round::default(), None);
        while !round.is_full() && !sealed {
            match wal.next().await? {
                Some(frame) => round.add(last.insert(frame)).map_err(corrupt)?,
                None => sealed = true,
            }
        }
        wal.pause();
        let evidence = last.as_ref().and_then(|frame| frame.evidence());
        retry(DOING, || loss::check_batch(&shared.meta, subject, evidence)).await?;
        round.save(shared, refuse_gap).await?;
        let position = wal.position();
        settle(DOING, || shared.meta.commit_wal_position(shared.epoch, subject, position)).await?;
        // A full disk needs this round's room for the next. With SQLite, no other node is reading it.
        if !sealed && shared.meta.is_exclusive() {
            backend.trim(subject, position).await?;
        }
    }
    let end = wal.position();
    drop(wal);
    if end > committed {
        tracing::info!("recovered {} WAL batches of epoch {subject}", end - committed);
    }
    Ok(Some((backend, end)))
}
