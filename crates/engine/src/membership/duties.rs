//! The tasks that follow the cluster's state, and do this node's part.

use std::sync::Arc;
use std::time::Duration;

use pico_cluster::{Command, State};
use pico_meta::settle;

use crate::shared::Shared;
use crate::{Error, directory};

const POLL_INTERVAL: Duration = Duration::from_millis(200);

pub(crate) fn start(shared: &Arc<Shared>) {
    shared.spawn(tail);
    shared.spawn(let_go);
}

/// Keeps the view fresh, and ends the epoch when it shows that this one is fenced.
async fn tail(shared: Arc<Shared>) -> Result<(), Error> {
    while settle("reading the command log", || shared.cluster.refresh())
        .await?
        .is_live(shared.epoch)
    {
        tokio::time::sleep(POLL_INTERVAL).await;
    }
    Err(Error::Fenced)
}

/// Evacuates frozen streams, and says so.
async fn let_go(shared: Arc<Shared>) -> Result<(), Error> {
    let epoch = shared.epoch;
    loop {
        let is_awaited =
            |state: &State| state.frozen.values().any(|freeze| freeze.waiting_for.contains(&epoch));
        let seen = shared.cluster.wait_for(|state| is_awaited(state).then(|| state.clone())).await;
        directory::evacuate(&shared, seen.clone()).await?;
        let report = |state: &State| {
            // A freeze that began after `seen` needs another evacuation.
            let (name, _) = state.frozen.iter().find(|(name, freeze)| {
                freeze.waiting_for.contains(&epoch)
                    && seen.frozen.get(*name).is_some_and(|seen| seen.nonce == freeze.nonce)
            })?;
            state.is_live(epoch).then(|| Command::Evacuated { name: name.clone(), epoch })
        };
        if !shared.cluster.propose(report).await?.is_live(epoch) {
            return Err(Error::Fenced);
        }
    }
}
