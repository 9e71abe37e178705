//! The part of the client that is the same in both versions.

use std::sync::Arc;

use bytes::Bytes;
use picomq_client::PicoClient;
use picomq_client::producer::{Producer, ProducerConfig};

pub fn endpoint() -> String {
    std::env::var("PICO_ENDPOINT").expect("scripts/test starts a node and sets PICO_ENDPOINT")
}

/// Sends 500 records through a pipelining producer, and checks the offset that each gets.
pub async fn produce(name: &str) {
    let client = Arc::new(PicoClient::new(&endpoint()).unwrap());
    let config = ProducerConfig { max_batch_records: 7, max_inflight: 4, ..Default::default() };
    let producer = Producer::new(client, name, "producer", config);
    let mut pending = Vec::new();
    for number in 0..500 {
        pending.push(producer.send(Bytes::from(number.to_string())).await.unwrap());
    }
    for (pending, offset) in pending.into_iter().zip(0..) {
        assert_eq!(pending.durable().await.unwrap(), offset);
    }
    producer.close().await.unwrap();
}
