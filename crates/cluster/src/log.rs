//! One node's view of the command log: reading it into a [`State`], and appending to it.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::RwLock;
use pico_meta::{FORMAT_LEVEL, LogIndex, LogStore, Meta, MetaError};
use pico_record::{ClusterId, NodeEpoch};
use pico_runtime::{Backoff, Clock, retry};
use tokio::sync::{Mutex, Notify};

use crate::route::{HASH, SHARD_COUNT};
use crate::{Command, Secret, State};

const PAGE_COMMANDS: usize = 1000;
/// How long a node that has lost the race for the log waits before it tries again.
const FIRST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(20);

/// The id of the cluster in this store. An empty store becomes a cluster with this id and secret.
pub async fn identify(meta: &Meta, id: ClusterId, secret: Secret) -> Result<ClusterId, MetaError> {
    let found = Command::Found {
        id,
        hash: HASH.to_owned(),
        shard_count: SHARD_COUNT,
        format: FORMAT_LEVEL,
        secret,
    };
    let cluster = Cluster::new(meta.clone());
    let state = cluster.propose(|state| state.id.is_none().then(|| found.clone())).await?;
    Ok(state.id.expect("the cluster was just founded, if not before"))
}

/// A node's view of the cluster, which may lag the log but never leaves it.
pub struct Cluster {
    log: LogStore,
    state: RwLock<Arc<State>>,
    /// Unlike a `watch`, this wakes in order, which keeps a simulation repeatable.
    changed: Notify,
    /// This node's proposals take turns, since all but one would lose the race.
    proposing: Mutex<()>,
    /// Without one, what this view logs makes no events.
    clock: Option<Clock>,
}

impl Cluster {
    /// A view that has read nothing yet.
    pub fn new(meta: Meta) -> Self {
        Self {
            log: meta.log,
            state: RwLock::default(),
            changed: Notify::new(),
            proposing: Mutex::new(()),
            clock: None,
        }
    }

    /// The view of a serving node, whose commands are [dated](Command::dated).
    pub fn of_member(meta: Meta, clock: Clock) -> Self {
        Self { clock: Some(clock), ..Self::new(meta) }
    }

    pub fn state(&self) -> Arc<State> {
        self.state.read().clone()
    }

    /// The cluster's id. The view must already have read the log.
    pub fn id(&self) -> ClusterId {
        self.state.read().id.expect("a cluster is founded before a node joins it")
    }

    /// Waits until `find` returns `Some` for the current state.
    pub async fn wait_for<T>(&self, mut find: impl FnMut(&Arc<State>) -> Option<T>) -> T {
        loop {
            let changed = self.changed.notified();
            if let Some(found) = find(&self.state()) {
                return found;
            }
            changed.await;
        }
    }

    /// Catches up with the log.
    pub async fn refresh(&self) -> Result<Arc<State>, MetaError> {
        loop {
            let mut state = self.state();
            let commands = self.log.commands(LogIndex(state.applied), PAGE_COMMANDS).await?;
            let mut is_behind = commands.len() == PAGE_COMMANDS;
            for (index, body) in commands {
                if index.0 != state.applied + 1 {
                    (state, is_behind) = (self.snapshot_up_to(index).await?, true);
                    break;
                }
                let command = serde_json::from_str(&body).map_err(|error| too_new(&error))?;
                Arc::make_mut(&mut state).apply(command);
            }
            if state.id.is_some() && (state.format > FORMAT_LEVEL || state.hash != HASH) {
                return Err(too_new(&format!("format {}, hash {}", state.format, state.hash)));
            }
            self.log.note_format_level(state.format);
            self.advance_to(state);
            if !is_behind {
                return Ok(self.state());
            }
        }
    }

    /// The snapshot that has taken the place of the commands before `index`.
    async fn snapshot_up_to(&self, index: LogIndex) -> Result<Arc<State>, MetaError> {
        let snapshot = self.log.snapshot().await?.map(|body| serde_json::from_str::<State>(&body));
        let state = snapshot.transpose().map_err(|error| too_new(&error))?;
        let missing = || MetaError::Corrupt(format!("the command before {} is missing", index.0));
        state.filter(|state| state.applied >= index.0).map(Arc::new).ok_or_else(missing)
    }

    fn advance_to(&self, state: Arc<State>) {
        let mut current = self.state.write();
        if state.applied > current.applied {
            *current = state;
            self.changed.notify_waiters();
        }
    }

    /// Logs what `decide` makes of the newest state, until it finds nothing left to do.
    ///
    /// That is also how a command whose reply was lost is recognised: its effect is in the state.
    /// So `decide` must return `None` for a state that its own command has produced.
    pub async fn propose(
        &self,
        decide: impl Fn(&State) -> Option<Command>,
    ) -> Result<Arc<State>, MetaError> {
        const DOING: &str = "appending to the command log";
        let _turn = self.proposing.lock().await;
        retry(DOING, || async {
            let mut backoff = Backoff::between(DOING, FIRST_PAUSE, LONGEST_PAUSE);
            loop {
                let state = self.refresh().await?;
                let Some(command) = decide(&state) else { return Ok(state) };
                if !self.attempt(&state, &command).await? {
                    backoff.pause().await;
                }
            }
        })
        .await
    }

    /// Logs a command if the log still ends at `state`, and returns whether it did.
    pub async fn attempt(&self, state: &State, command: &Command) -> Result<bool, MetaError> {
        let dated = self.clock.map(|clock| command.clone().dated(state, clock.now()));
        let command = dated.as_ref().unwrap_or(command);
        let body = serde_json::to_string(command).expect("a command is plain data");
        match command.removes_a_name() {
            true => self.log.append_removal(LogIndex(state.applied), &body).await,
            false => {
                self.log
                    .append_command(LogIndex(state.applied), &body, &command.epoch_changes())
                    .await
            }
        }
    }

    /// Puts a snapshot in place of the commands so far if one names a stream, which may since have been deleted.
    pub async fn forget_names(&self, writer: NodeEpoch) -> Result<(), MetaError> {
        let commands = self.log.commands(LogIndex(0), PAGE_COMMANDS).await?;
        let is_naming =
            |body: &str| serde_json::from_str(body).is_ok_and(|it: Command| it.names_a_stream());
        if commands.len() == PAGE_COMMANDS || commands.iter().any(|(_, body)| is_naming(body)) {
            let last = self.refresh().await?.applied;
            self.propose(|state| (state.applied == last).then_some(Command::Blank)).await?;
            self.truncate(writer, 1).await?;
        }
        Ok(())
    }

    /// Puts a snapshot in place of the commands so far, if there are at least `commands` of them.
    pub async fn truncate(&self, writer: NodeEpoch, commands: u64) -> Result<(), MetaError> {
        let state = self.state();
        if state.applied >= self.log.snapshot_index().await?.0 + commands {
            let body = serde_json::to_string(&*state).expect("the state is plain data");
            self.log.save_snapshot(writer, LogIndex(state.applied), &body).await?;
        }
        Ok(())
    }
}

fn too_new(detail: &dyn std::fmt::Display) -> MetaError {
    MetaError::Unusable(format!("this cluster needs a newer version of pico ({detail})"))
}
