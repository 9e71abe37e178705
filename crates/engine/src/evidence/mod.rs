//! Finds out when a store has lost what it had confirmed.
//!
//! No store can be its own witness. The database is held to what the bucket and the WALs say that it had,
//! and they are held to the database. A node that finds one behind changes nothing, and stops.
//!
//! | module | its job |
//! | --- | --- |
//! | `markers` | the evidence that is kept in the bucket |
//! | `journal` | the journal, as evidence |
//! | `detect` | holds the stores to each other |
//! | `record` | keeps the evidence up to date while a node runs |

mod detect;
mod journal;
mod markers;
mod record;

pub(crate) use self::detect::{Findings, check_batch, check_claims, checked_wal, find};
pub(crate) use self::journal::{Cut, leads_journal, read_tip, unknown_segment};
pub(crate) use self::markers::{claim, claim_key, claimed_after, claimed_with, forget_progress};
pub(crate) use self::record::Recorder;
