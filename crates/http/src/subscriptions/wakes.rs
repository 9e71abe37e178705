//! What workers send: claims, acknowledgements, and requests for the key that signs webhooks.

use std::time::Duration;

use http::StatusCode;
use http::header::{self, HeaderValue};
use pico_auth::Op;
use pico_serve::{ApiError, Response, WithHeaders, bearer, empty, json_response, parse_json};
use pico_subscriptions::{Keys, Progress, SubscriptionError};
use serde::Deserialize;
use serde_json::json;

use super::error_json;
use crate::request::Call;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Claim {
    worker: String,
    #[serde(default)]
    wait_ms: u64,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Release {
    wake_id: String,
    generation: u64,
}

pub(crate) async fn claim(call: &Call<'_>) -> Result<Response, ApiError> {
    let (Claim { worker, wait_ms }, subscriptions) =
        (parse_json(&call.body)?, call.subscriptions());
    let subscription =
        subscriptions.find(&call.caller, &call.subscription_name()?, Op::Consume).await?;
    let wait = Duration::from_millis(wait_ms).min(call.context.options.long_poll_timeout);
    let claimed = tokio::select! {
        claimed = subscriptions.claim(&call.caller, &subscription, &worker, wait) => claimed,
        denied = call.context.front.authority.end_of(&call.caller) => Err(denied.into()),
        () = call.context.stopping.cancelled() => Err(pico_engine::Error::Unavailable("this node is stopping".to_owned()).into()),
    };
    match claimed {
        Ok(lease) => {
            let mut json = lease.to_json();
            (json["token"], json["lease_ttl_ms"]) =
                (lease.token.into(), subscription.lease_ms.into());
            Ok(json_response(StatusCode::OK, &json))
        }
        Err(ref error @ SubscriptionError::AlreadyClaimed { ref holder, generation }) => {
            let mut json = error_json(&error.clone().into());
            (json["current_holder"], json["generation"]) =
                (holder.as_str().into(), generation.into());
            Ok(json_response(StatusCode::CONFLICT, &json!({ "error": json })))
        }
        Err(error) => Err(error.into()),
    }
}

pub(crate) async fn ack(call: &Call<'_>) -> Result<Response, ApiError> {
    let next_wake = acknowledge(call, &parse_json(&call.body)?).await?;
    Ok(json_response(StatusCode::OK, &json!({ "ok": true, "next_wake": next_wake })))
}

pub(crate) async fn release(call: &Call<'_>) -> Result<Response, ApiError> {
    let Release { wake_id, generation } = parse_json(&call.body)?;
    acknowledge(call, &Progress { wake_id, generation, acks: Vec::new(), done: true }).await?;
    Ok(empty(StatusCode::NO_CONTENT))
}

async fn acknowledge(call: &Call<'_>, progress: &Progress) -> Result<bool, ApiError> {
    let (id, token) = (call.subject.segment("id")?, bearer(call.head)?.unwrap_or_default());
    Ok(call.subscriptions().acknowledge(&id, token, progress).await?)
}

pub(crate) async fn jwks(call: &Call<'_>) -> Result<Response, ApiError> {
    Ok(json_response(StatusCode::OK, &Keys::of(&call.engine.cluster()).jwks())
        .with(header::CONTENT_TYPE, HeaderValue::from_static("application/jwk-set+json"))
        .with(header::CACHE_CONTROL, HeaderValue::from_static("public, max-age=300")))
}
