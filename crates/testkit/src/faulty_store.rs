//! An object store that does as its [`Faults`] say.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::stream::{self, BoxStream, StreamExt, TryStreamExt};
use pico_object::object_store::path::Path;
use pico_object::object_store::{
    CopyOptions, Error, GetOptions, GetResult, GetResultPayload, ListResult, MultipartUpload,
    ObjectMeta, ObjectStore, PutMode, PutMultipartOptions, PutOptions, PutPayload, PutResult,
    Result,
};

use crate::{Fault, Faults};

#[derive(Clone, Debug)]
pub struct FaultyStore {
    pub inner: Arc<dyn ObjectStore>,
    pub faults: Faults,
}

fn injected() -> Error {
    Error::Generic { store: "test", source: "an injected fault".into() }
}

fn unused(operation: &str) -> Error {
    Error::NotImplemented {
        operation: operation.to_owned(),
        implementer: "a store that pico uses".to_owned(),
    }
}

#[async_trait]
impl ObjectStore for FaultyStore {
    async fn put_opts(
        &self,
        path: &Path,
        payload: PutPayload,
        mut options: PutOptions,
    ) -> Result<PutResult> {
        let fault = self.faults.decide("put", path.to_string()).await;
        if fault == Fault::Conflict && options.mode == PutMode::Create {
            return Err(Error::AlreadyExists {
                path: path.to_string(),
                source: "ConditionalRequestConflict".into(),
            });
        } else if fault == Fault::IgnoreCondition {
            options.mode = PutMode::Overwrite;
        }
        let (inner, path) = (self.inner.clone(), path.clone());
        fault
            .apply(async move { inner.put_opts(&path, payload, options).await })
            .await
            .ok_or_else(injected)?
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        let fault = self.faults.decide("get", path.to_string()).await;
        let (inner, path) = (self.inner.clone(), path.clone());
        let mut got = fault
            .apply(async move { inner.get_opts(&path, options).await })
            .await
            .ok_or_else(injected)??;
        if fault == Fault::Short
            && let GetResultPayload::Stream(body) = got.payload
        {
            got.payload = GetResultPayload::Stream(
                body.map_ok(|bytes| bytes.slice(..bytes.len() / 2)).boxed(),
            );
        }
        Ok(got)
    }

    fn delete_stream(
        &self,
        paths: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        let Self { inner, faults } = self.clone();
        let delete = async move {
            let paths: Vec<Path> = paths.try_collect().await?;
            let Some(first) = paths.first() else { return Ok(stream::iter(Vec::new())) };
            let fault = faults.decide("delete", first.to_string()).await;
            let delete = async move {
                inner.delete_stream(stream::iter(paths).map(Ok).boxed()).collect::<Vec<_>>().await
            };
            fault.apply(delete).await.map(stream::iter).ok_or_else(injected)
        };
        stream::once(delete).try_flatten().boxed()
    }

    /// In reverse, since S3 Express promises no order.
    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        let (faults, target) =
            (self.faults.clone(), prefix.map(Path::to_string).unwrap_or_default());
        let listing = self.inner.list(prefix).collect::<Vec<_>>();
        let list = async move {
            let listed = faults.decide("list", target).await.apply(listing).await;
            listed.map(|objects| stream::iter(objects.into_iter().rev())).ok_or_else(injected)
        };
        stream::once(list).try_flatten().boxed()
    }

    async fn put_multipart_opts(
        &self,
        _: &Path,
        _: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        Err(unused("multipart uploads"))
    }

    async fn list_with_delimiter(&self, _: Option<&Path>) -> Result<ListResult> {
        Err(unused("delimited listings"))
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        let fault = self.faults.decide("put", to.to_string()).await;
        let (inner, from, to) = (self.inner.clone(), from.clone(), to.clone());
        let copy = async move { inner.copy_opts(&from, &to, options).await };
        fault.apply(copy).await.ok_or_else(injected)?
    }
}

impl fmt::Display for FaultyStore {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "faulty {}", self.inner)
    }
}
