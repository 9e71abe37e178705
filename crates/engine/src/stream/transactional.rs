//! A Kafka transaction in one partition: it opens with its first batch, and ends with a marker.
//!
//! Before that batch is taken, its transaction is looked up. A marker may pass meanwhile, find nothing to end, and never
//! come again. So the producer first takes an [`Entrance`], which such a marker cancels.

use std::sync::Arc;

use pico_meta::Ending;
use pico_record::{Batch, Partition, Sequence};

use super::Stream;
use crate::error::{Error, Rejection};
use crate::state::{Entry, PartitionState, Serving};

/// About what a marker takes in the memtable.
const MARKER_BYTES: usize = 128;

/// A producer's leave to open a transaction in a partition.
pub struct Entrance(Arc<()>);

impl Stream {
    /// `None` if the batch's transaction is open in the partition already.
    #[doc(hidden)]
    pub async fn enter(
        &self,
        partition: Partition,
        batch: Sequence,
    ) -> Result<Option<Entrance>, Error> {
        let enter = |Serving { partition, .. }: Serving<'_>| {
            admit_to_transaction(partition, batch, None).err()?;
            let entrance = Arc::new(());
            partition.entering.retain(|(_, other)| other.strong_count() > 0);
            partition.entering.push((batch.producer, Arc::downgrade(&entrance)));
            Some(Entrance(entrance))
        };
        self.with_partition(partition, enter).await
    }

    /// Writes a transaction's marker, if it is open in the partition, and returns once that is durable. Given its
    /// `producer`, this also keeps it from opening there later.
    pub(crate) async fn end_transaction(
        &self,
        partition: Partition,
        number: u64,
        producer: Option<u64>,
        ending: Ending,
    ) -> Result<(), Error> {
        let log = &self.streams.log;
        // A full disk must not keep a transaction open.
        let room =
            log.memtable.reserve(MARKER_BYTES, self.streams.member.config.request_timeout).await?;
        let end = |mut serving: Serving<'_>| {
            serving.partition.entering.retain(|(entering, _)| Some(*entering) != producer);
            if let Some(open) =
                serving.partition.pending.open.iter().find(|open| open.number == number)
            {
                let blank = serving.next_entry(partition);
                let batches = Batch::marker(
                    blank.next,
                    blank.epoch,
                    (open.producer, open.epoch),
                    ending == Ending::Commit,
                );
                serving.log(log, Entry { next: blank.next + 1, batches, ..blank }, Some(room));
            }
            serving.partition.ticket.clone()
        };
        log.durable(self.with_partition(partition, end).await?).await
    }
}

/// Decides whether a transactional batch may be taken. If it opens its transaction, this returns that one's number.
pub(super) fn admit_to_transaction(
    partition: &PartitionState,
    batch: Sequence,
    opening: Option<&(u64, Entrance)>,
) -> Result<Option<u64>, Rejection> {
    let is_valid = |Entrance(entrance): &Entrance| {
        partition.entering.iter().any(|(_, it)| std::ptr::eq(it.as_ptr(), Arc::as_ptr(entrance)))
    };
    match (partition.pending.open.iter().find(|open| open.producer == batch.producer), opening) {
        (Some(open), _)
            if open.epoch == batch.epoch
                && opening.is_none_or(|(number, _)| *number == open.number) =>
        {
            Ok(None)
        }
        (None, Some((number, entrance))) if is_valid(entrance) => Ok(Some(*number)),
        _ => Err(Rejection::NotInTransaction),
    }
}
