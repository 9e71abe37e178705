//! The WAL in a bucket: one object for each batch, written with `If-None-Match: *`.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use pico_object::{Bucket, LATE_WRITE_HORIZON};
use pico_record::{NodeEpoch, WalPosition};
use tokio::time::Instant;

use crate::floor::Floor;
use crate::{Backend, Frame, Tuning, WalError};

/// While a write may yet land below the floor, the trim is repeated this often.
const TRIM_AGAIN_AFTER: Duration = Duration::from_secs(30);

/// Keeps every epoch's WAL under `wal/` in a bucket.
#[derive(Debug)]
pub struct BucketWal {
    bucket: Bucket,
    /// For each epoch that has left a write without an answer, until when that write may land.
    in_doubt: Mutex<BTreeMap<NodeEpoch, Instant>>,
    /// For each epoch whose last trim by this process was completed, the floor of that trim.
    freed: Mutex<BTreeMap<NodeEpoch, WalPosition>>,
}

/// Puts an epoch in doubt when it is dropped, as it is if a write fails or is given up on.
struct Unanswered<'a>(&'a BucketWal, NodeEpoch);

impl Drop for Unanswered<'_> {
    fn drop(&mut self) {
        self.0.in_doubt.lock().insert(self.1, Instant::now() + LATE_WRITE_HORIZON);
    }
}

impl BucketWal {
    pub const TUNING: Tuning = Tuning {
        batch_interval: Duration::from_millis(20),
        batch_max_bytes: 8 << 20,
        in_flight_max: 50,
        replay_max_batches: 500,
    };

    pub fn new(bucket: Bucket) -> Self {
        Self { bucket, in_doubt: Mutex::default(), freed: Mutex::default() }
    }

    /// Proves that the bucket lets only one of several racing writes win. The fence rests on that,
    /// and some stores accept the condition without enforcing it. `nonce` keeps nodes apart.
    pub async fn check_conditional_writes(&self, nonce: u64) -> Result<(), WalError> {
        if !self.bucket.enforces_conditions(nonce).await? {
            return Err(WalError::Fatal(format!(
                "{} does not enforce conditional writes (If-None-Match), so it cannot hold the WAL \
                 safely; keep the WAL in Postgres with --wal postgres://…",
                self.bucket
            )));
        }
        Ok(())
    }

    async fn marker(&self, epoch: NodeEpoch) -> Result<Option<Floor>, WalError> {
        let key = floor_key(epoch);
        let marker = self.bucket.get(&key).await?.map(|bytes| Floor::decode(&bytes)).transpose();
        Ok(marker.map_err(|reason| self.bucket.corrupt(&key, reason))?)
    }

    /// Returns the marker as it was. `freed` is a position below which every batch is gone.
    async fn raise_floor(
        &self,
        epoch: NodeEpoch,
        floor: WalPosition,
        freed: Option<WalPosition>,
    ) -> Result<Floor, WalError> {
        let old = self.marker(epoch).await?.unwrap_or_default();
        if floor > old.floor {
            let raised = Floor { floor, freed: freed.unwrap_or(old.freed), ..old };
            self.bucket.put(&floor_key(epoch), raised.encode()).await?;
        }
        Ok(old)
    }

    /// The size of each frame.
    async fn list(&self, epoch: NodeEpoch) -> Result<BTreeMap<WalPosition, u64>, WalError> {
        let frame = |(key, size_bytes): (String, u64)| {
            Some((WalPosition(key.rsplit('/').next()?.parse().ok()?), size_bytes))
        };
        Ok(self.bucket.list(&format!("wal/{epoch}")).await?.into_iter().filter_map(frame).collect())
    }

    async fn delete(&self, epoch: NodeEpoch, numbers: Vec<WalPosition>) -> Result<(), WalError> {
        let keys = numbers.into_iter().map(|number| batch_key(epoch, number)).collect();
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
            self.freed.lock().entry(epoch).or_default();
            return Ok(());
        }
        Err(WalError::Transient("the floor marker met a conflicting write".to_owned()))
    }

    async fn put_if_absent(&self, frame: &Frame) -> Result<bool, WalError> {
        let key = batch_key(frame.epoch(), frame.number());
        let unanswered = (!frame.is_seal()).then(|| Unanswered(self, frame.epoch()));
        let created = self.bucket.put_if_absent(&key, frame.bytes().clone()).await?;
        std::mem::forget(unanswered);
        Ok(created)
    }

    async fn get(&self, epoch: NodeEpoch, number: WalPosition) -> Result<Option<Frame>, WalError> {
        let frame =
            self.piece(epoch, number).await?.map(|bytes| Frame::decode(bytes, epoch, number));
        Ok(frame
            .transpose()
            .map_err(|reason| self.bucket.corrupt(&batch_key(epoch, number), reason))?)
    }

    async fn pieces(&self, epoch: NodeEpoch) -> Result<Vec<WalPosition>, WalError> {
        Ok(self.list(epoch).await?.into_keys().collect())
    }

    async fn piece(
        &self,
        epoch: NodeEpoch,
        number: WalPosition,
    ) -> Result<Option<Bytes>, WalError> {
        Ok(self.bucket.get(&batch_key(epoch, number)).await?)
    }

    async fn floor(&self, epoch: NodeEpoch) -> Result<Option<WalPosition>, WalError> {
        Ok(self.marker(epoch).await?.map(|marker| marker.floor))
    }

    /// A trim deletes the keys since the last one. Only after one that was cut short, or while a late
    /// write may land, does it pay for a listing to see what is there.
    async fn trim(&self, epoch: NodeEpoch, floor: WalPosition) -> Result<(), WalError> {
        let (began, is_in_doubt) = (Instant::now(), self.in_doubt.lock().contains_key(&epoch));
        let freed = self.freed.lock().remove(&epoch).filter(|_| !is_in_doubt);
        let floor = floor.max(self.raise_floor(epoch, floor, freed).await?.floor);
        let mut numbers = match freed {
            Some(freed) => (freed.0..floor.0).map(WalPosition).collect(),
            None => self.pieces(epoch).await?,
        };
        numbers.retain(|&number| number < floor);
        self.delete(epoch, numbers).await?;
        self.freed.lock().insert(epoch, floor);
        self.in_doubt.lock().retain(|other, until| *other != epoch || *until > began);
        Ok(())
    }

    fn trim_again_at(&self, epoch: NodeEpoch, floor: WalPosition) -> Option<Instant> {
        let is_in_doubt = floor > WalPosition(0) && self.in_doubt.lock().contains_key(&epoch);
        is_in_doubt.then(|| Instant::now() + TRIM_AGAIN_AFTER)
    }

    async fn discard(&self, epoch: NodeEpoch, end: WalPosition) -> Result<(), WalError> {
        self.in_doubt.lock().remove(&epoch);
        self.freed.lock().remove(&epoch);
        if let Err(error) = self.raise_floor(epoch, end, None).await {
            let WalError::Corrupt { .. } = error else { return Err(error) };
            self.bucket
                .put(&floor_key(epoch), Floor { floor: end, ..Floor::default() }.encode())
                .await?;
        }
        // Batches that were never acknowledged may have landed past the end. A seal is a bare header.
        let mut stored = self.list(epoch).await?;
        stored.retain(|_, size_bytes| *size_bytes != Frame::HEADER_BYTES as u64);
        self.delete(epoch, stored.into_keys().collect()).await
    }

    fn location(&self) -> String {
        self.bucket.uri_of("wal")
    }

    fn folder(&self) -> Option<&Path> {
        self.bucket.folder()
    }
}

impl fmt::Display for BucketWal {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.bucket.name("wal"))
    }
}
