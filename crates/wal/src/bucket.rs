//! The WAL in a bucket: one object for each batch, written with `If-None-Match: *`.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::future::join_all;
use parking_lot::Mutex;
use pico_object::{Bucket, BucketError};
use pico_record::{NodeEpoch, WalPosition};
use tokio::time::{Instant, sleep};

use crate::floor::Floor;
use crate::{Backend, Frame, Tuning, WalError};

const DOUBT_LASTS: Duration = Duration::from_secs(30);
const PROBE_ROUNDS: usize = 3;
const PROBE_RACERS: usize = 8;

/// Some servers close the connection after a refusal, under the next request's feet.
async fn insist<T, F>(request: impl Fn() -> F) -> Result<T, BucketError>
where
    F: Future<Output = Result<T, BucketError>>,
{
    for _ in 0..3 {
        match request().await {
            Ok(answer) => return Ok(answer),
            Err(_) => sleep(Duration::from_millis(20)).await,
        }
    }
    request().await
}

/// Keeps every epoch's WAL under `wal/` in a bucket.
#[derive(Debug)]
pub struct BucketWal {
    bucket: Bucket,
    /// Batches with an attempt that may yet land, even after a trim, and until when it may.
    in_doubt: Mutex<BTreeMap<(NodeEpoch, WalPosition), Instant>>,
}

impl BucketWal {
    pub const TUNING: Tuning = Tuning {
        batch_interval: Duration::from_millis(20),
        batch_max_bytes: 8 << 20,
        in_flight_max: 50,
        replay_max_batches: 500,
    };

    pub fn new(bucket: Bucket) -> Self {
        Self { bucket, in_doubt: Mutex::default() }
    }

    /// Proves that the bucket lets only one of several racing writes win. The fence rests on that,
    /// and some stores accept the condition without enforcing it. `nonce` keeps nodes apart.
    pub async fn check_conditional_writes(&self, nonce: u64) -> Result<(), WalError> {
        let keys: Vec<_> =
            (0..PROBE_ROUNDS).map(|round| format!("probe/{nonce:016x}-{round}")).collect();
        let race = async |key: &String| {
            let put = || insist(|| self.bucket.put_if_absent(key, Bytes::from_static(b"probe")));
            let mut outcomes = join_all((0..PROBE_RACERS).map(|_| put())).await;
            outcomes.push(put().await);
            outcomes.into_iter().map(|won| won.map(usize::from)).sum::<Result<usize, _>>()
        };
        let winners =
            join_all(keys.iter().map(race)).await.into_iter().collect::<Result<Vec<_>, _>>();
        let cleaned = insist(|| self.bucket.delete(keys.clone())).await;
        if winners?.iter().any(|&winners| winners > 1) {
            return Err(WalError::Fatal(format!(
                "{} does not enforce conditional writes (If-None-Match), so it cannot hold the WAL \
                 safely; keep the WAL in Postgres with --wal postgres://…",
                self.bucket
            )));
        }
        Ok(cleaned?)
    }

    async fn marker(&self, epoch: NodeEpoch) -> Result<Option<Floor>, WalError> {
        let key = floor_key(epoch);
        let marker = self.bucket.get(&key).await?.map(|bytes| Floor::decode(&bytes)).transpose();
        Ok(marker.map_err(|reason| self.bucket.corrupt(&key, reason))?)
    }

    /// Raises the floor and deletes what is below it. The marker goes on remembering the batches from
    /// `unsure_from` on, so that the next call deletes them once more.
    async fn free(
        &self,
        epoch: NodeEpoch,
        floor: WalPosition,
        unsure_from: WalPosition,
    ) -> Result<(), WalError> {
        let old = self.marker(epoch).await?.unwrap_or_default();
        // The last call may have been cut short, so its deletes are repeated before the marker
        // forgets them. Deleting in bulk makes that one more request.
        self.delete(epoch, old.freed.0..old.floor.0).await?;
        if floor > old.floor {
            let freed = unsure_from.min(old.floor).max(old.freed);
            self.bucket.put(&floor_key(epoch), Floor { floor, freed }.encode()).await?;
            self.delete(epoch, old.floor.0..floor.0).await?;
        }
        Ok(())
    }

    async fn delete(
        &self,
        epoch: NodeEpoch,
        numbers: std::ops::Range<u64>,
    ) -> Result<(), WalError> {
        let keys = numbers.map(|number| batch_key(epoch, WalPosition(number))).collect();
        Ok(self.bucket.delete(keys).await?)
    }
}

fn batch_key(epoch: NodeEpoch, number: WalPosition) -> String {
    format!("wal/{epoch}/{:020}", number.0)
}

fn floor_key(epoch: NodeEpoch) -> String {
    format!("wal/{epoch}/floor")
}

#[async_trait]
impl Backend for BucketWal {
    async fn create(&self, epoch: NodeEpoch) -> Result<(), WalError> {
        // If this were retried without the condition, a late copy could lower a raised floor.
        let created =
            self.bucket.put_if_absent(&floor_key(epoch), Floor::default().encode()).await?;
        if created || self.marker(epoch).await?.is_some() {
            return Ok(());
        }
        Err(WalError::Transient("the floor marker met a conflicting write".to_owned()))
    }

    async fn put_if_absent(&self, frame: &Frame) -> Result<bool, WalError> {
        let key = batch_key(frame.epoch(), frame.number());
        let put = self.bucket.put_if_absent(&key, frame.bytes().clone()).await;
        if put.is_err() && !frame.is_seal() {
            self.in_doubt
                .lock()
                .insert((frame.epoch(), frame.number()), Instant::now() + DOUBT_LASTS);
        }
        Ok(put?)
    }

    async fn get(&self, epoch: NodeEpoch, number: WalPosition) -> Result<Option<Frame>, WalError> {
        let key = batch_key(epoch, number);
        let frame = self.bucket.get(&key).await?.map(|bytes| Frame::decode(bytes, epoch, number));
        Ok(frame.transpose().map_err(|reason| self.bucket.corrupt(&key, reason))?)
    }

    async fn floor(&self, epoch: NodeEpoch) -> Result<Option<WalPosition>, WalError> {
        Ok(self.marker(epoch).await?.map(|marker| marker.floor))
    }

    async fn trim(&self, epoch: NodeEpoch, floor: WalPosition) -> Result<(), WalError> {
        let (began, of_epoch) = (Instant::now(), (epoch, WalPosition(0))..(epoch, floor));
        let doubted =
            self.in_doubt.lock().range(of_epoch.clone()).next().map(|((_, number), _)| *number);
        self.free(epoch, floor, doubted.unwrap_or(floor)).await?;
        self.in_doubt.lock().retain(|batch, until| !of_epoch.contains(batch) || *until > began);
        Ok(())
    }

    fn trim_again_at(&self, epoch: NodeEpoch, floor: WalPosition) -> Option<Instant> {
        self.in_doubt
            .lock()
            .range((epoch, WalPosition(0))..(epoch, floor))
            .map(|(_, until)| *until)
            .max()
    }

    async fn discard(&self, epoch: NodeEpoch, end: WalPosition) -> Result<(), WalError> {
        self.in_doubt.lock().retain(|(other, _), _| *other != epoch);
        self.free(epoch, end, WalPosition(0)).await?;
        // Batches that were never acknowledged may have landed past the end.
        let sealed = self.get(epoch, end).await?.is_some_and(|frame| frame.is_seal());
        self.delete(epoch, end.0 + u64::from(sealed)..end.0 + Tuning::IN_FLIGHT_LIMIT as u64).await
    }
}

impl fmt::Display for BucketWal {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.bucket.name("wal"))
    }
}
