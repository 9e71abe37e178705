//! Deletes expired streams that no one opens. The catalog only nominates them: opening one is what
//! checks its deadline under its lock, and deletes it.

use std::sync::Arc;

use futures_util::future::join_all;
use pico_record::{Partition, StreamName};

use crate::shared::Shared;
use crate::{Error, directory};

const PAGE_STREAMS: usize = 500;

pub(super) async fn run(shared: &Arc<Shared>) -> Result<(), Error> {
    let (now, mut after) = (shared.now(), None);
    loop {
        let mut page = shared.meta.overdue(now, after.as_ref(), PAGE_STREAMS).await?;
        let cluster = shared.cluster.state();
        let is_due = |name: &&StreamName| {
            cluster.served_by(shared.epoch, name, Partition(0)).is_some()
                && shared
                    .directory
                    .get(name)
                    .is_none_or(|loaded| loaded.lock().deadline.has_passed(now))
        };
        let names = page.iter().map(|overdue| &overdue.name).filter(is_due);
        for opened in join_all(names.map(|name| directory::open(shared, name, Partition(0)))).await
        {
            if let Err(error @ Error::Unavailable(_)) = opened {
                return Err(error);
            }
        }
        if page.len() < PAGE_STREAMS {
            return Ok(());
        }
        after = page.pop();
    }
}
