//! Raises the cluster's format level once the last node that could not read the next has gone.

use std::sync::Arc;

use pico_cluster::Command;
use pico_meta::{EpochState, FORMAT_LEVEL, MetaError};
use tokio::time::sleep;

use crate::error::Error;
use crate::member::Member;
use pico_runtime::retry;

/// Tries after each change to the cluster, until the level is this version's.
pub(super) async fn keep_raising(member: Arc<Member>) -> Result<(), Error> {
    loop {
        let seen = member.cluster.state();
        if seen.format >= FORMAT_LEVEL {
            return Ok(());
        }
        // An older node reads the log once more after it has left, and would exit with an error.
        sleep(member.config.heartbeat_interval).await;
        raise(&member).await?;
        member.cluster.wait_for(|state| (state.applied > seen.applied).then_some(())).await;
    }
}

/// Raises the level if it can be raised now. The epochs are read after the log, and the command is logged
/// only if the log still ends there, so no older node can have joined in between.
pub(super) async fn raise(member: &Member) -> Result<(), Error> {
    let Member { cluster, meta, .. } = member;
    let attempt = || async {
        while cluster.state().format < FORMAT_LEVEL {
            let (state, mut rows) = (cluster.refresh().await?, meta.epochs.epochs().await?);
            rows.retain(|row| {
                row.state != EpochState::Recovered && row.format_level < FORMAT_LEVEL
            });
            if !rows.is_empty() || state.format >= FORMAT_LEVEL {
                break;
            } else if cluster.attempt(&state, &Command::Raise { format: FORMAT_LEVEL }).await? {
                tracing::info!("the cluster now writes format level {FORMAT_LEVEL}");
            }
        }
        Ok::<_, MetaError>(())
    };
    Ok(retry("raising the format level", attempt).await?)
}
