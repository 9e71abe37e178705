//! What can be done to a stream: a file for each operation.

mod append;
mod attributes;
mod change;
mod charging;
mod cold;
mod create;
mod describe;
mod fork;
mod last;
mod list;
mod overtaking;
mod page;
mod read;
mod seek;
mod since;
mod submit;
mod together;
mod transactional;
mod unsaved;

use std::fmt;
use std::sync::Arc;

use pico_object::BlockCache;
use pico_record::{Offset, Partition, Settings, StreamId, StreamName, Timestamp};
use pico_runtime::Account;
use serde::{Deserialize, Serialize};

pub use self::append::Room;
pub use self::create::{Create, Created};
pub use self::fork::{Ancestor, Fork};
pub(crate) use self::list::check_prefix;
pub use self::list::{Listed, Listing};
pub use self::page::{Page, View};
pub use self::read::Position;
pub use self::submit::Submitted;
pub(crate) use self::together::{Failure, Prepared, Share};
pub use self::transactional::Entrance;
pub(crate) use self::unsaved::Unsaved;
use crate::checkpoint::Checkpointer;
use crate::config::Config;
use crate::directory::Directory;
use crate::error::Error;
use crate::log::Log;
use crate::member::Member;
use crate::state::{Loaded, Serving};
use crate::upload::Uploader;

/// Opens and creates streams, and holds what their handles use.
pub(crate) struct Streams {
    pub(crate) member: Arc<Member>,
    pub(crate) directory: Arc<Directory>,
    pub(crate) log: Arc<Log>,
    /// A fork needs its source's records in the catalog.
    checkpointer: Arc<Checkpointer>,
    /// A create with large first records uploads them itself.
    uploader: Arc<Uploader>,
    blocks: Arc<BlockCache>,
}

impl Streams {
    pub(crate) fn new(
        member: Arc<Member>,
        directory: Arc<Directory>,
        log: Arc<Log>,
        checkpointer: Arc<Checkpointer>,
        uploader: Arc<Uploader>,
    ) -> Self {
        let Config { block_cache_bytes, memory, .. } = member.config;
        let blocks = BlockCache::new(uploader.bucket.clone(), block_cache_bytes, memory);
        Self { member, directory, log, checkpointer, uploader, blocks }
    }

    /// Finds a stream, at the owner of `partition`.
    pub(crate) async fn open(
        self: &Arc<Self>,
        name: &StreamName,
        partition: Partition,
    ) -> Result<Stream, Error> {
        let loaded = self.directory.open(name, partition).await?;
        Ok(self.handle(loaded))
    }

    fn handle(self: &Arc<Self>, loaded: Arc<Loaded>) -> Stream {
        Stream {
            streams: self.clone(),
            loaded,
            view: View::Committed,
            account: None,
            waits_for_room: true,
        }
    }

    /// Fails if these settings have configs that contradict each other, or that some node would pass over.
    async fn check_configs(&self, settings: &Settings) -> Result<(), Error> {
        if settings.configs.is_empty() {
            return Ok(());
        }
        settings.configs.validate()?;
        self.member.check_level_2("no stream can have configs").await
    }

    /// A stream's id and settings, at any node. One that has expired may still be found.
    pub(crate) async fn look_up(&self, name: &StreamName) -> Result<(StreamId, Settings), Error> {
        let load = self.member.meta.streams.rows_by_name(std::slice::from_ref(name));
        match self.member.query(load).await?.pop() {
            None => Err(Error::NotFound(name.clone())),
            Some(row) if row.deleted => Err(Error::Gone(name.clone())),
            Some(row) => Ok((row.id, row.settings)),
        }
    }
}

/// A stream that existed a moment ago. One whose idle TTL has just run out may still be described.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Description {
    pub id: StreamId,
    pub name: StreamName,
    pub settings: Settings,
}

impl From<&Loaded> for Description {
    fn from(loaded: &Loaded) -> Self {
        Self { id: loaded.id, name: loaded.name.clone(), settings: loaded.settings.clone() }
    }
}

impl From<Listed> for Description {
    fn from(Listed { id, name, settings, .. }: Listed) -> Self {
        Self { id, name, settings }
    }
}

/// One stream, for as long as it exists. If its name is deleted and created again, the handle does
/// not follow: it reports [`Error::NotFound`].
#[derive(Clone)]
pub struct Stream {
    streams: Arc<Streams>,
    loaded: Arc<Loaded>,
    view: View,
    /// What its pages are charged to.
    account: Option<Account>,
    waits_for_room: bool,
}

/// The durable bounds of a partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Tail {
    /// The oldest offset kept.
    pub start: Offset,
    /// The offset that the next record gets.
    pub next: Offset,
    /// Where the oldest open Kafka transaction begins, or else `next`. Reads end here.
    pub stable: Offset,
    pub closed: bool,
    /// The last record that was marked as a snapshot, unless it was trimmed.
    pub snapshot: Option<Offset>,
}

impl From<&pico_meta::Head> for Tail {
    fn from(head: &pico_meta::Head) -> Self {
        Self {
            start: head.start,
            next: head.next,
            stable: head.stable(),
            closed: head.closed.is_closed(),
            snapshot: head.snapshot.filter(|&offset| offset >= head.start),
        }
    }
}

impl Stream {
    pub fn id(&self) -> StreamId {
        self.loaded.id
    }

    pub fn name(&self) -> &StreamName {
        &self.loaded.name
    }

    pub fn created(&self) -> Timestamp {
        self.loaded.created
    }

    /// As they were when the handle was made.
    pub fn settings(&self) -> &Settings {
        &self.loaded.settings
    }

    /// The same stream, for a reader who is to see more than committed records.
    #[doc(hidden)]
    pub fn viewing(self, view: View) -> Self {
        Self { view, ..self }
    }

    /// A partition's bounds. Asking does not renew an idle TTL.
    pub async fn tail(&self, partition: Partition) -> Result<Tail, Error> {
        let tail = self
            .with_partition(partition, |serving| Tail::from(&serving.partition.durable))
            .await?;
        self.streams.member.heartbeat.check().map(|()| tail)
    }

    /// Runs `work` under the stream's lock, loading the partition again if it was let go, and waiting while it is held.
    pub(crate) async fn with_partition<T>(
        &self,
        partition: Partition,
        work: impl FnOnce(Serving<'_>) -> T,
    ) -> Result<T, Error> {
        let mut reloaded = None;
        loop {
            let loaded = reloaded.as_ref().unwrap_or(&self.loaded);
            let hold = {
                match loaded.lock().serving(loaded, partition, self.streams.member.now()) {
                    Some(serving) if serving.partition.hold.is_none() => return Ok(work(serving)),
                    serving => serving.and_then(|serving| serving.partition.hold.clone()),
                }
            };
            if let Some(hold) = hold {
                Box::pin(self.streams.member.tasks.in_time("an atomic append", hold.wait()))
                    .await?;
                continue;
            }
            let found = Box::pin(self.streams.directory.open(self.name(), partition)).await?;
            if found.id != self.id() {
                return Err(Error::NotFound(self.name().clone()));
            }
            reloaded = Some(found);
        }
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Stream({}, id {})", self.name(), self.id())
    }
}
