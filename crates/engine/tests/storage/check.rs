//! Each kind of damage that a check must find.

use pico_meta::sql::Access;
use pico_testkit::{TestNode, World};

use crate::support::*;

/// A stream of three extents, and the key of its second object.
async fn sound() -> (World, TestNode, String) {
    let world = World::default();
    let node = world.start().await;
    let stream = create(&node, "/s").await;
    for _ in 0..3 {
        stream.append(of(&["a", "b"])).await.unwrap();
        node.checkpoint().await.unwrap();
    }
    pass(1.0).await;
    node.faults.take_calls();
    assert_eq!(findings(&node).await, [""; 0]);
    assert_eq!(["put", "delete", "commit"].map(|verb| node.faults.count(verb, "")), [0; 3]);
    let (key, _) = world.bucket().list("data").await.unwrap().remove(1);
    (world, node, key)
}

#[tokio::test(start_paused = true)]
async fn a_check_finds_what_is_wrong_in_the_catalog() {
    for (sql, expected) in [
        (
            "DELETE FROM pico.extent WHERE end_offset = 4",
            "/s, partition 0: a gap: no extent holds 2 to 4",
        ),
        ("DELETE FROM pico.extent WHERE end_offset = 6", "it ends at 6, and its extents at 4"),
        ("UPDATE pico.extent SET start_offset = 1 WHERE end_offset = 4", "an overlap"),
        ("UPDATE pico.extent SET byte_position = 9 WHERE end_offset = 4", "where the catalog says"),
        ("UPDATE pico.object SET state = 'dead'", "has died"),
        ("DELETE FROM pico.head", "has no head"),
    ] {
        let (world, node, _) = sound().await;
        let mut session = world.database.begin(Access::Write).await.unwrap();
        session.run(sql, vec![vec![]]).await.unwrap();
        session.commit().await.unwrap();
        let found = findings(&node).await;
        assert!(found.iter().any(|finding| finding.contains(expected)), "{sql}: {found:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_check_finds_what_is_wrong_in_the_bucket() {
    let (world, node, key) = sound().await;
    let bucket = world.bucket();
    let good = bucket.get(&key).await.unwrap().unwrap();
    let only = async |expected: &str| {
        let found = findings(&node).await;
        assert!(found.len() == 1 && found[0].contains(expected), "{expected}: {found:?}");
    };
    for at in 0..good.len() {
        bucket
            .put(&key, [&good[..at], &[good[at] ^ 4], &good[at + 1..]].concat().into())
            .await
            .unwrap();
        only(&format!("{key} is corrupt")).await;
    }
    bucket.put(&key, good.slice(..20)).await.unwrap();
    only("is cut short").await;
    bucket.delete(vec![key.clone()]).await.unwrap();
    only(&format!("{key} is missing; it holds records of /s")).await;
    bucket.put(&key, good.clone()).await.unwrap();
    for stray in ["data/00000000000000ff", "wal/9/00000000000000000004"] {
        bucket.put(stray, good.clone()).await.unwrap();
        pass(100.0).await;
        only(&format!("{stray} ({} bytes) is not in the catalog", good.len())).await;
        bucket.delete(vec![stray.to_owned()]).await.unwrap();
    }
}
