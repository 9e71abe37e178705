//! The read path.

use pico_engine::{Error, Position};
use pico_record::{Offset, Timestamp};
use pico_testkit::{Fault, World};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn a_large_append_reads_back_from_every_offset_before_and_after_a_checkpoint() {
    let node = World::default().start().await;
    let stream = create(&node, "/s").await;
    let records: Vec<_> = (0..1500).map(|seed| noise(seed, 400)).collect();
    stream.append(of(&records.iter().map(String::as_str).collect::<Vec<_>>())).await.unwrap();
    for _ in 0..2 {
        for (offset, expected) in (0..).map(Offset).zip(&records) {
            let page = stream.read(FIRST, Position::At(offset), 1).await.unwrap();
            let first = page.records().next().unwrap().unwrap();
            assert_eq!((first.offset, first.record.body), (offset, Some(expected.as_bytes())));
        }
        node.checkpoint().await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_waiting_reader_gets_the_data_and_then_the_close() {
    let node = World::default().start().await;
    let stream = create(&node, "/s").await;
    let reader = async {
        stream.wait(FIRST, Offset(0)).await.unwrap();
        stream.read(FIRST, Position::At(Offset(0)), 100).await.unwrap()
    };
    let writer = async {
        // Long enough to be evicted, were no one waiting.
        pass(300.0).await;
        assert_eq!(node.loaded_streams(), 1);
        stream.append(closing(of(&["last"]))).await.unwrap()
    };
    let (page, _) = tokio::join!(reader, writer);
    assert_eq!((page.records().count(), page.tail().closed), (1, true));
    pass(300.0).await;
    assert_eq!(node.loaded_streams(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_waiting_reader_hears_of_a_delete_and_of_a_stop() {
    let node = World::default().start().await;
    let stream = create(&node, "/s").await;
    let (waited, _) = tokio::join!(stream.wait(FIRST, Offset(0)), stream.delete());
    assert_eq!(waited, Err(Error::NotFound(name("/s"))));
    let stream = create(&node, "/s").await;
    let (waited, _) = tokio::join!(stream.wait(FIRST, Offset(0)), node.stop());
    assert!(matches!(waited, Err(Error::Unavailable(_))));
}

#[tokio::test(start_paused = true)]
async fn a_time_finds_the_first_record_at_or_after_it() {
    let node = World::default().start().await;
    let stream = create(&node, "/s").await;
    let mut times = Vec::new();
    for index in 0..30 {
        times.push(append(&stream, &noise(index, 50_000)).await.written.unwrap().1);
        pass(if index % 3 == 0 { 0.0 } else { 1.0 }).await;
        if index % 8 == 7 {
            node.checkpoint().await.unwrap();
        }
    }
    stream.trim(FIRST, Offset(2)).await.unwrap();
    for time in times.iter().flat_map(|time| [time.0 - 1, time.0, time.0 + 1]).map(Timestamp) {
        let expected = times.partition_point(|&appended| appended < time).max(2) as u64;
        assert_eq!(
            stream.read(FIRST, Position::Time(time), 1).await.unwrap().from(),
            Offset(expected)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_failing_bucket_is_retryable_and_a_missing_object_is_named() {
    let world = World::default();
    let node = world.start().await;
    let stream = create(&node, "/s").await;
    append(&stream, "x").await;
    node.checkpoint().await.unwrap();
    node.faults.inject("get", "data/", Fault::Fail, usize::MAX);
    assert!(matches!(stream.read(FIRST, Position::Start, 1).await, Err(Error::Unavailable(_))));

    node.faults.heal();
    let (key, _) = world.bucket().list("data").await.unwrap().remove(0);
    world.bucket().delete(vec![key.clone()]).await.unwrap();
    let error = stream.read(FIRST, Position::Start, 1).await.unwrap_err();
    assert_eq!(error, Error::Corrupt(format!("{} is missing", world.bucket().name(&key))));
}
