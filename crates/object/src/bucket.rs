//! A bucket: `object_store` with this product's settings, and errors that name the object.
//!
//! When a write returns, it is durable. Under `file://` that means the file and its directory
//! entry are synced.

use std::error::Error;
use std::fmt;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::local::LocalFileSystem;
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{ObjectStore, ObjectStoreExt, PutMode};
use pico_metrics::{Calls, METRICS};
use pico_record::{ClusterId, Malformed, ObjectId};
use pico_runtime::offload;

use crate::{BucketUri, s3};

const PATIENCE: Duration = Duration::from_secs(8);
const SLOWEST_BYTES_PER_SEC: u64 = 512 << 10;

/// A failed request, or stored bytes that are wrong.
#[derive(Clone, Debug, thiserror::Error)]
pub enum BucketError {
    #[error("{object} is missing")]
    Missing { object: String },
    #[error("{object} is corrupt: {reason}")]
    Corrupt { object: String, reason: Malformed },
    /// A write may have happened. Retrying is safe.
    #[error("a request for {object} failed: {cause}")]
    Failed { object: String, cause: String },
}

impl BucketError {
    /// For blocks that the catalog holds itself.
    pub fn corrupt_inline(reason: Malformed) -> Self {
        Self::Corrupt { object: "an inline extent".to_owned(), reason }
    }
}

/// A place for objects. Cloning shares the connection pool.
#[derive(Clone, Debug)]
pub struct Bucket {
    store: Arc<dyn ObjectStore>,
    label: Arc<str>,
    /// Where it is, if on this machine.
    folder: Option<PathBuf>,
    is_remote: bool,
}

impl Bucket {
    /// Wraps any store. `label` stands for it in messages.
    pub fn new(store: Arc<dyn ObjectStore>, label: &str) -> Self {
        Self { store, label: label.trim_end_matches('/').into(), folder: None, is_remote: false }
    }

    /// Makes no request. S3 credentials come from the standard AWS chain.
    pub fn open(uri: &BucketUri) -> Result<Self, BucketError> {
        let failed = |error: &dyn Error| failure(uri.to_string(), error);
        let store: Arc<dyn ObjectStore> = match uri {
            BucketUri::Memory => Arc::new(InMemory::new()),
            BucketUri::Folder(path) => {
                pico_runtime::create_folder(path).map_err(|error| failed(&error))?;
                let store =
                    LocalFileSystem::new_with_prefix(path).map_err(|error| failed(&error))?;
                Arc::new(store.with_fsync(true))
            }
            BucketUri::S3(location) => s3::open(location).map_err(|error| failed(&error))?,
        };
        let folder = if let BucketUri::Folder(path) = uri { Some(path.clone()) } else { None };
        let is_remote = matches!(uri, BucketUri::S3(_));
        Ok(Self { folder, is_remote, ..Self::new(store, &uri.to_string()) })
    }

    /// The part of this bucket that belongs to one cluster.
    pub fn of_cluster(&self, cluster: ClusterId) -> Self {
        let store = PrefixStore::new(self.store.clone(), cluster.to_string());
        let folder = self.folder.as_ref().map(|folder| folder.join(cluster.to_string()));
        Self {
            folder,
            is_remote: self.is_remote,
            ..Self::new(Arc::new(store), &format!("{self}/{cluster}"))
        }
    }

    /// Whether it is across a network, where each request and each byte is billed.
    pub fn is_remote(&self) -> bool {
        self.is_remote
    }

    /// The key of a data object.
    pub fn data_key(object: ObjectId) -> String {
        format!("data/{:016x}", object.0)
    }

    /// Gives a request time in proportion to its size, so that one which hangs is soon retried.
    async fn in_time<T>(
        &self,
        size_bytes: u64,
        request: impl Future<Output = object_store::Result<T>>,
    ) -> object_store::Result<T> {
        if !self.is_remote {
            return request.await;
        }
        let patience = PATIENCE + Duration::from_secs(size_bytes / SLOWEST_BYTES_PER_SEC);
        let timed_out =
            |_| object_store::Error::Generic { store: "S3", source: "no answer in time".into() };
        tokio::time::timeout(patience, request).await.map_err(timed_out)?
    }

    async fn write(&self, key: &str, bytes: Bytes, mode: PutMode) -> object_store::Result<()> {
        let (path, size_bytes) = (Path::from(key), bytes.len() as u64);
        METRICS.bucket_put_bytes.inc_by(size_bytes);
        let put = self.in_time(size_bytes, self.store.put_opts(&path, bytes.into(), mode.into()));
        measure(&METRICS.bucket.put, put).await.map(drop)
    }

    pub async fn put(&self, key: &str, bytes: Bytes) -> Result<(), BucketError> {
        self.write(key, bytes, PutMode::Overwrite)
            .await
            .map_err(|error| failure(self.name(key), &error))
    }

    /// Writes unless the key exists. `false` does not prove that it does: S3 gives the same answer
    /// to one of two racing writes, whichever lands.
    pub async fn put_if_absent(&self, key: &str, bytes: Bytes) -> Result<bool, BucketError> {
        match self.write(key, bytes, PutMode::Create).await {
            Ok(()) => Ok(true),
            Err(object_store::Error::AlreadyExists { .. }) => Ok(false),
            Err(error) => Err(failure(self.name(key), &error)),
        }
    }

    pub async fn get(&self, key: &str) -> Result<Option<Bytes>, BucketError> {
        let get = async {
            let found = self.in_time(0, self.store.get(&Path::from(key))).await?;
            METRICS.bucket_get_bytes.inc_by(found.meta.size);
            self.in_time(found.meta.size, found.bytes()).await
        };
        self.found(key, measure(&METRICS.bucket.get, get).await)
    }

    /// An object's size, if it exists.
    pub async fn size(&self, key: &str) -> Result<Option<u64>, BucketError> {
        let head =
            measure(&METRICS.bucket.head, self.in_time(0, self.store.head(&Path::from(key)))).await;
        self.found(key, head.map(|object| object.size))
    }

    /// A missing bucket is a failure: it says nothing of the key.
    fn found<T>(
        &self,
        key: &str,
        result: object_store::Result<T>,
    ) -> Result<Option<T>, BucketError> {
        match result {
            Ok(found) => Ok(Some(found)),
            Err(error @ object_store::Error::NotFound { .. }) if !s3::lacks_bucket(&error) => {
                Ok(None)
            }
            Err(error) => Err(failure(self.name(key), &error)),
        }
    }

    /// Exactly these bytes, or an error.
    pub async fn get_range(&self, key: &str, range: Range<u64>) -> Result<Bytes, BucketError> {
        let (path, size_bytes) = (Path::from(key), range.end - range.start);
        let cut_short = || self.corrupt(key, Malformed::new("it is cut short"));
        METRICS.bucket_get_bytes.inc_by(size_bytes);
        let get = self.in_time(size_bytes, self.store.get_range(&path, range.clone()));
        match self.found(key, measure(&METRICS.bucket.get, get).await) {
            Ok(Some(bytes)) if bytes.len() as u64 == size_bytes => Ok(bytes),
            Ok(Some(_)) => Err(cut_short()),
            Ok(None) => Err(BucketError::Missing { object: self.name(key) }),
            // A range that starts past the end has no error of its own.
            Err(error) => match self.size(key).await {
                Ok(Some(size_bytes)) if size_bytes < range.end => Err(cut_short()),
                _ => Err(error),
            },
        }
    }

    /// Deletes in bulk. A key that is already gone is no error.
    pub async fn delete(&self, keys: Vec<String>) -> Result<(), BucketError> {
        if let Some(folder) = &self.folder {
            // A process that dies while writing a file leaves it under this name, which
            // `object_store` neither lists nor deletes.
            let staged: Vec<_> = keys.iter().map(|key| folder.join(format!("{key}#1"))).collect();
            offload(move || staged.iter().for_each(|path| drop(std::fs::remove_file(path)))).await;
        }
        let paths = stream::iter(keys).map(|key| Ok(Path::from(key))).boxed();
        let mut results = self.store.delete_stream(paths);
        let delete = async {
            while let Some(result) = results.next().await {
                self.found("", result)?;
            }
            Ok(())
        };
        METRICS.bucket.delete.measure(delete).await
    }

    /// Keys and sizes under a folder, in no order. Only checks list; reads and deletes never do.
    pub async fn list(&self, folder: &str) -> Result<Vec<(String, u64)>, BucketError> {
        let objects = self.store.list(Some(&Path::from(folder)));
        let objects = objects.map_ok(|object| (object.location.into(), object.size));
        measure(&METRICS.bucket.list, objects.try_collect())
            .await
            .map_err(|error| failure(self.name(folder), &error))
    }

    /// The full name of a key, for messages.
    pub fn name(&self, key: &str) -> String {
        format!("{self}/{key}")
    }

    pub fn corrupt(&self, key: &str, reason: Malformed) -> BucketError {
        BucketError::Corrupt { object: self.name(key), reason }
    }
}

/// That a key is absent, or present, is an answer.
async fn measure<T>(
    calls: &Calls,
    request: impl Future<Output = object_store::Result<T>>,
) -> object_store::Result<T> {
    use object_store::Error::{AlreadyExists, NotFound};
    calls
        .measure_by(request, |outcome| {
            !matches!(outcome, Ok(_) | Err(NotFound { .. } | AlreadyExists { .. }))
        })
        .await
}

fn failure(object: String, error: &dyn Error) -> BucketError {
    BucketError::Failed { object, cause: s3::explain(pico_runtime::with_causes(error)) }
}

impl fmt::Display for Bucket {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.label)
    }
}
