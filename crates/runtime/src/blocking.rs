//! Work that would hold up an I/O thread.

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

/// Runs a brief system call on this very thread, which saves two hand-offs, if another I/O thread can serve meanwhile.
pub fn try_in_place<T>(call: impl FnOnce() -> T) -> Option<T> {
    (Handle::current().metrics().num_workers() > 1).then(|| {
        // Idle threads watch no socket and no timer while this one runs. A second new task makes it wake one of them.
        drop([(); 2].map(|()| tokio::spawn(async {})));
        call()
    })
}

/// How many jobs of one kind may run at once, so that they leave as many cores to requests.
pub fn half_the_cores() -> usize {
    Handle::try_current().map_or(1, |runtime| runtime.metrics().num_workers().div_ceil(2))
}
