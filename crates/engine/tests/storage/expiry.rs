//! A stream never expires early, and expires soon after it should.

use pico_engine::{Create, Engine, Error, Position, Stream};
use pico_record::{Expiry, Offset, Partition, Timestamp};
use pico_testkit::{Fault, World};

use crate::support::*;

async fn idle_ttl(engine: &Engine, partitions: u32) -> Stream {
    create_with(engine, "/s", |it| {
        (it.expiry, it.partitions) = (Expiry::Idle { ttl_sec: 100 }, partitions)
    })
    .await
}

async fn exists(engine: &Engine) -> bool {
    let listed = !engine.list("/", "", 10).await.unwrap().streams.is_empty();
    match engine.stream(&name("/s")).await {
        Ok(_) => listed || panic!("a live stream is not listed"),
        Err(error) => error != Error::NotFound(name("/s")) && panic!("{error}"),
    }
}

#[tokio::test(start_paused = true)]
async fn reads_and_appends_renew_a_ttl_and_asking_does_not() {
    for partitions in [1, 3] {
        let node = World::default().start().await;
        let stream = idle_ttl(&node, partitions).await;
        pass(99.0).await;
        append(&stream, "x").await;
        pass(99.0).await;
        stream.read(Partition(partitions - 1), Position::Start, 1).await.unwrap();
        pass(99.0).await;
        stream.tail(FIRST).await.unwrap();
        assert!(exists(&node).await);
        pass(11.1).await;
        assert!(!exists(&node).await);
    }
}

#[tokio::test(start_paused = true)]
async fn a_renewal_by_a_read_survives_a_crash() {
    let world = World::default();
    let node = world.start().await;
    let stream = idle_ttl(&node, 1).await;
    pass(90.0).await;
    bodies(&stream).await;
    let node = world.crash(node).await;
    pass(99.0).await;
    assert!(exists(&node).await);
}

#[tokio::test(start_paused = true)]
async fn a_waiting_reader_keeps_a_stream_alive() {
    let node = World::default().start().await;
    let stream = idle_ttl(&node, 1).await;
    assert!(
        tokio::time::timeout(std::time::Duration::from_secs(400), stream.wait(FIRST, Offset(0)))
            .await
            .is_err()
    );
    assert!(exists(&node).await);
}

#[tokio::test(start_paused = true)]
async fn an_append_between_the_expiry_check_and_the_delete_is_refused() {
    let world = World::default();
    let node = world.start().await;
    let stream = idle_ttl(&node, 1).await;
    node.faults.inject("commit", "DELETE FROM pico.head", Fault::Fail, usize::MAX);
    pass(106.0).await;
    assert!(node.faults.count("commit", "DELETE FROM pico.head") > 0, "the delete is under way");
    assert!(matches!(stream.append(of(&["x"])).await, Err(Error::Unavailable(_))));
    node.faults.heal();
    pass(2.0).await;
    assert_eq!(stream.append(of(&["x"])).await, Err(Error::NotFound(name("/s"))));
}

#[tokio::test(start_paused = true)]
async fn streams_that_no_one_loads_are_deleted_and_their_names_are_free() {
    let world = World::default();
    let node = world.start().await;
    let at = Timestamp(node.now().0 + 500_000);
    futures_util::future::join_all((0..1200).map(async |index| {
        create_with(&node, &format!("/{index}"), |it| it.expiry = Expiry::At(at)).await;
    }))
    .await;
    let meta = world.stores(&Default::default()).await.unwrap().meta;
    pass(499.0).await;
    assert_eq!(
        (node.loaded_streams(), meta.streams.list("/", "", 2000).await.unwrap().len()),
        (0, 1200)
    );
    pass(7.0).await;
    assert_eq!(meta.streams.list("/", "", 2000).await.unwrap().len(), 0);

    let mut born_expired = Create::default();
    born_expired.settings.expiry = Expiry::At(at);
    assert!(node.create(&name("/0"), born_expired).await.unwrap().is_new);
    assert!(node.create(&name("/0"), Create::default()).await.unwrap().is_new);
}
