//! What callers say to a group, and what they hear back.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use crate::GroupError;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct GroupId(Arc<str>);

impl GroupId {
    pub const MAX_BYTES: usize = 255;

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

/// Whether text can be stored and logged as it is.
pub(crate) fn is_label(text: &str) -> bool {
    (1..=GroupId::MAX_BYTES).contains(&text.len()) && !text.contains(char::is_control)
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Phase {
    #[default]
    Empty,
    /// It waits for its members to join again.
    PreparingRebalance,
    /// It waits for its leader to assign.
    CompletingRebalance,
    Stable,
}

impl fmt::Display for Phase {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, formatter)
    }
}

/// A way of assigning that a member knows, and what the leader needs to know of the member for it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Protocol {
    pub name: String,
    pub metadata: Bytes,
}

/// What a member says of itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Profile {
    /// Makes it *static*: a process that comes back with this takes its place without a rebalance.
    pub instance: Option<String>,
    pub client_id: String,
    pub client_host: String,
    /// It is removed after this long without a heartbeat.
    pub session_timeout: Duration,
    /// A rebalance waits this long for it.
    pub rebalance_timeout: Duration,
    /// In order of preference.
    pub protocols: Vec<Protocol>,
}

#[derive(Clone, Debug)]
pub struct Join {
    /// The id that it was given, unless it is new.
    pub member: Option<String>,
    pub protocol_type: String,
    pub profile: Profile,
}

/// A generation, as one of its members is told of it.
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
    /// Empty if it has only ever been used for offsets.
    pub protocol_type: String,
    /// The one that its members chose.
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
    /// For the chosen protocol.
    pub metadata: Bytes,
    pub assignment: Bytes,
}
