//! The handle of services that run on the engine, such as consumer groups: who owns a key, what the
//! cluster has agreed on, and SQL under this node's epoch.

use std::sync::Arc;
use std::time::Duration;

use pico_cluster::{Command, NodeInfo, State};
use pico_meta::MetaError;
use pico_record::{NodeEpoch, StreamEpoch, Timestamp};

use crate::error::Error;
use crate::journal::Journal;
use crate::links::Links;
use crate::member::Member;

/// From [`Engine::coordinator`](crate::Engine::coordinator). It does not keep the engine running.
#[derive(Clone)]
pub struct Coordinator {
    pub(crate) member: Arc<Member>,
    pub(crate) links: Arc<Links>,
    pub(crate) journal: Arc<Journal>,
}

impl Coordinator {
    /// What this node's writes to the metadata database name, so that they fail once it is fenced.
    pub fn epoch(&self) -> NodeEpoch {
        self.member.epoch
    }

    /// This node's view of the cluster.
    pub fn cluster(&self) -> Arc<State> {
        self.member.cluster.state()
    }

    /// For how long other nodes may have been changing the cluster without this one's hearing of it.
    #[doc(hidden)]
    pub fn view_age(&self) -> Duration {
        self.member.heartbeat.view_age()
    }

    pub fn now(&self) -> Timestamp {
        self.member.now()
    }

    /// Gives a read of the metadata database the time of one request.
    pub async fn query<T>(
        &self,
        read: impl Future<Output = Result<T, MetaError>>,
    ) -> Result<T, Error> {
        self.member.query(read).await
    }

    /// Fails while the cluster is below format level 2, with a message that begins with `refusal`.
    #[doc(hidden)]
    pub async fn check_level_2(&self, refusal: &str) -> Result<(), Error> {
        self.member.check_level_2(refusal).await
    }

    /// A number that no node of this cluster has been given, or will be.
    pub fn mint(&self) -> u64 {
        self.member.mint()
    }

    /// The metadata store, for services that keep tables of their own beside the catalog.
    pub fn meta(&self) -> &pico_meta::Meta {
        &self.member.meta
    }

    /// Fails unless this node coordinates what is named `key`. Returns an epoch that is higher than
    /// that of any earlier coordinator.
    pub async fn coordinate(&self, key: &str) -> Result<StreamEpoch, Error> {
        self.check_current()?;
        self.member.await_route(|state| state.route_key(key)).await
    }

    /// Fails if the others may have fenced this node, so that its view of the cluster may be old.
    pub fn check_current(&self) -> Result<(), Error> {
        self.member.tasks.check_serving().and(self.member.heartbeat.check())
    }

    /// Resolves when this node no longer coordinates `key` under that epoch.
    pub async fn loss_of(&self, key: &str, stamp: StreamEpoch) {
        let held = pico_cluster::Route::To { owner: self.epoch(), stamp };
        let lost =
            self.member.cluster.wait_for(|state| (state.route_key(key) != held).then_some(Ok(())));
        let _ = self.member.tasks.until_ended(lost).await;
    }

    /// Logs what `decide` asks for, until it asks for nothing or refuses. It must ask for nothing
    /// once its own command has been applied. When this returns, a restore would bring the command back.
    pub async fn command(
        &self,
        decide: impl Fn(&State) -> Result<Option<Command>, Error>,
    ) -> Result<(), Error> {
        self.propose(decide).await?;
        self.flush_commands().await
    }

    /// Returns once a restore would bring back every command so far. Call it before saying that something is gone,
    /// since the request may be a retry of the one that removed it.
    pub async fn flush_commands(&self) -> Result<(), Error> {
        let flushed = self.member.tasks.in_time("the bucket", self.journal.flush()).await;
        flushed.flatten().map_err(|error| Error::Unsettled(error.to_string()))
    }

    /// Like [`command`](Self::command), for one about nodes, which means nothing to a restore.
    pub(crate) async fn propose(
        &self,
        decide: impl Fn(&State) -> Result<Option<Command>, Error>,
    ) -> Result<(), Error> {
        let proposed = self.member.cluster.propose(|state| decide(state).ok()?);
        let state = self
            .member
            .tasks
            .in_time("the metadata database", proposed)
            .await
            .map_err(|error| Error::Unsettled(error.to_string()))??;
        decide(&state).map(drop)
    }

    /// Brings this node's view up to date, and returns whether the database let it.
    pub async fn catch_up(&self) -> bool {
        let refresh = tokio::time::timeout(
            self.member.config.heartbeat_interval,
            self.member.cluster.refresh(),
        );
        self.member.heartbeat.check().is_ok() && matches!(refresh.await, Ok(Ok(_)))
    }

    /// Resolves when a node that owned something is no longer live.
    pub async fn departure_of(&self, node: &NodeInfo) {
        let is_there = |state: &State| {
            state
                .epoch_of(node.id)
                .is_some_and(|epoch| state.nodes[&epoch].info.address == node.address)
        };
        self.until_cluster(|state| !is_there(state)).await;
    }

    /// Resolves when this node's view of the cluster is as wanted.
    pub async fn until_cluster(&self, is_wanted: impl Fn(&State) -> bool) {
        self.member.cluster.wait_for(|state| is_wanted(state).then_some(())).await;
    }

    /// Returns once subscriptions' links cover every append that this node has acknowledged.
    pub async fn flush_links(&self) -> Result<(), Error> {
        self.member.tasks.in_time("the metadata database", self.links.flush()).await
    }

    /// Resolves once all earlier callers for this subscription, on this node, have dropped what they got.
    #[doc(hidden)]
    pub async fn wait_in_line(&self, subscription: u64) -> impl Sized + Send + use<> {
        self.links.line(subscription).lock_owned().await
    }

    /// Resolves when this node has next written some links. Other nodes' give no such hint.
    pub fn links_written(&self) -> impl Future<Output = ()> {
        self.links.written()
    }
}
