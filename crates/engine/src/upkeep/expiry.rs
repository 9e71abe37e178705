//! Deletes expired streams that no one opens. The catalog only nominates them: opening one is what
//! checks its deadline under its lock, and deletes it.

use std::sync::Arc;

use futures_util::future::join_all;
use pico_record::{Partition, StreamName};

use crate::error::Error;
use crate::stream::Streams;

const PAGE_STREAMS: usize = 500;

pub(super) async fn run(streams: Arc<Streams>) -> Result<(), Error> {
    let (member, directory) = (&streams.member, &streams.directory);
    let (now, mut after) = (member.now(), None);
    loop {
        let mut page = member.meta.streams.overdue(now, after.as_ref(), PAGE_STREAMS).await?;
        let cluster = member.cluster.state();
        let is_due = |name: &&StreamName| {
            cluster.served_by(member.epoch, name, Partition(0)).is_some()
                && directory.get(name).is_none_or(|loaded| loaded.lock().deadline.has_passed(now))
        };
        let names = page.iter().map(|overdue| &overdue.name).filter(is_due);
        for opened in join_all(names.map(|name| directory.open(name, Partition(0)))).await {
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
