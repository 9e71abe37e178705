//! The operations on one stream.

use std::time::Duration;

use bytes::Bytes;
use http::Method;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use pico_record::wire::binary;
use pico_record::{Offset, Partition, Record, SettingsChange, StreamName};

use crate::transport::Request;
use crate::{
    AppendOptions, Appended, Client, CreateOptions, Error, Info, Page, Position, Producer,
    ProducerOptions, Reader, pico,
};

const ESCAPED_IN_PATH: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'_').remove(b'.').remove(b'~');

/// A stream, or one partition of it.
#[derive(Clone, Debug)]
pub struct Stream {
    client: Client,
    name: StreamName,
    partition: Option<Partition>,
}

impl Stream {
    pub(crate) fn new(client: Client, name: StreamName) -> Self {
        Self { client, name, partition: None }
    }

    pub fn name(&self) -> &StreamName {
        &self.name
    }

    /// A handle on one partition, which appends, reads and trims need if there are several.
    pub fn partition(&self, partition: Partition) -> Self {
        Self { partition: Some(partition), ..self.clone() }
    }

    fn path(&self) -> String {
        utf8_percent_encode(self.name.as_str(), ESCAPED_IN_PATH).to_string()
    }

    fn request(&self, method: Method) -> Request {
        let request = Request::new(method, self.path()).query("partition", self.partition);
        Request { key_len: request.target.len(), ..request }
    }

    /// Returns whether the stream is new. One that exists with other settings is an error.
    pub async fn create(&self, options: impl Into<CreateOptions>) -> Result<bool, Error> {
        let reply = self
            .client
            .send(pico::create(Request::new(Method::PUT, self.path()), &options.into())?)
            .await?;
        pico::info(&reply).map(|_| reply.status() == 201)
    }

    /// `None` if there is no such stream or partition.
    pub async fn info(&self) -> Result<Option<Info>, Error> {
        found(self.client.send(self.request(Method::HEAD)).await)?
            .map(|reply| pico::info(&reply))
            .transpose()
    }

    /// Returns whether there was a stream to delete.
    pub async fn delete(&self) -> Result<bool, Error> {
        Ok(found(self.client.send(Request::new(Method::DELETE, self.path())).await)?.is_some())
    }

    /// Adds partitions or changes retention.
    pub async fn alter(&self, change: &SettingsChange) -> Result<(), Error> {
        self.client.send(pico::alter(&self.path(), change)?).await.map(drop)
    }

    /// Appends records atomically. If no answer comes, it is not retried; a [`Producer`] is.
    pub async fn append<'a>(
        &self,
        records: impl IntoIterator<Item = Record<'a>>,
    ) -> Result<Appended, Error> {
        self.append_with(records, &AppendOptions::default()).await
    }

    pub async fn append_with<'a>(
        &self,
        records: impl IntoIterator<Item = Record<'a>>,
        options: &AppendOptions,
    ) -> Result<Appended, Error> {
        let (mut batch, mut count) = (binary::Writer::with_capacity(512), 0);
        for record in records {
            batch.push(record);
            count += 1;
        }
        self.append_batch(batch.finish().into(), count, options).await
    }

    pub(crate) async fn append_batch(
        &self,
        batch: Bytes,
        count: u64,
        options: &AppendOptions,
    ) -> Result<Appended, Error> {
        let idempotent = options.producer.is_some() || count == 0;
        let request =
            pico::append(Request { idempotent, ..self.request(Method::POST) }, batch, options)?;
        pico::appended(&self.client.send(request).await?, count)
    }

    /// Closes the stream for good, and returns where it ends.
    pub async fn close(&self) -> Result<Offset, Error> {
        Ok(self
            .append_with([], &AppendOptions { close: true, ..AppendOptions::default() })
            .await?
            .next)
    }

    /// Discards the records below `before`, and returns the resulting start.
    pub async fn trim(&self, before: Offset) -> Result<Offset, Error> {
        pico::trimmed(&self.client.send(pico::trim(self.request(Method::POST), before)?).await?)
    }

    /// One page, without waiting.
    pub async fn read(&self, from: Position) -> Result<Page, Error> {
        Ok(self.read_page(from, None, self.client.0.options.retry_for).await?.0)
    }

    /// With `poll`, which is the last poll's cursor or empty, it waits for records.
    pub(crate) async fn read_page(
        &self,
        from: Position,
        poll: Option<&str>,
        patience: Duration,
    ) -> Result<(Page, String), Error> {
        pico::page(
            &self
                .client
                .0
                .send(&pico::read(self.request(Method::GET), from, poll), patience)
                .await?,
        )
    }

    /// Reads from `from` on, waiting for new records, until the stream is closed.
    pub fn follow(&self, from: Position) -> Reader {
        Reader::new(self.clone(), from)
    }

    /// Starts an idempotent producer.
    pub fn producer(&self, options: ProducerOptions) -> Producer {
        Producer::start(self.clone(), options)
    }
}

fn found<T>(result: Result<T, Error>) -> Result<Option<T>, Error> {
    match result {
        Err(error) if error.code() == Some("not_found") => Ok(None),
        result => result.map(Some),
    }
}
