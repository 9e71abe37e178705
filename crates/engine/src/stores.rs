//! The three places where a node keeps things, and how they are opened from their URIs.

use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use pico_meta::Meta;
use pico_meta::sql::{Database, Sqlite};
use pico_object::{Bucket, BucketUri, InvalidUri, Parameters};
use pico_record::ClusterId;
use pico_wal::{Backend, BucketWal, FileWal, Tuning};

use crate::Error;

const MARKER_KEY: &str = "cluster";

/// Where things are, as `pico serve` takes them. These may hold passwords, so it is not `Debug`.
#[derive(Clone)]
pub struct StoreUris {
    pub meta: String,
    pub storage: String,
    /// `None` keeps the WAL with the data.
    pub wal: Option<String>,
}

/// Open stores. The fields are the seams at which tests inject faults.
#[derive(Clone)]
pub struct Stores {
    pub meta: Meta,
    /// This cluster's part of the data bucket.
    pub bucket: Bucket,
    pub wal: Arc<dyn Backend>,
    pub tuning: Tuning,
}

impl Stores {
    /// SQLite, a local WAL and data objects, all in one folder.
    pub async fn in_folder(folder: &Path) -> Result<Self, Error> {
        let meta = Meta::open(Arc::new(Sqlite::open(&folder.join("meta.db"))?)).await?;
        let storage = BucketUri::Folder(folder.join("objects"));
        Self::assemble(meta, &storage, &storage, Pacing::default()).await
    }

    /// Opens the stores, and proves that they can be used.
    pub async fn open(uris: &StoreUris) -> Result<Self, Error> {
        // The storage URI takes the WAL's parameters too, for when it holds the WAL.
        let (storage, mut pacing) = parse_bucket(&uris.storage).map_err(invalid("--storage"))?;
        let mut wal = storage.clone();
        if let Some(uri) = &uris.wal {
            (wal, pacing) = parse_bucket(uri).map_err(invalid("--wal"))?;
        }
        let meta = Meta::open(open_database(&uris.meta)?).await?;
        Self::assemble(meta, &storage, &wal, pacing).await
    }

    async fn assemble(
        meta: Meta,
        storage: &BucketUri,
        wal: &BucketUri,
        pacing: Pacing,
    ) -> Result<Self, Error> {
        let cluster = pico_cluster::identify(&meta, ClusterId(pico_runtime::entropy())).await?;
        let bucket = Bucket::open(storage).map_err(unusable)?.of_cluster(cluster);
        check_bucket(&meta, &bucket).await?;
        let (wal, tuning): (Arc<dyn Backend>, _) = match wal {
            BucketUri::Folder(folder) if meta.is_exclusive() => {
                let wal = FileWal::open(&folder.join(cluster.to_string()).join("wal"))
                    .map_err(unusable)?;
                (Arc::new(wal), Tuning { in_flight_max: 1, ..pacing.apply(FileWal::TUNING) })
            }
            uri => {
                let own =
                    (uri != storage).then(|| Bucket::open(uri)).transpose().map_err(unusable)?;
                let wal = BucketWal::new(own.map_or(bucket.clone(), |own| own.of_cluster(cluster)));
                wal.check_conditional_writes(pico_runtime::entropy()).await.map_err(unusable)?;
                let is_billed = matches!(uri, BucketUri::S3 { .. });
                let batch_interval =
                    if is_billed { BucketWal::TUNING.batch_interval } else { Duration::ZERO };
                (Arc::new(wal), pacing.apply(Tuning { batch_interval, ..BucketWal::TUNING }))
            }
        };
        Ok(Self { meta, bucket, wal, tuning })
    }
}

fn open_database(url: &str) -> Result<Arc<dyn Database>, Error> {
    match url.trim().split_once(':') {
        Some(("sqlite", ":memory:")) => Ok(Arc::new(Sqlite::in_memory()?)),
        Some(("sqlite", path)) if !path.is_empty() => {
            Ok(Arc::new(Sqlite::open(Path::new(path.strip_prefix("//").unwrap_or(path)))?))
        }
        _ => Err(Error::Unusable(
            "--meta-url: expected sqlite:./path/meta.db or sqlite::memory:".to_owned(),
        )),
    }
}

/// Proves that the bucket can be written, and that it is the one which the catalog describes.
async fn check_bucket(meta: &Meta, bucket: &Bucket) -> Result<(), Error> {
    if bucket.get(MARKER_KEY).await.map_err(unusable)?.is_none() && meta.has_live_objects().await? {
        return Err(Error::Unusable(format!(
            "{meta} describes records that are not in {bucket}; point --storage at the place that has them"
        )));
    }
    bucket.put(MARKER_KEY, Bytes::from_static(b"pico\n")).await.map_err(unusable)
}

/// What a URI says of how its WAL is to be written.
#[derive(Clone, Copy, Default)]
struct Pacing {
    interval_ms: Option<u32>,
    batch_max_bytes: Option<u32>,
    in_flight_max: Option<usize>,
}

impl Pacing {
    fn take(
        parameters: &mut Parameters<'_>,
        in_flight_key: &'static str,
    ) -> Result<Self, InvalidUri> {
        // The memtable and replay have bounds of their own, which do the job of these two.
        parameters.take::<u64>("maxUnflushedBytes")?;
        parameters.take::<u64>("readaheadDataSize")?;
        Ok(Self {
            interval_ms: parameters.take("batchInterval")?,
            batch_max_bytes: parameters.take("maxBytesInBatch")?,
            in_flight_max: parameters.take(in_flight_key)?,
        })
    }

    fn apply(self, default: Tuning) -> Tuning {
        Tuning {
            batch_interval: self
                .interval_ms
                .map_or(default.batch_interval, |ms| Duration::from_millis(ms.into())),
            batch_max_bytes: self
                .batch_max_bytes
                .map_or(default.batch_max_bytes, |size| size.clamp(1, 256 << 20) as usize),
            in_flight_max: self
                .in_flight_max
                .unwrap_or(default.in_flight_max)
                .clamp(1, Tuning::IN_FLIGHT_LIMIT),
            ..default
        }
    }
}

fn parse_bucket(text: &str) -> Result<(BucketUri, Pacing), InvalidUri> {
    let (base, mut parameters) = Parameters::split(text);
    let parsed = (
        BucketUri::parse(base, &mut parameters)?,
        Pacing::take(&mut parameters, "maxInflightUploadCount")?,
    );
    parameters.finish().map(|()| parsed)
}

fn invalid(flag: &str) -> impl Fn(InvalidUri) -> Error {
    move |error| Error::Unusable(format!("{flag}: {error}"))
}

fn unusable(error: impl fmt::Display) -> Error {
    Error::Unusable(error.to_string())
}

impl fmt::Debug for Stores {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Stores({}, {}, {})", self.meta, self.bucket, self.wal)
    }
}
