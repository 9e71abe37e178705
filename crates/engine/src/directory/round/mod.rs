//! Serves many jobs with one statement or transaction of each kind: create, then load, then delete.

mod create;
mod delete;
mod load;

use std::collections::BTreeMap;
use std::sync::Arc;

use pico_cluster::State;
use pico_meta::MetaError;
use pico_record::{Partition, StreamId, StreamName};
use pico_runtime::{Outage, retry};
use pico_wal::Ticket;

use super::Directory;
use super::job::{Answer, Job};
use crate::error::Error;
use crate::member::Member;
use crate::state::Loaded;

/// What a round has learned of a name.
enum Finding {
    Stream(Arc<Loaded>),
    /// It was deleted in this round.
    Deleted(StreamId),
    Gone,
    /// It has many producers, and the round has loaded enough of those.
    Deferred,
    Broken(Error),
}

pub(super) struct Round<'a> {
    member: &'a Member,
    directory: &'a Directory,
    outage: &'a Outage,
    /// Read before any statement, so that what is loaded is no older than the ownership.
    cluster: Arc<State>,
    findings: BTreeMap<StreamName, Finding>,
    /// How many partitions it has loaded.
    pub(super) added: usize,
}

impl<'a> Round<'a> {
    pub(super) fn new(directory: &'a Directory, outage: &'a Outage) -> Self {
        let member = &*directory.member;
        Self {
            member,
            directory,
            outage,
            cluster: member.cluster.state(),
            findings: BTreeMap::new(),
            added: 0,
        }
    }

    pub(super) async fn run(&mut self, jobs: &[&Job]) -> Result<(), Error> {
        self.create(jobs).await?;
        self.load(jobs).await?;
        self.delete(jobs).await?;
        let closed = jobs
            .iter()
            .filter_map(|job| if let Job::MarkClosed(id) = job { Some(*id) } else { None });
        let closed: Vec<_> = closed.collect();
        if !closed.is_empty() {
            self.retry(|| self.member.meta.heads.mark_closed(self.member.epoch, &closed)).await?;
        }
        Ok(())
    }

    /// The job's partition, if this node is the one to do it.
    fn accepts<'j>(&self, job: &'j Job) -> Option<(&'j StreamName, Partition)> {
        // Its owner caches no absence, and so finds a stream that was created elsewhere.
        let is_for_any_node =
            matches!(job, Job::Create(new, _) if new.row.fork.is_some() || new.row.listed_first);
        job.target().filter(|(name, partition)| {
            is_for_any_node || self.cluster.served_by(self.member.epoch, name, *partition).is_some()
        })
    }

    /// Waits for the WAL entry of a change. If the WAL has ended, as on a node that is stopping, the journal does instead.
    async fn await_repeat(&self, ticket: Option<Ticket>) -> Result<(), Error> {
        match ticket {
            Some(ticket) if ticket.durable().await.is_err() => self.directory.journal.flush().await,
            _ => Ok(()),
        }
    }

    /// Retries a statement until it succeeds or fails for good, and lets callers know while it is failing.
    async fn retry<T, F>(&self, attempt: impl Fn() -> F) -> Result<T, MetaError>
    where
        F: Future<Output = Result<T, MetaError>>,
    {
        let outage = self.outage;
        let outcome = retry("using the catalog", || async {
            attempt().await.inspect_err(|error| outage.note(error))
        })
        .await;
        outage.clear();
        outcome
    }

    pub(super) fn answer(&self, job: &Job) -> Result<Answer, Error> {
        let Some((name, partition)) = job.target() else { return Ok(Answer::Done) };
        if self.accepts(job).is_none() {
            return Ok(Answer::Again);
        }
        match (job, self.findings.get(name)) {
            (_, Some(Finding::Broken(error))) => Err(error.clone()),
            (_, Some(Finding::Gone)) => Err(Error::Gone(name.clone())),
            (Job::Open { .. }, Some(Finding::Stream(loaded)))
                if partition.0 >= loaded.settings.partitions =>
            {
                Err(Error::NoPartition { partition, count: loaded.settings.partitions })
            }
            (Job::Create(new, _), Some(Finding::Stream(loaded))) if loaded.id == new.row.id => {
                Ok(Answer::Created(loaded.clone()))
            }
            // It was born expired, or deleted by someone who guessed that it was there.
            (Job::Create(new, _), Some(Finding::Deleted(id))) if *id == new.row.id => {
                Ok(Answer::Created(Arc::new(Loaded::new(new.row.clone()))))
            }
            (Job::Delete { id, .. }, Some(Finding::Deleted(deleted))) if id == deleted => {
                Ok(Answer::Done)
            }
            (Job::Delete { id, .. }, Some(Finding::Stream(loaded))) if loaded.id != *id => {
                Err(Error::NotFound(name.clone()))
            }
            (_, Some(Finding::Stream(loaded))) => Ok(Answer::Found(loaded.clone())),
            (Job::Create(..), _) | (_, Some(Finding::Deleted(_) | Finding::Deferred)) => {
                Ok(Answer::Again)
            }
            (_, None) => Err(Error::NotFound(name.clone())),
        }
    }
}
