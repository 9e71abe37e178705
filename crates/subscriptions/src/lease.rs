//! Leases: one worker at a time has a page of pending links, and only it can move their cursors.
//!
//! The clock only decides when a lease may be taken away. The generation decides whose
//! acknowledgement counts, under the same row lock as the cursors.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use pico_auth::Caller;
use pico_cluster::{Delivery, Subscription};
use pico_engine::Engine;
use pico_meta::{Link, Wake, WakeChange};
use pico_record::wire::ds::{format_offset, parse_offset};
use pico_record::{Offset, Partition, StreamName, Timestamp};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::access::living_owner;
use crate::api::in_time;
use crate::definition::{check_label, stream_at};
use crate::error::{Result, invalid};
use crate::ticket::{Claimant, Ticket, wrong_token};
use crate::{Keys, Peers, SubscriptionApi, SubscriptionError, link_json};

const PAGE_LINKS: usize = 1000;
const RETRY_MAX_SECONDS: u64 = 60;
/// How often a claim that waits looks for the links of other nodes.
const POLL: Duration = Duration::from_millis(100);

/// A wake as handed to its worker: a page of pending links, and the token that acknowledges them.
#[derive(Clone, Debug)]
pub struct Lease {
    pub subscription: Arc<Subscription>,
    pub wake_id: String,
    pub generation: u64,
    pub token: String,
    pub links: Vec<Link>,
}

/// A worker's report on its wake. Unless `done` is set, it extends the lease.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Progress {
    pub wake_id: String,
    pub generation: u64,
    #[serde(default)]
    pub acks: Vec<Ack>,
    #[serde(default)]
    pub done: bool,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Ack {
    pub stream: String,
    #[serde(default)]
    pub partition: Partition,
    /// Where the next read begins.
    pub offset: String,
}

type Cursors = BTreeMap<(StreamName, Partition), Offset>;

impl Lease {
    /// Gives the next page of pending links to `holder`, under the wake that `change` has.
    pub(crate) async fn grant(
        engine: &Engine,
        subscription: &Arc<Subscription>,
        mut change: WakeChange,
        holder: &str,
        claimant: Claimant,
    ) -> Result<Option<Self>> {
        let links = change.pending(PAGE_LINKS).await?;
        if links.is_empty() {
            end_wake(&mut change.wake);
            return Ok(change.commit().await.map(|()| None)?);
        }
        let (wake, now) = (open_wake(&mut change.wake, engine), engine.now());
        change.wake.holder = Some(holder.to_owned());
        change.wake.due = now + Duration::from_millis(subscription.lease_ms);
        change.advance(&links.iter().map(|link| (link.id, link.acked)).collect(), now).await?;
        let generation = change.wake.generation;
        change.commit().await?;
        let ticket = Ticket { subscription: subscription.number, generation, wake, claimant };
        let token = Keys::of(&engine.cluster()).token(&ticket);
        let subscription = subscription.clone();
        Ok(Some(Self { subscription, wake_id: wake_id(wake), generation, token, links }))
    }

    /// The JSON fields shared by the reply to a claim and the body of a webhook call.
    pub fn to_json(&self) -> Value {
        let streams = self.links.iter().map(|Link { id, name, partitions, acked, tail }| {
            let partition = (*partitions > 1).then_some(id.partition);
            let mut json = link_json(&self.subscription, name, partition, *acked);
            (json["tail_offset"], json["has_pending"]) = (format_offset(*tail).into(), true.into());
            json
        });
        json!({
            "subscription_id": self.subscription.id,
            "wake_id": self.wake_id,
            "generation": self.generation,
            "streams": Value::from_iter(streams),
        })
    }
}

fn wake_id(number: u64) -> String {
    format!("w_{number:x}")
}

/// Begins a new generation, unless the current one has yet to find its worker. Returns its id.
pub(crate) fn open_wake(wake: &mut Wake, engine: &Engine) -> u64 {
    match (wake.id, wake.holder.take()) {
        (Some(id), None) => id,
        _ => {
            wake.generation += 1;
            *wake.id.insert(engine.coordinator().mint())
        }
    }
}

pub(crate) fn end_wake(wake: &mut Wake) {
    *wake = Wake { generation: wake.generation, ..Wake::default() };
}

/// Ends a failed wake and schedules a retry. The delay doubles with each failure, with 20% jitter.
pub(crate) fn put_off(engine: &Engine, wake: &mut Wake, reason: String) {
    let seconds = 2_u64.saturating_pow(wake.failures).min(RETRY_MAX_SECONDS);
    let per_second_ms = fastrand::Rng::with_seed(engine.coordinator().mint()).u64(800..=1200);
    *wake = Wake {
        generation: wake.generation,
        due: engine.now() + Duration::from_millis(seconds * per_second_ms),
        failures: wake.failures.saturating_add(1),
        last_error: Some(reason),
        ..Wake::default()
    };
}

pub(crate) fn holder(wake: &Wake, now: Timestamp) -> Option<&str> {
    wake.holder.as_deref().filter(|_| now < wake.due)
}

fn check_free(wake: &Wake, worker: &str, now: Timestamp) -> Result<()> {
    match holder(wake, now).filter(|holder| *holder != worker).map(str::to_owned) {
        Some(holder) => {
            Err(SubscriptionError::AlreadyClaimed { holder, generation: wake.generation })
        }
        None => Ok(()),
    }
}

impl<P: Peers> SubscriptionApi<'_, P> {
    /// Takes the lease, and waits up to `wait` for it to be free and to have work. It sees every
    /// append that was acknowledged before the call. A worker that holds it gets a new one.
    pub async fn claim(
        &self,
        caller: &Caller,
        subscription: &Subscription,
        worker: &str,
        wait: Duration,
    ) -> Result<Lease> {
        check_label("a worker's name", worker)?;
        if let Delivery::Webhook { .. } = subscription.delivery {
            return Err(invalid("this subscription delivers to a webhook, and cannot be claimed"));
        }
        let give_up = Instant::now() + wait;
        self.barrier().await?;
        loop {
            match in_time(self.try_claim(caller, subscription, worker)).await {
                outcome if Instant::now() >= give_up => return outcome,
                Err(SubscriptionError::NoPendingWork) => tokio::select! {
                    biased;
                    () = self.engine.coordinator().links_written() => {}
                    () = sleep(POLL) => {}
                },
                Err(SubscriptionError::AlreadyClaimed { .. }) => sleep(POLL).await,
                outcome => return outcome,
            }
        }
    }

    async fn try_claim(
        &self,
        caller: &Caller,
        subscription: &Subscription,
        worker: &str,
    ) -> Result<Lease> {
        let (engine, number, state) = (self.engine, subscription.number, self.engine.cluster());
        let subscription =
            state.subscriptions.numbered(number).ok_or(SubscriptionError::NotFound)?;
        living_owner(&state, subscription, engine.now())?;
        // Read before locking, so that a waiting claim writes nothing.
        let (wake, is_pending) = engine
            .coordinator()
            .meta()
            .wakes
            .wakes(&[number])
            .await?
            .remove(&number)
            .unwrap_or_default();
        check_free(&wake, worker, engine.now())?;
        if !is_pending && wake.id.is_none() {
            return Err(SubscriptionError::NoPendingWork);
        }
        let change = engine.coordinator().meta().wakes.change_wake(engine.epoch(), number).await?;
        check_free(&change.wake, worker, engine.now())?;
        Lease::grant(engine, subscription, change, worker, Claimant::of(caller))
            .await?
            .ok_or(SubscriptionError::NoPendingWork)
    }

    /// Moves cursors for whoever has `token`, a lease on the subscription `id`. Returns whether
    /// another wake follows.
    pub async fn acknowledge(&self, id: &str, token: &str, progress: &Progress) -> Result<bool> {
        let (ticket, state) = (Ticket::check(self.engine, token).await?, self.engine.cluster());
        let subscription = state.subscriptions.numbered(ticket.subscription);
        let subscription = subscription.ok_or(SubscriptionError::NotFound)?;
        living_owner(&state, subscription, self.engine.now())?;
        if subscription.id != id {
            return Err(wrong_token().into());
        } else if (progress.generation, &progress.wake_id)
            != (ticket.generation, &wake_id(ticket.wake))
        {
            return Err(SubscriptionError::Fenced);
        } else if progress.acks.len() > PAGE_LINKS {
            return Err(invalid(format!("a wake has at most {PAGE_LINKS} streams to acknowledge")));
        }
        let mut cursors = Cursors::new();
        for Ack { stream, partition, offset } in &progress.acks {
            let offset = parse_offset(offset).or((offset == "-1").then_some(Offset(0)));
            let offset =
                offset.ok_or_else(|| invalid(format!("the offset for {stream} is malformed")))?;
            cursors.insert((stream_at(&subscription.root, stream)?, *partition), offset);
        }
        self.engine.coordinator().flush_links().await?;
        let record = || in_time(self.record(subscription, &ticket, &cursors, progress.done));
        match record().await {
            // The worker may have read what another node has yet to link.
            Err(SubscriptionError::Invalid(_)) => self.barrier().await?,
            outcome => return outcome,
        }
        record().await
    }

    async fn record(
        &self,
        subscription: &Subscription,
        ticket: &Ticket,
        cursors: &Cursors,
        is_done: bool,
    ) -> Result<bool> {
        let engine = self.engine;
        let mut change = engine
            .coordinator()
            .meta()
            .wakes
            .change_wake(engine.epoch(), subscription.number)
            .await?;
        let now = engine.now();
        if change.wake.id != Some(ticket.wake) || holder(&change.wake, now).is_none() {
            return Err(SubscriptionError::Fenced);
        }
        // A link that this wake was not given may be that of a new stream with the old name.
        let wanted = cursors.keys().map(|(name, partition)| (name, *partition)).collect();
        let mut moved = BTreeMap::new();
        for (key, (id, tail)) in change.given(&wanted).await? {
            // The link of a stream that was removed no longer follows its tail.
            if cursors[&key] > tail && subscription.covers(&key.0) {
                let path = subscription.path_of(key.0.as_str()).unwrap_or_default();
                return Err(invalid(format!("the offset for {path} is past the stream's end")));
            }
            moved.insert(id, cursors[&key].min(tail));
        }
        change.advance(&moved, now).await?;
        let has_more = is_done && !change.pending(1).await?.is_empty();
        if has_more && moved.is_empty() && matches!(subscription.delivery, Delivery::Webhook { .. })
        {
            put_off(engine, &mut change.wake, "the webhook acknowledged nothing".to_owned());
        } else if is_done {
            end_wake(&mut change.wake);
        } else {
            change.wake.due = now + Duration::from_millis(subscription.lease_ms);
        }
        change.commit().await?;
        Ok(has_more)
    }
}
