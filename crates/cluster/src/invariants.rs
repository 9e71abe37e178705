//! What holds of the cluster's state after every command.

use crate::events::{EVENTS_MAX, FAILED_MAX};
use crate::{Assignment, NodeStatus, State};

impl State {
    /// Panics if the state is one that no valid sequence of commands leads to. It takes one pass
    /// over the nodes, shards, pins, freezes and tokens, and allocates nothing.
    pub(crate) fn assert_invariants(&self) {
        assert_eq!(self.id.is_none(), self.shards.is_empty(), "founding makes the shards");
        if let Some((newest, _)) = self.nodes.last_key_value() {
            assert!(*newest <= self.last_epoch, "epoch {newest} is beyond the last to join");
        }
        for shard in &self.shards {
            self.assert_assignment(shard);
        }
        assert!(self.pins.values().all(|pins| !pins.is_empty()), "a stream has an empty pin map");
        for (name, partition, pin) in self.all_pins() {
            assert!(pin.owner.is_some(), "the pin of {name}, partition {partition}, has no owner");
            self.assert_assignment(pin);
        }
        for (name, freeze) in &self.frozen {
            assert!(self.is_live(freeze.by), "{name} is frozen by an epoch that cannot thaw it");
            assert!(
                freeze.waiting_for.iter().all(|epoch| self.nodes.contains_key(epoch)),
                "the freeze of {name} waits for an epoch that has left"
            );
        }
        let is_recording = !self.events.is_empty() || !self.failed.is_empty();
        assert!(self.format >= 2 || !is_recording, "a node of format level 1 could not read this");
        assert!(self.events.len() <= EVENTS_MAX && self.failed.len() <= FAILED_MAX);
        for node in self.nodes.values().filter(|node| node.status == NodeStatus::Ready) {
            let id = node.info.id;
            assert!(self.failure_of(id).is_none(), "node {id} is ready, and listed as failed");
        }
        for (id, record) in self.tokens.iter() {
            assert_eq!(*id, record.id, "a token is filed under another's id");
        }
    }

    /// The target of a move may have left since the move began, so it need not be a member.
    fn assert_assignment(&self, held: &Assignment) {
        assert!(held.stamp <= self.stamp, "{held:?} has a stamp that no command has given out");
        match held.owner {
            Some(owner) => assert!(
                self.status(owner).is_some_and(|status| status != NodeStatus::Joining),
                "{held:?} has an owner that has left or is still joining"
            ),
            None => assert!(held.moving_to.is_none(), "{held:?} has no owner to release it"),
        }
    }
}
