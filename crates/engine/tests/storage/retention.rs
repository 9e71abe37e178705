//! Retention by age and by size.

use pico_record::{Offset, SettingsChange};
use pico_testkit::World;

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn records_go_once_they_are_old_and_never_before() {
    let world = World::default();
    let node = world.start().await;
    let stream =
        create_with(&node, "/s", |settings| settings.retention.age_ms = Some(600_000)).await;
    for step in 0..150_u64 {
        append(&stream, "x").await;
        let kept = step + 1 - stream.tail(FIRST).await.unwrap().start.0;
        assert!((60.min(step + 1)..=82).contains(&kept), "{kept} records after {step} steps");
        pass(10.0).await;
    }
    // Also when no one loads it.
    pass(1500.0).await;
    assert_eq!((node.loaded_streams(), data_bytes(&world).await), (0, 0));
    assert_eq!(number(&world, "SELECT COUNT(*) FROM pico.retention_due").await, 0);
    assert_eq!(stream.tail(FIRST).await.unwrap().start, Offset(150));
}

#[tokio::test(start_paused = true)]
async fn a_limit_in_bytes_keeps_at_least_the_newest_of_them() {
    let world = World::default();
    let node = world.start().await;
    let stream = create(&node, "/s").await;
    for seed in 0..40 {
        append(&stream, &noise(seed, 1_100_000)).await;
        node.checkpoint().await.unwrap();
    }
    let mut change = SettingsChange::default();
    change.retention_bytes = Some(Some(3_000_000));
    stream.alter(change).await.unwrap();
    pass(30.0).await;
    assert_eq!(stream.tail(FIRST).await.unwrap().start, Offset(37));
    append(&stream, &noise(40, 1_100_000)).await;
    pass(1000.0).await;
    assert_eq!(bodies(&stream).await, [38, 39, 40].map(|seed| noise(seed, 1_100_000)));
    assert!(data_bytes(&world).await < 3_400_000);
}
