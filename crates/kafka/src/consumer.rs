//! What consumers put in a group's subscriptions and assignments. Every version of either begins
//! with a list of topics, and that is all that is read here.

use bytes::Bytes;
use kafka_protocol::messages::{ConsumerProtocolAssignment, ConsumerProtocolSubscription};
use pico_record::StreamName;

use crate::wire;

/// The protocol type of groups of Kafka consumers.
pub const PROTOCOL_TYPE: &str = "consumer";

fn after_version(encoded: &Bytes) -> Bytes {
    encoded.slice(size_of::<i16>().min(encoded.len())..)
}

/// The streams that a member subscribes to, if that can be read.
pub fn subscription(metadata: &Bytes) -> Option<Vec<StreamName>> {
    let decoded: ConsumerProtocolSubscription =
        wire::decode(&mut after_version(metadata), 0).ok()?;
    Some(decoded.topics.iter().filter_map(|topic| StreamName::of_kafka_topic(topic)).collect())
}

/// The partitions that a member was given, if that can be read.
pub fn assignment(encoded: &Bytes) -> Option<Vec<(StreamName, Vec<i32>)>> {
    let decoded: ConsumerProtocolAssignment = wire::decode(&mut after_version(encoded), 0).ok()?;
    let topics = decoded.assigned_partitions.into_iter();
    Some(
        topics
            .filter_map(|topic| Some((StreamName::of_kafka_topic(&topic.topic)?, topic.partitions)))
            .collect(),
    )
}
