//! Subscriptions, under whichever root they were made: how they stand, and what an operator can do about that.

use http::StatusCode;
use pico_auth::Op;
use pico_cluster::{Delivery, Pattern, Subscription};
use pico_record::{Offset, StreamName};
use pico_serve::{ApiError, Paging, Response, as_path, empty};
use pico_subscriptions::{
    Backlog, Failing, Member, Seek, Start, Status, Worker, check_use, rotate_webhook_key, status,
};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::call::{Call, ok};

pub(crate) async fn list(call: &Call<'_>) -> Result<Response, ApiError> {
    let prefix = call.query("prefix").unwrap_or_default();
    let paging = Paging::of(&call.head.uri, &prefix)?;
    let after = paging.after.as_deref().unwrap_or_default();
    let is_wanted = |name: String| name.as_str() > after && name.starts_with(&*prefix);
    let all = call.cluster.subscriptions.iter();
    let visible = Vec::from_iter(all.filter(|it| {
        is_wanted(it.name()) && check_use(&call.caller, it, Op::DescribeGroup).is_ok()
    }));
    let mut items = Vec::new();
    for subscription in visible.iter().take(paging.limit) {
        items.push(describe(call, subscription, &status(&call.engine, subscription).await?));
    }
    let next =
        (visible.len() > paging.limit).then(|| paging.cursor(&visible[paging.limit - 1].name()));
    ok(&json!({ "items": items, "next": next }))
}

fn describe(call: &Call<'_>, subscription: &Subscription, status: &Status) -> Value {
    let (kind, url) = match &subscription.delivery {
        Delivery::Webhook { url, .. } => ("webhook", Some(url)),
        Delivery::Pull { .. } => ("pull-wake", None),
    };
    let (Backlog { links, records, waiting }, queue) =
        (status.backlog, subscription.queue.as_ref());
    let worker = |Worker { name, wakes, streams, lease_ends }: &Worker| json!({ "name": name, "wakes": wakes, "streams": streams, "leaseEndsAtMs": lease_ends });
    let failing = |Failing { member, failures, error, next_attempt }: &Failing| {
        let Member { name, partition, acked } = member;
        json!({ "stream": name, "partition": partition, "offset": acked, "failures": failures, "error": error, "nextAttemptAtMs": next_attempt })
    };
    let may = |op| check_use(&call.caller, subscription, op).is_ok();
    let may_read = |name: &StreamName| call.caller.may(Op::Read, Some(name.as_str()));
    json!({
        "name": subscription.name(),
        "id": subscription.id,
        "root": subscription.root,
        "type": kind,
        "pattern": subscription.pattern.as_ref().map(Pattern::as_str),
        "streams": subscription.streams.len(),
        "webhookUrl": url,
        "wakeStream": subscription.wake_stream(),
        "description": subscription.description,
        "leaseTtlMs": subscription.lease_ms,
        "createdAtMs": subscription.created,
        "status": status.word(),
        "generation": status.generation,
        "holder": status.workers.first().map(|worker| &worker.name),
        "workers": Value::from_iter(status.workers.iter().map(worker)),
        "from": Start::to_json(subscription.from),
        "seeking": status.is_seeking,
        "shared": queue.is_some_and(|queue| queue.shared),
        "retryDelayMs": queue.map(|queue| queue.retry_delay_ms),
        "maxAttempts": queue.and_then(|queue| Some(queue.dead_letters.as_ref()?.0)),
        "maxConcurrency": queue.and_then(|queue| queue.max_concurrency),
        "deadLetterStream": subscription.dead_letter_stream(),
        "deadLetters": subscription.dead_letter_stream().map(|_| status.dead_letters),
        "oldestWaitingMs": waiting.map(|since| (call.engine.now().0 - since.0).max(0)),
        "failing": { "streams": status.failing.0, "items": Value::from_iter(status.failing.1.iter().map(failing)) },
        "mayDelete": may(Op::DeleteGroup),
        "mayRedrive": may(Op::Consume) && subscription.dead_letter_stream().is_some_and(may_read),
        "lastError": status.error,
        "nextAttemptAtMs": status.next_attempt,
        "backlog": { "streams": links, "records": records, "exact": links < Backlog::LINKS_MAX && !status.is_seeking },
    })
}

pub(crate) async fn delete(call: &Call<'_>) -> Result<Response, ApiError> {
    let name = as_path(&call.subject.segment("subscription")?);
    call.front.subscriptions(&call.engine).delete(&call.caller, &name).await?;
    Ok(empty(StatusCode::NO_CONTENT))
}

pub(crate) async fn seek(call: &Call<'_>) -> Result<Response, ApiError> {
    let mut fields: serde_json::Map<String, Value> = call.json()?;
    let name = fields.remove("subscription");
    let name = name
        .as_ref()
        .and_then(Value::as_str)
        .ok_or_else(|| ApiError::bad_request("a seek names its subscription"))?;
    let seek = Seek::deserialize(Value::Object(fields)).map_err(ApiError::bad_request)?;
    let is_done =
        call.front.subscriptions(&call.engine).seek(&call.caller, &as_path(name), &seek).await?;
    ok(&json!({ "subscription": as_path(name), "seeking": !is_done }))
}

pub(crate) async fn redrive(call: &Call<'_>) -> Result<Response, ApiError> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Redrive {
        subscription: String,
        until: Option<Offset>,
    }

    let Redrive { subscription, until } = call.json()?;
    let subscription = call
        .front
        .subscriptions(&call.engine)
        .find(&call.caller, &as_path(&subscription), Op::Consume)
        .await?;
    let done =
        pico_subscriptions::redrive(&call.engine, &call.caller, &subscription, until).await?;
    ok(
        &json!({ "sent": done.sent, "skipped": done.skipped, "more": done.has_more, "until": done.end }),
    )
}

pub(crate) async fn rotate_key(call: &Call<'_>) -> Result<Response, ApiError> {
    ok(&json!({ "kid": rotate_webhook_key(&call.engine).await? }))
}
