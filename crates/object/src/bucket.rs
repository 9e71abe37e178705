//! A bucket: `object_store` with this product's settings, and errors that name the object.
//!
//! When a write returns, it is durable. Under `file://` that means the file and its directory
//! entry are synced.

use std::error::Error;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::local::LocalFileSystem;
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{ClientConfigKey, ObjectStore, ObjectStoreExt, PutMode, RetryConfig};
use pico_record::{ClusterId, Malformed, ObjectId};

use crate::BucketUri;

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

/// A place for objects. Cloning shares the connection pool.
#[derive(Clone, Debug)]
pub struct Bucket {
    store: Arc<dyn ObjectStore>,
    label: Arc<str>,
}

impl Bucket {
    /// Wraps any store. `label` stands for it in messages.
    pub fn new(store: Arc<dyn ObjectStore>, label: &str) -> Self {
        Self { store, label: label.trim_end_matches('/').into() }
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
            BucketUri::S3 { bucket, prefix, region, endpoint, path_style, express } => {
                let mut s3 = s3_defaults().with_bucket_name(bucket).with_s3_express(*express);
                if let Some(region) = region {
                    s3 = s3.with_region(region);
                }
                // `object_store` wants a custom endpoint to hold the bucket's host name already.
                let hosted = *path_style == Some(false);
                if let Some(endpoint) = endpoint {
                    let host = if hosted { format!("://{bucket}.") } else { "://".to_owned() };
                    s3 = s3.with_config(
                        AmazonS3ConfigKey::S3Endpoint,
                        endpoint.replacen("://", &host, 1),
                    );
                }
                if path_style.is_some() {
                    s3 = s3.with_virtual_hosted_style_request(hosted);
                }
                let s3 = s3.build().map_err(|error| failed(&error))?;
                Arc::new(PrefixStore::new(s3, prefix.as_str()))
            }
        };
        Ok(Self::new(store, &uri.to_string()))
    }

    /// The part of this bucket that belongs to one cluster.
    pub fn of_cluster(&self, cluster: ClusterId) -> Self {
        let store = PrefixStore::new(self.store.clone(), cluster.to_string());
        Self::new(Arc::new(store), &format!("{self}/{cluster}"))
    }

    /// The key of a data object.
    pub fn data_key(object: ObjectId) -> String {
        format!("data/{:016x}", object.0)
    }

    pub async fn put(&self, key: &str, bytes: Bytes) -> Result<(), BucketError> {
        let put = self.store.put(&Path::from(key), bytes.into()).await;
        put.map(drop).map_err(|error| failure(self.name(key), &error))
    }

    /// Writes unless the key exists. `false` does not prove that it does: S3 gives the same answer
    /// to one of two racing writes, whichever lands.
    pub async fn put_if_absent(&self, key: &str, bytes: Bytes) -> Result<bool, BucketError> {
        match self.store.put_opts(&Path::from(key), bytes.into(), PutMode::Create.into()).await {
            Ok(_) => Ok(true),
            Err(object_store::Error::AlreadyExists { .. }) => Ok(false),
            Err(error) => Err(failure(self.name(key), &error)),
        }
    }

    pub async fn get(&self, key: &str) -> Result<Option<Bytes>, BucketError> {
        match async { self.store.get(&Path::from(key)).await?.bytes().await }.await {
            Ok(bytes) => Ok(Some(bytes)),
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            Err(error) => Err(failure(self.name(key), &error)),
        }
    }

    /// Exactly these bytes, or an error.
    pub async fn get_range(&self, key: &str, range: Range<u64>) -> Result<Bytes, BucketError> {
        let path = Path::from(key);
        let cut_short = || self.corrupt(key, Malformed::new("it is cut short"));
        match self.store.get_range(&path, range.clone()).await {
            Ok(bytes) if bytes.len() as u64 == range.end - range.start => Ok(bytes),
            Ok(_) => Err(cut_short()),
            Err(object_store::Error::NotFound { .. }) => {
                Err(BucketError::Missing { object: self.name(key) })
            }
            // A range that starts past the end has no error of its own.
            Err(error) => match self.store.head(&path).await {
                Ok(object) if object.size < range.end => Err(cut_short()),
                _ => Err(failure(self.name(key), &error)),
            },
        }
    }

    /// Deletes in bulk. A key that is already gone is no error.
    pub async fn delete(&self, keys: Vec<String>) -> Result<(), BucketError> {
        let paths = stream::iter(keys).map(|key| Ok(Path::from(key))).boxed();
        let mut results = self.store.delete_stream(paths);
        while let Some(result) = results.next().await {
            match result {
                Ok(_) | Err(object_store::Error::NotFound { .. }) => {}
                Err(error) => return Err(failure(self.to_string(), &error)),
            }
        }
        Ok(())
    }

    /// Keys and sizes under a folder, in no order. Only checks list; reads and deletes never do.
    pub async fn list(&self, folder: &str) -> Result<Vec<(String, u64)>, BucketError> {
        let objects = self.store.list(Some(&Path::from(folder)));
        let objects = objects.map_ok(|object| (object.location.into(), object.size));
        objects.try_collect().await.map_err(|error| failure(self.name(folder), &error))
    }

    /// The full name of a key, for messages.
    pub fn name(&self, key: &str) -> String {
        format!("{self}/{key}")
    }

    pub fn corrupt(&self, key: &str, reason: Malformed) -> BucketError {
        BucketError::Corrupt { object: self.name(key), reason }
    }
}

/// Callers retry what must succeed, so the client only smooths over a single failure.
fn s3_defaults() -> AmazonS3Builder {
    let mut retry = RetryConfig { max_retries: 2, ..RetryConfig::default() };
    retry.retry_timeout = Duration::from_secs(3);
    retry.backoff.init_backoff = Duration::from_millis(20);
    AmazonS3Builder::from_env()
        .with_retry(retry)
        .with_config(AmazonS3ConfigKey::Client(ClientConfigKey::AllowHttp), "true")
}

fn failure(object: String, error: &dyn Error) -> BucketError {
    BucketError::Failed { object, cause: pico_runtime::with_causes(error) }
}

impl fmt::Display for Bucket {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.label)
    }
}
