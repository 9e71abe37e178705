//! The moments at which a watch could lose a record or a delete, one at a time. `crates/sim` has the rest.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use pico_engine::{Create, Position, Watch, WatchEvent, Watched};
use pico_record::{Offset, Record};
use pico_testkit::{Fault, Rewindable, World};
use pico_transactions::Ending;
use tokio::time::timeout;

use crate::support::*;
use crate::transactions::Producer;

fn under(prefix: &str) -> Watched {
    let mut watched = Watched::default();
    watched.prefix = Some(prefix.to_owned());
    watched
}

fn named(streams: &[&str], position: Position) -> Watched {
    let mut watched = Watched::default();
    watched.streams.extend(streams.iter().map(|stream| (name(stream), (position, None))));
    watched
}

/// What one event tells, each thing as `stream what`, unless none comes for a second.
async fn next(watch: &mut Watch) -> Option<Vec<String>> {
    Some(match timeout(Duration::from_secs(1), watch.next()).await.ok()?.unwrap() {
        WatchEvent::Deleted(stream) => vec![format!("{stream} deleted")],
        WatchEvent::Page(page) => {
            let bodies = page.records().map(|it| str::from_utf8(it.unwrap().record.body.unwrap()));
            let trimmed = page.was_trimmed.then_some("trimmed").into_iter();
            let all = trimmed.chain(bodies.map(Result::unwrap));
            all.map(|what| format!("{} {what}", page.stream)).collect()
        }
    })
}

async fn told(watch: &mut Watch) -> Vec<String> {
    let mut all = Vec::new();
    while let Some(things) = next(watch).await {
        all.extend(things);
    }
    all
}

#[tokio::test(start_paused = true)]
async fn an_append_on_its_way_as_a_watch_begins_is_read_or_told() {
    let node = World::default().start().await;
    let stream = create(&node, "/u/s").await;
    pass(1.0).await;
    node.faults.inject("put", "wal/", Fault::Slow(Duration::from_millis(300), Duration::ZERO), 1);
    let appending = in_background(&stream, of(&["late"]));
    pass(0.1).await;
    let opened = node.watch(under("/u/"), None).await.unwrap();
    let read = bodies(&stream).await;
    appending.await.unwrap().unwrap();
    let mut watch = node.watch(under("/u/"), Some(&opened.cursor())).await.unwrap();
    assert!(read == ["late"] || told(&mut watch).await == ["/u/s late"]);
}

#[tokio::test(start_paused = true)]
async fn a_transaction_that_is_open_as_a_watch_begins_is_told_after_a_resume() {
    let node = World::default().start().await;
    let (stream, mut producer) = (create(&node, "/u/s").await, Producer::new(&node, "p").await);
    append(&stream, "before").await;
    producer.write(&node, &stream, &["committed"]).await;
    pass(1.0).await;
    let cursor = node.watch(under("/u/"), None).await.unwrap().cursor();
    producer.end(&node, Ending::Commit).await;
    let mut watch = node.watch(under("/u/"), Some(&cursor)).await.unwrap();
    assert_eq!(told(&mut watch).await, ["/u/s committed"]);
}

#[tokio::test(start_paused = true)]
async fn a_create_that_takes_longer_than_the_cursors_margin_is_told() {
    let node = World::default().start().await;
    let mut watch = node.watch(under("/u/"), None).await.unwrap();
    let names = Vec::from_iter((0..70).map(|index| format!("/u/{index}")));
    join_all(names.iter().map(async |name| append(&create(&node, name).await, "x").await)).await;
    assert_eq!(told(&mut watch).await.len(), 70);
    node.faults.inject("statement", "INSERT INTO pico.stream", Fault::Fail, usize::MAX);
    let mut request = Create::default();
    request.records.push(Record::of_body(b"first"));
    assert!(node.create(&name("/u/slow"), request).await.is_err());
    // A cursor that stays long goes on moving its time up.
    for _ in 0..5 {
        for name in &names {
            append(&open(&node, name).await, "x").await;
        }
        assert!(
            timeout(Duration::from_secs(9), async {
                loop {
                    watch.next().await.unwrap();
                }
            })
            .await
            .is_err()
        );
    }
    node.faults.heal();
    pass(10.0).await;
    assert_eq!(bodies(&open(&node, "/u/slow").await).await, ["first"]);
    assert_eq!(told(&mut watch).await, ["/u/slow first"]);
}

#[tokio::test(start_paused = true)]
async fn each_delete_is_told_however_often_the_watch_resumes() {
    let node = World::default().start().await;
    let watched = || named(&["/a", "/b", "/never"], Position::At(Offset(1)));
    let streams = [create(&node, "/a").await, create(&node, "/b").await];
    join_all(streams.iter().map(|stream| append(stream, "x"))).await;
    let (mut cursor, mut all) = (node.watch(watched(), None).await.unwrap().cursor(), Vec::new());
    join_all(streams.iter().map(async |stream| stream.delete().await.unwrap())).await;
    for _ in 0..5 {
        let mut watch = node.watch(watched(), Some(&cursor)).await.unwrap();
        all.extend(next(&mut watch).await.unwrap_or_default());
        cursor = watch.cursor();
    }
    all.sort();
    assert_eq!(all, ["/a deleted", "/b deleted", "/never deleted"]);
}

#[tokio::test(start_paused = true)]
async fn a_delete_is_told_before_the_records_of_its_successor() {
    let node = World::default().start().await;
    let mut watch = node.watch(under("/u/"), None).await.unwrap();
    // These fill a report, so the last stream is left for the next one.
    for index in 0..8 {
        append(&create(&node, &format!("/u/{index}")).await, &noise(1, 40_000)).await;
    }
    let old = create(&node, "/u/z").await;
    append(&old, "old").await;
    next(&mut watch).await.unwrap();
    old.delete().await.unwrap();
    append(&create(&node, "/u/z").await, "new").await;
    let mut all = told(&mut watch).await;
    all.retain(|thing| thing.starts_with("/u/z") && thing != "/u/z old");
    assert_eq!(all, ["/u/z deleted", "/u/z new"]);
}

#[tokio::test(start_paused = true)]
async fn a_trim_of_a_new_streams_first_records_is_told() {
    let node = World::default().start().await;
    let cursor = node.watch(under("/u/"), None).await.unwrap().cursor();
    let (stream, mut snapshot) = (create(&node, "/u/s").await, of(&["state"]));
    append(&stream, "edit").await;
    (snapshot.snapshot, snapshot.trim) = (true, true);
    stream.append(snapshot).await.unwrap();
    let mut watch = node.watch(under("/u/"), Some(&cursor)).await.unwrap();
    assert_eq!(told(&mut watch).await, ["/u/s trimmed", "/u/s state"]);
    let mut from_oldest = node.watch(named(&["/u/s"], Position::Start), None).await.unwrap();
    assert_eq!(told(&mut from_oldest).await, ["/u/s state"]);
}

#[tokio::test(start_paused = true)]
async fn a_named_stream_whose_create_is_on_its_way_is_told_from_its_start() {
    let node = World::default().start().await;
    let slow = Fault::Slow(Duration::from_millis(300), Duration::ZERO);
    node.faults.inject("put", "data/", slow, 1);
    // So much is uploaded before the create commits.
    let (mut request, body, stream) = (Create::default(), noise(1, 20_000), name("/s"));
    request.records.push(Record::of_body(body.as_bytes()));
    let watched = || named(&["/s"], Position::Start);
    let (created, mut watch) = tokio::join!(node.create(&stream, request), async {
        pass(0.1).await;
        node.watch(watched(), None).await.unwrap()
    });
    created.unwrap();
    let mut resumed = node.watch(watched(), Some(&watch.cursor())).await.unwrap();
    assert_eq!([told(&mut watch).await.len(), told(&mut resumed).await.len()], [1, 1]);
}

#[tokio::test(start_paused = true)]
async fn a_fork_is_not_told_again_once_its_source_has_been_merged() {
    let world = World::default();
    let node = world.start().await;
    let source = create(&node, "/source").await;
    append(&source, "inherited").await;
    let fork = fork(&node, &source, "/u/fork", None).await;
    append(&fork, "old").await;
    node.checkpoint().await.unwrap();
    pass(1.0).await;
    let cursor = node.watch(under("/u/"), None).await.unwrap().cursor();
    append(&source, "later").await;
    append(&fork, "new").await;
    node.checkpoint().await.unwrap();
    pass(1300.0).await;
    let sharing = "SELECT COUNT(*) FROM pico.extent fork JOIN pico.extent source
                   USING (object_id, byte_position, blocks) WHERE fork.end_offset < source.end_offset";
    assert_eq!(number(&world, sharing).await, 1, "the fork's first block has its source's records");
    let mut watch = node.watch(under("/u/"), Some(&cursor)).await.unwrap();
    assert_eq!(told(&mut watch).await, ["/u/fork new"]);
}

#[tokio::test(start_paused = true)]
async fn a_watch_does_not_resume_from_a_database_that_has_lost_another_nodes_stream() {
    let database = Rewindable::default();
    let mut world = World { database: Arc::new(database.clone()), ..World::default() };
    let [near, far] = two_nodes(&mut world).await;
    let is_far =
        |it: &String| near.cluster().assignment(&name(it), FIRST).owner == Some(far.epoch());
    let stream = (0..).map(|index| format!("/u/{index}")).find(is_far).unwrap();
    let (mut watch, position) =
        (near.watch(under("/u/"), None).await.unwrap(), database.position());
    append(&create(&far, &stream).await, "x").await;
    assert_eq!(next(&mut watch).await.unwrap(), [format!("{stream} x")]);

    database.rewind_to(position).await;
    let resumed = near.watch(under("/u/"), Some(&watch.cursor())).await;
    assert!(resumed.is_err(), "its cursor no longer says that it has had the record");
}
