//! The records that one wake of a subscription brings, and the lease under which a worker has them.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use http::Method;
use pico_record::wire::ds::{format_offset, parse_offset};
use pico_record::{Offset, Partition, StreamName};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::reply::unexpected;
use crate::request::Request;
use crate::transport::Transport;
use crate::{Error, Position, ReadRecord, Stream};

const READS_IN_FLIGHT: usize = 32;
/// A batch stops growing at this size. Streams that do not fit come first in the next batch.
const BATCH_BYTES: usize = 16 << 20;

/// New records of one partition.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Delivery {
    pub stream: StreamName,
    /// Set if the stream has several partitions.
    pub partition: Option<Partition>,
    pub records: Vec<ReadRecord>,
}

/// Records that a subscription has leased to one worker. A task renews the lease until the batch is
/// dropped, after which the lease runs out.
#[derive(Debug)]
#[must_use = "its records come again unless it is acknowledged"]
pub struct Batch {
    deliveries: Vec<Delivery>,
    acks: Vec<Value>,
    lease: ClaimedWake,
    _renewing: JoinSet<()>,
}

/// The answer to a claim.
#[derive(Deserialize)]
pub(crate) struct Wake {
    wake_id: String,
    generation: u64,
    token: String,
    lease_ttl_ms: u64,
    streams: Vec<Pending>,
}

#[derive(Deserialize)]
struct Pending {
    path: String,
    partition: Option<Partition>,
    acked_offset: String,
    tail_offset: String,
}

/// A wake that this worker has claimed: what it needs to renew, acknowledge or release its lease.
#[derive(Clone)]
struct ClaimedWake {
    transport: Arc<Transport>,
    path: String,
    wake_id: String,
    generation: u64,
    token: String,
}

impl Batch {
    pub(crate) async fn read(
        transport: &Arc<Transport>,
        path: &str,
        wake: Wake,
    ) -> Result<Self, Error> {
        let Wake { wake_id, generation, token, lease_ttl_ms, streams } = wake;
        let lease = ClaimedWake {
            transport: transport.clone(),
            path: format!("{path}/ack"),
            wake_id,
            generation,
            token,
        };
        let mut renewing = JoinSet::new();
        renewing.spawn(lease.clone().renew(Duration::from_millis(lease_ttl_ms / 3)));
        let mut reads =
            stream::iter(streams).map(|it| it.read(transport)).buffer_unordered(READS_IN_FLIGHT);
        let (mut deliveries, mut acks, mut bytes) = (Vec::new(), Vec::new(), 0);
        let mut failure = None;
        while bytes < BATCH_BYTES
            && let Some(read) = reads.next().await
        {
            // A stream that cannot be read stays pending, and holds up no other.
            let Ok((delivery, next)) = read.map_err(|error| failure = Some(error)) else {
                continue;
            };
            let Delivery { stream, partition, records } = &delivery;
            let partition = partition.unwrap_or_default();
            acks.push(
                json!({ "stream": stream, "partition": partition, "offset": format_offset(next) }),
            );
            bytes += records.iter().map(weight).sum::<usize>();
            if !records.is_empty() {
                deliveries.push(delivery);
            }
        }
        if let Some(error) = failure.filter(|_| acks.is_empty()) {
            return lease.report(&[], true).await.and(Err(error));
        }
        Ok(Self { deliveries, acks, lease, _renewing: renewing })
    }

    pub fn deliveries(&self) -> &[Delivery] {
        &self.deliveries
    }

    /// Moves the cursors past these records. Returns `false` if the lease had ended, and so they may
    /// come again.
    pub async fn ack(self) -> Result<bool, Error> {
        self.lease.report(&self.acks, true).await
    }

    /// Lets any worker have these records at once.
    pub async fn release(self) -> Result<(), Error> {
        self.lease.report(&[], true).await.map(drop)
    }
}

fn weight(record: &ReadRecord) -> usize {
    let parts = [&record.key, &record.body].into_iter().flatten().map(|bytes| bytes.len());
    let headers = record.headers.headers();
    let headers = headers.iter().map(|(name, value)| name.len() + value.map_or(0, <[u8]>::len));
    size_of::<ReadRecord>() + parts.chain(headers).sum::<usize>()
}

impl Pending {
    /// Reads one page from the partition's cursor, and returns it with the offset to acknowledge.
    async fn read(self, transport: &Arc<Transport>) -> Result<(Delivery, Offset), Error> {
        let offset =
            |text: &str| parse_offset(text).ok_or_else(|| unexpected("a malformed offset"));
        let name = StreamName::new(&format!("/{}", self.path)).map_err(unexpected)?;
        let stream = Stream::new(transport.clone(), name.clone())
            .partition(self.partition.unwrap_or_default());
        let read = |from| stream.read_page(from, None, Duration::MAX);
        let page = match read(Position::At(offset(&self.acked_offset)?)).await {
            // The cursor's offset was trimmed, or a shorter stream has taken the name.
            Err(error) if matches!(error.code(), Some("offset_gone" | "bad_request")) => {
                read(Position::Start).await
            }
            page => page,
        };
        let (records, next) = match page {
            Ok((page, _)) => (page.records, page.next),
            Err(error) if matches!(error.code(), Some("not_found" | "gone")) => {
                (Vec::new(), offset(&self.tail_offset)?)
            }
            Err(error) => return Err(error),
        };
        Ok((Delivery { stream: name, partition: self.partition, records }, next))
    }
}

impl ClaimedWake {
    async fn renew(self, every: Duration) {
        loop {
            sleep(every).await;
            if !self.report(&[], false).await.unwrap_or(true) {
                return;
            }
        }
    }

    /// Returns whether the lease still held.
    async fn report(&self, acks: &[Value], done: bool) -> Result<bool, Error> {
        let body = json!({ "wake_id": self.wake_id, "generation": self.generation, "acks": acks, "done": done });
        let request = Request::with_json(Method::POST, self.path.clone(), &body)?
            .header("authorization", Some(format!("Bearer {}", self.token)))?;
        match self.transport.send(request).await {
            Err(error) if error.code() == Some("fenced") => Ok(false),
            reply => reply.map(|_| true),
        }
    }
}

impl std::fmt::Debug for ClaimedWake {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_tuple("Lease").field(&self.generation).finish()
    }
}
