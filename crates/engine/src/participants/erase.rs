//! Deletes all the streams under a prefix, a step at a time, and finds the forks in which their records live on.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use pico_meta::Activity;
use pico_record::{Partition, StreamId, StreamName};
use tokio::time::{Instant, sleep};

use super::Participants;
use super::call::{Answer, Request};
use super::lead::owner_of;
use crate::error::Error;
use crate::stream::{Failure, check_prefix};

const STEP_STREAMS: usize = 1000;
/// Each of these is frozen first, which takes commands in the log.
const STEP_PARTITIONED: usize = 8;
/// No step is begun after this long.
const PATIENCE: Duration = Duration::from_secs(5);
const PAUSE: Duration = Duration::from_millis(100);
const FORKS_MAX: usize = 1000;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Erased {
    /// How many streams this call deleted.
    pub deleted: u64,
    /// Whether its time ran out, so that it has to be made again.
    pub has_more: bool,
    /// Once there is no more, up to 1,000 streams that descend from deleted ones under the prefix.
    pub forks: Vec<StreamName>,
}

impl Participants {
    pub(crate) async fn delete_all(self: &Arc<Self>, prefix: &str) -> Result<Erased, Error> {
        let member = &self.member;
        check_prefix(prefix)?;
        if prefix.trim_start_matches('/').is_empty() {
            return Err(Error::Invalid(
                "this would delete every stream; give a prefix such as /users/7/".to_owned(),
            ));
        }
        member.check_level_2("no prefix can be deleted").await?;
        let (stop_at, mut erased, mut after) =
            (Instant::now() + PATIENCE, Erased::default(), String::new());
        loop {
            let mut step =
                member.query(member.meta.streams.activity(prefix, &after, STEP_STREAMS)).await?;
            let partitioned = step.iter().enumerate().filter(|(_, stream)| stream.partitions > 1);
            step.truncate(
                partitioned.map(|(index, _)| index).nth(STEP_PARTITIONED).unwrap_or(STEP_STREAMS),
            );
            let Some(last) = step.last().map(|last| last.name.to_string()) else {
                let forks = self.forks_under(prefix).await?;
                let is_done = self.confirm_with_all().await.is_ok();
                return Ok(Erased {
                    has_more: !is_done,
                    forks: if is_done { forks } else { Vec::new() },
                    ..erased
                });
            };
            if Instant::now() >= stop_at {
                return Ok(Erased { has_more: true, ..erased });
            }
            let mut is_whole = true;
            for outcome in self.delete_at_owners(step).await {
                match outcome {
                    Ok(answer) => erased.deleted += answer.deleted,
                    // An owner has changed, or is away for now.
                    Err(Failure::Changed(_)) => is_whole = false,
                    Err(failure) => {
                        return Err(Error::Unsettled(format!(
                            "{}; ask again to delete the rest",
                            failure.into_cause()
                        )));
                    }
                }
            }
            if is_whole { after = last } else { sleep(PAUSE).await }
        }
    }

    async fn delete_at_owners(
        self: &Arc<Self>,
        streams: Vec<Activity>,
    ) -> Vec<Result<Answer, Failure>> {
        let (cluster, mut by_owner) = (self.member.cluster.state(), BTreeMap::<_, Vec<_>>::new());
        for Activity { name, id, .. } in streams {
            let owner = owner_of(&cluster, &name, Partition(0)).unwrap_or(self.member.epoch);
            by_owner.entry(owner).or_default().push((name, id));
        }
        let asked =
            by_owner.into_iter().map(|(node, streams)| self.ask(node, Request::Delete(streams)));
        join_all(Vec::from_iter(asked)).await
    }

    /// Returns how many of them were still there.
    pub(super) async fn delete_here(
        &self,
        streams: &[(StreamName, StreamId)],
    ) -> Result<u64, Error> {
        let deletes = streams.iter().map(|(name, id)| self.streams.delete_as_owner(name, *id));
        let mut deleted = 0;
        for outcome in join_all(Vec::from_iter(deletes)).await {
            match outcome {
                Err(Error::NotFound(_) | Error::Gone(_)) => {}
                outcome => deleted += outcome.map(|()| 1)?,
            }
        }
        Ok(deleted)
    }

    /// A deleted stream keeps its row for as long as it has forks, so those rows lead to all that descend from it.
    async fn forks_under(&self, prefix: &str) -> Result<Vec<StreamName>, Error> {
        let (member, store) = (&self.member, &self.member.meta.streams);
        let (mut forks, mut seen, mut after) =
            (BTreeSet::new(), BTreeSet::new(), Some(String::new()));
        while let Some(last) = after.filter(|_| forks.len() < FORKS_MAX) {
            let page = member.query(store.names_in_use(prefix, &last, STEP_STREAMS)).await?;
            after = page.get(STEP_STREAMS - 1).map(|last| last.name.to_string());
            let mut sources = Vec::from_iter(page.iter().filter(|it| it.deleted).map(|it| it.id));
            while let Some(source) = sources.pop().filter(|_| forks.len() < FORKS_MAX) {
                if seen.insert(source) {
                    for fork in member.query(store.forks_of(source, FORKS_MAX)).await? {
                        sources.push(fork.id);
                        forks.extend((!fork.deleted).then_some(fork.name));
                    }
                }
            }
        }
        Ok(forks.into_iter().take(FORKS_MAX).collect())
    }
}
