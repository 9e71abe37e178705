//! An error says whether the write may have happened, and only what can succeed is retried.

use pico_engine::{Create, Error};
use pico_meta::MetaError;
use pico_runtime::retry;
use pico_testkit::{Fault, World};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn a_statement_that_is_refused_fails_its_own_request_at_once() {
    let world = World::default();
    let node = world.start().await;
    let (kept, deleted) = (create(&node, "/kept").await, create(&node, "/deleted").await);
    append(&kept, "before").await;
    execute(&world, "CREATE TRIGGER a BEFORE INSERT ON stream WHEN new.name = '/bad' BEGIN SELECT RAISE(ABORT, 'not that'); END").await;
    execute(&world, "CREATE TRIGGER b BEFORE DELETE ON stream WHEN old.name = '/kept' BEGIN SELECT RAISE(ABORT, 'not that'); END").await;
    let is_refused =
        |error: Error| matches!(error, Error::Unusable(cause) if cause.contains("not that"));

    node.faults.take_calls();
    let (bad, good) = (name("/bad"), name("/good"));
    let (bad, good) =
        tokio::join!(node.create(&bad, Create::default()), node.create(&good, Create::default()));
    assert!(is_refused(bad.unwrap_err()) && good.unwrap().is_new);
    assert_eq!(
        node.faults.count("statement", "INSERT INTO pico.stream ("),
        3,
        "both, and then each alone"
    );

    let (refused, done) = tokio::join!(kept.delete(), deleted.delete());
    assert!(is_refused(refused.unwrap_err()) && done.is_ok());
    append(&kept, "after").await;
    assert_eq!(
        bodies(&open(&world.crash(node).await.engine, "/kept").await).await,
        ["before", "after"]
    );
}

#[tokio::test(start_paused = true)]
async fn only_a_failed_commit_is_in_doubt() {
    let node = World::default().start().await;
    let write = async || {
        Error::from(
            node.coordinator().meta().commits.vouch_for_reads(node.epoch()).await.unwrap_err(),
        )
    };
    node.faults.inject("statement", "", Fault::Fail, 1);
    assert!(matches!(write().await, Error::Unavailable(_)));
    node.faults.inject("commit", "", Fault::LoseReply, 1);
    assert!(matches!(write().await, Error::Unsettled(_)));
}

#[tokio::test(start_paused = true)]
async fn a_refusal_does_not_settle_an_earlier_attempt() {
    let outcomes = parking_lot::Mutex::new(vec![
        MetaError::Refused("no".into()),
        MetaError::InDoubt("?".into()),
    ]);
    let settled = retry("a write", || async { Err::<(), _>(outcomes.lock().pop().unwrap()) }).await;
    assert_eq!(settled, Err(MetaError::InDoubt("no".into())));
}
