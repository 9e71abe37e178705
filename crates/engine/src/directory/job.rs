//! What can be asked of the directory, and what it answers.

use std::sync::Arc;

use pico_meta::{NewStream, PartitionId};
use pico_record::{Partition, StreamId, StreamName};

use crate::state::Loaded;
use crate::watchers::Creating;

pub(crate) enum Job {
    Open {
        name: StreamName,
        partition: Partition,
    },
    /// Unless the stream is blank, watches wait for it.
    Create(Box<NewStream>, Option<Creating>),
    /// Of a stream with one partition.
    Delete {
        name: StreamName,
        id: StreamId,
    },
    MarkClosed(PartitionId),
}

pub(crate) enum Answer {
    Found(Arc<Loaded>),
    Created(Arc<Loaded>),
    Done,
    /// Nothing was done, because something changed meanwhile or the round was full. Start over.
    Again,
}

/// Each kind of job has a queue of its own, so that a flood of one kind does not delay the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Open,
    Create,
    /// And the other creates that may have to wait for the journal.
    Fork,
    Delete,
    Close,
}

impl Kind {
    /// In the order of their discriminants, each with the name of its task.
    pub(super) const ALL: [(Self, &str); 5] = [
        (Self::Open, "load"),
        (Self::Create, "create"),
        (Self::Fork, "fork"),
        (Self::Delete, "delete"),
        (Self::Close, "close"),
    ];
}

impl Job {
    pub(super) fn kind(&self) -> Kind {
        match self {
            Self::Open { .. } => Kind::Open,
            Self::Create(new, _) if new.may_be_served_elsewhere() => Kind::Fork,
            Self::Create(..) => Kind::Create,
            Self::Delete { .. } => Kind::Delete,
            Self::MarkClosed(_) => Kind::Close,
        }
    }

    /// The partition whose owner it is meant for.
    pub(super) fn target(&self) -> Option<(&StreamName, Partition)> {
        match self {
            Self::Open { name, partition } => Some((name, *partition)),
            Self::Create(new, _) => Some((&new.row.name, Partition(0))),
            Self::Delete { name, .. } => Some((name, Partition(0))),
            Self::MarkClosed(_) => None,
        }
    }
}
