//! The operator's handle: moving streams between nodes, and seeing how things stand. Any node can be asked.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use pico_cluster::{Assignment, Command, NodeStatus, Route, State};
use pico_meta::{Census, PartitionId};
use pico_record::{
    NodeEpoch, NodeId, Offset, Partition, Settings, StreamId, StreamName, Timestamp,
};

use crate::backup::Backups;
use crate::check::{self, CheckEvent};
use crate::coordinator::Coordinator;
use crate::directory::Directory;
use crate::error::Error;
use crate::evidence::{claim_key, read_tip};
use crate::hottest;
use crate::log::Log;
use crate::member::Member;
use crate::request::Attributes;
use crate::stream::{Description, Tail};
use crate::upload::Uploader;
use tokio::sync::mpsc;

/// Pins are part of the state that every node holds and every snapshot stores.
const PINS_MAX: usize = 4096;
const SIZES_AT_ONCE: usize = 500;

/// One partition, as an operator sees it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PartitionView {
    pub stream: StreamId,
    pub settings: Settings,
    pub assignment: Assignment,
    pub tail: Tail,
    /// Whether this node is its owner. Otherwise `tail` may lag by a checkpoint.
    pub is_current: bool,
    pub is_loaded: bool,
    /// In the bucket.
    pub stored_bytes: u64,
}

/// What a node can tell of itself without asking anyone.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Vitals {
    pub loaded_streams: usize,
    pub memtable_bytes: usize,
    pub memtable_max_bytes: usize,
    /// Whether each of the WAL, the bucket and the database has been failing for a while.
    pub outages: [(&'static str, bool); 3],
    /// Each background job, and whether it has been failing for a while.
    pub jobs: Vec<(&'static str, bool)>,
    /// Whether appends and creates are refused, to keep the reserve of a local disk.
    pub is_disk_full: bool,
    /// The streams that took most records here in the last [`Self::RATE_WINDOW`], with their rates.
    pub hottest: Vec<(StreamName, f64)>,
}

/// What a restore from the bucket would find.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Coverage {
    /// The database could be made again as of this time, and brought up to date from the WALs. `None` until a
    /// cluster that began at format level 1 has its first image.
    pub as_of: Option<Timestamp>,
    /// When the newest image was begun, if there is one.
    pub image_at: Option<Timestamp>,
}

impl Vitals {
    pub const RATE_WINDOW: Duration = hottest::WINDOW;
}

/// From [`Engine::operator`](crate::Engine::operator).
pub struct Operator {
    pub(crate) coordinator: Coordinator,
    pub(crate) directory: Arc<Directory>,
    pub(crate) log: Arc<Log>,
    pub(crate) uploader: Arc<Uploader>,
    pub(crate) backups: Backups,
}

impl Operator {
    fn member(&self) -> &Member {
        &self.coordinator.member
    }

    pub fn vitals(&self) -> Vitals {
        let (memtable_bytes, memtable_max_bytes) = self.log.memtable.size_bytes();
        Vitals {
            loaded_streams: self.directory.len(),
            memtable_bytes,
            memtable_max_bytes,
            outages: self.outages().map(|(store, cause)| (store, cause.is_some())),
            jobs: self.member().tasks.failing(),
            is_disk_full: self.log.disk.is_full(),
            hottest: self.log.memtable.hottest(),
        }
    }

    /// The WAL, the bucket and the database, each with the cause if it has been failing for a while.
    fn outages(&self) -> [(&'static str, Option<String>); 3] {
        [
            ("wal", self.log.writer.outage()),
            ("bucket", self.uploader.bucket.outage().or_else(|| self.uploader.outage.cause())),
            ("sql", self.database_outage()),
        ]
    }

    /// Like [`Vitals::outages`], with causes. It first asks the bucket, which an idle node has not heard from.
    #[doc(hidden)]
    pub async fn probe_stores(&self) -> [(&'static str, Option<String>); 3] {
        self.uploader.bucket.probe(&claim_key(self.member().epoch)).await;
        self.outages()
    }

    /// Why the metadata database has been failing for a while, if it has.
    #[doc(hidden)]
    pub fn database_outage(&self) -> Option<String> {
        self.directory.outage().or_else(|| self.member().heartbeat.outage())
    }

    pub async fn census(&self) -> Result<Census, Error> {
        self.member().query(self.member().meta.census.census()).await
    }

    pub async fn coverage(&self) -> Result<Coverage, Error> {
        let (tip, _) = read_tip(&self.member().query(self.member().meta.journal.tip()).await?)?;
        let image = tip.images.first();
        Ok(Coverage {
            as_of: image.map(|_| tip.time),
            image_at: image.filter(|image| image.parts > 0).map(|image| image.began),
        })
    }

    #[doc(hidden)]
    pub fn backups(&self) -> &Backups {
        &self.backups
    }

    /// As of their last checkpoints. Among very many streams, it can miss one.
    pub async fn largest_streams(&self, count: usize) -> Result<Vec<(StreamName, u64)>, Error> {
        self.member().query(self.member().meta.census.largest_streams(count)).await
    }

    /// As of its last checkpoint.
    pub async fn stored_bytes(&self, stream: StreamId) -> Result<u64, Error> {
        self.member().query(self.member().meta.census.stored_bytes(stream, None)).await
    }

    /// A stream's attributes, without loading it.
    #[doc(hidden)]
    pub async fn attributes(&self, stream: StreamId) -> Result<Attributes, Error> {
        let row = self.member().query(self.member().meta.streams.attributes(stream)).await?;
        Attributes::of_stored(row.map(|row| row.body))
    }

    /// The offset below which cleaning has left each key of a compacted partition one record.
    #[doc(hidden)]
    pub async fn cleaned_to(
        &self,
        stream: StreamId,
        partition: Partition,
    ) -> Result<Offset, Error> {
        let found = self.member().meta.cleaning.clean_to(PartitionId { stream, partition });
        Ok(self.member().query(found).await?.unwrap_or_default())
    }

    /// What each of these partitions takes in the bucket, with what this node has yet to checkpoint of it.
    pub async fn sizes(&self, partitions: &[(&Description, Partition)]) -> Result<Vec<u64>, Error> {
        let id = |(stream, partition): &(&Description, Partition)| PartitionId {
            stream: stream.id,
            partition: *partition,
        };
        let mut stored = BTreeMap::new();
        for page in partitions.chunks(SIZES_AT_ONCE) {
            let ids = Vec::from_iter(page.iter().map(id));
            stored.extend(self.member().query(self.member().meta.census.sizes(&ids)).await?);
        }
        let recent_bytes = |(stream, partition): &(&Description, Partition)| {
            let loaded =
                self.directory.get(&stream.name).filter(|loaded| loaded.id == stream.id)?;
            let mut state = loaded.lock();
            Some(
                state
                    .partition(*partition)?
                    .batches
                    .iter()
                    .map(|stored| stored.batch.as_bytes().len() as u64)
                    .sum::<u64>(),
            )
        };
        let size = |partition| {
            stored.get(&id(partition)).unwrap_or(&0) + recent_bytes(partition).unwrap_or(0)
        };
        Ok(partitions.iter().map(size).collect())
    }

    /// Compares the catalog with the bucket, and changes nothing. `deep` reads every object too.
    /// It stops early if `events` is closed.
    pub async fn check(&self, deep: bool, events: mpsc::Sender<CheckEvent>) -> Result<(), Error> {
        check::run(self.member(), &self.uploader.bucket, deep, events).await
    }

    /// Begins to move a partition to a node, and pins it there.
    pub async fn transfer(
        &self,
        name: &StreamName,
        partition: Partition,
        to: NodeId,
    ) -> Result<(), Error> {
        self.inspect(name, partition).await?;
        self.coordinator.propose(|state| {
            let (to, held) = (serving(state, to)?, state.assignment(name, partition));
            let is_pinned = state.pins.get(name).is_some_and(|pins| pins.contains_key(&partition));
            let obstacle = if held.moving_to.or(held.owner) == Some(to) {
                return Ok(None);
            } else if state.status(to) == Some(NodeStatus::Draining) {
                "that node is draining".to_owned()
            } else if state.route(name, partition) == Route::Wait {
                "it is being moved or changed already".to_owned()
            } else if !is_pinned && state.all_pins().count() >= PINS_MAX {
                format!("{PINS_MAX} partitions are pinned, which is the limit; draining a node unpins those that it has")
            } else {
                return Ok(Some(Command::Transfer { name: name.clone(), partition, to }));
            };
            Err(Error::Conflict(format!("{name} cannot be transferred now: {obstacle}")))
        })
        .await
    }

    /// Sets a node's weight until it next starts, and ends its draining.
    pub async fn set_slots(&self, node: NodeId, slots: u32) -> Result<(), Error> {
        self.coordinator
            .propose(|state| {
                let epoch = serving(state, node)?;
                let node = &state.nodes[&epoch];
                Ok(((node.status, node.info.slots) != (NodeStatus::Ready, slots))
                    .then_some(Command::SetSlots { epoch, slots }))
            })
            .await
    }

    /// Begins to move all that a node has to the others.
    pub async fn drain(&self, node: NodeId) -> Result<(), Error> {
        self.coordinator
            .propose(|state| {
                let epoch = serving(state, node)?;
                match (state.status(epoch), state.has_successor(epoch)) {
                    (Some(NodeStatus::Draining), _) => Ok(None),
                    (_, true) => Ok(Some(Command::Drain { epoch })),
                    (_, false) => Err(Error::Conflict(format!(
                        "no other node is there to take the streams of node {node}"
                    ))),
                }
            })
            .await
    }

    /// Takes a node off the list of those that have failed, if it is there.
    pub async fn dismiss(&self, node: NodeId) -> Result<(), Error> {
        self.coordinator
            .propose(|state| match state.failure_of(node) {
                Some(failed) if state.nodes.contains_key(&failed.epoch) => Err(Error::Conflict(
                    format!("the streams of node {node} have yet to be taken over"),
                )),
                failed => Ok(failed.map(|_| Command::Dismiss { node })),
            })
            .await
    }

    /// What this node knows of a partition, without loading it.
    pub async fn inspect(
        &self,
        name: &StreamName,
        partition: Partition,
    ) -> Result<PartitionView, Error> {
        let member = self.member();
        let cluster = member.cluster.state();
        let loaded = self.directory.get(name).and_then(|loaded| {
            let tail = Tail::from(&loaded.lock().partition(partition)?.durable);
            Some((loaded.id, tail))
        });
        let look = async {
            let stored = member.meta.streams.load_by_name(std::slice::from_ref(name)).await?.pop();
            let stored = stored
                .filter(|stored| !stored.row.deleted)
                .ok_or_else(|| Error::NotFound(name.clone()))?;
            let count = stored.row.settings.partitions;
            let head = &stored
                .partitions
                .get(partition.0 as usize)
                .ok_or(Error::NoPartition { partition, count })?
                .head;
            let id = stored.row.id;
            let loaded = loaded.filter(|(stream, _)| *stream == id);
            Ok(PartitionView {
                stream: id,
                assignment: cluster.assignment(name, partition),
                tail: loaded.map_or(head.into(), |(_, tail)| tail),
                is_current: cluster.served_by(member.epoch, name, partition).is_some()
                    && member.heartbeat.check().is_ok(),
                is_loaded: loaded.is_some(),
                stored_bytes: member.meta.census.stored_bytes(id, Some(partition)).await?,
                settings: stored.row.settings,
            })
        };
        member.tasks.in_time("the metadata database", look).await?
    }
}

fn serving(state: &State, node: NodeId) -> Result<NodeEpoch, Error> {
    match state.epoch_of(node).ok_or(Error::NoNode(node))? {
        epoch if state.status(epoch) == Some(NodeStatus::Joining) => {
            Err(Error::Conflict(format!("node {node} is still starting")))
        }
        epoch => Ok(epoch),
    }
}
