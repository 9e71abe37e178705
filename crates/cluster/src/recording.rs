//! Finds the events in what a command has changed.

use std::collections::BTreeMap;

use pico_record::{NodeEpoch, NodeId, Timestamp};

use crate::events::{EVENTS_MAX, FAILED_MAX};
use crate::{Command, Event, EventKind, FailedNode, NodeStatus, State};

impl State {
    pub fn failure_of(&self, node: NodeId) -> Option<&FailedNode> {
        self.failed.iter().find(|failed| failed.id == node)
    }

    /// Records what `command` did, which has just turned `before` into this state.
    pub(crate) fn record(&mut self, before: &State, command: &Command, at: Timestamp) {
        let id = |epoch: &NodeEpoch| before.nodes[epoch].info.id;
        let mut kinds = Vec::new();
        match command {
            Command::Ready { epoch } => {
                self.failed.retain(|failed| failed.id != id(epoch));
                kinds.push(EventKind::Joined { node: id(epoch) });
            }
            Command::Leave { epoch, .. } => {
                if let Some(NodeStatus::Ready | NodeStatus::Draining) = before.status(*epoch) {
                    kinds.push(EventKind::Stopped { node: id(epoch) });
                }
            }
            Command::Drain { epoch } => kinds.push(EventKind::Draining { node: id(epoch) }),
            Command::SetSlots { epoch, slots } => {
                kinds.push(EventKind::Weighted { node: id(epoch), slots: *slots });
            }
            Command::Dismiss { node } => kinds.push(EventKind::Dismissed { node: *node }),
            Command::Restored { .. } => kinds.push(EventKind::Restored),
            _ => {}
        }
        let fenced = self.with_status(NodeStatus::Fenced).filter(|&epoch| before.is_live(epoch));
        for epoch in Vec::from_iter(fenced) {
            self.list_as_failed(epoch, at);
            kinds.push(EventKind::Failed { node: id(&epoch) });
        }
        kinds.extend(self.moves_since(before));
        self.events.extend(kinds.into_iter().map(|kind| Event { at, kind }));
        keep_last(&mut self.events, EVENTS_MAX);
    }

    fn list_as_failed(&mut self, epoch: NodeEpoch, at: Timestamp) {
        let info = &self.nodes[&epoch].info;
        let failure = FailedNode { id: info.id, epoch, address: info.address.clone(), at };
        match self.failed.iter_mut().find(|earlier| earlier.id == info.id) {
            Some(earlier) => *earlier = FailedNode { at: earlier.at, ..failure },
            None => self.failed.push(failure),
        }
        keep_last(&mut self.failed, FAILED_MAX);
    }

    /// One event for each pair of an old and a new owner.
    fn moves_since(&self, before: &State) -> impl Iterator<Item = EventKind> + use<> {
        let shards = before.shards.iter().zip(&self.shards).map(|(old, new)| (*old, *new, false));
        let pins = before
            .all_pins()
            .map(|(name, partition, old)| (*old, self.assignment(name, partition), true));
        let mut counts = BTreeMap::<_, (u32, u32)>::new();
        for (old, new, is_pin) in shards.chain(pins).filter(|(old, new, _)| old.owner != new.owner)
        {
            if let Some(to) = new.owner.and_then(|owner| self.id_of(owner)) {
                let from = old.owner.and_then(|owner| before.id_of(owner));
                let (shards, pins) = counts.entry((from, to)).or_default();
                *(if is_pin { pins } else { shards }) += 1;
            }
        }
        counts.into_iter().map(|((from, to), (shards, pins))| EventKind::Moved {
            from,
            to,
            shards,
            pins,
        })
    }
}

fn keep_last<T>(items: &mut Vec<T>, count: usize) {
    items.drain(..items.len().saturating_sub(count));
}
