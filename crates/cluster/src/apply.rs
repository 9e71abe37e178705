//! The pure function that advances the cluster's [`State`] by one [`Command`].

use std::collections::BTreeMap;
use std::sync::Arc;

use pico_record::{NodeEpoch, Partition, StreamName};
use pico_token::TokenRecord;

use crate::state::NOWHERE;
use crate::{Assignment, Command, Freeze, Node, NodeStatus, Shard, State};

impl State {
    pub fn apply(&mut self, command: Command) {
        self.applied += 1;
        self.change(command);
        if cfg!(debug_assertions) {
            self.assert_invariants();
        }
    }

    fn change(&mut self, command: Command) {
        match command {
            Command::Dated { at, command } => {
                let before = self.clone();
                self.change(Command::clone(&command));
                self.record(&before, &command, at);
            }
            Command::Found { id, hash, shard_count, format, secret } => {
                (self.id, self.hash, self.format, self.secret) = (Some(id), hash, format, secret);
                self.shards = vec![Assignment::default(); shard_count.into()];
            }
            Command::Join { epoch, nonce, node, replaces } => {
                replaces.into_iter().for_each(|replaced| self.fence(replaced));
                self.last_epoch = epoch;
                self.nodes.insert(epoch, Node { info: node, nonce, status: NodeStatus::Joining });
            }
            Command::Ready { epoch } => self.node(epoch).status = NodeStatus::Ready,
            Command::SetSlots { epoch, slots } => {
                let node = self.node(epoch);
                (node.status, node.info.slots) = (NodeStatus::Ready, slots);
            }
            Command::Drain { epoch } => self.drain(epoch),
            Command::Fence { epoch, .. } => self.fence(epoch),
            Command::Leave { epoch, .. } => self.leave(epoch),
            Command::Dismiss { node } => self.failed.retain(|failed| failed.id != node),
            Command::Assign { shards } => self.assign(shards),
            Command::Transfer { name, partition, to } => {
                let pin = Assignment { moving_to: Some(to), ..self.assignment(&name, partition) };
                self.pins.entry(name).or_default().insert(partition, pin);
            }
            Command::Unpin { names } => names.iter().for_each(|name| self.unpin(name)),
            Command::Release { shards, pins } => self.release(shards, pins),
            Command::Freeze { name, by, nonce } => {
                let waiting_for =
                    self.nodes.keys().copied().filter(|&epoch| self.owns_any(epoch)).collect();
                self.frozen.insert(name, Freeze { by, nonce, waiting_for });
            }
            Command::Evacuated { name, epoch } => {
                if let Some(freeze) = self.frozen.get_mut(&name) {
                    freeze.waiting_for.remove(&epoch);
                }
            }
            Command::Thaw { name } => drop(self.frozen.remove(&name)),
            Command::IssueToken { record } => self.add_token(record),
            Command::Bootstrap { record } => {
                Arc::make_mut(&mut self.bootstrapped).insert(record.fingerprint());
                self.add_token(record);
            }
            Command::RevokeToken { id } => drop(Arc::make_mut(&mut self.tokens).remove(&id)),
            Command::Subscribe { subscription } => {
                self.subscriptions =
                    self.subscriptions.replacing(&subscription.name(), Some(subscription)).into();
            }
            Command::RotateWebhookKey { key } => {
                self.webhook_keys.insert(0, key);
                self.webhook_keys.truncate(2);
            }
            Command::Raise { format } => self.raise(format),
            Command::Restored { stamp } => self.stamp = stamp,
            Command::Blank => {}
            Command::Unsubscribe { name } => {
                self.subscriptions = self.subscriptions.replacing(&name, None).into()
            }
        }
    }

    fn node(&mut self, epoch: NodeEpoch) -> &mut Node {
        self.nodes.get_mut(&epoch).expect("a command meets the state that its proposer saw")
    }

    fn add_token(&mut self, record: Arc<TokenRecord>) {
        let tokens = Arc::make_mut(&mut self.tokens);
        tokens.retain(|_, other| other.end() > record.created);
        tokens.insert(record.id.clone(), record);
    }

    fn raise(&mut self, format: u32) {
        self.format = format;
        // Level 1 has no note of which are bootstrap tokens, but those have no issuer.
        let unissued = self.tokens.values().filter(|record| record.issued_by.is_none());
        Arc::make_mut(&mut self.bootstrapped).extend(unissued.map(|record| record.fingerprint()));
    }

    fn unpin(&mut self, name: &StreamName) {
        for pin in self.pins.get_mut(name).into_iter().flat_map(BTreeMap::values_mut) {
            pin.moving_to = Some(NOWHERE);
        }
    }

    fn assign(&mut self, shards: Vec<(Shard, NodeEpoch)>) {
        self.stamp.0 += 1;
        for (shard, to) in shards {
            match &mut self.shards[shard.index()] {
                Assignment { owner: Some(_), moving_to, .. } => *moving_to = Some(to),
                free => *free = Assignment { owner: Some(to), stamp: self.stamp, moving_to: None },
            }
        }
    }

    fn drain(&mut self, epoch: NodeEpoch) {
        self.node(epoch).status = NodeStatus::Draining;
        // A pin that is released to a draining node goes back to its shard.
        for pin in self.pins.values_mut().flat_map(BTreeMap::values_mut) {
            if pin.owner == Some(epoch) {
                pin.moving_to.get_or_insert(epoch);
            }
        }
    }

    fn release(&mut self, shards: Vec<Shard>, pins: Vec<(StreamName, Partition)>) {
        self.stamp.0 += 1;
        for shard in shards {
            self.shards[shard.index()] = self.released(self.shards[shard.index()]);
        }
        for (name, partition) in pins {
            let (pin, shard) =
                (self.released(self.assignment(&name, partition)), self.shard(&name, partition));
            let shard = &mut self.shards[shard.index()];
            let pins = self.pins.entry(name).or_default();
            if pin.owner.is_none() || (pin.owner, None) == (shard.owner, shard.moving_to) {
                // So that the partition's epoch does not fall.
                shard.stamp = self.stamp;
                pins.remove(&partition);
            } else {
                pins.insert(partition, pin);
            }
        }
        self.pins.retain(|_, pins| !pins.is_empty());
    }

    /// The assignment after a release. It has no owner if the move's target is not ready, and
    /// placement then finds another.
    fn released(&self, moving: Assignment) -> Assignment {
        let owner = moving.moving_to.filter(|&to| self.status(to) == Some(NodeStatus::Ready));
        Assignment { owner, stamp: self.stamp, moving_to: None }
    }

    fn fence(&mut self, epoch: NodeEpoch) {
        self.node(epoch).status = NodeStatus::Fenced;
        // The epoch's change to a frozen stream has committed by now, or never will.
        self.frozen.retain(|_, freeze| freeze.by != epoch);
    }

    fn leave(&mut self, epoch: NodeEpoch) {
        self.fence(epoch);
        self.nodes.remove(&epoch);
        let (shards, pins) = self.holdings(|held| held.owner == Some(epoch));
        self.release(shards, pins);
        for freeze in self.frozen.values_mut() {
            freeze.waiting_for.remove(&epoch);
        }
    }
}
