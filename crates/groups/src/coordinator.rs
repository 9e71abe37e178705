//! The groups that this node coordinates. A group is in memory only while it is in use, and has a
//! task that runs its time-outs and drops it when its shard moves.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use pico_engine::{Coordinator, Error};
use pico_meta::GroupWrite;
use pico_record::{Malformed, NodeEpoch, StreamEpoch};
use pico_runtime::Memory;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use crate::group::Group;
use crate::writer::{Queued, Writer};
use crate::{GroupError, GroupId, Phase, snapshot};

/// The limit on the total size of all members' metadata and assignments on a node, with the default memory.
const MEMBERS_MAX_BYTES: usize = 256 << 20;
/// A group with no members stays this long, so that commits to it need not each load it.
const LINGER: Duration = Duration::from_secs(60);

/// A node's consumer groups. Clones share their state. The groups outlive the node's epochs, so
/// each call names the engine that it is for.
#[derive(Clone)]
pub struct Groups(Arc<Registry>);

struct Registry {
    groups_max: usize,
    members_max_bytes: usize,
    table: Mutex<Table>,
    writer: Writer,
}

#[derive(Default)]
struct Table {
    slots: BTreeMap<GroupId, Slot>,
    size_bytes: usize,
}

/// Identifies one unbroken period in which one node coordinates a group.
type Term = (NodeEpoch, StreamEpoch);

struct Slot {
    term: Term,
    group: Group,
    size_bytes: usize,
    /// Wakes the group's timer task, and ends that task when dropped.
    changed: watch::Sender<()>,
}

/// A group, under the coordinator's lock.
pub(crate) struct Held<'a> {
    pub(crate) group: &'a mut Group,
    pub(crate) now: Instant,
    id: &'a GroupId,
    coordinator: &'a Coordinator,
    stamp: StreamEpoch,
    writer: &'a Writer,
    room_bytes: usize,
    is_reshaped: bool,
    is_ticked: bool,
}

impl Held<'_> {
    pub(crate) fn write(&self, write: GroupWrite) -> Result<Queued, GroupError> {
        self.writer.queue(
            self.coordinator,
            self.id,
            GroupWrite { stamp: self.stamp, used: self.coordinator.now(), ..write },
        )
    }

    /// The group, for a change to its members that takes up to this much more memory.
    pub(crate) fn reshape(&mut self, size_bytes: usize) -> Result<&mut Group, GroupError> {
        if size_bytes > self.room_bytes {
            return Err(GroupError::Busy(
                "the members of this node's groups take 256 MiB, the limit",
            ));
        }
        self.is_reshaped = true;
        Ok(self.group)
    }

    /// Saves a group that has changed, unless it is in a round. If that fails, a later coordinator only rebalances it.
    pub(crate) fn save(&mut self) -> Option<Queued> {
        let is_in_round =
            matches!(self.group.phase, Phase::PreparingRebalance | Phase::CompletingRebalance);
        (self.group.is_unsaved && !is_in_round).then(|| self.write_members().ok())?
    }

    pub(crate) fn write_members(&mut self) -> Result<Queued, GroupError> {
        self.group.is_unsaved = false;
        let membership = Some(snapshot::encode(self.group));
        self.write(GroupWrite { membership, ..GroupWrite::default() })
    }

    /// Identifies this period of coordination, within which the group's count of changes only rises.
    pub(crate) fn stamp(&self) -> StreamEpoch {
        self.stamp
    }
}

impl Table {
    fn remove(&mut self, id: &GroupId) {
        self.size_bytes -= self.slots.remove(id).map_or(0, |slot| slot.size_bytes);
    }
}

impl Registry {
    /// Runs `work` on a group, or returns `work` unrun if the group is not loaded in that term.
    fn hold<T, F: FnOnce(&mut Held<'_>) -> T>(
        &self,
        coordinator: &Coordinator,
        id: &GroupId,
        term: Term,
        work: F,
    ) -> Result<T, F> {
        let table = &mut *self.table.lock();
        let Some(slot) = table.slots.get_mut(id).filter(|slot| slot.term == term) else {
            return Err(work);
        };
        let mut held = Held {
            group: &mut slot.group,
            now: Instant::now(),
            id,
            coordinator,
            stamp: term.1,
            writer: &self.writer,
            room_bytes: self.members_max_bytes.saturating_sub(table.size_bytes),
            is_reshaped: false,
            is_ticked: false,
        };
        let done = work(&mut held);
        held.save();
        let Held { is_reshaped, is_ticked, .. } = held;
        if is_reshaped {
            slot.changed.send_replace(());
        }
        if is_reshaped || is_ticked {
            let size_bytes = slot.group.size_bytes();
            table.size_bytes = table.size_bytes + size_bytes - slot.size_bytes;
            slot.size_bytes = size_bytes;
        }
        Ok(done)
    }
}

impl Groups {
    /// Creates a registry that holds at most `groups_max` groups with members.
    pub fn new(groups_max: usize, memory: Memory) -> Self {
        Self(Arc::new(Registry {
            groups_max,
            members_max_bytes: memory.scale(MEMBERS_MAX_BYTES),
            table: Mutex::default(),
            writer: Writer::start(memory),
        }))
    }

    /// Runs `work` on a group, which is loaded if need be, unless another node coordinates it.
    pub(crate) async fn with<T>(
        &self,
        coordinator: &Coordinator,
        id: &GroupId,
        mut work: impl FnOnce(&mut Held<'_>) -> Result<T, GroupError>,
    ) -> Result<T, GroupError> {
        loop {
            let term = (coordinator.epoch(), coordinator.coordinate(id.as_str()).await?);
            work = match self.0.hold(coordinator, id, term, work) {
                Ok(done) => return done,
                Err(work) => work,
            };
            let row = coordinator.query(coordinator.meta().groups.group(id.as_str())).await?;
            let group = snapshot::decode(&row.unwrap_or_default().membership, Instant::now());
            let group = group.map_err(|reason| unreadable(id, reason))?;
            self.install(coordinator, id, term, group)?;
        }
    }

    fn install(
        &self,
        coordinator: &Coordinator,
        id: &GroupId,
        term: Term,
        group: Group,
    ) -> Result<(), GroupError> {
        let table = &mut *self.0.table.lock();
        if table.slots.get(id).is_some_and(|slot| slot.term >= term) {
            return Ok(());
        }
        table.remove(id);
        if table.slots.len() >= self.0.groups_max {
            table.slots.retain(|_, slot| slot.group.member_count() > 0);
        }
        if table.slots.len() >= self.0.groups_max {
            return Err(GroupError::Busy(
                "this node has as many active groups as --max-groups allows",
            ));
        }
        let ((changed, changes), size_bytes) = (watch::channel(()), group.size_bytes());
        table.size_bytes += size_bytes;
        table.slots.insert(id.clone(), Slot { term, group, size_bytes, changed });
        tokio::spawn(keep_time(
            Arc::downgrade(&self.0),
            coordinator.clone(),
            id.clone(),
            term,
            changes,
        ));
        Ok(())
    }

    /// Looks at each group that is in memory.
    pub(crate) fn for_each(&self, mut look: impl FnMut(&GroupId, &Group)) {
        self.0.table.lock().slots.iter().for_each(|(id, slot)| look(id, &slot.group));
    }
}

async fn keep_time(
    registry: Weak<Registry>,
    coordinator: Coordinator,
    id: GroupId,
    term: Term,
    mut changes: watch::Receiver<()>,
) {
    let tick = |held: &mut Held<'_>| {
        held.is_ticked = true;
        held.group.tick(held.now).unwrap_or(held.now + LINGER)
    };
    let mut lost = std::pin::pin!(coordinator.loss_of(id.as_str(), term.1));
    while let Some(due) =
        registry.upgrade().and_then(|it| it.hold(&coordinator, &id, term, tick).ok())
    {
        let is_lost = tokio::select! {
            biased;
            () = &mut lost => true,
            changed = changes.changed() => if changed.is_ok() { continue } else { return },
            () = sleep_until(due) => false,
        };
        let Some(registry) = registry.upgrade() else { return };
        let table = &mut *registry.table.lock();
        let is_over =
            |slot: &Slot| slot.term == term && (is_lost || slot.group.member_count() == 0);
        if table.slots.get(&id).is_some_and(is_over) {
            return table.remove(&id);
        }
    }
}

pub(crate) fn unreadable(id: &GroupId, reason: Malformed) -> Error {
    Error::Corrupt(format!("the members of the group {id} cannot be read: {reason}"))
}
