//! Appending rows, or finding out why they never can be.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use pico_meta::outbox::{Letter, Mark, Pending};
use pico_record::{HeaderBuffer, Partition, Record, Settings};
use serde_json::value::RawValue;

use super::plan::Parcel;
use crate::shared::Shared;
use crate::{Append, Create, Error, Rejection, Stream, directory};

const APPENDS_IN_FLIGHT: usize = 1000;

/// A row that is done with, and the reason if it was not delivered.
pub(super) type Outcome = (Pending, Option<String>);

/// After an error, some of the rows may have been delivered.
pub(super) async fn wave(
    shared: &Arc<Shared>,
    parcels: Vec<Parcel>,
) -> Result<Vec<Outcome>, Error> {
    let letters = shared
        .meta
        .letters(&Vec::from_iter(parcels.iter().flat_map(|parcel| parcel.rows.clone())))
        .await?;
    let letters = BTreeMap::from_iter(letters.into_iter().map(|letter| (letter.row, letter)));
    let deliveries = Vec::from_iter(parcels.iter().map(|parcel| deliver(shared, parcel, &letters)));
    stream::iter(deliveries).buffer_unordered(APPENDS_IN_FLIGHT).try_concat().await
}

async fn deliver(
    shared: &Arc<Shared>,
    parcel: &Parcel,
    letters: &BTreeMap<u64, Letter>,
) -> Result<Vec<Outcome>, Error> {
    // A row that has gone was settled by another owner meanwhile.
    let rows = Vec::from_iter(
        parcel.rows.iter().filter_map(|row| Some((*row, letters.get(&row.mark.row)?))),
    );
    let mut outcomes = Vec::from_iter(rows.iter().map(|(row, _)| (*row, None)));
    let mut taken = Mark::default();
    match append(shared, parcel, &rows, &mut outcomes, &mut taken).await {
        // It was deleted under this attempt, and the next will create it.
        Err(error @ Error::NotFound(_))
            if rows.iter().any(|(_, letter)| letter.content_type.is_some()) =>
        {
            Err(error.refusal())
        }
        Err(
            reason @ (Error::NotFound(_)
            | Error::Gone(_)
            | Error::NoPartition { .. }
            | Error::Corrupt(_)
            | Error::Rejected(Rejection::Closed { .. })),
        ) => {
            for (_, refusal) in outcomes.iter_mut().filter(|(row, _)| row.mark > taken) {
                refusal.get_or_insert_with(|| reason.to_string());
            }
            Ok(outcomes)
        }
        appended => appended.map(|()| outcomes),
    }
}

/// Even if it then fails, it notes the rows that it refuses, and sets `taken` to the partition's mark.
async fn append(
    shared: &Arc<Shared>,
    parcel: &Parcel,
    rows: &[(Pending, &Letter)],
    outcomes: &mut [Outcome],
    taken: &mut Mark,
) -> Result<(), Error> {
    let stream = open(shared, parcel, rows).await?;
    *taken = stream.outbox_mark(parcel.partition).await?;
    let (is_json, mut headers) =
        (stream.settings().content_type.is_json(), HeaderBuffer::default());
    let mut request = Append { partition: parcel.partition, ..Append::default() };
    for ((row, letter), (_, refusal)) in rows.iter().zip(outcomes) {
        read_headers(letter.headers.as_deref(), &mut headers);
        let record = Record {
            key: letter.key.as_deref(),
            headers: headers.headers(),
            body: letter.body.as_deref(),
        };
        // These come before the mark, which a later row may have moved past this one.
        *refusal = match letter.content_type.is_some() || letter.stream == Some(stream.id()) {
            true => shared
                .config
                .limits
                .check_record(record, 0, is_json)
                .err()
                .map(|error| error.to_string()),
            false => {
                Some(format!("the stream {} was deleted, and another has its name", parcel.name))
            }
        };
        if refusal.is_none() && row.mark > *taken {
            request.records.push(record);
            request.outbox_rows = Some(*taken..row.mark);
        }
    }
    if request.outbox_rows.is_some() {
        stream.append(request).await?;
    }
    Ok(())
}

async fn open(
    shared: &Arc<Shared>,
    parcel: &Parcel,
    rows: &[(Pending, &Letter)],
) -> Result<Stream, Error> {
    let open = async || {
        Ok(Stream::new(
            shared.clone(),
            directory::open(shared, &parcel.name, parcel.partition).await?,
        ))
    };
    match (open().await, rows.iter().find_map(|(_, letter)| letter.content_type.clone())) {
        (Err(Error::NotFound(_)), Some(_)) if parcel.partition != Partition(0) => {
            Err(Error::NoPartition { partition: parcel.partition, count: 1 })
        }
        (Err(Error::NotFound(_)), Some(content_type)) => {
            match directory::create(
                shared,
                &parcel.name,
                Create::from(Settings::of_type(content_type)),
            )
            .await
            {
                // Someone else got there first, which is as good.
                Err(Error::Conflict(_)) => open().await,
                created => Ok(created?.stream),
            }
        }
        (opened, _) => opened,
    }
}

/// A string is the value itself, null is none, and anything else is its JSON.
fn read_headers(object: Option<&str>, headers: &mut HeaderBuffer) {
    headers.clear();
    let object =
        object.and_then(|text| serde_json::from_str::<BTreeMap<String, &RawValue>>(text).ok());
    for (name, value) in object.unwrap_or_default() {
        let text =
            serde_json::from_str(value.get()).unwrap_or_else(|_| Some(value.get().to_owned()));
        headers.push(&name, text.as_ref().map(String::as_bytes));
    }
}

impl Stream {
    async fn outbox_mark(&self, partition: Partition) -> Result<Mark, Error> {
        let (mark, ticket) = self
            .with_partition(partition, |serving| {
                (serving.partition.pending.outbox_mark, serving.partition.ticket.clone())
            })
            .await?;
        self.settled(ticket).await.map(|()| mark)
    }
}
