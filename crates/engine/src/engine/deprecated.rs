//! Released methods of [`Engine`] that now have another home or name. They stay for good.

use pico_cluster::{Command, NodeInfo, State};
use pico_meta::Census;
use pico_record::{NodeId, Partition, Settings, StreamEpoch, StreamId, StreamName};
use tokio::sync::mpsc;

use super::Engine;
use crate::check::CheckEvent;
use crate::error::Error;
use crate::operator::{PartitionView, Vitals};
use crate::stream::Description;

impl Engine {
    #[deprecated(note = "use `Engine::coordinator`")]
    pub fn mint(&self) -> u64 {
        self.coordinator().mint()
    }

    #[deprecated(note = "use `Engine::coordinator`")]
    pub fn meta(&self) -> &pico_meta::Meta {
        self.coordinator().meta()
    }

    #[deprecated(note = "use `Engine::coordinator`")]
    pub async fn coordinate(&self, key: &str) -> Result<StreamEpoch, Error> {
        self.coordinator().coordinate(key).await
    }

    #[deprecated(note = "use `Engine::coordinator`")]
    pub fn check_current(&self) -> Result<(), Error> {
        self.coordinator().check_current()
    }

    #[deprecated(note = "use `Engine::coordinator`")]
    pub async fn loss_of(&self, key: &str, stamp: StreamEpoch) {
        self.coordinator().loss_of(key, stamp).await
    }

    #[deprecated(note = "use `Engine::coordinator`")]
    pub async fn command(
        &self,
        decide: impl Fn(&State) -> Result<Option<Command>, Error>,
    ) -> Result<(), Error> {
        self.coordinator().command(decide).await
    }

    #[deprecated(note = "use `Engine::coordinator`")]
    pub async fn catch_up(&self) -> bool {
        self.coordinator().catch_up().await
    }

    #[deprecated(note = "use `Engine::coordinator`")]
    pub async fn departure_of(&self, node: &NodeInfo) {
        self.coordinator().departure_of(node).await
    }

    #[deprecated(note = "use `Engine::coordinator`")]
    pub async fn until_cluster(&self, is_wanted: impl Fn(&State) -> bool) {
        self.coordinator().until_cluster(is_wanted).await
    }

    #[deprecated(note = "use `Engine::coordinator`")]
    pub async fn flush_links(&self) -> Result<(), Error> {
        self.coordinator().flush_links().await
    }

    #[deprecated(note = "use `Engine::coordinator`")]
    pub async fn links_written(&self) {
        self.coordinator().links_written().await
    }

    #[deprecated(note = "use `Engine::operator`")]
    pub fn vitals(&self) -> Vitals {
        self.operator().vitals()
    }

    #[deprecated(note = "use `Engine::operator`")]
    pub async fn census(&self) -> Result<Census, Error> {
        self.operator().census().await
    }

    #[deprecated(note = "use `Engine::operator`")]
    pub async fn largest_streams(&self, count: usize) -> Result<Vec<(StreamName, u64)>, Error> {
        self.operator().largest_streams(count).await
    }

    #[deprecated(note = "use `Engine::operator`")]
    pub async fn stored_bytes(&self, stream: StreamId) -> Result<u64, Error> {
        self.operator().stored_bytes(stream).await
    }

    #[deprecated(note = "use `Engine::operator`")]
    pub async fn check(&self, deep: bool, events: mpsc::Sender<CheckEvent>) -> Result<(), Error> {
        self.operator().check(deep, events).await
    }

    #[deprecated(note = "use `Engine::operator`")]
    pub async fn transfer(
        &self,
        name: &StreamName,
        partition: Partition,
        to: NodeId,
    ) -> Result<(), Error> {
        self.operator().transfer(name, partition, to).await
    }

    #[deprecated(note = "use `Engine::operator`")]
    pub async fn set_slots(&self, node: NodeId, slots: u32) -> Result<(), Error> {
        self.operator().set_slots(node, slots).await
    }

    #[deprecated(note = "use `Engine::operator`")]
    pub async fn drain(&self, node: NodeId) -> Result<(), Error> {
        self.operator().drain(node).await
    }

    #[deprecated(note = "use `Engine::operator`")]
    pub async fn inspect(
        &self,
        name: &StreamName,
        partition: Partition,
    ) -> Result<PartitionView, Error> {
        self.operator().inspect(name, partition).await
    }

    #[deprecated(note = "use `create_listed_first`")]
    pub async fn create_prominent(
        &self,
        name: &StreamName,
        settings: Settings,
    ) -> Result<(Description, bool), Error> {
        self.create_listed_first(name, settings).await
    }

    #[deprecated(note = "use `describe_listed_first`")]
    pub async fn describe_prominent(&self, limit: usize) -> Result<Vec<Description>, Error> {
        self.describe_listed_first(limit).await
    }
}
