//! Where records rest: buckets, the data objects in them, and a cache of their blocks.
//!
//! A data object is a run of [`Extent`]s, each a stretch of one partition cut into checksummed
//! [`Block`]s. The catalog keeps every extent's block index, so a cold read is one ranged GET.

mod aborted;
mod block;
mod block_writer;
mod bucket;
mod cache;
mod cloud;
mod extent;
mod format;
mod health;
mod probe;
mod uri;

pub use aborted::Aborted;
pub use block::Block;
pub use block_writer::copied_bytes;
pub use bucket::{Bucket, BucketError, LATE_WRITE_HORIZON};
pub use cache::BlockCache;
pub use extent::{BlockEntry, Extent, Place};
pub use format::{Compression, IndexEntry, Label, ObjectWriter, inline_extent, read_index, verify};
pub use object_store;
pub use probe::insist;
pub use uri::{BucketUri, CloudLocation, InvalidUri, Parameters, Provider};
