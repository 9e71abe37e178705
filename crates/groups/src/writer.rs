//! Writes groups to SQL, in the order in which their changes were decided. All that is waiting
//! goes into one transaction.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use pico_engine::{Coordinator, Error};
use pico_meta::GroupWrite;
use pico_runtime::Memory;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};
use tokio::time::timeout;

use crate::{GroupError, GroupId};

const QUEUE_MAX_BYTES: usize = 128 << 20;
const ROUND_MAX_BYTES: usize = 4 << 20;
const SQL_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) struct Writer {
    jobs: mpsc::UnboundedSender<Job>,
    /// A permit for each byte that may be queued.
    room: Arc<Semaphore>,
    max_bytes: usize,
}

struct Job {
    coordinator: Coordinator,
    group: GroupId,
    write: GroupWrite,
    room: OwnedSemaphorePermit,
    reply: oneshot::Sender<Result<(), GroupError>>,
}

/// A queued write. Dropping this handle does not cancel the write.
pub(crate) struct Queued(oneshot::Receiver<Result<(), GroupError>>);

impl Queued {
    pub(crate) async fn written(self) -> Result<(), GroupError> {
        written_in_time(async { self.0.await.unwrap_or(Err(GroupError::Moved)) }).await
    }
}

impl Writer {
    /// Spawns the writing task, which ends when the `Writer` is dropped.
    pub(crate) fn start(memory: Memory) -> Self {
        let (jobs, inbox) = mpsc::unbounded_channel();
        tokio::spawn(run(inbox));
        let max_bytes = memory.shrink(QUEUE_MAX_BYTES);
        Self { jobs, room: Arc::new(Semaphore::new(max_bytes)), max_bytes }
    }

    pub(crate) fn queue(
        &self,
        coordinator: &Coordinator,
        group: &GroupId,
        write: GroupWrite,
    ) -> Result<Queued, GroupError> {
        let metadata =
            write.offsets.values().flatten().filter_map(|offset| offset.metadata.as_ref());
        let members = write.membership.iter().filter_map(|new| new.members.as_ref());
        let size_bytes = 512
            + 128 * write.offsets.len()
            + metadata.map(String::len).chain(members.map(|members| members.len())).sum::<usize>();
        let room = self.room.clone().try_acquire_many_owned(size_bytes.min(self.max_bytes) as u32);
        let room = room.map_err(|_| {
            Error::Unavailable("too many changes to groups are waiting to be written".to_owned())
        })?;
        let (reply, written) = oneshot::channel();
        let _ = self.jobs.send(Job {
            coordinator: coordinator.clone(),
            group: group.clone(),
            write,
            room,
            reply,
        });
        Ok(Queued(written))
    }
}

async fn run(mut inbox: mpsc::UnboundedReceiver<Job>) {
    let mut held_over = None;
    while let Some(first) = match held_over.take() {
        None => inbox.recv().await,
        held_over => held_over,
    } {
        let (coordinator, mut size_bytes) = (first.coordinator.clone(), first.room.num_permits());
        let mut round = vec![first];
        while size_bytes < ROUND_MAX_BYTES
            && let Ok(job) = inbox.try_recv()
        {
            if job.coordinator.epoch() != coordinator.epoch() {
                held_over = Some(job);
                break;
            }
            size_bytes += job.room.num_permits();
            round.push(job);
        }
        write(&coordinator, round).await;
    }
}

/// A failure is not retried here: clients do that, and may by then have more to commit.
async fn write(coordinator: &Coordinator, mut round: Vec<Job>) {
    let mut writes = BTreeMap::<String, GroupWrite>::new();
    for job in &mut round {
        let (merged, later) = (writes.entry(job.group.to_string()).or_default(), &mut job.write);
        if later.stamp > merged.stamp {
            *merged = GroupWrite { stamp: later.stamp, ..GroupWrite::default() };
        } else if later.stamp < merged.stamp {
            continue;
        }
        if later.clears_offsets {
            (merged.clears_offsets, merged.offsets) = (true, BTreeMap::new());
        }
        merged.used = merged.used.max(later.used);
        merged.membership = later.membership.take().or(merged.membership.take());
        merged.offsets.append(&mut later.offsets);
    }
    let held =
        written_in_time(coordinator.meta().groups.write_groups(coordinator.epoch(), &writes)).await;
    for Job { group, write, reply, .. } in round {
        let group = group.as_str();
        let _ = reply.send(held.as_ref().map_err(Clone::clone).and_then(|held| {
            let is_written = held.contains(group) && writes[group].stamp == write.stamp;
            if is_written { Ok(()) } else { Err(GroupError::Moved) }
        }));
    }
}

/// Gives up waiting for a write, which may happen all the same.
async fn written_in_time<T>(
    write: impl Future<Output = Result<T, impl Into<GroupError>>>,
) -> Result<T, GroupError> {
    let slow = |_| Error::Unsettled("the metadata database is taking too long".to_owned());
    timeout(SQL_TIMEOUT, write).await.map_err(slow)?.map_err(Into::into)
}
