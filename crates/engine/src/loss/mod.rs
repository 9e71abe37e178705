//! Stores that lose what they had confirmed: finding that out, and going on when an operator says so.
//!
//! No store can be its own witness. The database is held to what the bucket and the WALs say that it had,
//! and they are held to the database. A node that finds one behind changes nothing, and stops.
//!
//! | module | its job |
//! | --- | --- |
//! | `markers` | the evidence that is kept in the bucket |
//! | `record` | keeps that evidence up to date while a node runs |
//! | `detect` | holds the stores to each other |
//! | `accept` | salvages what is left |

mod accept;
mod detect;
mod markers;
mod record;

pub(crate) use self::accept::accept;
pub(crate) use self::detect::{Findings, check_batch, checked_wal, find};
pub(crate) use self::markers::{claim, forget_progress};
pub(crate) use self::record::{Recorder, record_now, start};
