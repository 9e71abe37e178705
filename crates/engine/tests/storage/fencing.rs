//! Taking over from a node that has died, or only seems to have.

use pico_engine::{Create, Error};
use pico_testkit::{Fault, Faults, World};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn a_paused_writer_acknowledges_nothing_after_it_is_replaced() {
    let world = World::default();
    let zombie = world.start().await;
    let stream = create(&zombie, "/s").await;
    append(&stream, "before").await;
    zombie
        .faults
        .set(|call| if ["put", "begin"].contains(&call.verb) { Fault::Hold } else { Fault::None });

    let successor = world.start().await;
    append(&open(&successor, "/s").await, "after").await;
    pass(7200.0).await;
    let late = in_background(&stream, of(&["zombie"]));
    pass(0.1).await;
    // It can reach the bucket again, and has yet to hear that it is fenced.
    zombie.faults.inject("begin", "", Fault::Hold, usize::MAX);
    assert!(matches!(late.await.unwrap(), Err(Error::Unsettled(_))));
    assert_eq!(zombie.ended().await, Error::Fenced);
    assert_eq!(
        bodies(&open(&world.crash(successor).await.engine, "/s").await).await,
        ["before", "after"]
    );
}

#[tokio::test(start_paused = true)]
async fn a_fenced_node_cannot_change_the_catalog() {
    let world = World::default();
    let zombie = world.start().await;
    zombie.faults.inject("begin", "Read", Fault::Hold, usize::MAX);
    let successor = world.start().await;
    assert!(zombie.create(&name("/s"), Create::default()).await.is_err());
    assert_eq!(zombie.ended().await, Error::Fenced);
    assert_eq!(successor.stream(&name("/s")).await.err(), Some(Error::NotFound(name("/s"))));
}

/// Lets a start make `calls` calls, and then crashes it. Returns whether it got to the end first.
pub(crate) async fn start_and_die_after(world: &World, calls: usize) -> bool {
    let faults = Faults::default();
    let mut left = calls;
    faults.set(move |_| {
        left.checked_sub(1).map_or(Fault::Hold, |fewer| {
            left = fewer;
            Fault::None
        })
    });
    tokio::time::timeout(std::time::Duration::from_secs(1), world.start_with(faults)).await.is_ok()
}

#[tokio::test(start_paused = true)]
async fn a_crash_at_any_step_of_recovery_loses_nothing() {
    for calls in 0.. {
        let world = World::default();
        let node = world.start().await;
        let (kept, deleted) = (create(&node, "/kept").await, create(&node, "/deleted").await);
        kept.append(tagged(&["a"], "p", 0, 0)).await.unwrap();
        node.checkpoint().await.unwrap();
        append(&deleted, "x").await;
        kept.append(tagged(&["b"], "p", 0, 1)).await.unwrap();
        deleted.delete().await.unwrap();
        node.abort().await;

        let finished = start_and_die_after(&world, calls).await;
        let node = world.start().await;
        let kept = open(&node, "/kept").await;
        assert!(kept.append(tagged(&["b"], "p", 0, 1)).await.unwrap().duplicate);
        assert_eq!(bodies(&kept).await, ["a", "b"], "after {calls} calls");
        assert_eq!(node.list("/", "", 10).await.unwrap().streams.len(), 1);
        if finished {
            return assert!(calls > 40, "recovery has many steps");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn recovery_waits_out_a_bucket_that_refuses_for_a_minute() {
    let world = World::default();
    let node = world.start().await;
    let stream = create(&node, "/s").await;
    for index in 0..100 {
        append(&stream, &index.to_string()).await;
    }
    node.abort().await;
    let faults = Faults::default();
    faults.inject("get", "wal/1/0", Fault::Fail, usize::MAX);
    let (node, ()) = tokio::join!(world.start_with(faults.clone()), async {
        pass(60.0).await;
        assert!(faults.count("get", "") < 16 * 75, "it backs off");
        faults.heal();
    });
    assert_eq!(bodies(&open(&node.unwrap(), "/s").await).await.len(), 100);
}

#[tokio::test(start_paused = true)]
async fn a_damaged_wal_stops_the_start_and_is_left_alone() {
    let world = World::default();
    let node = world.start().await;
    append(&create(&node, "/s").await, "x").await;
    node.abort().await;
    let (bucket, key) = (world.bucket(), "wal/1/00000000000000000000");
    let good = bucket.get(key).await.unwrap().unwrap();
    bucket.put(key, good.slice(..good.len() - 1)).await.unwrap();
    let error = world.start_with(Faults::default()).await.err().unwrap();
    assert!(matches!(&error, Error::Corrupt(message) if message.contains(key)), "{error}");

    bucket.put(key, good).await.unwrap();
    assert_eq!(bodies(&open(&world.start().await.engine, "/s").await).await, ["x"]);
}

#[tokio::test(start_paused = true)]
async fn a_replaced_node_that_cannot_be_told_is_waited_out() {
    let mut world = World::default();
    world.config.peers = None;
    let old = world.start().await;
    let stream = create(&old, "/s").await;
    old.faults.inject("begin", "", Fault::Hold, usize::MAX);
    let new = world.start().await;
    append(&open(&new, "/s").await, "x").await;
    assert!(matches!(stream.tail(FIRST).await, Err(Error::Unavailable(_))));
}

#[tokio::test(start_paused = true)]
async fn a_wal_write_that_hangs_is_repeated_before_the_node_resigns() {
    let world = World::default();
    let (one, _two) = (world.start().await, world.start_node(2).await);
    pass(10.0).await;
    let owns = |name: &String| {
        one.cluster().served_by(one.epoch(), &name.parse().unwrap(), FIRST).is_some()
    };
    let stream = create(&one, &(0..).map(|index| format!("/{index}")).find(owns).unwrap()).await;
    let hour = std::time::Duration::from_secs(3600);
    one.faults.inject("put", "wal/", Fault::Slow(hour, hour), 1);
    let _ = stream.append(of(&["x"])).await;
    pass(600.0).await;
    assert_eq!(
        (one.cluster().is_live(one.epoch()), bodies(&stream).await),
        (true, vec!["x".to_owned()])
    );
}

#[tokio::test(start_paused = true)]
async fn the_format_level_rises_when_the_last_older_node_is_recovered() {
    let world = World::at_level_1().await;
    let node = world.start().await;
    for (state, level) in [("'live'", 1), ("'fenced'", 1), ("'recovered'", 2)] {
        execute(
            &world,
            format!("UPDATE pico.node_epoch SET state = {state} WHERE format_level IS NULL").leak(),
        )
        .await;
        world.start_node(2).await.stop().await.unwrap();
        pass(60.0).await;
        assert_eq!(node.cluster().format, level, "{state}");
    }
    assert_eq!(World::default().start().await.cluster().format, 2);
}
