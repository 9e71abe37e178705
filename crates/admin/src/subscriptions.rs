//! Listing and deleting subscriptions, under whichever root they were made.

use http::StatusCode;
use pico_auth::Op;
use pico_cluster::{Delivery, Pattern, Subscription};
use pico_serve::{ApiError, Paging, Response, empty};
use pico_subscriptions::{Backlog, Status, check_use, status};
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
        items.push(describe(subscription, &status(&call.engine, subscription).await?));
    }
    let next =
        (visible.len() > paging.limit).then(|| paging.cursor(&visible[paging.limit - 1].name()));
    ok(&json!({ "items": items, "next": next }))
}

fn describe(subscription: &Subscription, status: &Status) -> Value {
    let (kind, url) = match &subscription.delivery {
        Delivery::Webhook { url, .. } => ("webhook", Some(url)),
        Delivery::Pull { .. } => ("pull-wake", None),
    };
    let Backlog { links, records } = status.backlog;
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
        "holder": status.holder,
        "lastError": status.error,
        "nextAttemptAtMs": status.next_attempt,
        "backlog": { "streams": links, "records": records, "exact": links < Backlog::LINKS_MAX },
    })
}

pub(crate) async fn delete(call: &Call<'_>) -> Result<Response, ApiError> {
    let text = call.subject.segment("subscription")?;
    let name = format!("/{}", text.strip_prefix('/').unwrap_or(&text));
    call.front.subscriptions(&call.engine).delete(&call.caller, &name).await?;
    Ok(empty(StatusCode::NO_CONTENT))
}
