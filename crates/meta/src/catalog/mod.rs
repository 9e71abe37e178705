//! The catalog: what is known of each stream while no node has it loaded.
//!
//! Statements work on many streams at once, so that their number follows bytes and time, never the
//! number of streams. No transaction grows with one stream's size: what is too large for one step is
//! noted, and [`CleanupStore`] and [`ForkStore`] finish it in later ones.

mod advance;
mod attributes;
mod audit;
mod census;
mod cleaning;
mod cleanup;
mod compaction;
mod create;
mod delete;
mod extent_row;
mod extents;
mod forks;
mod heads;
mod load;
mod new_stream;
mod object_tasks;
pub(crate) mod objects;
mod open_transactions;
mod prefixes;
mod retention;
pub(crate) mod step;
mod streams;

pub use attributes::AttributeRow;
pub use audit::{AuditStore, AuditedExtent, AuditedHead, AuditedObject};
pub use census::{Census, CensusStore};
pub use cleaning::{CleaningDue, CleaningStore, Cleanliness};
pub use cleanup::CleanupStore;
pub use compaction::{CompactionStore, MergeCandidate, Origin, Replacement, Searched};
pub use extent_row::{ExtentRow, INLINE};
pub use extents::ExtentStore;
pub use forks::ForkStore;
pub use heads::{Closure, Head, HeadStore, HeadUpdate, ProducerRow};
pub use load::{LoadedPartition, LoadedStream, Loads};
pub use new_stream::NewStream;
pub use object_tasks::{ObjectOwner, ObjectTask};
pub use objects::{LateUpload, NewObject, ObjectStore};
pub use open_transactions::OpenTransaction;
pub use prefixes::{Activity, Holding, Relative};
pub use retention::{RetentionDue, RetentionStore};
pub use streams::{ForkPoint, ListedStream, Overdue, StreamRow, StreamStore};

use crate::PartitionId;
