//! The requests that callers make of a group, and the replies.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use crate::GroupError;
use crate::label::{LABEL_MAX_BYTES, is_label};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct GroupId(Arc<str>);

impl GroupId {
    pub const MAX_BYTES: usize = LABEL_MAX_BYTES;

    pub fn new(text: &str) -> Result<Self, GroupError> {
        is_label(text).then(|| Self(text.into())).ok_or(GroupError::InvalidId)
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for GroupId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Phase {
    #[default]
    Empty,
    /// The group waits for its members to join again.
    PreparingRebalance,
    /// The group waits for its leader to send the assignments.
    CompletingRebalance,
    Stable,
}

impl fmt::Display for Phase {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, formatter)
    }
}

/// An assignment strategy that a member supports, with the member's metadata for the leader.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Protocol {
    pub name: String,
    pub metadata: Bytes,
}

/// The identity and settings that a member sends when it joins.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Profile {
    /// Makes the member *static*: a process that rejoins with this id takes its place without a
    /// rebalance.
    pub instance: Option<String>,
    pub client_id: String,
    pub client_host: String,
    /// The member is removed after this long without a heartbeat.
    pub session_timeout: Duration,
    /// A rebalance waits this long for the member.
    pub rebalance_timeout: Duration,
    /// In order of preference.
    pub protocols: Vec<Protocol>,
}

#[derive(Clone, Debug)]
pub struct Join {
    /// The member id from an earlier join, or `None` for a new member.
    pub member: Option<String>,
    pub protocol_type: String,
    pub profile: Profile,
}

/// The reply to a join: the generation as that member sees it.
#[derive(Clone, Debug)]
pub struct Joined {
    pub member: String,
    /// The group's members are listed only to the leader, unless the server assigns.
    pub group: GroupView,
    /// Whether the generation has its assignments already.
    pub is_assigned: bool,
}

/// A member, and the generation that it believes the group to be in.
#[derive(Clone, Copy, Debug)]
pub struct Caller<'a> {
    pub member: &'a str,
    pub instance: Option<&'a str>,
    pub generation: i32,
}

#[derive(Clone, Debug)]
pub struct GroupView {
    pub phase: Phase,
    pub generation: i32,
    /// Empty if the group has only ever been used for offsets.
    pub protocol_type: String,
    /// The assignment strategy that the members chose.
    pub protocol: String,
    pub leader: String,
    pub members: Arc<[MemberView]>,
}

#[derive(Clone, Debug)]
pub struct MemberView {
    pub id: String,
    pub instance: Option<String>,
    pub client_id: String,
    pub client_host: String,
    /// The member's metadata for the chosen protocol.
    pub metadata: Bytes,
    pub assignment: Bytes,
}
