//! Begins a watch, or resumes one: turns its request and its cursor's text into a cursor.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use pico_meta::{PartitionId, StreamRow};
use pico_metrics::METRICS;
use pico_record::codec::checksum;
use pico_record::{Offset, Partition, StreamId, StreamName, Timestamp};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::cursor::{Cursor, Place, Resumed};
use super::messages::Change;
use super::{LISTED_MAX, Step, Watch};
use crate::error::Error;
use crate::participants::Participants;
use crate::participants::call::Request;
use crate::stream::{Position, check_prefix};
use crate::watchers::Interest;

/// How long a new watch waits to hear another node's time.
const CLOCK_WAIT: Duration = Duration::from_secs(1);
/// And for its followers' first reports.
const OPENING_WAIT: Duration = Duration::from_secs(2);

/// What a watch follows. Start from `Watched::default()`.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Watched {
    /// Where each begins: at the start, an offset or the end. With an id, that holds only for the stream of that id,
    /// and another of its name is followed from its start. So is one that is created later.
    pub streams: BTreeMap<StreamName, (Position, Option<StreamId>)>,
    /// The other streams under this are followed from now, or from their start if they are created later.
    pub prefix: Option<String>,
}

impl Watched {
    pub const MAX_STREAMS: usize = 1000;

    fn check(&self) -> Result<(), Error> {
        match self.streams.len() {
            0 if self.prefix.is_none() => {
                Err(Error::Invalid("a watch needs streams or a prefix".to_owned()))
            }
            0..=Self::MAX_STREAMS => self.prefix.as_deref().map_or(Ok(()), check_prefix),
            _ => Err(Error::TooMany(format!(
                "a watch names at most {} streams; use a prefix",
                Self::MAX_STREAMS
            ))),
        }
    }

    fn digest(&self) -> u32 {
        let names = self.streams.keys().map(StreamName::as_str);
        checksum(
            Vec::from_iter(names.chain([self.prefix.as_deref().unwrap_or_default()]))
                .join("\n")
                .as_bytes(),
        )
    }
}

impl Participants {
    pub(crate) async fn watch(
        self: &Arc<Self>,
        watched: Watched,
        cursor: Option<&str>,
    ) -> Result<Watch, Error> {
        let (member, request) = (&self.member, watched.digest());
        watched.check()?;
        member.check_level_2("no streams can be watched").await?;
        let garbled = || {
            Error::Invalid(
                "the cursor is garbled, or came with other streams or another prefix".to_owned(),
            )
        };
        let decode = |text| {
            Resumed::decode(text, request)
                .filter(|it| it.offsets.len() <= LISTED_MAX)
                .ok_or_else(garbled)
        };
        let resumed = cursor.map(decode).transpose()?;
        let since = match &resumed {
            Some(resumed) => resumed.since,
            None => self.starting_time().await,
        };
        let names = Vec::from_iter(watched.streams.keys().cloned());
        let rows = member.query(member.meta.streams.rows_by_name(&names)).await?;
        let rows = BTreeMap::from_iter(
            rows.into_iter().filter(|row| !row.deleted).map(|row| (row.name.clone(), row)),
        );
        if rows.values().map(|row| row.settings.partitions as usize).sum::<usize>() > LISTED_MAX {
            return Err(Error::TooMany(format!(
                "a watch's named streams have at most {LISTED_MAX} partitions"
            )));
        }
        METRICS.watches.inc();
        let mut watch = Watch {
            node: self.clone(),
            request,
            named: names
                .iter()
                .map(|name| (name.clone(), rows.get(name).map(|row| row.id)))
                .collect(),
            interest: Arc::new(Interest {
                names: names.into_iter().collect(),
                prefix: watched.prefix.clone(),
            }),
            from_start: watched
                .streams
                .iter()
                .filter(|(_, from)| from.0 == Position::Start)
                .map(|(name, _)| name.clone())
                .collect(),
            cursor: Cursor { since, listed: BTreeMap::new() },
            cluster: member.cluster.state(),
            followers: BTreeMap::new(),
            polls: JoinSet::new(),
            steps: VecDeque::new(),
        };
        match resumed {
            Some(resumed) => watch.resume(resumed, &rows).await?,
            None => watch.begin(&watched, &rows).await?,
        }
        let tells_of_a_delete = matches!(watch.steps.front(), Some(Step::Gone(_)));
        if tells_of_a_delete {
            self.confirm_with_all().await?;
        }
        if tells_of_a_delete || rows.len() < watched.streams.len() {
            self.streams.directory.confirm_absence().await?;
        }
        Ok(watch)
    }

    /// A time that no node will stamp an append before, and that, if the clocks agree, none has stamped one with.
    async fn starting_time(self: &Arc<Self>) -> Timestamp {
        let (cluster, own) = (self.member.cluster.state(), self.member.now());
        let asked =
            cluster.nodes.keys().map(|&node| timeout(CLOCK_WAIT, self.ask(node, Request::Now)));
        let times = join_all(Vec::from_iter(asked))
            .await
            .into_iter()
            .filter_map(|answer| answer.ok()?.ok()?.now);
        let earliest = times.fold(own, Timestamp::min);
        sleep(Duration::from_millis(1)).await;
        Timestamp(earliest.0 + 1)
    }
}

impl Watch {
    async fn begin(
        &mut self,
        watched: &Watched,
        rows: &BTreeMap<StreamName, StreamRow>,
    ) -> Result<(), Error> {
        for (name, &(position, kept_id)) in &watched.streams {
            let row = rows.get(name);
            let is_other = row.is_none_or(|row| kept_id.is_some_and(|id| id != row.id));
            if is_other
                && (kept_id.is_some()
                    || matches!(position, Position::At(offset) if offset > Offset(0)))
            {
                self.steps.push_back(Step::Gone(name.clone()));
            }
            let Some(row) = row else { continue };
            let offset = match position {
                _ if is_other => Offset(0),
                // If it were not listed, a resumed watch would take it for a successor.
                Position::End if row.created >= self.cursor.since => Offset(0),
                Position::End => continue,
                Position::Start => Offset(0),
                Position::At(offset) if row.settings.partitions == 1 || offset == Offset(0) => {
                    offset
                }
                _ => {
                    return Err(Error::Invalid(format!(
                        "{name} can be watched from its start or its end, and from an offset only if it has one partition"
                    )));
                }
            };
            for partition in (0..row.settings.partitions).map(Partition) {
                self.cursor.listed.insert(
                    PartitionId { stream: row.id, partition },
                    Place::at(name.clone(), offset),
                );
            }
        }
        // These followers do not search the catalog, so nothing counts as new until they are all listening.
        self.open_all(true);
        let Ok(mut outcomes) =
            timeout(OPENING_WAIT, std::mem::take(&mut self.polls).join_all()).await
        else {
            self.open_all(false);
            return Ok(());
        };
        outcomes.sort_by_key(|(node, _)| *node);
        outcomes.into_iter().try_for_each(|(node, outcome)| self.receive(node, outcome))?;
        // The first cursor has to list the partitions in which a transaction is open.
        let mut told = BTreeSet::new();
        for step in std::mem::take(&mut self.steps) {
            match &step {
                Step::Change(Change::Moved(_, page)) if page.says_anything() => {
                    told.extend([page.id()])
                }
                Step::Change(Change::Moved(_, page)) if !told.contains(&page.id()) => {
                    self.take(step)?;
                    continue;
                }
                _ => {}
            }
            self.steps.push_back(step);
        }
        Ok(())
    }

    async fn resume(
        &mut self,
        resumed: Resumed,
        rows: &BTreeMap<StreamName, StreamRow>,
    ) -> Result<(), Error> {
        let member = &self.node.member;
        let ids = BTreeSet::from_iter(resumed.offsets.iter().map(|(id, _)| id.stream));
        let listed = member
            .query(member.meta.streams.rows_by_id(&Vec::from_iter(ids.iter().copied())))
            .await?;
        let listed =
            listed.into_iter().filter(|row| !row.deleted && self.interest.covers(&row.name));
        let names = BTreeMap::from_iter(listed.map(|row| (row.id, row.name)));
        // A place that is dropped for a stream that then comes back would have its records told again.
        if names.len() < ids.len() {
            self.node.confirm_with_all().await?;
            self.node.streams.directory.confirm_absence().await?;
        }
        for (id, offset) in resumed.offsets {
            self.cursor
                .listed
                .extend(names.get(&id.stream).map(|name| (id, Place::at(name.clone(), offset))));
        }
        for (index, (name, known)) in self.named.iter_mut().enumerate() {
            let is_new = |row: &StreamRow| row.created >= resumed.since && !ids.contains(&row.id);
            let is_gone = rows.get(name).is_none_or(is_new);
            *known = known.filter(|id| {
                !is_gone && (ids.contains(id) || !resumed.missing.contains_key(&index))
            });
            if resumed.missing.get(&index).copied().unwrap_or(is_gone) {
                self.steps.push_back(Step::Gone(name.clone()));
            }
        }
        self.open_all(false);
        Ok(())
    }
}
