//! Where records rest: buckets, the data objects in them, and a cache of their blocks.
//!
//! A data object is a run of [`Extent`]s, each a stretch of one partition cut into checksummed
//! [`Block`]s. The catalog keeps every extent's block index, so a cold read is one ranged GET.

mod block;
mod bucket;
mod cache;
mod extent;
mod format;
mod s3;
mod uri;

pub use block::Block;
pub use bucket::{Bucket, BucketError};
pub use cache::BlockCache;
pub use extent::{BlockEntry, Extent, Place};
pub use format::{Compression, IndexEntry, Label, ObjectWriter, inline_extent, read_index};
pub use object_store;
pub use uri::{BucketUri, InvalidUri, Parameters, S3Location};
