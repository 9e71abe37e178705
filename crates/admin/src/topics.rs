//! Streams: listing, browsing and summing them, and making, changing and deleting one.

use std::collections::BTreeMap;

use http::StatusCode;
use pico_auth::{Op, Page};
use pico_engine::{Create, Created, Error, Listed, Usage};
use pico_record::wire::{ROUTES_ARE_KEPT, is_route};
use pico_record::{ContentType, Expiry, Partition, Retention, Settings, StreamId, StreamName};
use pico_serve::{ApiError, Paging, Response, as_path, empty, json_response, stream_or_topic};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::call::{Call, ok};
use crate::partitions;

/// A folder's first stream is all that is wanted of it, so browsing reads in small steps.
const BROWSE_STEP: usize = 20;

fn describe(id: StreamId, name: &StreamName, settings: &Settings, closed: bool) -> Value {
    json!({
        "name": name,
        "id": id,
        "partitions": settings.partitions,
        "contentType": settings.content_type.as_str(),
        "kafkaTopic": name.kafka_topic(),
        "retentionMs": settings.retention.age_ms,
        "retentionBytes": settings.retention.size_bytes,
        "compact": settings.configs.is_compacted(),
        "configs": settings.all_configs(),
        "ttlSeconds": settings.expiry.ttl_sec(),
        "expiresAtMs": settings.expiry.at(),
        "closed": closed,
    })
}

fn item(stream: Listed) -> Value {
    describe(stream.id, &stream.name, &stream.settings, stream.tail.closed)
}

pub(crate) async fn list(call: &Call<'_>) -> Result<Response, ApiError> {
    let prefix = as_path(&call.query("prefix").unwrap_or_default());
    let by_folder = call.flag("folders") == Some(true);
    let filter = format!("{by_folder} {prefix}");
    let paging = Paging::of(&call.head.uri, &filter)?;
    let after = paging.after.clone().unwrap_or_default();
    let (items, next) = if by_folder {
        browse(call, &prefix, after, paging.limit).await?
    } else {
        let (streams, next) =
            call.caller.list_streams(&call.engine, Op::List, &prefix, &after, paging.limit).await?;
        (streams.into_iter().map(item).collect(), next)
    };
    ok(&json!({ "items": items, "next": next.map(|last| paging.cursor(&last)) }))
}

/// Streams that have another slash after `prefix` come as one `folder`, which is leapt over. So a
/// page costs the same however many streams there are.
async fn browse(
    call: &Call<'_>,
    prefix: &str,
    mut after: String,
    limit: usize,
) -> Result<Page<Value>, Error> {
    let folder_of =
        |name: &str| Some(name[..=prefix.len() + name.strip_prefix(prefix)?.find('/')?].to_owned());
    let mut items = Vec::new();
    for _ in 0..limit {
        let (streams, next) =
            call.caller.list_streams(&call.engine, Op::List, prefix, &after, BROWSE_STEP).await?;
        for stream in streams {
            let name = stream.name.to_string();
            if items.len() == limit {
                return Ok((items, Some(after)));
            }
            match folder_of(&name) {
                Some(folder) if after.starts_with(&folder) => after = after.max(name),
                Some(folder) => {
                    let past = Some(format!("{folder}{}", char::MAX))
                        .filter(|past| past.len() <= StreamName::MAX_BYTES);
                    after = past.unwrap_or_default().max(name);
                    items.push(json!({ "folder": folder }));
                }
                None => {
                    after = name;
                    items.push(item(stream));
                }
            }
        }
        let Some(next) = next else { return Ok((items, None)) };
        after = after.max(next);
    }
    Ok((items, Some(after)))
}

pub(crate) async fn usage(call: &Call<'_>) -> Result<Response, ApiError> {
    let prefix = as_path(&call.query("prefix").unwrap_or_default());
    call.caller.check_all(Op::List, &prefix)?;
    let Usage { streams, records, stored_bytes, .. } = call.engine.usage(&prefix).await?;
    ok(
        &json!({ "prefix": prefix, "streams": streams, "records": records, "storedBytes": stored_bytes }),
    )
}

pub(crate) async fn create(call: &Call<'_>) -> Result<Response, ApiError> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase", deny_unknown_fields)]
    struct Wanted {
        name: String,
        partitions: Option<u32>,
        content_type: Option<String>,
        retention_ms: Option<u64>,
        retention_bytes: Option<u64>,
        ttl_seconds: Option<u64>,
        compact: Option<bool>,
    }

    let wanted: Wanted = call.json()?;
    let name = stream_or_topic(&wanted.name)?;
    call.caller.check(Op::Create, Some(name.as_str()))?;
    if is_route(name.as_str()) {
        return Err(ApiError::bad_request(ROUTES_ARE_KEPT));
    }
    let content_type =
        wanted.content_type.as_deref().map(ContentType::new).transpose().map_err(Error::from)?;
    let mut settings = Settings::of_type(content_type.unwrap_or_default());
    settings.partitions = wanted.partitions.unwrap_or(1);
    settings.expiry = Expiry::new(wanted.ttl_seconds, None).map_err(Error::from)?;
    settings.retention =
        Retention { age_ms: wanted.retention_ms, size_bytes: wanted.retention_bytes };
    settings.set_compacted(wanted.compact == Some(true));
    // It is not looked up afterwards, since with a TTL of 0 it has expired by then.
    let Created { stream, tail, is_new, .. } =
        call.engine.create(&name, Create::from(settings)).await?;
    let mut body = describe(stream.id(), &name, stream.settings(), tail.closed);
    body["existed"] = (!is_new).into();
    Ok(json_response(if is_new { StatusCode::CREATED } else { StatusCode::OK }, &body))
}

pub(crate) async fn get(call: &Call<'_>) -> Result<Response, ApiError> {
    let stream = call.engine.describe_one(call.subject.stream()).await?;
    // Its owner knows of a close before the catalog does.
    let first = partitions::view(call, &stream.name, Partition(0)).await?;
    let mut owners = BTreeMap::<_, u32>::new();
    for partition in (0..stream.settings.partitions).map(Partition) {
        let owner = call.cluster.assignment(&stream.name, partition).owner;
        *owners.entry(owner.and_then(|owner| call.cluster.id_of(owner))).or_default() += 1;
    }
    let mut body = describe(stream.id, &stream.name, &stream.settings, first["closed"] == true);
    body["current"] = first["current"].clone();
    // `id` may not fit a JavaScript number.
    body["streamId"] = stream.id.to_string().into();
    body["attributes"] = json!(call.engine.operator().attributes(stream.id).await?);
    body["storedBytes"] = call.engine.operator().stored_bytes(stream.id).await?.into();
    body["owners"] =
        owners.iter().map(|(node, count)| json!({ "nodeId": node, "partitions": count })).collect();
    ok(&body)
}

pub(crate) async fn alter(call: &Call<'_>) -> Result<Response, ApiError> {
    let change = call.json()?;
    call.engine.alter(&call.engine.describe_one(call.subject.stream()).await?, change).await?;
    get(call).await
}

pub(crate) async fn delete(call: &Call<'_>) -> Result<Response, ApiError> {
    call.engine.delete(&call.engine.describe_one(call.subject.stream()).await?).await?;
    Ok(empty(StatusCode::NO_CONTENT))
}
