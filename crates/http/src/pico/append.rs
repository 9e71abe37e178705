//! POST: append, close and trim.

use http::{StatusCode, header};
use pico_auth::Op;
use pico_engine::{Append, Create, Error, Stream};
use pico_record::wire::{binary, json, without_bom};
use pico_record::{BatchBuilder, ContentType, Offset, Partition, Record, Settings};
use pico_serve::{ApiError, Response, WithHeaders, empty};

use super::headers;
use crate::request::{Call, only_partition};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Form {
    OneRecord,
    JsonBatch,
    BinaryBatch,
}

pub(crate) async fn post(call: &Call<'_>) -> Result<Response, ApiError> {
    if let Some(before) = call.number(&headers::TRIM_SEQ)? {
        return Box::pin(trim(call, Offset(before))).await;
    }
    let mut request = Append::default();
    request.close = call.flag(&headers::CLOSED);
    call.check_write(request.close)?;
    request.producer = call.producer(&headers::PRODUCER)?;
    request.expect_next = call.number(&headers::MATCH_SEQ)?.map(Offset);
    let epoch = request.producer.as_ref().map(|tag| tag.epoch);
    let form = match call.text(&header::CONTENT_TYPE)? {
        Some(text) if ContentType::same(text, binary::CONTENT_TYPE) => Form::BinaryBatch,
        Some(text) if ContentType::same(text, json::CONTENT_TYPE) => Form::JsonBatch,
        _ => Form::OneRecord,
    };

    let named = call.partition()?;
    let stream = match call.engine.stream_at(call.name(), named.unwrap_or_default()).await {
        Err(Error::NotFound(_)) if call.flag(&headers::CREATE) => {
            Box::pin(create(call, form)).await?
        }
        Err(Error::NotOwner(_)) if named.is_none() && may_have_keys(call, form) => {
            Box::pin(at_owner_of_key(call, form)).await?
        }
        found => found?,
    };
    let by_key = named.is_none() && stream.settings().partitions > 1;
    request.partition = match by_key {
        true => {
            let partition = partition_by_key(call, form, stream.settings())?;
            partition.map_or_else(|| only_partition(&stream), Ok)?
        }
        false => named.unwrap_or_default(),
    };
    request.records = BatchBuilder::with_capacity(call.body.len());
    for_each_record(call, form, stream.settings(), |record| {
        // One more than the limit is enough to be refused.
        if request.records.count() <= Append::MAX_RECORDS {
            request.records.push(record);
        }
    })?;

    let partition = request.partition;
    let appended = stream.append(request).await?;
    Ok(empty(StatusCode::OK)
        .with(headers::NEXT_SEQ, appended.next.0)
        .with_some(headers::START_SEQ, appended.written.map(|(start, _)| start.0))
        .with_some(headers::TIMESTAMP, appended.written.map(|(_, timestamp)| timestamp.0))
        .with_some(headers::PRODUCER_EPOCH, epoch)
        .with_some(headers::PRODUCER_SEQ, appended.producer_seq)
        .with_some(headers::PARTITION, by_key.then_some(partition.0))
        .with_flag(headers::CLOSED, appended.closed))
}

fn for_each_record(
    call: &Call<'_>,
    form: Form,
    settings: &Settings,
    mut visit: impl FnMut(Record<'_>),
) -> Result<(), ApiError> {
    let decoded = match form {
        _ if call.body.is_empty() => Ok(()),
        Form::BinaryBatch => binary::decode_append(&call.body, visit),
        Form::JsonBatch => json::decode_append(&call.body, visit),
        Form::OneRecord => {
            let body =
                if settings.content_type.is_json() { without_bom(&call.body) } else { &call.body };
            let key = call.head.headers.get(headers::KEY).filter(|key| !key.is_empty());
            visit(Record { key: key.map(|key| key.as_bytes()), ..Record::of_body(body) });
            Ok(())
        }
    };
    decoded.map_err(|reason| ApiError::bad_request(format!("the batch is malformed: {reason}")))
}

fn may_have_keys(call: &Call<'_>, form: Form) -> bool {
    form != Form::OneRecord || call.head.headers.contains_key(headers::KEY)
}

/// Another node has the first partition, but this one may have the key's.
async fn at_owner_of_key(call: &Call<'_>, form: Form) -> Result<Stream, ApiError> {
    let partition = match call.engine.describe_one(call.name()).await {
        Ok(stream) if stream.settings.partitions > 1 => {
            partition_by_key(call, form, &stream.settings)?
        }
        _ => None,
    };
    Ok(call.engine.stream_at(call.name(), partition.unwrap_or_default()).await?)
}

/// An append is atomic, so all its keys must lead to one partition.
fn partition_by_key(
    call: &Call<'_>,
    form: Form,
    settings: &Settings,
) -> Result<Option<Partition>, ApiError> {
    let (mut first, mut agree) = (None, true);
    for_each_record(call, form, settings, |record| {
        let partition = record.key.map(|key| Partition::of_key(key, settings.partitions));
        agree &= *first.get_or_insert(partition) == partition;
    })?;
    match agree {
        true => Ok(first.flatten()),
        false => Err(ApiError::bad_request(
            "the batch's records belong to different partitions; split it by key, or name one with ?partition=N",
        )),
    }
}

async fn create(call: &Call<'_>, form: Form) -> Result<Stream, ApiError> {
    call.caller.check(Op::Create, call.subject.name())?;
    let content_type = call.content_type()?.filter(|_| form == Form::OneRecord).unwrap_or_default();
    let settings = call.settings(&headers::VOCABULARY, Settings::of_type(content_type))?;
    match call.engine.create(call.name(), Create::from(settings)).await {
        Ok(created) => Ok(created.stream),
        // Someone else got there first, which is as good.
        Err(Error::Conflict(_)) => Ok(call.engine.stream(call.name()).await?),
        Err(error) => Err(error.into()),
    }
}

async fn trim(call: &Call<'_>, before: Offset) -> Result<Response, ApiError> {
    call.caller.check(Op::Trim, call.subject.name())?;
    if !call.body.is_empty() || call.flag(&headers::CLOSED) {
        return Err(ApiError::bad_request("a trim takes no body, and cannot close the stream"));
    }
    let (stream, partition) = call.open().await?;
    Ok(empty(StatusCode::OK).with(headers::START_SEQ, stream.trim(partition, before).await?.0))
}
