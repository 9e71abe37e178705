//! The write-ahead log: ordered, fenced, and blind to what it holds.
//!
//! Each node epoch has a WAL of its own: batches numbered 0, 1, 2…, each written only if absent.
//! A [`Writer`] groups entries into batches and acknowledges them in order. To take over, a
//! successor calls [`replay`], which writes a *seal* at the first missing number. The old writer
//! can never fill that number, so it never acknowledges anything that the successor did not read.

mod backend;
mod bucket;
mod file;
mod floor;
mod frame;
mod replay;
mod writer;

pub use backend::{Backend, Tuning, WalError, retry};
pub use bucket::BucketWal;
pub use file::FileWal;
pub use frame::Frame;
pub use replay::{Replay, replay};
pub use writer::{Entry, Ticket, Writer};
