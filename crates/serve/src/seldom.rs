//! Waiting for something rare beside something frequent.

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

/// The same future, polled only when it has been woken itself, and not whenever its task has.
pub fn seldom<T>(future: impl Future<Output = T>) -> impl Future<Output = T> {
    let mut alone = FuturesUnordered::from_iter([future]);
    async move { alone.select_next_some().await }
}
