//! Deleting a stream and changing its settings.
//!
//! The owner of a stream with one partition deletes it alone. Anything else may concern several
//! owners, so the stream is *frozen*: every node checkpoints and evicts it, the change is made in
//! the catalog, and only then may it be loaded again.

use std::sync::Arc;

use pico_cluster::{Command, State};
use pico_meta::{LoadedStream, settle};
use pico_record::{Partition, Settings, SettingsChange};

use super::{Answer, Job, ask, await_ownership, open};
use crate::shared::Shared;
use crate::state::Loaded;
use crate::{Description, Engine, Error, Stream};

impl Stream {
    /// Deletes the stream with all its partitions. Its name is free at once, unless it has forks.
    pub async fn delete(&self) -> Result<(), Error> {
        let mut loaded = self.loaded.clone();
        while loaded.settings.partitions == 1 {
            if let Answer::Done =
                ask(&self.shared, Job::Delete { name: self.name().clone(), id: self.id() }).await?
            {
                return Ok(());
            }
            await_ownership(&self.shared, self.name(), Partition(0)).await?;
            loaded = open(&self.shared, self.name(), Partition(0)).await?;
        }
        delete_frozen(&self.shared, &Description::from(&*self.loaded)).await
    }

    /// Adds partitions or changes retention, and returns the new settings.
    pub async fn alter(&self, change: SettingsChange) -> Result<Settings, Error> {
        alter(&self.shared, &Description::from(&*self.loaded), change).await
    }
}

impl Engine {
    /// Like [`Stream::delete`], at any node.
    pub async fn delete(&self, stream: &Description) -> Result<(), Error> {
        let at_owner = async {
            match self.stream(&stream.name).await? {
                found if found.id() == stream.id => found.delete().await,
                _ => Err(Error::NotFound(stream.name.clone())),
            }
        };
        match at_owner.await {
            Err(Error::NotOwner(_)) => delete_frozen(self.shared(), stream).await,
            deleted => deleted,
        }
    }

    /// Like [`Stream::alter`], at any node.
    pub async fn alter(
        &self,
        stream: &Description,
        change: SettingsChange,
    ) -> Result<Settings, Error> {
        alter(self.shared(), stream, change).await
    }
}

async fn delete_frozen(shared: &Arc<Shared>, stream: &Description) -> Result<(), Error> {
    while_frozen(shared, stream, async |shared, stream| delete(&shared, &stream).await).await
}

async fn alter(
    shared: &Arc<Shared>,
    stream: &Description,
    change: SettingsChange,
) -> Result<Settings, Error> {
    let changed = stream.settings.changed(&change)?;
    // A stream from before the limit was lowered can still have its retention changed.
    if change.partitions.is_some() {
        shared.config.limits.check_settings(&changed)?;
    }
    while_frozen(shared, stream, async move |shared, stream| {
        let settings = stream.row.settings.changed(&change)?;
        if change.partitions.is_some()
            && stream.partitions.iter().any(|stored| stored.head.closed.is_closed())
        {
            return Err(Error::Conflict("a closed stream cannot get more partitions".to_owned()));
        }
        let alter = || shared.meta.alter(shared.epoch, stream.row.id, &settings, shared.now());
        settle("changing a stream", alter).await?;
        Ok(settings)
    })
    .await
}

/// Deletes a stream that looks expired here, unless another of its owners has renewed it.
pub(super) async fn expire_partitioned(shared: &Arc<Shared>, loaded: &Loaded) -> Result<(), Error> {
    let stream = Description::from(loaded);
    let expired = while_frozen(shared, &stream, async |shared, stream| {
        match stream.row.deadline.is_some_and(|deadline| deadline <= shared.now()) {
            true => delete(&shared, &stream).await,
            false => Ok(()),
        }
    });
    match expired.await {
        Ok(()) | Err(Error::NotFound(_)) => Ok(()),
        Err(error) => Err(error.refusal()),
    }
}

async fn delete(shared: &Shared, stream: &LoadedStream) -> Result<(), Error> {
    let ids = [stream.row.id];
    Ok(settle("deleting a stream", || shared.meta.delete(shared.epoch, &ids)).await?)
}

/// Runs `change` on the stream's rows while they are all there is of it.
async fn while_frozen<T: Send + 'static, F>(
    shared: &Arc<Shared>,
    stream: &Description,
    change: impl FnOnce(Arc<Shared>, LoadedStream) -> F + Send + 'static,
) -> Result<T, Error>
where
    F: Future<Output = Result<T, Error>> + Send,
{
    shared.check_serving()?;
    let (task, name, ids) = (shared.clone(), stream.name.clone(), [stream.id]);
    let (by, nonce) = (shared.epoch, shared.random());
    let frozen = async move {
        let (shared, cluster) = (&task, &task.cluster);
        let is_mine = |state: &State| {
            state.frozen.get(&name).is_some_and(|freeze| (freeze.by, freeze.nonce) == (by, nonce))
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
            let stream = settle("loading a stream", || shared.meta.load_by_id(&ids)).await?.pop();
            let stream = stream
                .filter(|stream| !stream.row.deleted)
                .ok_or_else(|| Error::NotFound(name.clone()))?;
            change(shared.clone(), stream).await
        };
        let changed = changed.await;
        cluster
            .propose(|state| is_mine(state).then(|| Command::Thaw { name: name.clone() }))
            .await?;
        changed
    };
    shared.detach(frozen).await
}
