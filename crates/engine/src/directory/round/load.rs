//! Loads the streams that a round's jobs name, and adds them to the directory.

use std::collections::BTreeSet;
use std::sync::Arc;

use pico_cluster::NodeStatus;
use pico_meta::{LoadedStream, Loads, MetaError, PartitionId};
use pico_record::{NodeEpoch, Partition, StreamName, Version};
use tokio::time::timeout;

use super::{Finding, Job, Round};
use crate::error::{Error, bad_rows};
use crate::member::Member;
use crate::state::{Loaded, PRODUCERS_PER_PARTITION, PartitionState};

/// Streams with many producers are put off once a round has loaded one part in this many of what the node may hold.
const ROUNDS_TO_FILL: usize = 16;

impl Round<'_> {
    pub(super) async fn load(&mut self, jobs: &[&Job]) -> Result<(), Error> {
        let (mut names, mut seen) = (Vec::new(), BTreeSet::new());
        for job in jobs {
            let Some((name, partition)) = self.accepts(job) else { continue };
            let loaded = self.directory.get(name);
            match loaded.filter(|loaded| loaded.lock().partition(partition).is_some()) {
                Some(loaded) => drop(self.findings.insert(name.clone(), Finding::Stream(loaded))),
                None => names.extend(seen.insert(name).then(|| name.clone())),
            }
        }
        let mut groups = vec![names];
        while let Some(names) = groups.pop() {
            match self.retry(|| self.read(&names)).await {
                Ok(Loads { streams, deferred }) => match self.await_journal(&names, &streams).await
                {
                    Ok(()) => {
                        streams.into_iter().for_each(|stream| self.install(stream));
                        self.findings
                            .extend(deferred.into_iter().map(|name| (name, Finding::Deferred)));
                    }
                    Err(error) if error.is_fatal() => return Err(error),
                    Err(error) => self.findings.extend(
                        names.into_iter().map(|name| (name, Finding::Broken(error.clone()))),
                    ),
                },
                Err(error @ (MetaError::Fenced | MetaError::Behind(_))) => return Err(error.into()),
                // One stream's bad row must not take the others down with it.
                Err(_) if names.len() > 1 => {
                    groups.extend(names.into_iter().map(|name| vec![name]))
                }
                Err(error) => self.findings.extend(
                    names.into_iter().map(|name| (name, Finding::Broken(error.clone().into()))),
                ),
            }
        }
        Ok(())
    }

    /// Reads streams from a catalog that is known not to have gone back.
    async fn read(&self, names: &[StreamName]) -> Result<Loads, MetaError> {
        let Member { meta, epoch, config, .. } = self.member;
        let producers_max = config.loaded_max_partitions.saturating_mul(PRODUCERS_PER_PARTITION);
        let loads = meta
            .streams
            .load_to_serve(names, producers_max.div_ceil(ROUNDS_TO_FILL).max(1))
            .await?;
        if meta.is_exclusive() || names.is_empty() {
            return Ok(loads);
        }
        match loads.streams.iter().any(|stream| self.is_news(stream)) {
            true => meta.commits.vouch_for_reads(*epoch).await?,
            false => meta.commits.confirm_reads(*epoch).await?,
        }
        Ok(loads)
    }

    /// A stream comes to this node through the command log, which this node is witness to, unless another live
    /// node has just created it.
    fn is_news(&self, stream: &LoadedStream) -> bool {
        let maker = NodeEpoch::of_minted(stream.row.id.0);
        maker != self.member.epoch
            && self.member.cluster.state().has_yet_to_leave(maker)
            && stream.partitions.iter().any(|stored| stored.head.version == Version(0))
    }

    /// Nothing is served that another node has made and the bucket lacks. That node flushes the journal itself, but
    /// may not have yet. A stream that it had frozen is thawed as it is fenced.
    async fn await_journal(
        &self,
        names: &[StreamName],
        streams: &[LoadedStream],
    ) -> Result<(), Error> {
        let has_fenced = self.cluster.with_status(NodeStatus::Fenced).next().is_some();
        if names.is_empty() || !(has_fenced || streams.iter().any(|stream| self.is_news(stream))) {
            return Ok(());
        }
        let late = |_| Error::Unavailable("timed out waiting for the bucket".to_owned());
        timeout(self.member.config.node_timeout(), self.directory.journal.flush_urgent())
            .await
            .map_err(late)?
    }

    /// Adds to the directory the partitions of a stream that this node owns and has not loaded.
    pub(super) fn install(&mut self, stream: LoadedStream) {
        let (name, deadline) = (stream.row.name.clone(), stream.row.deadline);
        if stream.row.deleted {
            self.findings.insert(name, Finding::Gone);
            return;
        }
        let known = self.directory.get(&name);
        let loaded = known.unwrap_or_else(|| Arc::new(Loaded::new(stream.row)));
        let mut state = loaded.lock();
        state.deadline.merge(deadline);
        for ((slot, stored), index) in state.partitions.iter_mut().zip(stream.partitions).zip(0..) {
            let epoch = self.cluster.served_by(self.member.epoch, &name, Partition(index));
            let Some(epoch) = epoch.filter(|_| slot.is_none()) else { continue };
            // It may have been compacted and cleaned since it was last here.
            self.directory
                .extents
                .forget(PartitionId { stream: loaded.id, partition: Partition(index) });
            match PartitionState::new(stored, epoch) {
                Ok(partition) => self.added += slot.insert(partition).weight(),
                Err(reason) => {
                    let error = bad_rows(&name, reason);
                    self.findings.insert(name, Finding::Broken(error));
                    return;
                }
            }
        }
        let serves_any = state.partitions.iter().any(Option::is_some);
        drop(state);
        if serves_any {
            self.directory.streams.insert(loaded.clone());
        }
        self.findings.insert(name, Finding::Stream(loaded));
    }
}
