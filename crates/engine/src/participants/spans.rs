//! Where many partitions begin and end, wherever they are served. No stream is loaded to tell.
//!
//! The owners are asked for what they have in memory, and only then is the catalog read. So whatever a checkpoint moves
//! in between is seen in one of the two.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use pico_meta::PartitionId;
use pico_record::{Offset, StreamName};
use tokio::time::timeout;

use super::Participants;
use super::call::Request;
use super::lead::owner_of;
use crate::error::Error;

/// For an owner, which answers from memory.
const PATIENCE: Duration = Duration::from_secs(2);

/// The offsets that a partition has.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Span {
    pub offsets: Range<Offset>,
    /// False if its owner did not answer, so that this is as of the last checkpoint.
    pub is_current: bool,
}

impl Participants {
    /// The spans of those of these partitions that exist, for one call to each owner and one query.
    pub async fn spans(
        self: &Arc<Self>,
        partitions: &BTreeMap<PartitionId, StreamName>,
    ) -> Result<BTreeMap<PartitionId, Span>, Error> {
        let (member, cluster) = (&self.member, self.member.cluster.state());
        let mut by_owner = BTreeMap::<_, Vec<_>>::new();
        for (&id, name) in partitions {
            if let Some(owner) = owner_of(&cluster, name, id.partition) {
                by_owner.entry(owner).or_default().push((id, name.clone()));
            }
        }
        let ask = |(node, own)| timeout(PATIENCE, self.ask(node, Request::Spans(own)));
        let answers = join_all(Vec::from_iter(by_owner.into_iter().map(ask))).await;
        let in_memory =
            BTreeMap::from_iter(answers.into_iter().flatten().flatten().flat_map(|it| it.spans));

        let ids = Vec::from_iter(partitions.keys().copied());
        let saved = member.query(member.meta.streams.spans(&ids)).await?;
        let span = |(id, saved): (PartitionId, Range<Offset>)| {
            let later = in_memory.get(&id).unwrap_or(&saved);
            let offsets = saved.start.max(later.start)..saved.end.max(later.end);
            (id, Span { offsets, is_current: in_memory.contains_key(&id) })
        };
        Ok(saved.into_iter().map(span).collect())
    }

    /// Leaves out those that this node does not serve. One that is not loaded is empty here, since the catalog has it all.
    pub(super) fn spans_here(
        &self,
        partitions: Vec<(PartitionId, StreamName)>,
    ) -> Vec<(PartitionId, Range<Offset>)> {
        let (member, cluster) = (&self.member, self.member.cluster.state());
        let span = |(id, name): (PartitionId, StreamName)| {
            member.heartbeat.check().ok()?;
            cluster.served_by(member.epoch, &name, id.partition)?;
            let loaded = self.streams.directory.get(&name).filter(|it| it.id == id.stream);
            let offsets = loaded.and_then(|loaded| {
                let mut state = loaded.lock();
                let head = &state.partition(id.partition)?.durable;
                Some(head.start..head.next)
            });
            Some((id, offsets.unwrap_or_default()))
        };
        partitions.into_iter().filter_map(span).collect()
    }
}
