//! Proves that a bucket does what a node relies on, at start and when an operator asks. It leaves nothing behind.

use std::time::Duration;

use bytes::Bytes;
use futures_util::future::{join_all, try_join_all};
use pico_runtime::Backoff;
use tokio::time::{Instant, sleep, timeout};

use crate::health::{GRACE, Health};
use crate::{Bucket, BucketError};

const ROUNDS: usize = 3;
const RACERS: usize = 8;
/// Outlasts a store that takes one write a second to a key, with every racer ahead in the queue.
const PATIENCE: Duration = Duration::from_secs(4);
const CONTENT: Bytes = Bytes::from_static(b"probe");
/// A bucket that has answered a probe is not asked again for this long.
const PROBE_INTERVAL: Duration = Duration::from_secs(5);
const PROBE_PATIENCE: Duration = Duration::from_secs(3);
const PROBE_PAUSE: Duration = Duration::from_millis(250);

/// Repeats a request for a few seconds, which is enough to tell a throttled request or a dropped
/// connection from a bucket that cannot be used.
pub async fn insist<T, F>(request: impl Fn() -> F) -> Result<T, BucketError>
where
    F: Future<Output = Result<T, BucketError>>,
{
    let (give_up, mut backoff) = (Instant::now() + PATIENCE, Backoff::new("a request"));
    loop {
        match request().await {
            Err(BucketError::Failed { .. }) if Instant::now() < give_up => backoff.pause().await,
            answer => return answer,
        }
    }
}

impl Bucket {
    /// Looks for an object that must exist, so that [`outage`](Self::outage) is right though no one else
    /// is using the bucket.
    pub async fn probe(&self, key: &str) {
        let Health { reads, probed, .. } = &*self.health;
        if reads.cause().is_none() && probed.lock().is_some_and(|at| at.elapsed() < PROBE_INTERVAL)
        {
            return;
        }
        let began = Instant::now();
        let attempts = async {
            while let Err(error) = self.expect(key).await {
                if began.elapsed() >= GRACE {
                    return Err(error.to_string());
                }
                sleep(PROBE_PAUSE).await;
            }
            Ok(())
        };
        let silence = |_| format!("{self} gave no answer in {} s", PROBE_PATIENCE.as_secs());
        match timeout(PROBE_PATIENCE, attempts).await.map_err(silence).flatten() {
            Ok(()) => {
                reads.clear();
                *probed.lock() = Some(Instant::now());
            }
            Err(cause) => reads.note(began, cause),
        }
    }

    /// Proves that a key can be written and deleted. `nonce` keeps nodes apart.
    pub async fn check_rights(&self, nonce: u64) -> Result<(), BucketError> {
        let key = format!("probe/{nonce:016x}");
        insist(|| self.put(&key, CONTENT)).await?;
        self.delete_probes(vec![key]).await
    }

    /// Whether only one of several racing conditional writes wins. Some stores accept the condition
    /// without enforcing it. This proves the same rights as [`check_rights`](Self::check_rights).
    pub async fn enforces_conditions(&self, nonce: u64) -> Result<bool, BucketError> {
        let keys = Vec::from_iter((0..ROUNDS).map(|round| format!("probe/{nonce:016x}-{round}")));
        let verdicts = try_join_all(keys.iter().map(|key| self.has_one_winner(key))).await;
        let cleaned = self.delete_probes(keys).await;
        let is_enforced = !verdicts?.contains(&false);
        cleaned.map(|()| is_enforced)
    }

    async fn has_one_winner(&self, key: &str) -> Result<bool, BucketError> {
        // A racer that fails has lost. A store that limits the writes to a key fails most of them.
        let race = join_all((0..RACERS).map(|_| self.put_if_absent(key, CONTENT))).await;
        let mut winners = race.iter().filter(|won| matches!(won, Ok(true))).count();
        while winners <= 1 && insist(|| self.put_if_absent(key, CONTENT)).await? {
            winners += 1;
        }
        Ok(winners <= 1)
    }

    async fn delete_probes(&self, keys: Vec<String>) -> Result<(), BucketError> {
        insist(|| self.delete(keys.clone())).await.map_err(|error| match error {
            BucketError::Failed { object, cause } => BucketError::Failed {
                object,
                cause: format!("cannot delete, so nothing would ever be freed or purged: {cause}"),
            },
            error => error,
        })
    }
}
