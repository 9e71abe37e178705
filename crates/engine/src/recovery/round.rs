//! One round of replay: some of a dead node's WAL entries, applied to private copies of their streams
//! and checkpointed. Rounds keep the memory that recovery needs apart from the size of the WAL.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use futures_util::{StreamExt, stream};
use pico_meta::{Decisions, Ending, EpochRow, Growth, NewStream, PartitionId};
use pico_record::{Batch, Malformed, Offset, StreamId, StreamName};
use pico_wal::Frame;

use super::redo::redo;
use crate::checkpoint::Saver;
use crate::error::{Error, bad_batch, bad_rows};
use crate::links;
use crate::member::Member;
use crate::state::{CatalogEntry, Entry, Loaded, PartitionState, Producers};
use pico_runtime::retry;

const ROUND_MAX_BYTES: usize = 48 << 20;
const LOAD_STREAMS: usize = 1000;
const LOADS_IN_FLIGHT: usize = 3;

#[derive(Default)]
pub(super) struct Round {
    entries: Vec<Entry>,
    catalog: Vec<CatalogEntry>,
    size_bytes: usize,
}

/// An entry that the catalog lacks, and that does not follow what the catalog has.
pub(super) struct Misfit {
    pub(super) id: PartitionId,
    /// `None` if the catalog has no such partition.
    pub(super) name: Option<StreamName>,
    pub(super) offsets: Range<Offset>,
}

impl Round {
    pub(super) fn add(&mut self, batch: &Frame) -> Result<(), Malformed> {
        let mut payload = batch.payload();
        while !payload.is_empty() {
            let left_bytes = payload.len();
            if let Some(entry) = CatalogEntry::split_from(&mut payload)? {
                self.size_bytes += left_bytes - payload.len() + size_of::<NewStream>();
                self.catalog.push(entry);
                continue;
            }
            let entry = Entry::split_from(&mut payload)?;
            self.size_bytes += entry.size_bytes() + size_of::<Entry>();
            self.entries.push(entry);
        }
        Ok(())
    }

    /// The decisions among its entries.
    pub(super) fn into_decisions(self) -> Vec<Decisions> {
        let decisions = |entry| {
            if let CatalogEntry::Decisions(decisions) = entry { Some(decisions) } else { None }
        };
        self.catalog.into_iter().filter_map(decisions).collect()
    }

    pub(super) fn is_full(&self) -> bool {
        self.size_bytes >= ROUND_MAX_BYTES
    }

    /// `subject` is the epoch whose WAL it is of. If `on_misfit` fails, no record is saved.
    pub(super) async fn save(
        self,
        saver: &Saver,
        subject: &EpochRow,
        mut on_misfit: impl FnMut(Misfit) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let member = &*saver.member;
        if subject.was_restored {
            redo(member, subject.epoch, self.catalog).await?;
        }
        let streams = load(member, &self.entries).await?;
        let entries = without_aborted(member, self.entries).await?;
        let newest_mark = entries.iter().filter_map(|entry| entry.outbox_mark).max();
        let (mut dirty, mut growth, cluster) = (Vec::new(), Growth::new(), member.cluster.state());
        for entry in entries {
            let (id, first) = (entry.id, Batch::split_from(&mut entry.batches.clone()));
            let offsets = first.map_or(entry.next, |batch| batch.start())..entry.next;
            let loaded = streams.get(&id.stream);
            let mut state = loaded.map(|loaded| loaded.lock());
            let Some((loaded, partition)) =
                loaded.zip(state.as_mut().and_then(|state| state.partition(id.partition)))
            else {
                on_misfit(Misfit { id, name: None, offsets })?;
                continue;
            };
            let head = &partition.durable;
            if entry.version <= head.version {
                continue;
            } else if (entry.version, offsets.start) != (head.version + 1, head.next) {
                on_misfit(Misfit { id, name: Some(loaded.name.clone()), offsets })?;
                continue;
            }
            let stable = head.stable();
            partition.admit(&entry);
            partition.commit(entry).map_err(|reason| bad_batch(&loaded.name, reason))?;
            links::note(
                &mut growth,
                &cluster.subscriptions,
                &loaded.name,
                id,
                stable..partition.durable.stable(),
            );
            if !std::mem::replace(&mut partition.listed, true) {
                dirty.push((loaded.clone(), id.partition));
            }
        }
        if let Some(mark) = newest_mark.filter(|_| member.meta.outbox.exists()) {
            retry("committing a recovery", || member.meta.outbox.skip_turns_to(member.epoch, mark))
                .await?;
        }
        saver.links.write(growth).await?;
        saver.save(dirty).await
    }
}

/// Drops the prepared entries that are not to be, and aborts their appends if those are undecided. A partition that is
/// held logs nothing else, so one with a later entry has either dropped it, or has logged it again for real.
async fn without_aborted(member: &Member, mut entries: Vec<Entry>) -> Result<Vec<Entry>, Error> {
    if entries.iter().all(|entry| entry.prepared.is_none()) {
        return Ok(entries);
    }
    let last = BTreeMap::from_iter(entries.iter().map(|entry| (entry.id, entry.prepared)));
    let (in_doubt, last_epoch) =
        (Vec::from_iter(last.values().flatten().copied()), member.cluster.state().last_epoch);
    let mut committed = BTreeSet::new();
    for appends in in_doubt.chunks(LOAD_STREAMS).map(|appends| appends.iter().copied().collect()) {
        let decide =
            || member.meta.atomic.decide(member.epoch, &appends, Ending::Abort, last_epoch);
        committed.extend(retry("deciding atomic appends", decide).await?);
    }
    // If its real entry is there too, whichever comes second is passed over for its version.
    entries.retain(|entry| entry.prepared.is_none_or(|append| committed.contains(&append)));
    Ok(entries)
}

/// The streams of these entries, with only the producers that the entries change.
async fn load(
    member: &Member,
    entries: &[Entry],
) -> Result<BTreeMap<StreamId, Arc<Loaded>>, Error> {
    let (mut streams, mut wanted) = (BTreeMap::new(), BTreeMap::<_, BTreeSet<_>>::new());
    for entry in entries {
        let producer = Producers::id_of(entry).map(|producer| (entry.id, producer));
        wanted.entry(entry.id.stream).or_default().extend(producer);
    }
    let group = |ids: &[StreamId]| {
        (ids.to_vec(), Vec::from_iter(ids.iter().flat_map(|id| &wanted[id]).cloned()))
    };
    let groups =
        Vec::from_iter(Vec::from_iter(wanted.keys().copied()).chunks(LOAD_STREAMS).map(group));
    let load = |(ids, producers): (Vec<StreamId>, Vec<(PartitionId, Arc<str>)>)| async move {
        retry("loading streams", || member.meta.streams.load_to_replay(&ids, &producers)).await
    };
    let mut loads = stream::iter(groups).map(load).buffered(LOADS_IN_FLIGHT);
    while let Some(group) = loads.next().await {
        for stored in group? {
            let loaded = Loaded::new(stored.row);
            for (slot, stored) in loaded.lock().partitions.iter_mut().zip(stored.partitions) {
                let epoch = stored.head.epoch;
                let corrupt = |reason| bad_rows(&loaded.name, reason);
                *slot = Some(PartitionState::new(stored, epoch).map_err(corrupt)?);
            }
            streams.insert(loaded.id, Arc::new(loaded));
        }
    }
    Ok(streams)
}
