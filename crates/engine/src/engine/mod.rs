//! Starting and stopping a node, and finding its streams.

mod assemble;
mod deprecated;
mod describe;
mod prefixes;

use std::fmt;
use std::sync::Arc;

use pico_cluster::{Command, NodeStatus, Question, State};
use pico_object::Bucket;
use pico_record::{NodeEpoch, Partition, Settings, SettingsChange, StreamName, Timestamp};

use self::assemble::Running;
use crate::config::Config;
use crate::coordinator::Coordinator;
use crate::error::Error;
use crate::member::Member;
use crate::membership::{self, Rival};
use crate::operator::Operator;
use crate::participants::Participants;
use crate::peers;
use crate::request::{Limits, Part, PartAppended, PartError, ProducerTag};
use crate::restore::{self, Restored};
use crate::stores::Stores;
use crate::stream::{Ancestor, Create, Created, Description, Listing, Stream};

/// A running node. Cloning is cheap. Dropping the last clone stops it as a crash would, which loses
/// nothing, but [`stop`](Self::stop) leaves the next start less to do.
#[derive(Clone)]
pub struct Engine(Arc<Running>);

impl Engine {
    /// Joins the cluster under a new epoch. Any earlier run of this node is fenced, and what it left
    /// in its WAL is recovered.
    pub async fn start(stores: Stores, config: Config) -> Result<Self, Error> {
        Self::join(stores, config, Rival::Fence).await
    }

    /// Starts again after [`Error::Fenced`], unless another process has this node's id by now.
    /// It accepts no loss, whatever `config` says.
    pub async fn rejoin(stores: Stores, config: Config) -> Result<Self, Error> {
        Self::join(stores, Config { accept_loss: false, ..config }, Rival::Yield).await
    }

    /// Makes the metadata database again from the bucket, if it is empty or behind, and returns what came back.
    /// Otherwise it changes nothing. `stores` come from [`Stores::open_to_restore`], and are then ready for
    /// [`start`](Self::start). Several processes may call this at once, and one that is killed may call it again.
    ///
    /// `on_progress` is told how many of how many steps are done.
    pub async fn restore(
        stores: &Stores,
        config: &Config,
        on_progress: impl Fn(u64, u64) + Send + Sync,
    ) -> Result<Option<Restored>, Error> {
        Box::pin(restore::run(stores, &config.clone().within_purge_deadline(), &on_progress)).await
    }

    /// Reads what a restore from a cluster's part of a bucket would, but for the WALs. It writes nothing.
    #[doc(hidden)]
    pub async fn preview_restore(bucket: &Bucket, accept_loss: bool) -> Result<Restored, Error> {
        restore::preview(bucket, accept_loss).await
    }

    async fn join(stores: Stores, config: Config, rival: Rival) -> Result<Self, Error> {
        Ok(Self(Arc::new(Running::start(stores, config.within_purge_deadline(), rival).await?)))
    }

    fn member(&self) -> &Member {
        &self.0.streams.member
    }

    /// What a service needs that runs on this node.
    pub fn coordinator(&self) -> &Coordinator {
        &self.0.operator.coordinator
    }

    /// What an operator can ask of this node and its cluster.
    pub fn operator(&self) -> &Operator {
        &self.0.operator
    }

    /// How a transaction's coordinator reaches its partitions, and another node's calls reach this one.
    #[doc(hidden)]
    pub fn participants(&self) -> &Arc<Participants> {
        &self.0.participants
    }

    /// Finds a stream, at the owner of its first partition.
    pub async fn stream(&self, name: &StreamName) -> Result<Stream, Error> {
        self.stream_at(name, Partition(0)).await
    }

    /// Finds a stream, at the owner of `partition`.
    pub async fn stream_at(
        &self,
        name: &StreamName,
        partition: Partition,
    ) -> Result<Stream, Error> {
        self.0.streams.open(name, partition).await
    }

    /// Creates a stream, all or nothing. One that exists and matches the request is no error.
    pub async fn create(&self, name: &StreamName, request: Create) -> Result<Created, Error> {
        let created = self.0.streams.create(name, request).await;
        // The delete of its last fork frees the name, and any node may have made that.
        if created.as_ref().is_err_and(|error| *error == Error::taken_by_deleted(name.clone())) {
            Box::pin(self.0.participants.confirm_with_all()).await?;
        }
        created
    }

    /// Appends to several partitions on any nodes, all or nothing, and returns where each part is once all are durable.
    /// No reader sees one part and then fails to see another.
    ///
    /// A `producer` makes a retry safe. It sends one request at a time, each with a higher sequence number than the last.
    pub async fn append_all(
        &self,
        parts: Vec<Part>,
        producer: Option<ProducerTag>,
    ) -> Result<Vec<PartAppended>, PartError> {
        self.0.participants.append_all(parts, producer).await
    }

    /// Creates an empty stream at any node, and marks it for listings that cannot hold every stream.
    /// Returns the stream of that name whatever its settings, and whether it is new.
    pub async fn create_listed_first(
        &self,
        name: &StreamName,
        settings: Settings,
    ) -> Result<(Description, bool), Error> {
        self.0.streams.create_anywhere(name, settings).await
    }

    /// Like [`Stream::delete`], at any node.
    pub async fn delete(&self, stream: &Description) -> Result<(), Error> {
        self.0.streams.delete(stream).await
    }

    /// Like [`Stream::alter`], at any node.
    pub async fn alter(
        &self,
        stream: &Description,
        change: SettingsChange,
    ) -> Result<Settings, Error> {
        self.0.streams.alter(stream, change).await
    }

    /// The settings that a fork of `source` starts from. Any node can tell.
    pub async fn fork_settings(&self, source: &StreamName) -> Result<Settings, Error> {
        self.0.streams.inherited_settings(source).await
    }

    /// The stream of this name, then the one that it was forked from, and so on. Any node can tell.
    #[doc(hidden)]
    pub async fn ancestry(&self, name: &StreamName) -> Result<Vec<Ancestor>, Error> {
        self.0.streams.ancestry(name).await
    }

    /// A page of the streams whose names begin with `prefix` and sort after `after`.
    pub async fn list(&self, prefix: &str, after: &str, limit: usize) -> Result<Listing, Error> {
        self.0.streams.list(prefix, after, limit).await
    }

    /// Moves all that has been acknowledged from the WAL into the bucket and the catalog.
    pub async fn checkpoint(&self) -> Result<(), Error> {
        self.0.checkpointer.checkpoint_and_journal().await
    }

    /// Drops from memory every stream that the catalog has in full and no reader is waiting on.
    pub async fn evict(&self) -> Result<(), Error> {
        self.member().tasks.check_serving()?;
        self.0.streams.directory.evict_down_to(0).await;
        Ok(())
    }

    /// How many streams are in memory.
    pub fn loaded_streams(&self) -> usize {
        self.0.streams.directory.len()
    }

    pub fn limits(&self) -> &Limits {
        &self.member().config.limits
    }

    pub fn epoch(&self) -> NodeEpoch {
        self.member().epoch
    }

    /// This node's view of the cluster.
    pub fn cluster(&self) -> Arc<pico_cluster::State> {
        self.member().cluster.state()
    }

    pub fn now(&self) -> Timestamp {
        self.member().now()
    }

    /// Answers another node of the cluster.
    #[doc(hidden)]
    pub async fn answer(&self, question: Question) -> Result<bool, Error> {
        peers::answer(self.member(), &self.0.stores, &self.0.checkpointer, question).await
    }

    /// Resolves, with the reason, when this engine has stopped serving.
    pub async fn ended(&self) -> Error {
        let reason = self.member().tasks.ended().await;
        self.0.recorder.finished().await;
        reason
    }

    /// Drains this node, and returns once it has nothing left, or no one to give it to.
    pub async fn hand_over(&self) -> Result<(), Error> {
        let (member, epoch) = (self.member(), self.epoch());
        let is_done = |state: &State| !state.is_live(epoch) || !state.has_successor(epoch);
        let drain = |state: &State| {
            (!is_done(state) && state.status(epoch) == Some(NodeStatus::Ready))
                .then_some(Command::Drain { epoch })
        };
        let handed_over = async {
            if !is_done(&member.cluster.state()) {
                member.cluster.propose(drain).await?;
            }
            member
                .cluster
                .wait_for(|state| (is_done(state) || !state.owns_any(epoch)).then_some(Ok(())))
                .await
        };
        member.tasks.until_ended(handed_over).await
    }

    /// Checkpoints and leaves the cluster; [`hand_over`](Self::hand_over) first spares clients the
    /// wait. If this fails or is cancelled, nothing is lost: the next start recovers from the WAL.
    pub async fn stop(&self) -> Result<(), Error> {
        let Running { checkpointer, recorder, .. } = &*self.0;
        // The checkpoint may never end, if the database is down. It may then come back older.
        let (drained, ()) = tokio::join!(biased; checkpointer.drain(), recorder.record_now());
        self.abort().await;
        drained?;
        recorder.record_now().await;
        membership::leave(self.member(), &self.coordinator().journal).await
    }

    /// Stops at once, as a crash would.
    pub async fn abort(&self) {
        self.member().tasks.end(Error::stopping());
        self.member().tasks.join().await;
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Engine(epoch {})", self.epoch())
    }
}
