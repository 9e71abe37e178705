//! Drops the pins that a delete has left behind, as when its node died just after it, or a transfer raced with it.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::error::Error;
use crate::member::Member;

const PAGE_STREAMS: usize = 500;

pub(super) async fn run(member: Arc<Member>) -> Result<(), Error> {
    if !member.does_cluster_upkeep() {
        return Ok(());
    }
    let pinned = Vec::from_iter(member.cluster.state().pins.keys().cloned());
    for names in pinned.chunks(PAGE_STREAMS) {
        let rows = member.meta.streams.rows_by_name(names).await?;
        let alive =
            BTreeSet::from_iter(rows.iter().filter(|row| !row.deleted).map(|row| &row.name));
        member.unpin(&Vec::from_iter(names.iter().filter(|name| !alive.contains(name)))).await;
    }
    Ok(())
}
