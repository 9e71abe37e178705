//! Push delivery: calls webhooks and writes to wake streams when a subscription has pending
//! records.
//!
//! One node looks after each subscription, but nothing rests on that: each step is a transaction
//! that checks the wake, and a step that is lost is done again when the wake falls due.

use std::collections::BTreeSet;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use pico_cluster::{Delivery, Route, State, Subscription};
use pico_engine::{Append, Engine, Error};
use pico_meta::{Wake, WakeChange};
use pico_record::{Partition, Record, StreamName};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::access::living_owner;
use crate::api::{fresh_state, in_time};
use crate::error::Result;
use crate::lease::{end_wake, open_wake, put_off};
use crate::sweep::keep_sweeping;
use crate::ticket::Claimant;
use crate::{Keys, Lease};

/// How often the dispatcher looks for links written by other nodes, and for expired leases.
const POLL: Duration = Duration::from_millis(200);
/// An event that may not have reached its wake stream is written again after this.
const ANNOUNCE_AGAIN: Duration = Duration::from_secs(2);
/// An event that reached its wake stream is written again after this if no worker has claimed the
/// wake.
const REMIND: Duration = Duration::from_secs(300);

/// How a node calls webhooks.
pub trait Webhooks {
    /// Returns the body of an answer that says success, or else what went wrong.
    fn post(
        &self,
        url: &str,
        signature: String,
        body: String,
    ) -> impl Future<Output = std::result::Result<Vec<u8>, String>>;
}

/// Delivers wakes and sweeps deleted subscriptions until the engine stops.
pub async fn dispatch(engine: &Engine, webhooks: &impl Webhooks) {
    tokio::select! {
        biased;
        _ = engine.ended() => {}
        () = wake_all(engine, webhooks) => {}
        () = keep_sweeping(engine) => {}
    }
}

async fn wake_all(engine: &Engine, webhooks: &impl Webhooks) {
    let (mut running, mut busy) = (FuturesUnordered::new(), BTreeSet::new());
    loop {
        let mut scan = pin!(next_due(engine));
        let due = loop {
            tokio::select! {
                biased;
                Some(number) = running.next() => drop(busy.remove(&number)),
                due = &mut scan => break due.unwrap_or_default(),
            }
        };
        for subscription in due {
            if busy.insert(subscription.number) {
                running.push(async move {
                    if let Err(error) = wake(engine, webhooks, &subscription).await {
                        tracing::debug!("waking {}: {error}", subscription.name());
                    }
                    subscription.number
                });
            }
        }
    }
}

/// Whether this node delivers for the subscription. A webhook is called by the owner of the shard
/// of the subscription's name, and a wake stream is written by that stream's owner.
fn is_mine(engine: &Engine, state: &State, subscription: &Subscription) -> bool {
    let route = match &subscription.delivery {
        Delivery::Webhook { .. } => state.route_key(&subscription.name()),
        Delivery::Pull { wake_stream: Some(name) } => state.route(name, Partition(0)),
        Delivery::Pull { wake_stream: None } => return false,
    };
    matches!(route, Route::To { owner, .. } if owner == engine.epoch())
        && living_owner(state, subscription, engine.now()).is_ok()
}

async fn next_due(engine: &Engine) -> Result<Vec<Arc<Subscription>>> {
    let mine = |state: &State| {
        Vec::from_iter(state.subscriptions.iter().filter(|it| is_mine(engine, state, it)).cloned())
    };
    engine.coordinator().until_cluster(|state| !mine(state).is_empty()).await;
    tokio::select! {
        biased;
        () = engine.coordinator().links_written() => {}
        () = sleep(POLL) => {}
    }
    let mut due = mine(&engine.cluster());
    let numbers = Vec::from_iter(due.iter().map(|subscription| subscription.number));
    let wakes =
        in_time(async { Ok(engine.coordinator().meta().wakes.wakes(&numbers).await?) }).await?;
    let is_due = |(wake, is_pending): &(Wake, bool)| *is_pending && wake.due <= engine.now();
    due.retain(|subscription| wakes.get(&subscription.number).is_some_and(is_due));
    Ok(due)
}

async fn wake(
    engine: &Engine,
    webhooks: &impl Webhooks,
    subscription: &Subscription,
) -> Result<()> {
    match &subscription.delivery {
        Delivery::Webhook { url, root_url } => {
            while let Some(lease) = in_time(lease_to_webhook(engine, subscription.number)).await? {
                let (mut body, id) = (lease.to_json(), encoded(&subscription.id));
                body["callback_url"] =
                    format!("{root_url}/__ds/subscriptions/{id}/callback").into();
                body["callback_token"] = lease.token.as_str().into();
                let body = body.to_string();
                let signature = Keys::of(&engine.cluster()).sign(&body, engine.now());
                let answer = webhooks.post(url, signature, body).await;
                in_time(record_answer(engine, &lease, answer)).await?;
            }
            Ok(())
        }
        Delivery::Pull { wake_stream: Some(name) } => {
            in_time(announce(engine, subscription, name)).await
        }
        Delivery::Pull { wake_stream: None } => Ok(()),
    }
}

fn encoded(segment: &str) -> String {
    String::from_iter(url::form_urlencoded::byte_serialize(segment.as_bytes())).replace('+', "%20")
}

async fn lease_to_webhook(engine: &Engine, number: u64) -> Result<Option<Lease>> {
    let state = fresh_state(engine).await?;
    let subscription = state.subscriptions.numbered(number);
    let Some(subscription) = subscription.filter(|it| is_mine(engine, &state, it)) else {
        return Ok(None);
    };
    let change = engine.coordinator().meta().wakes.change_wake(engine.epoch(), number).await?;
    if change.wake.due > engine.now() {
        return Ok(None);
    }
    Lease::grant(engine, subscription, change, "webhook", Claimant::webhook(subscription)).await
}

/// Records how a webhook answered.
async fn record_answer(
    engine: &Engine,
    lease: &Lease,
    answer: std::result::Result<Vec<u8>, String>,
) -> Result<()> {
    let Some(mut change) = resume(engine, &lease.subscription, lease.generation).await? else {
        return Ok(());
    };
    let says_done =
        |body: &[u8]| serde_json::from_slice(body).is_ok_and(|it: Value| it["done"] == true);
    match answer {
        Ok(body) if says_done(&body) => {
            let tails = lease.links.iter().map(|link| (link.id, link.tail)).collect();
            change.advance(&tails, engine.now()).await?;
            end_wake(&mut change.wake);
        }
        Ok(_) => (change.wake.failures, change.wake.last_error) = (0, None),
        Err(reason) => put_off(engine, &mut change.wake, reason),
    }
    Ok(change.commit().await?)
}

/// Opens a wake, and tells the workers that read `wake_stream`.
async fn announce(
    engine: &Engine,
    subscription: &Subscription,
    wake_stream: &StreamName,
) -> Result<()> {
    let mut change =
        engine.coordinator().meta().wakes.change_wake(engine.epoch(), subscription.number).await?;
    let Some(first) = change.pending(1).await?.pop().filter(|_| change.wake.due <= engine.now())
    else {
        return Ok(change.commit().await?);
    };
    open_wake(&mut change.wake, engine);
    change.wake.due = engine.now() + ANNOUNCE_AGAIN;
    let generation = change.wake.generation;
    change.commit().await?;

    let event = json!({
        "type": "wake",
        "subscription_id": subscription.id,
        "stream": subscription.path_of(first.name.as_str()),
        "generation": generation,
        "ts": engine.now().0,
    });
    let append = Append::of([Record::of_body(event.to_string().as_bytes())]);
    let written = async { engine.stream(wake_stream).await?.append(append).await }.await;

    let resumed = resume(engine, subscription, generation).await?;
    let Some(mut change) = resumed.filter(|change| change.wake.holder.is_none()) else {
        return Ok(());
    };
    let wake = &mut change.wake;
    match written {
        Ok(_) => (wake.due, wake.failures, wake.last_error) = (engine.now() + REMIND, 0, None),
        Err(Error::NotFound(_)) => {
            put_off(engine, wake, "the wake stream does not exist".to_owned())
        }
        Err(error @ (Error::Rejected(_) | Error::Gone(_) | Error::Invalid(_))) => {
            put_off(engine, wake, format!("the wake stream takes no events: {error}"));
        }
        Err(error) => return Err(error.into()),
    }
    Ok(change.commit().await?)
}

/// The wake of that generation, unless it is over.
async fn resume(
    engine: &Engine,
    subscription: &Subscription,
    generation: u64,
) -> Result<Option<WakeChange>> {
    let change =
        engine.coordinator().meta().wakes.change_wake(engine.epoch(), subscription.number).await?;
    Ok(Some(change)
        .filter(|change| change.wake.generation == generation && change.wake.id.is_some()))
}
