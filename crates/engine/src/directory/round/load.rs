//! Loads the streams that a round's jobs name, and adds them to the directory.

use std::collections::BTreeSet;
use std::sync::Arc;

use pico_meta::{LoadedStream, MetaError};
use pico_record::{NodeEpoch, Partition, StreamName, Version};

use super::{Finding, Job, Round};
use crate::error::{Error, bad_rows};
use crate::member::Member;
use crate::state::{Loaded, PartitionState};

impl Round<'_> {
    pub(super) async fn load(&mut self, jobs: &[&Job]) -> Result<(), Error> {
        let mut names = BTreeSet::new();
        for job in jobs {
            let Some((name, partition)) = self.accepts(job) else { continue };
            let loaded = self.directory.get(name);
            match loaded.filter(|loaded| loaded.lock().partition(partition).is_some()) {
                Some(loaded) => drop(self.findings.insert(name.clone(), Finding::Stream(loaded))),
                None => drop(names.insert(name.clone())),
            }
        }
        let mut groups = vec![Vec::from_iter(names)];
        while let Some(names) = groups.pop() {
            match self.retry(|| self.read(&names)).await {
                Ok(streams) => streams.into_iter().for_each(|stream| self.install(stream)),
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
    async fn read(&self, names: &[StreamName]) -> Result<Vec<LoadedStream>, MetaError> {
        let Member { meta, epoch, .. } = self.member;
        let streams = meta.streams.load_by_name(names).await?;
        if meta.is_exclusive() || streams.is_empty() {
            return Ok(streams);
        }
        // A stream comes to this node through the command log, which this node is witness to, unless
        // another live node has just created it.
        let is_news = |stream: &LoadedStream| {
            let maker = NodeEpoch::of_minted(stream.row.id.0);
            maker != *epoch
                && self.member.cluster.state().has_yet_to_leave(maker)
                && stream.partitions.iter().any(|stored| stored.head.version == Version(0))
        };
        match streams.iter().any(is_news) {
            true => meta.commits.vouch_for_reads(*epoch).await?,
            false => meta.commits.confirm_reads(*epoch).await?,
        }
        Ok(streams)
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
            match PartitionState::new(stored, epoch) {
                Ok(partition) => *slot = Some(partition),
                Err(reason) => {
                    let error = bad_rows(&name, reason);
                    self.findings.insert(name, Finding::Broken(error));
                    return;
                }
            }
            self.added += 1;
        }
        let serves_any = state.partitions.iter().any(Option::is_some);
        drop(state);
        if serves_any {
            self.directory.streams.insert(name.clone(), loaded.clone());
        }
        self.findings.insert(name, Finding::Stream(loaded));
    }
}
