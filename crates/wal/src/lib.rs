//! The write-ahead log: ordered, fenced, and blind to what it holds.
//!
//! Each node epoch has a WAL of its own: batches numbered 0, 1, 2…, each written only if absent.
//! A [`Writer`] groups entries into batches and acknowledges them in order. To take over, a
//! successor calls [`replay`], which writes a *seal* at the first missing number. The old writer
//! can never fill that number, so it never acknowledges anything that the successor did not read.
//!
//! A missing number is the end only if nothing says otherwise. Each batch carries [`Evidence`] of how
//! far the WAL was acknowledged, and a [`Survey`] holds what is stored against that.

mod backend;
mod bucket;
mod file;
mod floor;
mod frame;
mod replay;
mod salvage;
mod survey;
mod writer;

pub use backend::{Backend, Tuning, WalError};
pub use bucket::BucketWal;
pub use file::FileWal;
pub use frame::{Evidence, Frame};
pub use replay::{Replay, replay};
pub use salvage::{seal_after_last, whole_batches};
pub use survey::Survey;
pub use writer::{Entry, Ticket, Writer};
