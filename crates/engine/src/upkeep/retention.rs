//! Trims partitions to their retention limits, a block at a time. The catalog's indexes are enough
//! to decide that, and the trim is an ordinary one, by the owner.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use pico_meta::{ExtentRow, RetentionDue};
use pico_record::{Offset, Retention, Timestamp};

use crate::shared::Shared;
use crate::{Error, Stream, directory};

const PAGE_PARTITIONS: usize = 500;
/// A partition is checked by age at most every sixteenth of its limit, or this often.
const PAUSE_MAX: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy)]
struct Verdict {
    trim_to: Option<Offset>,
    /// Without new records, nothing more is due before this.
    next_check: Option<Timestamp>,
}

pub(super) async fn run(shared: &Arc<Shared>) -> Result<(), Error> {
    let (now, mut after) = (shared.now(), None);
    loop {
        let mut page = shared.meta.retention_due(now, after.as_ref(), PAGE_PARTITIONS).await?;
        let cluster = shared.cluster.state();
        let is_mine = |due: &&RetentionDue| {
            cluster.served_by(shared.epoch, &due.name, due.id.partition).is_some()
        };
        check(shared, page.iter().filter(is_mine).collect(), now).await?;
        if page.len() < PAGE_PARTITIONS {
            return Ok(());
        }
        after = page.pop();
    }
}

async fn check(shared: &Arc<Shared>, due: Vec<&RetentionDue>, now: Timestamp) -> Result<(), Error> {
    if due.is_empty() {
        return Ok(());
    }
    // An earlier trim may not have reached the catalog yet.
    let start = |due: &&RetentionDue| {
        let loaded = shared.directory.get(&due.name).filter(|loaded| loaded.id == due.id.stream);
        let start = loaded
            .and_then(|loaded| Some(loaded.lock().partition(due.id.partition)?.durable.start));
        (due.id, start.unwrap_or_default())
    };
    let starts: Vec<_> = due.iter().map(start).collect();
    let mut oldest = ExtentRow::by_partition(shared.meta.extents_from(&starts).await?);
    let limited_in_size = due.iter().filter(|due| due.retention.size_bytes.is_some());
    let ends =
        limited_in_size.filter_map(|due| Some((due.id, oldest.get(&due.id)?.last()?.extent.end)));
    let later_bytes = shared.meta.stored_bytes_from(&ends.collect::<Vec<_>>()).await?;

    let apply = |(due, (id, start)): (&RetentionDue, _)| {
        let (rows, later_bytes) =
            (oldest.remove(&id).unwrap_or_default(), later_bytes.get(&id).copied().unwrap_or(0));
        let verdict = judge(&rows, start, later_bytes, due.retention, now);
        let due = due.clone();
        async move { trim(shared, &due, verdict).await.is_ok().then_some((due, verdict.next_check)) }
    };
    let checked = join_all(due.into_iter().zip(starts).map(apply).collect::<Vec<_>>()).await;
    let checked: Vec<_> = checked.into_iter().flatten().collect();
    Ok(shared.meta.reschedule_retention(shared.epoch, &checked).await?)
}

async fn trim(shared: &Arc<Shared>, due: &RetentionDue, verdict: Verdict) -> Result<(), Error> {
    let Some(before) = verdict.trim_to else { return Ok(()) };
    let loaded = directory::open(shared, &due.name, due.id.partition).await?;
    // The limits may have been lifted since they were read, and then the records must stay.
    if (loaded.id, loaded.settings.retention) == (due.id.stream, due.retention) {
        Stream::new(shared.clone(), loaded).trim(due.id.partition, before).await?;
    }
    Ok(())
}

/// `oldest` are a partition's first extents, and `later_bytes` is what its others take.
fn judge(
    oldest: &[ExtentRow],
    start: Offset,
    later_bytes: u64,
    retention: Retention,
    now: Timestamp,
) -> Verdict {
    let blocks = || {
        oldest.iter().flat_map(|ExtentRow { extent, .. }| {
            extent.blocks[extent.blocks_from(start)]
                .iter()
                .map(|block| (block.end.min(extent.end), block))
        })
    };
    let age = retention.age_ms.map(Duration::from_millis);
    let mut left_bytes =
        later_bytes + blocks().map(|(_, block)| u64::from(block.stored_bytes)).sum::<u64>();
    let mut trim_to = None;
    for (end, block) in blocks() {
        left_bytes -= u64::from(block.stored_bytes);
        let is_old = age.is_some_and(|age| block.last_appended + age <= now);
        if !is_old && retention.size_bytes.is_none_or(|limit| left_bytes < limit) {
            let next_check =
                age.map(|age| (block.last_appended + age).max(now + PAUSE_MAX.min(age / 16)));
            return Verdict { trim_to, next_check };
        }
        trim_to = Some(end);
    }
    // There may be more past these extents.
    Verdict { trim_to, next_check: trim_to.map(|_| now + Duration::from_millis(1)) }
}
