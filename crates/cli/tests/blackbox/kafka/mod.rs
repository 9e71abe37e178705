//! The Kafka listener, with real clients and with requests that no client would send.

pub(crate) mod clients;
mod fetch;
mod frames;
mod produce;
mod topics;

use bytes::Bytes;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{
    FetchRequest, FetchResponse, ProduceRequest, ProduceResponse, TopicName,
};
use pico_kafka::client::Connection;

use crate::harness::Node;

/// A message, or part of one, with these fields set.
macro_rules! one {
    ($type:path $(, $field:ident = $value:expr)*) => {{
        #[allow(unused_mut)]
        let mut item = <$type>::default();
        $(item.$field = $value;)*
        item
    }};
}

pub(crate) use one;

impl Node {
    pub(crate) async fn broker(&self) -> Connection {
        Connection::open(&self.kafka).await.unwrap()
    }
}

pub(crate) fn topic(name: &str) -> TopicName {
    TopicName(name.to_owned().into())
}

/// Topics, partitions and batches.
pub(crate) fn producing(parts: &[(&str, i32, &Bytes)]) -> ProduceRequest {
    let part = |&(name, index, batch): &(&str, i32, &Bytes)| {
        let data =
            PartitionProduceData::default().with_index(index).with_records(Some(batch.clone()));
        TopicProduceData::default().with_name(topic(name)).with_partition_data(vec![data])
    };
    ProduceRequest::default().with_acks(-1).with_topic_data(parts.iter().map(part).collect())
}

/// Error codes and offsets.
pub(crate) fn outcomes(response: ProduceResponse) -> Vec<(i16, i64)> {
    let partitions = response.responses.into_iter().flat_map(|topic| topic.partition_responses);
    partitions.map(|partition| (partition.error_code, partition.base_offset)).collect()
}

pub(crate) async fn produce(
    broker: &mut Connection,
    parts: &[(&str, i32, &Bytes)],
) -> Vec<(i16, i64)> {
    outcomes(broker.call(&producing(parts), 9).await.unwrap())
}

/// Partitions of one topic, and offsets.
pub(crate) fn fetching(name: &str, parts: impl IntoIterator<Item = (i32, i64)>) -> FetchRequest {
    let part = |(index, offset)| {
        FetchPartition::default()
            .with_partition(index)
            .with_fetch_offset(offset)
            .with_partition_max_bytes(1 << 20)
    };
    let asked = FetchTopic::default()
        .with_topic(topic(name))
        .with_partitions(parts.into_iter().map(part).collect());
    FetchRequest::default().with_topics(vec![asked])
}

fn fetched(response: FetchResponse) -> Vec<PartitionData> {
    response.responses.into_iter().flat_map(|topic| topic.partitions).collect()
}
