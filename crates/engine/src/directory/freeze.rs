//! Changing a stream that several nodes may serve. It is *frozen*: every node checkpoints and evicts it,
//! the change is made in the catalog, and only then may it be loaded again.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use pico_cluster::{Command, State};
use pico_meta::{LoadedStream, StreamRow};
use pico_record::{StreamId, StreamName};
use pico_runtime::retry;

use super::Directory;
use crate::error::Error;
use crate::member::Member;
use crate::state::Loaded;

impl Directory {
    pub(crate) async fn delete_frozen(&self, name: &StreamName, id: StreamId) -> Result<(), Error> {
        self.while_frozen(name, id, self.deleting(|_, _| true)).await
    }

    /// Deletes a stream that looks expired here, unless another of its owners has renewed it.
    pub(super) async fn expire_partitioned(&self, loaded: &Loaded) -> Result<(), Error> {
        let is_overdue = |member: &Member, row: &StreamRow| {
            row.deadline.is_some_and(|deadline| deadline <= member.now())
        };
        let expired = self.while_frozen(&loaded.name, loaded.id, self.deleting(is_overdue));
        match expired.await {
            Ok(()) | Err(Error::NotFound(_)) => Ok(()),
            Err(error) => Err(error.refusal()),
        }
    }

    /// The change that deletes a frozen stream, if `is_due`.
    fn deleting(
        &self,
        is_due: fn(&Member, &StreamRow) -> bool,
    ) -> impl FnOnce(Arc<Member>, LoadedStream) -> BoxFuture<'static, Result<(), Error>> + use<>
    {
        let (watchers, journal) = (self.log.watchers.clone(), self.journal.clone());
        move |member, LoadedStream { row, .. }| {
            Box::pin(async move {
                if is_due(&member, &row) {
                    let (store, ids) = (&member.meta.streams, [row.id]);
                    retry("deleting a stream", || {
                        store.delete(member.epoch, &ids, member.format_level())
                    })
                    .await?;
                    if watchers.lock().covers(&row.name) {
                        journal.flush().await?;
                        watchers.lock().deleted(&row.name, row.id);
                    }
                    member.unpin(&[&row.name]).await;
                }
                Ok(())
            })
        }
    }

    /// Runs `change` on the stream's rows while they are all there is of it.
    pub(crate) async fn while_frozen<T: Send + 'static, F>(
        &self,
        name: &StreamName,
        id: StreamId,
        change: impl FnOnce(Arc<Member>, LoadedStream) -> F + Send + 'static,
    ) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>> + Send,
    {
        self.member.tasks.check_serving()?;
        let (member, journal) = (self.member.clone(), self.journal.clone());
        let (name, ids) = (name.clone(), [id]);
        let (by, nonce) = (member.epoch, member.random());
        let frozen = async move {
            let cluster = &member.cluster;
            let is_mine = |state: &State| {
                state
                    .frozen
                    .get(&name)
                    .is_some_and(|freeze| (freeze.by, freeze.nonce) == (by, nonce))
            };
            let is_free = |state: &State| state.is_live(by) && !state.frozen.contains_key(&name);
            let freeze = |state: &State| {
                is_free(state).then(|| Command::Freeze { name: name.clone(), by, nonce })
            };
            while !is_mine(&*cluster.propose(freeze).await?) {
                cluster.wait_for(|state| is_free(state).then_some(())).await;
            }
            cluster
                .wait_for(|state| {
                    (is_mine(state) && state.frozen[&name].waiting_for.is_empty()).then_some(())
                })
                .await;
            let changed = async {
                let stream =
                    retry("loading a stream", || member.meta.streams.load_by_id(&ids)).await?.pop();
                let stream = stream
                    .filter(|stream| !stream.row.deleted)
                    .ok_or_else(|| Error::NotFound(name.clone()))?;
                change(member.clone(), stream).await
            };
            let changed = changed.await;
            journal.flush().await?;
            cluster
                .propose(|state| is_mine(state).then(|| Command::Thaw { name: name.clone() }))
                .await?;
            changed
        };
        self.member.tasks.detach(frozen).await
    }
}
