//! How the core meets the async runtime: time, retries, blocking work and waiting for memory.
//!
//! On a single-threaded runtime with paused time, everything here is deterministic. That is what
//! lets a test run whole nodes from a seed.

mod budget;
mod clock;
mod health;
mod memory;
mod retry;

pub use budget::{Account, Awaiting, Budget, Busy, Charge};
pub use clock::Clock;
pub use health::Health;
pub use memory::Memory;
pub use retry::{Backoff, Outage, Retryable, retry, seed_jitter};

use std::error::Error;
use std::fs::File;
use std::io;
use std::path::Path;

use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::sync::Semaphore;

/// Runs blocking or heavy work off the I/O threads. A single-threaded runtime runs it in place.
pub async fn offload<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    if Handle::current().runtime_flavor() == RuntimeFlavor::CurrentThread {
        tokio::task::yield_now().await;
        return work();
    }
    match tokio::task::spawn_blocking(work).await.map_err(|error| error.try_into_panic()) {
        Ok(result) => result,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and is about to drop this task too.
        Err(Err(_)) => std::future::pending().await,
    }
}

/// Like [`offload`], for work that clients can cause and that may take much memory while it runs.
/// Only a few such jobs run at once in a process.
pub async fn offload_in_turn<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    static TURNS: Semaphore = Semaphore::const_new(4);
    let turn = TURNS.acquire().await;
    offload(move || (work(), turn).0).await
}

/// Copies or parses so many bytes in a spawned task. If they are many, other tasks move to another thread meanwhile.
pub fn crunch<T>(size_bytes: usize, work: impl FnOnce() -> T) -> T {
    const HEAVY_BYTES: usize = 2 << 20;
    let is_shared = || Handle::current().runtime_flavor() == RuntimeFlavor::MultiThread;
    if size_bytes >= HEAVY_BYTES && is_shared() {
        tokio::task::block_in_place(work)
    } else {
        work()
    }
}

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
