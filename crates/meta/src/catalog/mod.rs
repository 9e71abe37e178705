//! The catalog: what is known of each stream while no node has it loaded.
//!
//! Statements work on many streams at once, so that their number follows bytes and time, never the
//! number of streams.

mod audit;
mod census;
mod chores;
mod compaction;
mod create;
mod delete;
mod extents;
mod heads;
pub(crate) mod objects;
mod retention;
mod streams;

pub use audit::{AuditedExtent, AuditedHead, AuditedObject};
pub use census::Census;
pub use chores::{Chore, Steward};
pub use compaction::{Nominee, Replacement};
pub use create::NewStream;
pub use extents::{ExtentRow, INLINE};
pub use heads::{Closure, Head, HeadUpdate, ProducerRow};
pub use objects::{LateUpload, NewObject};
use pico_record::{Partition, StreamId};
pub use retention::RetentionDue;
pub use streams::{ForkPoint, ListedStream, LoadedPartition, LoadedStream, Overdue, StreamRow};

/// One partition of one stream.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PartitionId {
    pub stream: StreamId,
    pub partition: Partition,
}

impl PartitionId {
    pub(crate) fn read(row: &mut crate::sql::Row) -> Result<Self, crate::MetaError> {
        Ok(Self { stream: row.take()?, partition: row.take()? })
    }
}
