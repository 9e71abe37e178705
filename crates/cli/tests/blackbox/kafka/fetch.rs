use std::time::Duration;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::offset_for_leader_epoch_request::{
    OffsetForLeaderPartition, OffsetForLeaderTopic,
};
use kafka_protocol::messages::*;
use pico_testkit::KafkaBatch;
use tokio::time::timeout;

use super::{fetched, fetching, produce, topic};
use crate::harness::{Node, in_time};

fn sizes(partitions: &[PartitionData]) -> Vec<usize> {
    partitions.iter().map(|partition| partition.records.as_ref().unwrap().len()).collect()
}

#[tokio::test]
async fn a_fetch_shares_its_budget_and_always_makes_progress() {
    let node = Node::started("").await;
    node.pico("create /a --partitions 4").await.ok();
    let (mut broker, batch) = (node.broker().await, KafkaBatch::default().of(&["x"; 10]));
    produce(&mut broker, &Vec::from_iter((0..30).map(|index| ("a", index % 3, &batch)))).await;
    let mut fetch = async |request: FetchRequest, max_bytes: usize| {
        fetched(broker.call(&request.with_max_bytes(max_bytes as i32), 12).await.unwrap())
    };
    let (all, one) = (fetching("a", (0..4).map(|index| (index, 0))), batch.len());
    assert_eq!(sizes(&fetch(all.clone(), one * 7).await), [one * 2, one * 2, one * 2, 0]);
    let mut served = [0; 4];
    for _ in 0..3 {
        served
            .iter_mut()
            .zip(sizes(&fetch(all.clone(), 1).await))
            .for_each(|(sum, size)| *sum += size);
    }
    assert_eq!(served, [one, one, one, 0]);

    let mut inside = fetching("a", [(0, 25)]);
    inside.topics[0].partitions[0].partition_max_bytes = one as i32 * 2 + 1;
    let found = fetch(inside, 1 << 20).await.remove(0);
    let records = found.records.unwrap();
    assert_eq!(
        (&records[..8], records.len(), found.high_watermark),
        (&20u64.to_be_bytes()[..], one * 2, 100)
    );

    node.pico("trim /a --partition 0 --seq 5").await.ok();
    let outside = fetch(
        fetching("a", [(0, 4), (1, 101), (2, -1), (9, 0)])
            .with_max_wait_ms(600_000)
            .with_min_bytes(1),
        one,
    )
    .await;
    let codes = [
        Code::OffsetOutOfRange,
        Code::OffsetOutOfRange,
        Code::OffsetOutOfRange,
        Code::UnknownTopicOrPartition,
    ];
    assert_eq!(
        Vec::from_iter(outside.iter().map(|partition| partition.error_code)),
        codes.map(|code| code.code())
    );
    assert_eq!(sizes(&outside), [0; 4]);
}

#[tokio::test]
async fn a_fetch_waits_on_every_partition_until_it_has_its_minimum() {
    let node = Node::started("").await;
    node.pico("create /a --partitions 300").await.ok();
    node.pico("create /closed --closed").await.ok();
    let (mut reader, mut writer) = (node.broker().await, node.broker().await);
    let batch = KafkaBatch::default().of(&["x"]);
    let mut request = fetching("a", (0..300).map(|index| (index, 0))).with_max_wait_ms(600_000);
    request.topics.extend(fetching("closed", [(0, 0)]).topics);
    reader.send(&request.clone().with_min_bytes(batch.len() as i32 + 1), 12).await.unwrap();
    produce(&mut writer, &[("a", 17, &batch)]).await;
    assert!(timeout(Duration::from_millis(300), reader.receive_frame()).await.is_err());
    produce(&mut writer, &[("a", 299, &batch)]).await;
    let found = sizes(&fetched(in_time(reader.receive::<FetchRequest>(12)).await.unwrap()));
    assert_eq!(
        (found[17], found[299], found.iter().sum::<usize>()),
        (batch.len(), batch.len(), batch.len() * 2)
    );

    reader.send(&request.with_min_bytes(1 << 20), 12).await.unwrap();
    node.pico("delete /a").await.ok();
    let found = fetched(in_time(reader.receive::<FetchRequest>(12)).await.unwrap());
    assert!(
        found.iter().any(|partition| partition.error_code == Code::UnknownTopicOrPartition.code())
    );
}

#[tokio::test]
async fn every_earlier_leader_epoch_ends_where_the_partition_does() {
    let mut node = Node::started("").await;
    node.pico("create /a").await.ok();
    node.pipe(b"x\ny\n", "append /a").await.ok();
    node.kill_and_restart().await;
    let mut broker = node.broker().await;
    let metadata = broker.call(&MetadataRequest::default().with_topics(None), 12).await.unwrap();
    let epoch = metadata.topics[0].partitions[0].leader_epoch;
    let ask = |current| {
        OffsetForLeaderPartition::default()
            .with_current_leader_epoch(current)
            .with_leader_epoch(epoch - 1)
    };
    let asked = OffsetForLeaderTopic::default()
        .with_topic(topic("a"))
        .with_partitions(vec![ask(epoch), ask(epoch + 1)]);
    let ends = broker
        .call(&OffsetForLeaderEpochRequest::default().with_topics(vec![asked]), 4)
        .await
        .unwrap();
    let ends = ends.topics[0]
        .partitions
        .iter()
        .map(|end| (end.error_code, end.leader_epoch, end.end_offset));
    assert_eq!(
        Vec::from_iter(ends),
        [(0, epoch - 1, 2), (Code::UnknownLeaderEpoch.code(), -1, -1)]
    );
}
