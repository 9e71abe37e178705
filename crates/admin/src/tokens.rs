//! Issuing, listing and revoking tokens.

use std::ops::Bound::{Excluded, Unbounded};

use http::StatusCode;
use pico_auth::{Op, Scope, TokenRecord};
use pico_serve::{ApiError, Paging, Response, empty, json_response};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::call::Call;

fn describe(TokenRecord { id, scope, created, issued_by, .. }: &TokenRecord) -> Value {
    json!({ "id": id, "scope": scope, "createdAtMs": created, "issuedBy": issued_by })
}

pub(crate) async fn issue(call: &Call<'_>) -> Result<Response, ApiError> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Issue {
        id: String,
        scope: Value,
    }

    let Issue { id, scope } = call.json()?;
    let scope = Scope::parse(scope).map_err(ApiError::bad_request)?;
    let (token, record) = call.caller.issue(&call.engine, &id, scope).await?;
    let mut body = describe(&record);
    body["token"] = token.reveal().into();
    Ok(json_response(StatusCode::CREATED, &body))
}

pub(crate) async fn list(call: &Call<'_>) -> Result<Response, ApiError> {
    let prefix = call.query("prefix").unwrap_or_default();
    let (paging, now) = (Paging::of(&call.head.uri, &prefix)?, call.engine.now());
    let after = paging.after.as_deref().unwrap_or_default();
    let mut visible = (call.cluster.tokens.range::<str, _>((Excluded(after), Unbounded)))
        .filter(|(id, record)| id.starts_with(&*prefix) && record.end() > now)
        .filter(|(id, _)| call.caller.may(Op::ListTokens, Some(id)));
    let page: Vec<_> = visible.by_ref().take(paging.limit).collect();
    let next = visible.next().and(page.last()).map(|(last, _)| paging.cursor(last));
    let items = Vec::from_iter(page.iter().map(|(_, record)| describe(record)));
    Ok(json_response(StatusCode::OK, &json!({ "items": items, "next": next, "tokens": items })))
}

pub(crate) async fn revoke(call: &Call<'_>) -> Result<Response, ApiError> {
    call.caller.revoke(&call.engine, call.subject.name().unwrap_or_default()).await?;
    Ok(empty(StatusCode::NO_CONTENT))
}
