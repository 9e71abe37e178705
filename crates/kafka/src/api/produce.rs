//! Produce: batches take their places in the WAL at once, and the answer follows when they are
//! durable. That holds for every `acks`; with 0, no answer is sent.

use std::collections::BTreeMap;

use bytes::{BufMut, Bytes};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::produce_response::{PartitionProduceResponse, TopicProduceResponse};
use kafka_protocol::messages::{ProduceRequest, ProduceResponse};
use kafka_protocol::protocol::{Message, VersionRange};
use pico_engine::{Error, Submitted};
use pico_metrics::Operation;
use pico_record::{Batch, InvalidBatch, Malformed, ProducedBatch, Sequence};
use pico_runtime::Charge;
use pico_transactions::TransactionalId;

use super::openings;
use crate::broker::Call;
use crate::error::{Failure, Fatal, status, text};
use crate::refusals::Refusals;
use crate::topics::{Led, each};
use crate::wire;

/// librdkafka only compresses for a broker that takes version 0, though it sends a later one.
pub(crate) const VERSIONS: VersionRange =
    VersionRange { min: 0, max: ProduceRequest::VERSIONS.max };
/// The oldest that `kafka-protocol` knows.
const OLDEST_KNOWN: i16 = ProduceRequest::VERSIONS.min;
/// About what a reply takes for each record that it points to.
const CULPRIT_BYTES: usize = 160;
const NAMES_CULPRITS: i16 = 8;
const NAMES_TOPICS_BY_ID: i16 = 13;

/// A response frame, once it is ready. An empty one is not sent.
pub(crate) type Reply<'a> = BoxFuture<'a, Result<Bytes, Fatal>>;

pub(crate) fn decode(mut body: Bytes, version: i16) -> Result<ProduceRequest, Malformed> {
    // Earlier versions only lack the transactional id in front, which this makes null.
    if version < OLDEST_KNOWN {
        body = [&[0xff, 0xff], &*body].concat().into();
    }
    wire::decode(&mut body, version.max(OLDEST_KNOWN))
}

/// What a request counts for, against the bound on a connection's pipeline.
pub(crate) fn weight(request: &ProduceRequest) -> usize {
    request.topic_data.iter().map(|topic| 1 + topic.partition_data.len()).sum()
}

/// About what its reply takes, from when the request is let go until the reply is sent.
pub(crate) fn reply_bytes(request: &ProduceRequest) -> usize {
    const REPLY_BYTES: usize = 1 << 10;
    const PART_BYTES: usize = 512;
    let names = request.topic_data.iter().map(|topic| 2 * topic.name.len());
    REPLY_BYTES + weight(request) * PART_BYTES + names.sum::<usize>()
}

/// Returns the reply to come, and whether the connection is to be closed after it.
pub(crate) async fn submit<'a>(
    call: Call<'a>,
    request: ProduceRequest,
    refusals: &mut Refusals,
    room: &mut Charge,
) -> (Reply<'a>, bool) {
    let named = request.topic_data.iter().map(|topic| (&topic.name, topic.topic_id));
    let mut topics = call.topics(named.collect(), call.version >= NAMES_TOPICS_BY_ID).await;
    let id = check_request(&call, &request).unwrap_or_else(|failure| {
        topics.fill(Err(failure));
        None
    });
    let (parts, records): (Vec<_>, Vec<_>) = (request.topic_data.iter().zip(&topics))
        .flat_map(|(data, topic)| data.partition_data.iter().map(move |part| (topic, part)))
        .map(|(topic, part)| (topic, part.index, part.records.clone().unwrap_or_default()))
        .map(|(topic, index, records)| ((topic, index, Sequence::of(&records)), records))
        .unzip();
    // The batches are copied as they are checked, and those copies take the request's place while they wait.
    let (mut response, acks) = (outline(&request), request.acks);
    drop(request);
    let led =
        each(parts.iter().map(|(topic, index, _)| call.lead(topic, *index, -1)).collect()).await;
    let (mut checked, is_last) = check_batches(led, records).await;
    let mut openings = match checked.iter().flatten().any(|(_, batch)| batch.is_transactional()) {
        true => Box::pin(openings::find(&call, id, &mut checked)).await,
        false => BTreeMap::new(),
    };

    // One that finds no room fails the rest, which would each wait as long. An overdrawn request fails from its
    // first, with a code that every client retries.
    let overdrawn = || Failure::new(Code::NotEnoughReplicas, "the token is past its rates");
    let (mut submitted, mut stall) =
        (Vec::with_capacity(parts.len()), call.is_overdrawn().then(overdrawn));
    for (place, ((topic, index, sequence), checked)) in parts.into_iter().zip(checked).enumerate() {
        let outcome = match (checked, &stall) {
            (Err(failure), _) => Err(failure),
            (_, Some(stall)) => Err(stall.clone()),
            (Ok((Led { topic, stream, partition, .. }, batch)), None) => {
                let is_oldest =
                    sequence.is_some_and(|batch| refusals.is_back(&topic.name, index, batch));
                let outcome =
                    stream.submit_in(partition, batch, is_oldest, openings.remove(&place)).await;
                if let Err(error @ Error::Unavailable(_)) = &outcome {
                    stall = Some(error.clone().into());
                }
                outcome.map_err(|error| topic.failure(error))
            }
        };
        if let (Ok(topic), Some(sequence)) = (topic, sequence) {
            let will_return = outcome
                .as_ref()
                .map_or_else(|failure| failure.code.is_retriable(), Submitted::is_premature);
            refusals.note(&topic.name, index, sequence, will_return);
        }
        submitted.push(outcome);
    }
    let failures = submitted.iter().filter_map(|outcome| outcome.as_ref().err());
    let culprits: usize = failures.map(|failure| failure.culprits.len()).sum();
    room.settle(room.size_bytes() + culprits * CULPRIT_BYTES);
    response.throttle_time_ms = call.throttle(&response, call.version.max(OLDEST_KNOWN));
    (reply(call, acks, response, submitted).boxed(), is_last)
}

/// Returns the request's transactional id, if it has one.
fn check_request(
    call: &Call<'_>,
    request: &ProduceRequest,
) -> Result<Option<TransactionalId>, Failure> {
    if !(-1..=1).contains(&request.acks) {
        return Err(Failure::new(Code::InvalidRequiredAcks, "acks is 0, 1 or all"));
    }
    request
        .transactional_id
        .as_ref()
        .filter(|id| !id.is_empty())
        .map(|id| call.transactional_id(id))
        .transpose()
}

/// The batches of one request share the limit on what they inflate to. Also returns whether they
/// went past it.
async fn check_batches(
    led: Vec<Result<Led, Failure>>,
    records: Vec<Bytes>,
) -> (Vec<Result<(Led, ProducedBatch), Failure>>, bool) {
    let is_heavy = records.iter().any(|records| ProducedBatch::is_compressed(records));
    let check_all = move || {
        let (mut allowance_bytes, mut is_bomb) = (Batch::INFLATED_MAX_BYTES, false);
        let check = |(led, records): (Result<Led, Failure>, Bytes)| {
            let led = led?;
            let batch = led.stream.check_batch(&records, &mut allowance_bytes);
            is_bomb |= matches!(batch, Err(Error::InvalidBatch(InvalidBatch::Inflates)));
            Ok((led, batch?))
        };
        (led.into_iter().zip(records).map(check).collect(), is_bomb)
    };
    if is_heavy { pico_runtime::offload_in_turn(check_all).await } else { check_all() }
}

/// The response without its outcomes. It shares no bytes with the request, which can then go.
fn outline(request: &ProduceRequest) -> ProduceResponse {
    let topics = request.topic_data.iter().map(|topic| {
        let partitions = topic.partition_data.iter().map(|partition| {
            PartitionProduceResponse::default().with_index(partition.index).with_base_offset(-1)
        });
        TopicProduceResponse::default()
            .with_name(text(topic.name.as_str()).into())
            .with_topic_id(topic.topic_id)
            .with_partition_responses(partitions.collect())
    });
    ProduceResponse::default().with_responses(topics.collect())
}

async fn reply(
    call: Call<'_>,
    acks: i16,
    mut response: ProduceResponse,
    submitted: Vec<Result<Submitted, Failure>>,
) -> Result<Bytes, Fatal> {
    let durable = |submitted: Result<Submitted, Failure>| async move {
        let submitted = submitted?;
        Ok((submitted.start, submitted.append_time(), submitted.durable().await?))
    };
    let outcomes = each(submitted.into_iter().map(durable).collect()).await;
    call.note(&outcomes);
    call.count(Operation::Append);
    if acks == 0 {
        // Closing is the only way to tell such a producer to look at the metadata again.
        return match outcomes.iter().all(Result::is_ok) {
            true => Ok(Bytes::new()),
            false => Err(Fatal::Ended("a produce with acks=0 failed")),
        };
    }
    let partitions =
        response.responses.iter_mut().map(|topic| topic.partition_responses.iter_mut());
    for (partition, outcome) in partitions.flatten().zip(outcomes) {
        (partition.error_code, partition.error_message) = status(&outcome);
        match outcome {
            Ok((start, time, first)) => {
                (partition.log_start_offset, partition.base_offset) =
                    (start.0 as i64, first.0 as i64);
                partition.log_append_time_ms = time.map_or(-1, |time| time.0);
            }
            Err(Failure { culprits, .. }) if call.version >= NAMES_CULPRITS => {
                partition.record_errors = culprits;
            }
            Err(_) => {}
        }
    }
    match call.version {
        ..OLDEST_KNOWN => Ok(encode_older(&call, &response)),
        version => Ok(wire::encode_response(call.correlation_id, &response, version)?),
    }
}

fn encode_older(call: &Call<'_>, response: &ProduceResponse) -> Bytes {
    let mut body = Vec::new();
    body.put_i32(call.correlation_id);
    body.put_u32(response.responses.len() as u32);
    for topic in &response.responses {
        body.put_u16(topic.name.len() as u16);
        body.put_slice(topic.name.as_bytes());
        body.put_u32(topic.partition_responses.len() as u32);
        for partition in &topic.partition_responses {
            body.put_i32(partition.index);
            body.put_i16(partition.error_code);
            body.put_i64(partition.base_offset);
            if call.version >= 2 {
                body.put_i64(partition.log_append_time_ms);
            }
        }
    }
    if call.version >= 1 {
        body.put_i32(response.throttle_time_ms);
    }
    [&(body.len() as u32).to_be_bytes(), &*body].concat().into()
}
