//! POST: append, close and trim.

use futures_util::future::OptionFuture;
use http::{StatusCode, header};
use pico_auth::Op;
use pico_engine::{Append, Create, Error, Stream};
use pico_record::wire::{binary, json, without_bom};
use pico_record::{BatchBuilder, ContentType, Offset, Partition, Record, Settings};
use pico_runtime::crunch;
use pico_serve::{ApiError, Response, WithHeaders, empty, parse_number};

use super::headers;
use crate::compression::Content;
use crate::request::{Call, only_partition};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Form {
    OneRecord,
    JsonBatch,
    BinaryBatch,
}

/// A request's records, still in the form in which they came.
#[derive(Clone, Copy)]
struct Records<'a> {
    call: &'a Call<'a>,
    form: Form,
    body: &'a [u8],
}

pub(crate) async fn post(call: &Call<'_>) -> Result<Response, ApiError> {
    let mut request = Append::default();
    if !call.flag(&headers::CREATE) {
        check_no_create_headers(call)?;
    }
    request.snapshot = call.boolean(&headers::SNAPSHOT)? == Some(true);
    if let Some(before) = call.text(&headers::TRIM_SEQ)? {
        call.caller.check(Op::Trim, call.subject.name())?;
        match (before.eq_ignore_ascii_case("snapshot"), request.snapshot) {
            (false, false) => return Box::pin(trim(call, before)).await,
            (true, true) => request.trim = true,
            _ => {
                return Err(ApiError::bad_request(
                    "to trim up to a new snapshot, give both Pico-Snapshot: true and Pico-Trim-Seq: snapshot",
                ));
            }
        }
    }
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
    // How one record's body is read depends on its stream's type.
    let mut content =
        OptionFuture::from((form != Form::OneRecord).then(|| call.content())).await.transpose()?;
    let stream = match call.engine.stream_at(call.name(), named.unwrap_or_default()).await {
        Err(Error::NotFound(_))
            if call.flag(&headers::CREATE) && call.query("stream_id").is_none() =>
        {
            Box::pin(create(call, form, &mut content)).await?
        }
        Err(Error::NotOwner(_)) if named.is_none() && may_have_keys(call, form) => {
            let body = content.as_ref().map_or(&call.body, |content| &content.bytes);
            Box::pin(at_owner_of_key(Records { call, form, body })).await?
        }
        found => found?,
    };
    let stream = call.accept(stream)?;
    let content = match content {
        Some(content) => content,
        None => call.record_content(&stream.settings().content_type).await?,
    };
    let records = Records { call, form, body: &content.bytes };
    let by_key = named.is_none() && stream.settings().partitions > 1;
    request.partition = match by_key {
        true => {
            let partition = partition_by_key(records, stream.settings())?;
            partition.map_or_else(|| only_partition(&stream), Ok)?
        }
        false => named.unwrap_or_default(),
    };
    let room = stream.room_for(records.body.len()).await?;
    request.records = crunch(records.body.len(), || encode(records, stream.settings()))?;

    let partition = request.partition;
    let appended = stream.append_in(room, request).await?;
    Ok(empty(StatusCode::OK)
        .with(headers::NEXT_SEQ, appended.next.0)
        .with_some(headers::START_SEQ, appended.written.map(|(start, _)| start.0))
        .with_some(headers::TIMESTAMP, appended.written.map(|(_, timestamp)| timestamp.0))
        .with_some(headers::PRODUCER_EPOCH, epoch)
        .with_some(headers::PRODUCER_SEQ, appended.producer_seq)
        .with_some(headers::PARTITION, by_key.then_some(partition.0))
        .with_flag(headers::CLOSED, appended.closed))
}

/// These would otherwise do nothing, without a word.
pub(super) fn check_no_create_headers(call: &Call<'_>) -> Result<(), ApiError> {
    match call.text(&headers::VOCABULARY.attributes)?.or(call.text(&headers::CONTENT_TYPE)?) {
        None => Ok(()),
        Some(_) => Err(ApiError::bad_request(
            "Pico-Attributes and Pico-Content-Type go with Pico-Create, on an append to one stream; PATCH /_streams/{name} changes attributes",
        )),
    }
}

fn encode(records: Records<'_>, settings: &Settings) -> Result<BatchBuilder, ApiError> {
    let mut encoded = BatchBuilder::with_capacity(records.body.len());
    for_each_record(records, settings, |record| {
        // One more than the limit is enough to be refused.
        if encoded.count() <= Append::MAX_RECORDS {
            encoded.push(record);
        }
    })?;
    Ok(encoded)
}

fn for_each_record(
    Records { call, form, body }: Records<'_>,
    settings: &Settings,
    mut visit: impl FnMut(Record<'_>),
) -> Result<(), ApiError> {
    let decoded = match form {
        _ if body.is_empty() => Ok(()),
        Form::BinaryBatch => binary::decode_append(body, visit),
        Form::JsonBatch => json::decode_append(body, visit),
        Form::OneRecord => {
            let body = if settings.content_type.is_json() { without_bom(body) } else { body };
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
async fn at_owner_of_key(records @ Records { call, .. }: Records<'_>) -> Result<Stream, ApiError> {
    let partition = match call.engine.describe_one(call.name()).await {
        Ok(stream) if stream.settings.partitions > 1 => {
            partition_by_key(records, &stream.settings)?
        }
        _ => None,
    };
    Ok(call.engine.stream_at(call.name(), partition.unwrap_or_default()).await?)
}

/// An append is atomic, so all its keys must lead to one partition.
fn partition_by_key(
    records: Records<'_>,
    settings: &Settings,
) -> Result<Option<Partition>, ApiError> {
    let (mut first, mut agree) = (None, true);
    for_each_record(records, settings, |record| {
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

/// It reads the body first, so that one which cannot be read creates nothing.
async fn create(
    call: &Call<'_>,
    form: Form,
    content: &mut Option<Content>,
) -> Result<Stream, ApiError> {
    call.caller.check(Op::Create, call.subject.name())?;
    let of_record = call.content_type(&header::CONTENT_TYPE)?.filter(|_| form == Form::OneRecord);
    let content_type = call.content_type(&headers::CONTENT_TYPE)?.or(of_record).unwrap_or_default();
    if content.is_none() {
        *content = Some(call.record_content(&content_type).await?);
    }
    let mut request =
        Create::from(call.settings(&headers::VOCABULARY, Settings::of_type(content_type))?);
    request.attributes = call.attributes(&headers::VOCABULARY)?;
    match call.engine.create(call.name(), request).await {
        Ok(created) => Ok(created.stream),
        // Someone else got there first, which is as good.
        Err(Error::Conflict(_)) => Ok(call.engine.stream(call.name()).await?),
        Err(error) => Err(error.into()),
    }
}

async fn trim(call: &Call<'_>, before: &str) -> Result<Response, ApiError> {
    let before = Offset(parse_number(headers::TRIM_SEQ.as_str(), before)?);
    if !call.body.is_empty() || call.flag(&headers::CLOSED) {
        return Err(ApiError::bad_request("a trim takes no body, and cannot close the stream"));
    }
    let (stream, partition) = call.open().await?;
    Ok(empty(StatusCode::OK).with(headers::START_SEQ, stream.trim(partition, before).await?.0))
}
