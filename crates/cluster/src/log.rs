//! One node's view of the command log: reading it into a [`State`], and appending to it.

use std::sync::Arc;

use pico_meta::{LogIndex, Meta, MetaError, settle};
use pico_record::ClusterId;
use tokio::sync::{Mutex, watch};

use crate::route::{HASH, SHARD_COUNT};
use crate::{Command, State};

/// The newest stored format that this version reads and writes.
const FORMAT: u32 = 1;
const PAGE_COMMANDS: usize = 1000;

/// The id of the cluster in this store. An empty store becomes a cluster with the id `random`.
pub async fn identify(meta: &Meta, random: ClusterId) -> Result<ClusterId, MetaError> {
    let found = Command::Found {
        id: random,
        hash: HASH.to_owned(),
        shard_count: SHARD_COUNT,
        format: FORMAT,
    };
    let cluster = Cluster::new(meta.clone());
    let state = cluster.propose(|state| state.id.is_none().then(|| found.clone())).await?;
    Ok(state.id.expect("the cluster was just founded, if not before"))
}

/// A node's view of the cluster, which may lag the log but never leaves it.
pub struct Cluster {
    meta: Meta,
    state: watch::Sender<Arc<State>>,
    /// This node's proposals take turns, since all but one would lose the race.
    proposing: Mutex<()>,
}

impl Cluster {
    /// A view that has read nothing yet.
    pub fn new(meta: Meta) -> Self {
        Self { meta, state: watch::Sender::default(), proposing: Mutex::new(()) }
    }

    pub fn state(&self) -> Arc<State> {
        self.state.borrow().clone()
    }

    /// Waits until this view gives `find` an answer.
    pub async fn wait_for<T>(&self, mut find: impl FnMut(&Arc<State>) -> Option<T>) -> T {
        let mut states = self.state.subscribe();
        loop {
            let state = states.borrow_and_update().clone();
            if let Some(found) = find(&state) {
                return found;
            }
            states.changed().await.expect("`self` holds the sender");
        }
    }

    /// Catches up with the log.
    pub async fn refresh(&self) -> Result<Arc<State>, MetaError> {
        loop {
            let mut state = self.state();
            let commands = self.meta.commands(LogIndex(state.applied), PAGE_COMMANDS).await?;
            for (index, body) in &commands {
                let command = serde_json::from_str(body).map_err(|error| too_new(&error))?;
                if index.0 != state.applied + 1 {
                    return Err(MetaError::Corrupt(format!(
                        "the command before {} is missing",
                        index.0
                    )));
                }
                Arc::make_mut(&mut state).apply(command);
            }
            if state.id.is_some() && (state.format > FORMAT || state.hash != HASH) {
                return Err(too_new(&format!("format {}, hash {}", state.format, state.hash)));
            }
            self.advance_to(state);
            if commands.len() < PAGE_COMMANDS {
                return Ok(self.state());
            }
        }
    }

    fn advance_to(&self, state: Arc<State>) {
        self.state.send_if_modified(|current| {
            let newer = state.applied > current.applied;
            if newer {
                *current = state;
            }
            newer
        });
    }

    /// Logs what `decide` makes of the newest state, until it finds nothing left to do.
    ///
    /// That is also how a command whose reply was lost is recognised: its effect is in the state.
    /// So `decide` must return `None` for a state that its own command has produced.
    pub async fn propose(
        &self,
        decide: impl Fn(&State) -> Option<Command>,
    ) -> Result<Arc<State>, MetaError> {
        let _turn = self.proposing.lock().await;
        settle("appending to the command log", || async {
            loop {
                let state = self.refresh().await?;
                let Some(command) = decide(&state) else { return Ok(state) };
                let body = serde_json::to_string(&command).expect("a command is plain data");
                self.meta
                    .append_command(LogIndex(state.applied), &body, &command.epoch_changes())
                    .await?;
            }
        })
        .await
    }
}

fn too_new(detail: &dyn std::fmt::Display) -> MetaError {
    MetaError::Unusable(format!("this cluster needs a newer version of pico ({detail})"))
}
