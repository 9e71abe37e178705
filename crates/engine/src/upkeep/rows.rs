//! Finishes large trims, deletes and forks, which the catalog has only decided, a bounded step at a time.

use std::sync::Arc;

use pico_meta::MetaError;
use tokio::time::{Instant, sleep};

use crate::error::Error;
use crate::member::Member;

pub(super) async fn delete_unused(member: Arc<Member>) -> Result<(), Error> {
    go_round(&member, |after| member.meta.cleanup.step(member.epoch, after)).await
}

pub(super) async fn copy_for_forks(member: Arc<Member>) -> Result<(), Error> {
    go_round(&member, |after| member.meta.forks.step(member.epoch, after)).await
}

/// Gives every stream a turn, again and again, until none has work left. `step` returns how far it came.
async fn go_round<K: Copy + Default, F>(member: &Member, step: impl Fn(K) -> F) -> Result<(), Error>
where
    F: Future<Output = Result<Option<K>, MetaError>>,
{
    let mut after = None;
    while member.does_cluster_upkeep() {
        let began = Instant::now();
        let reached = step(after.unwrap_or_default()).await?;
        if reached.or(after).is_none() {
            break;
        }
        after = reached;
        // Requests get the database to themselves for at least half of the time.
        sleep(began.elapsed()).await;
    }
    Ok(())
}
