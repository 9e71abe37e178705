//! Listing Kafka's transactional ids, and aborting what one has open.

use pico_auth::Op;
use pico_serve::{ApiError, Paging, Response, stream_or_topic};
use pico_transactions::{Ending, Stage, TransactionRow, TransactionalId};
use serde_json::{Value, json};

use crate::call::{Call, ok};

/// An item names at most this many of its transaction's streams.
const NAMED_MAX_STREAMS: usize = 20;

pub(crate) async fn list(call: &Call<'_>) -> Result<Response, ApiError> {
    let (prefix, only_open) =
        (call.query("prefix").unwrap_or_default(), call.flag("open") == Some(true));
    let paging = Paging::of(&call.head.uri, &prefix)?;
    let stream = call.query("topic").map(|text| stream_or_topic(&text)).transpose()?;
    if let Some(name) = &stream {
        call.caller.check(Op::Head, Some(name.as_str()))?;
    }
    let is_wanted = |id: &str, row: &TransactionRow| {
        let mut spanned = row.transaction().into_iter().flat_map(|it| &it.partitions);
        stream.as_ref().is_none_or(|wanted| spanned.any(|(name, _)| name == wanted))
            && (call.caller.may(Op::ClusterRead, None) || call.caller.may(Op::Transact, Some(id)))
    };
    let range = (&*prefix, paging.after.as_deref().unwrap_or_default());
    let (transactions, count) = (&call.front.transactions, paging.limit + 1);
    let rows = match only_open || stream.is_some() {
        true => transactions.list_open(&call.engine, range, count, is_wanted).await?,
        false => transactions.list(&call.engine, range, count, is_wanted).await?,
    };
    let next = rows
        .keys()
        .nth(paging.limit - 1)
        .filter(|_| rows.len() > paging.limit)
        .map(|last| paging.cursor(last));
    let items =
        Vec::from_iter(rows.iter().take(paging.limit).map(|(id, row)| describe(call, id, row)));
    ok(&json!({ "items": items, "next": next }))
}

fn describe(call: &Call<'_>, id: &str, row: &TransactionRow) -> Value {
    let state = match row.stage {
        Stage::Empty => "empty",
        Stage::Open(_) => "open",
        Stage::Decided(_, Ending::Commit) => "committing",
        Stage::Decided(_, Ending::Abort) => "aborting",
        Stage::Ended(Ending::Commit) => "committed",
        Stage::Ended(Ending::Abort) => "aborted",
    };
    let transaction = row.transaction();
    let spanned = || transaction.into_iter().flat_map(|it| &it.partitions);
    let streams = spanned()
        .map(|(name, _)| name.as_str())
        .filter(|name| call.caller.may(Op::Head, Some(name)));
    let groups = transaction.into_iter().flat_map(|it| it.offsets.keys());
    json!({
        "id": id,
        "state": state,
        // It does not fit a JavaScript number.
        "producerId": row.producer.map(|producer| producer.id.to_string()),
        "producerEpoch": row.producer.map(|producer| producer.epoch),
        "timeoutMs": row.timeout_ms,
        "beganAtMs": transaction.map(|it| it.began),
        "openMs": transaction.map(|it| call.engine.now().0 - it.began.0),
        "partitions": spanned().map(|(_, partitions)| partitions.len()).sum::<usize>(),
        "streams": Vec::from_iter(streams.take(NAMED_MAX_STREAMS)),
        "groups": Vec::from_iter(groups.filter(|group| call.caller.may(Op::DescribeGroup, Some(group)))),
    })
}

pub(crate) async fn abort(call: &Call<'_>) -> Result<Response, ApiError> {
    let id = TransactionalId::new(&call.subject.segment("transaction")?)?;
    call.caller.check(Op::Transact, Some(id.as_str()))?;
    ok(
        &json!({ "id": id.as_str(), "aborted": call.front.transactions.abort(&call.engine, &id).await? }),
    )
}
