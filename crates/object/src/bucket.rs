//! A bucket: `object_store` with this product's settings, and errors that name the object.
//!
//! When a write returns, it is durable. Under `file://` that means the file and its directory
//! entry are synced.

use std::error::Error;
use std::fmt;
use std::ops::Range;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::OptionFuture;
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::local::LocalFileSystem;
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt, PutMode, PutPayload};
use pico_metrics::{Calls, METRICS};
use pico_record::{ClusterId, Malformed, ObjectId};
use pico_runtime::{Retryable, half_the_cores, offload};
use tokio::sync::Semaphore;
use tokio::time::Instant;

use crate::health::{Failures, Health};
use crate::{BucketUri, cloud};

/// For how long a write that got no answer may still land. S3 refuses a request whose signature is
/// 15 minutes old, and the rest is for one that was accepted and is slow to finish.
pub const LATE_WRITE_HORIZON: Duration = Duration::from_secs(3600);

const PATIENCE: Duration = Duration::from_secs(8);
const SLOWEST_BYTES_PER_SEC: u64 = 512 << 10;
/// What a key counts for in the time that a bulk delete is given: 20 s for a full request of 1,000.
const DELETED_KEY_BYTES: u64 = 10 << 10;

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

impl Retryable for BucketError {
    fn is_transient(&self) -> bool {
        matches!(self, Self::Failed { .. })
    }
}

impl BucketError {
    /// Whether it concerns the object of this full name.
    pub fn is_about(&self, name: &str) -> bool {
        let (Self::Missing { object } | Self::Corrupt { object, .. } | Self::Failed { object, .. }) =
            self;
        object == name
    }

    /// For blocks that the catalog holds itself.
    pub fn corrupt_inline(reason: Malformed) -> Self {
        Self::Corrupt { object: "an inline extent".to_owned(), reason }
    }
}

/// Each read of a file takes a thread, and each thread some MiB of the allocator's.
static FILE_READS: Semaphore = Semaphore::const_new(8);
/// Fewer of them may be large, since a sync of the WAL waits behind whatever the disk has been asked for.
static LARGE_FILE_READS: LazyLock<Semaphore> = LazyLock::new(|| Semaphore::new(half_the_cores()));
const LARGE_FILE_READ_BYTES: u64 = 256 << 10;

/// A place for objects. Cloning shares the connection pool.
#[derive(Clone, Debug)]
pub struct Bucket {
    store: Arc<dyn ObjectStore>,
    label: Arc<str>,
    /// `None` for a store that was handed in.
    uri: Option<Arc<BucketUri>>,
    cluster: Option<ClusterId>,
    pub(crate) health: Arc<Health>,
}

impl Bucket {
    /// Wraps any store. `label` stands for it in messages.
    pub fn new(store: Arc<dyn ObjectStore>, label: &str) -> Self {
        let label = label.trim_end_matches('/').into();
        Self { store, label, uri: None, cluster: None, health: Arc::default() }
    }

    /// Makes no request.
    pub fn open(uri: &BucketUri) -> Result<Self, BucketError> {
        let failed = |error: &dyn Error| failure(Some(uri), uri.to_string(), error);
        let store: Arc<dyn ObjectStore> = match uri {
            BucketUri::Memory => Arc::new(InMemory::new()),
            BucketUri::Folder(path) => {
                pico_runtime::create_folder(path).map_err(|error| failed(&error))?;
                let store =
                    LocalFileSystem::new_with_prefix(path).map_err(|error| failed(&error))?;
                Arc::new(store.with_fsync(true))
            }
            BucketUri::Cloud(location) => cloud::open(location).map_err(|error| failed(&error))?,
        };
        Ok(Self { uri: Some(Arc::new(uri.clone())), ..Self::new(store, &uri.to_string()) })
    }

    /// The part of this bucket that belongs to one cluster.
    pub fn of_cluster(&self, cluster: ClusterId) -> Self {
        let store = PrefixStore::new(self.store.clone(), cluster.to_string());
        let uri = self.uri.as_ref().map(|uri| Arc::new(uri.join(&cluster.to_string())));
        Self {
            uri,
            cluster: Some(cluster),
            ..Self::new(Arc::new(store), &format!("{self}/{cluster}"))
        }
    }

    /// The cluster whose part it is, unless it is a whole bucket.
    pub fn cluster(&self) -> Option<ClusterId> {
        self.cluster
    }

    /// The clusters that have a part of this bucket.
    pub async fn clusters(&self) -> Result<Vec<ClusterId>, BucketError> {
        let listing = self.in_time(0, self.store.list_with_delimiter(None));
        let listing = self.read(&METRICS.bucket.list, "", listing).await;
        let folders = listing.map_err(|error| self.failure("", &error))?.common_prefixes;
        let id = |folder: &Path| {
            folder.as_ref().parse().ok().filter(|id: &ClusterId| id.to_string() == folder.as_ref())
        };
        Ok(folders.iter().filter_map(id).collect())
    }

    /// Whether it is across a network, where each request and each byte is billed.
    pub fn is_remote(&self) -> bool {
        matches!(self.uri.as_deref(), Some(BucketUri::Cloud(_)))
    }

    /// Where it is, if on this machine.
    pub fn folder(&self) -> Option<&std::path::Path> {
        if let BucketUri::Folder(folder) = self.uri.as_deref()? { Some(folder) } else { None }
    }

    /// A URI by which another process can find one of its folders.
    pub fn uri_of(&self, folder: &str) -> String {
        self.uri.as_ref().map_or_else(|| self.name(folder), |uri| uri.join(folder).in_full())
    }

    /// The key of a data object.
    pub fn data_key(object: ObjectId) -> String {
        format!("data/{:016x}", object.0)
    }

    /// The data object that has this key, if one does.
    pub fn data_object(key: &str) -> Option<ObjectId> {
        u64::from_str_radix(key.strip_prefix("data/")?, 16).ok().map(ObjectId)
    }

    /// Gives a request time in proportion to its size, so that one which hangs is soon retried.
    async fn in_time<T>(
        &self,
        size_bytes: u64,
        request: impl Future<Output = object_store::Result<T>>,
    ) -> object_store::Result<T> {
        if !self.is_remote() {
            return request.await;
        }
        let patience = PATIENCE + Duration::from_secs(size_bytes / SLOWEST_BYTES_PER_SEC);
        let timed_out = |_| object_store::Error::Generic {
            store: "bucket",
            source: "no answer in time".into(),
        };
        tokio::time::timeout(patience, request).await.map_err(timed_out)?
    }

    async fn write(
        &self,
        key: &str,
        bytes: impl Into<PutPayload>,
        mode: PutMode,
    ) -> object_store::Result<()> {
        let (path, parts) = (Path::from(key), bytes.into());
        let size_bytes = parts.content_length() as u64;
        METRICS.bucket_put_bytes.inc_by(size_bytes);
        let put = self.in_time(size_bytes, self.store.put_opts(&path, parts, mode.into()));
        self.measure(&METRICS.bucket.put, &self.health.writes, key, put).await.map(drop)
    }

    pub async fn put(&self, key: &str, bytes: Bytes) -> Result<(), BucketError> {
        self.put_parts(key, bytes.into()).await
    }

    /// Writes one object from several buffers.
    pub async fn put_parts(&self, key: &str, parts: PutPayload) -> Result<(), BucketError> {
        self.write(key, parts, PutMode::Overwrite).await.map_err(|error| self.failure(key, &error))
    }

    /// Writes unless the key exists. `false` does not prove that it does: S3 gives the same answer
    /// to one of two racing writes, whichever lands.
    pub async fn put_if_absent(&self, key: &str, bytes: Bytes) -> Result<bool, BucketError> {
        self.created(key, self.write(key, bytes, PutMode::Create).await)
    }

    /// Like [`put_if_absent`](Self::put_if_absent), and on a store that refuses the condition, as near
    /// as a read and then a write can come.
    pub async fn put_unless_found(&self, key: &str, bytes: Bytes) -> Result<bool, BucketError> {
        match self.write(key, bytes.clone(), PutMode::Create).await {
            Err(error) if cloud::lacks_feature(&error) => match self.size(key).await? {
                Some(_) => Ok(false),
                None => self.put(key, bytes).await.map(|()| true),
            },
            created => self.created(key, created),
        }
    }

    fn created(&self, key: &str, result: object_store::Result<()>) -> Result<bool, BucketError> {
        match result {
            Ok(()) => Ok(true),
            Err(object_store::Error::AlreadyExists { .. }) => Ok(false),
            Err(error) => Err(self.failure(key, &error)),
        }
    }

    /// Copies an object of about `size_bytes` within the store.
    pub async fn copy(&self, from: &str, to: &str, size_bytes: u64) -> Result<(), BucketError> {
        let (source, target) = (Path::from(from), Path::from(to));
        let copy = self.in_time(size_bytes, self.store.copy(&source, &target));
        let copy = self.measure(&METRICS.bucket.put, &self.health.writes, to, copy);
        copy.await.map_err(|error| self.failure(from, &error))
    }

    pub async fn get(&self, key: &str) -> Result<Option<Bytes>, BucketError> {
        let get = async {
            let found = self.in_time(0, self.store.get(&Path::from(key))).await?;
            METRICS.bucket_get_bytes.inc_by(found.meta.size);
            self.in_time(found.meta.size, found.bytes()).await
        };
        self.found(key, self.read(&METRICS.bucket.get, key, get).await)
    }

    /// An object's size, if it exists.
    pub async fn size(&self, key: &str) -> Result<Option<u64>, BucketError> {
        let path = Path::from(key);
        let head = self.read(&METRICS.bucket.head, key, self.in_time(0, self.store.head(&path)));
        self.found(key, head.await.map(|object| object.size))
    }

    /// Fails unless the object exists. The metrics leave this request out.
    pub(crate) async fn expect(&self, key: &str) -> Result<(), BucketError> {
        let found = self.found(key, self.store.head(&Path::from(key)).await)?;
        found.map(drop).ok_or_else(|| BucketError::Missing { object: self.name(key) })
    }

    /// Why its writes, or else its reads, have been failing for a while.
    pub fn outage(&self) -> Option<String> {
        self.health.writes.cause().or_else(|| self.health.reads.cause())
    }

    /// A missing bucket is a failure: it says nothing of the key.
    fn found<T>(
        &self,
        key: &str,
        result: object_store::Result<T>,
    ) -> Result<Option<T>, BucketError> {
        match result {
            Ok(found) => Ok(Some(found)),
            Err(error @ object_store::Error::NotFound { .. }) if !cloud::lacks_bucket(&error) => {
                Ok(None)
            }
            Err(error) => Err(self.failure(key, &error)),
        }
    }

    /// Exactly these bytes, or an error.
    pub async fn get_range(&self, key: &str, range: Range<u64>) -> Result<Bytes, BucketError> {
        let (path, size_bytes) = (Path::from(key), range.end - range.start);
        let cut_short = || self.corrupt(key, Malformed::new("it is cut short"));
        METRICS.bucket_get_bytes.inc_by(size_bytes);
        let large = self.folder().filter(|_| size_bytes >= LARGE_FILE_READ_BYTES);
        let _large_turn = OptionFuture::from(large.map(|_| LARGE_FILE_READS.acquire())).await;
        let _turn = OptionFuture::from(self.folder().map(|_| FILE_READS.acquire())).await;
        let get = self.in_time(size_bytes, self.store.get_range(&path, range.clone()));
        match self.found(key, self.read(&METRICS.bucket.get, key, get).await) {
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
        if keys.is_empty() {
            return Ok(());
        } else if let Some(folder) = self.folder() {
            // A process that dies while writing a file leaves it under this name, which
            // `object_store` neither lists nor deletes.
            let staged: Vec<_> = keys.iter().map(|key| folder.join(format!("{key}#1"))).collect();
            offload(move || staged.iter().for_each(|path| drop(std::fs::remove_file(path)))).await;
        }
        let size_bytes = keys.len().min(1000) as u64 * DELETED_KEY_BYTES;
        let paths = stream::iter(keys).map(|key| Ok(Path::from(key))).boxed();
        let mut results = self.store.delete_stream(paths);
        let delete = async {
            loop {
                let next = self.in_time(size_bytes, results.try_next()).await;
                if let Some(None) = self.found("", next)? {
                    return Ok(());
                }
            }
        };
        METRICS.bucket.delete.measure(delete).await
    }

    /// Keys and sizes under a folder, in no order. Reading a stream never lists.
    pub async fn list(&self, folder: &str) -> Result<Vec<(String, u64)>, BucketError> {
        self.collect(folder, self.store.list(Some(&Path::from(folder)))).await
    }

    /// Like [`list`](Self::list), of the keys that sort after `key`.
    pub async fn list_after(
        &self,
        folder: &str,
        key: &str,
    ) -> Result<Vec<(String, u64)>, BucketError> {
        let listing = self.store.list_with_offset(Some(&Path::from(folder)), &Path::from(key));
        let mut found = self.collect(folder, listing).await?;
        // Not every store that takes an offset honours it.
        found.retain(|(found, _)| found.as_str() > key);
        Ok(found)
    }

    async fn collect(
        &self,
        folder: &str,
        mut listing: BoxStream<'_, object_store::Result<ObjectMeta>>,
    ) -> Result<Vec<(String, u64)>, BucketError> {
        let collect = async {
            let mut found = Vec::new();
            while let Some(object) = self.in_time(0, listing.try_next()).await? {
                found.push((object.location.into(), object.size));
            }
            Ok(found)
        };
        let listed = self.read(&METRICS.bucket.list, folder, collect).await;
        listed.map_err(|error| self.failure(folder, &error))
    }

    fn read<T>(
        &self,
        calls: &Calls,
        key: &str,
        request: impl Future<Output = object_store::Result<T>>,
    ) -> impl Future<Output = object_store::Result<T>> {
        self.measure(calls, &self.health.reads, key, request)
    }

    /// Counts a request, and notes how it went. That a key is absent, or present, is an answer.
    async fn measure<T>(
        &self,
        calls: &Calls,
        failures: &Failures,
        key: &str,
        request: impl Future<Output = object_store::Result<T>>,
    ) -> object_store::Result<T> {
        let is_failure = |error: &object_store::Error| match error {
            object_store::Error::NotFound { .. } => cloud::lacks_bucket(error),
            object_store::Error::AlreadyExists { .. } => false,
            _ => true,
        };
        let sent = Instant::now();
        let outcome = calls.measure_by(request, |it| it.as_ref().is_err_and(is_failure)).await;
        match &outcome {
            Err(error) if is_failure(error) => {
                failures.note(sent, self.failure(key, error).to_string());
            }
            _ => failures.clear(),
        }
        outcome
    }

    fn failure(&self, key: &str, error: &dyn Error) -> BucketError {
        failure(self.uri.as_deref(), self.name(key), error)
    }

    /// The full name of a key, for messages.
    pub fn name(&self, key: &str) -> String {
        format!("{self}/{key}")
    }

    pub fn corrupt(&self, key: &str, reason: Malformed) -> BucketError {
        BucketError::Corrupt { object: self.name(key), reason }
    }
}

fn failure(uri: Option<&BucketUri>, object: String, error: &dyn Error) -> BucketError {
    let mut cause = pico_runtime::with_causes(error);
    if let Some(BucketUri::Cloud(location)) = uri {
        cause = cloud::explain(location.provider, cause);
    }
    BucketError::Failed { object, cause }
}

impl fmt::Display for Bucket {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.label)
    }
}
