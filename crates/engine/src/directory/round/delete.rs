//! Deletes a round's streams in one transaction.

use std::collections::BTreeSet;

use pico_meta::{MetaError, PartitionId};
use pico_record::Partition;
use tokio::time::timeout;

use super::{Finding, Job, Round};
use crate::error::Error;
use crate::state::{CatalogEntry, Loaded, Status};

impl Round<'_> {
    /// Deletes the streams that were asked for, and those that turn out to have expired.
    pub(super) async fn delete(&mut self, jobs: &[&Job]) -> Result<(), Error> {
        let asked = jobs
            .iter()
            .filter_map(|job| if let Job::Delete { id, .. } = job { Some(*id) } else { None });
        let (asked, now): (BTreeSet<_>, _) = (asked.collect(), self.member.now());
        let mut doomed = Vec::new();
        for finding in self.findings.values() {
            let Finding::Stream(loaded) = finding else { continue };
            // Deciding and retiring under one lock leaves no moment for an append to slip in.
            let mut state = loaded.lock();
            let is_mine = matches!(&*state.partitions, [Some(only)] if !only.leaving);
            if is_mine && (asked.contains(&loaded.id) || state.deadline.has_passed(now)) {
                state.retire();
                doomed.push(loaded.clone());
            }
        }
        doomed.sort_by_key(|loaded| loaded.id);
        let (mut groups, mut ticket) = (vec![doomed], None);
        while let Some(doomed) = groups.pop().filter(|doomed| !doomed.is_empty()) {
            let ids: Vec<_> = doomed.iter().map(|loaded| loaded.id).collect();
            match self
                .retry(|| {
                    self.member.meta.streams.delete(self.member.epoch, &ids, self.cluster.format)
                })
                .await
            {
                Ok(()) => {
                    ticket = self.directory.log.repeat_change(CatalogEntry::encode_delete(&ids));
                    doomed.iter().for_each(|loaded| self.remove(loaded));
                }
                Err(MetaError::Refused(_) | MetaError::NeedsUpgrade(_)) if doomed.len() > 1 => {
                    groups.extend(doomed.into_iter().map(|loaded| vec![loaded]))
                }
                Err(error @ (MetaError::Refused(_) | MetaError::NeedsUpgrade(_))) => {
                    doomed[0].lock().status = Status::Serving;
                    self.member.tasks.check_serving().inspect_err(|_| doomed[0].lock().retire())?;
                    self.findings.insert(doomed[0].name.clone(), Finding::Broken(error.into()));
                }
                Err(error) => return Err(error.into()),
            }
        }
        let repeated = self.await_repeat(ticket);
        let repeated = match asked.is_empty() {
            // Loads must go on while the WAL is away. An expired stream that came back would soon expire again.
            true => timeout(self.member.config.node_timeout(), repeated).await.unwrap_or(Ok(())),
            false => repeated.await,
        };
        let deleted = || {
            self.findings.iter().filter_map(|(name, finding)| match finding {
                Finding::Deleted(id) => Some((name, *id)),
                _ => None,
            })
        };
        {
            let watchers = self.directory.log.watchers.lock();
            deleted().for_each(|(name, id)| watchers.deleted(name, id));
        }
        self.member.unpin(&Vec::from_iter(deleted().map(|(name, _)| name))).await;
        repeated
    }

    /// Takes a stream that the catalog no longer has out of the directory.
    fn remove(&mut self, loaded: &Loaded) {
        loaded.lock().status = Status::Deleted;
        self.directory.streams.remove(&loaded.name);
        self.directory.extents.forget(PartitionId { stream: loaded.id, partition: Partition(0) });
        self.findings.insert(loaded.name.clone(), Finding::Deleted(loaded.id));
    }
}
