//! How the core meets the async runtime: time, retries, blocking work and waiting for memory.
//!
//! On a single-threaded runtime with paused time, everything here is deterministic. That is what
//! lets a test run whole nodes from a seed.

mod blocking;
mod budget;
mod clock;
mod health;
mod memory;
mod retry;

pub use blocking::{crunch, half_the_cores, offload, offload_in_turn, try_in_place};
pub use budget::{Account, Awaiting, Budget, Busy, Charge};
pub use clock::Clock;
pub use health::Health;
pub use memory::Memory;
pub use retry::{Backoff, Outage, Retryable, retry, seed_jitter};

use std::error::Error;
use std::fs::File;
use std::io;
use std::path::Path;

/// Creates a folder and its parents so that they survive a power loss.
pub fn create_folder(path: &Path) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let missing = path.ancestors().take_while(|folder| !folder.exists()).count();
    std::fs::create_dir_all(&path)?;
    path.ancestors().skip(1).take(missing).try_for_each(|parent| File::open(parent)?.sync_all())
}

/// An error's text, followed by those of its causes that it does not already quote.
pub fn with_causes(error: &dyn Error) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |&cause| cause.source()) {
        let cause = cause.to_string();
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}

/// A random number from the system's cryptographic generator, for secrets and for seeds.
pub fn entropy() -> u64 {
    getrandom::u64().expect("the system has a random number generator")
}
