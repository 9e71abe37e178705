//! Fetch: batches as they were stored, from many partitions, after waiting for enough of them.
//! There are no fetch sessions; a client that asks for one is told so, and sends whole requests.

use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::fetch_request::FetchPartition;
use kafka_protocol::messages::fetch_response::{FetchableTopicResponse, PartitionData};
use kafka_protocol::messages::{FetchRequest, FetchResponse};
use pico_engine::{Error, Page, Position, Tail, View};
use pico_record::Offset;
use pico_runtime::Charge;
use tokio::time::{Instant, timeout_at};

use super::isolation::{AbortedList, view};
use crate::broker::Call;
use crate::error::{Failure, code};
use crate::throttle::Toll;
use crate::topics::{Led, Topic, each};

/// A response is no larger than this, but for a single batch that is.
const RESPONSE_MAX_BYTES: usize = 16 << 20;
const WAIT_MAX: Duration = Duration::from_secs(300);
/// How many partitions are read at once. Each holds at least a batch, which may then not fit.
const WAVE: usize = 16;
/// About what each partition takes while a fetch waits.
const PARTITION_BYTES: usize = 1 << 10;
const NAMES_TOPICS_BY_ID: i16 = 13;

/// One partition of a fetch, and what has been gathered from it.
struct Cursor {
    led: Led,
    view: View,
    next: Offset,
    tail: Tail,
    room_bytes: usize,
    /// Copies, since a batch can keep a far larger buffer in memory.
    records: Vec<u8>,
    aborted: AbortedList,
    /// It has more than this response can take.
    is_full: bool,
}

type Slot = Result<Cursor, Failure>;

pub(super) async fn fetch(call: &Call<'_>, request: FetchRequest) -> FetchResponse {
    if request.session_id != 0 && request.session_epoch > 0 {
        return FetchResponse::default().with_error_code(Code::FetchSessionIdNotFound.code());
    }
    let until =
        Instant::now() + WAIT_MAX.min(Duration::from_millis(request.max_wait_ms.max(0) as u64));
    let mut room = call.accounts.requests.charge();
    let partitions: usize = request.topics.iter().map(|topic| topic.partitions.len()).sum();
    // Producers who are waiting for the memtable may have all the room, and must not stop consumers.
    let size_bytes = partitions * PARTITION_BYTES;
    if room.try_settle(size_bytes).is_err() && room.cover(size_bytes).await.is_err() {
        return FetchResponse::default();
    }
    let named = request.topics.iter().map(|topic| (&topic.topic, topic.topic_id));
    let topics = call.topics(named.collect(), call.version >= NAMES_TOPICS_BY_ID).await;
    let opening = (request.topics.iter().zip(&topics)).flat_map(|(asked, topic)| {
        asked.partitions.iter().map(|asked| open(call, topic, asked, view(request.isolation_level)))
    });
    let mut slots = each(opening.collect()).await;

    // A second's worth at a time keeps a throttled consumer's records coming evenly.
    let rate_bytes = call.toll.map_or(usize::MAX, Toll::bytes_per_sec);
    let mut budget = Budget {
        max_bytes: RESPONSE_MAX_BYTES.min(rate_bytes).min(request.max_bytes.max(0) as usize),
        taken_bytes: 0,
        gap_bytes: 0,
        charge: call.accounts.responses.charge(),
        // Partitions take turns at being first, whether or not the client rotates them.
        first: call.correlation_id.unsigned_abs() as usize,
    };
    if !call.is_overdrawn() {
        budget.gather(&mut slots).await;
    }
    while !call.is_overdrawn()
        && budget.taken_bytes - budget.gap_bytes < request.min_bytes.max(0) as usize
        && slots.iter().all(|slot| slot.as_ref().is_ok_and(|cursor| !cursor.is_full))
        && let Some(Ok(true)) = call
            .closing
            .run_until_cancelled(timeout_at(
                until,
                wait_at_leisure(&slots, [&room, &budget.charge]),
            ))
            .await
    {
        each(slots.iter_mut().map(refresh).collect()).await;
        budget.gather(&mut slots).await;
    }

    call.note(&slots);
    let mut slots = slots.into_iter();
    let topics = request.topics.into_iter().map(|topic| {
        let partitions =
            topic.partitions.iter().zip(&mut slots).map(|(asked, slot)| data(asked, slot));
        FetchableTopicResponse::default()
            .with_partitions(partitions.collect())
            .with_topic(topic.topic)
            .with_topic_id(topic.topic_id)
    });
    FetchResponse::default().with_responses(topics.collect())
}

async fn open(
    call: &Call<'_>,
    topic: &Result<Topic, Failure>,
    asked: &FetchPartition,
    view: View,
) -> Slot {
    let led = call.lead(topic, asked.partition, asked.current_leader_epoch).await?;
    let led =
        Led { stream: led.stream.viewing(view).charging(Some(&call.accounts.responses)), ..led };
    let tail = led.stream.tail(led.partition).await.map_err(|error| led.topic.failure(error))?;
    let next = u64::try_from(asked.fetch_offset).map(Offset);
    let next =
        next.ok().filter(|next| (tail.start..=tail.next).contains(next)).ok_or_else(|| {
            Failure::new(
                Code::OffsetOutOfRange,
                format!("its offsets are {} to {}", tail.start, tail.next),
            )
        })?;
    let room_bytes = asked.partition_max_bytes.max(0) as usize;
    Ok(Cursor {
        led,
        view,
        next,
        tail,
        room_bytes,
        records: Vec::new(),
        aborted: AbortedList::default(),
        is_full: false,
    })
}

async fn refresh(slot: &mut Slot) {
    if let Ok(Cursor { led, tail, .. }) = slot {
        match led.stream.tail(led.partition).await {
            Ok(now) => *tail = now,
            Err(error) => *slot = Err(led.topic.failure(error)),
        }
    }
}

/// Returns whether there is more to gather, or else the room that the fetch holds is needed.
async fn wait_at_leisure(slots: &[Slot], [request, response]: [&Charge; 2]) -> bool {
    tokio::select! {
        biased;
        () = wait(slots) => true,
        () = request.until_needed() => false,
        () = response.until_needed() => false,
    }
}

/// Until a partition has more, or fails. A closed one never has.
async fn wait(slots: &[Slot]) {
    let open = slots.iter().flatten().filter(|cursor| !cursor.tail.closed);
    let mut waits: FuturesUnordered<_> =
        open.map(|cursor| cursor.led.stream.wait(cursor.led.partition, cursor.next)).collect();
    if waits.next().await.is_none() {
        std::future::pending().await
    }
}

struct Budget {
    max_bytes: usize,
    taken_bytes: usize,
    /// What of that is batches with no records. They end no wait: KafkaJS ignores them, and would ask again at once.
    gap_bytes: usize,
    /// For what was taken, and the frame that will be made of it.
    charge: Charge,
    first: usize,
}

impl Budget {
    fn left_bytes(&self) -> usize {
        self.max_bytes.saturating_sub(self.taken_bytes)
    }

    /// Gives each partition that has records an equal share of what is left when its turn comes.
    async fn gather(&mut self, slots: &mut [Slot]) {
        let is_behind = |slot: &&mut Slot| slot.as_ref().is_ok_and(Cursor::is_behind);
        let mut behind: Vec<_> = slots.iter_mut().filter(is_behind).collect();
        let mut waiting = behind.len();
        behind.rotate_left(self.first % waiting.max(1));
        let mut is_spent = false;
        for wave in behind.chunks_mut(WAVE) {
            if is_spent {
                wave.iter_mut()
                    .flat_map(|slot| slot.as_mut())
                    .for_each(|cursor| cursor.is_full = true);
                continue;
            }
            let share_bytes = self.left_bytes() / waiting;
            waiting -= wave.len();
            // Only the response's first batch is worth waiting for room.
            let reads = (wave.iter().flat_map(|slot| slot.as_ref()).zip(self.taken_bytes..))
                .map(|(cursor, rank)| cursor.read(share_bytes, rank == 0));
            let pages = each(reads.collect()).await;
            let taken_before = self.taken_bytes;
            for (slot, page) in wave.iter_mut().zip(pages) {
                match (slot.as_mut(), page) {
                    (Ok(cursor), Ok(page)) => self.take(cursor, &page, share_bytes),
                    (Ok(cursor), Err(error)) => **slot = Err(cursor.led.topic.failure(error)),
                    (Err(_), _) => {}
                }
            }
            self.charge.settle(2 * self.taken_bytes);
            is_spent = self.taken_bytes > 0
                && (self.taken_bytes == taken_before || self.left_bytes() == 0);
        }
    }

    /// A partition's first batch may exceed its share. The response's first may exceed any limit,
    /// so that a consumer always makes progress.
    fn take(&mut self, cursor: &mut Cursor, page: &Page, share_bytes: usize) {
        let taken_before = self.taken_bytes;
        cursor.records.reserve(page.size_bytes().min(cursor.room_bytes));
        for batch in page.batches() {
            let (size_bytes, own_bytes) = (batch.as_bytes().len(), self.taken_bytes - taken_before);
            let fits = size_bytes <= cursor.room_bytes.min(self.left_bytes())
                && (own_bytes == 0 || own_bytes + size_bytes <= share_bytes);
            if (!fits && self.taken_bytes > 0)
                || (cursor.view == View::Stable
                    && !cursor.aborted.admits(batch, page.aborted_since(batch)))
            {
                break;
            }
            self.taken_bytes += size_bytes;
            if batch.count() == 0 {
                self.gap_bytes += size_bytes;
            }
            cursor.room_bytes = cursor.room_bytes.saturating_sub(size_bytes);
            cursor.next = batch.end();
            batch.copy_to(&mut cursor.records, cursor.led.epoch);
        }
        cursor.tail = page.tail();
        cursor.is_full = cursor.is_behind();
    }
}

impl Cursor {
    fn is_behind(&self) -> bool {
        self.next < self.view.end(self.tail)
    }

    async fn read(&self, share_bytes: usize, waits: bool) -> Result<Page, Error> {
        let max_bytes = share_bytes.min(self.room_bytes);
        let stream = self.led.stream.clone().waiting_for_room(waits);
        stream.read_batches(self.led.partition, Position::At(self.next), max_bytes).await
    }
}

/// No records are zero bytes and never null, which some clients cannot read.
fn data(asked: &FetchPartition, slot: Slot) -> PartitionData {
    let data =
        PartitionData::default().with_partition_index(asked.partition).with_error_code(code(&slot));
    let Ok(Cursor { tail, records, aborted, .. }) = slot else {
        return data.with_high_watermark(-1).with_records(Some(bytes::Bytes::new()));
    };
    data.with_high_watermark(tail.next.0 as i64)
        .with_last_stable_offset(tail.stable.0 as i64)
        .with_aborted_transactions(Some(aborted.listed))
        .with_log_start_offset(tail.start.0 as i64)
        .with_records(Some(records.into()))
}
