//! Looks for signs that a WAL has lost a piece, without changing it.
//!
//! Its writer may still be writing and trimming. So whatever seems to be missing is looked for again
//! after the evidence for it was read, and then the floor is, since a trim raises that first.

use pico_record::{Malformed, NodeEpoch, WalPosition};

use crate::{Backend, Evidence, Tuning, WalError};

/// What an epoch's WAL held at one moment.
pub struct Survey {
    epoch: NodeEpoch,
    pub floor: WalPosition,
    /// That of the last batch, unless it was written at format level 1.
    pub evidence: Option<Evidence>,
    numbers: Vec<WalPosition>,
    /// Every batch below this was once stored.
    reached: WalPosition,
}

impl Survey {
    pub async fn take(backend: &dyn Backend, epoch: NodeEpoch) -> Result<Self, WalError> {
        let floor = backend.floor(epoch).await?.ok_or_else(|| {
            WalError::Fatal(format!("{backend} does not hold the WAL of epoch {epoch}"))
        })?;
        let numbers = backend.numbers(epoch).await?;
        let (mut reached, mut evidence) = (floor, None);
        // A recovery that was cut short has left a seal after the last batch.
        for &number in numbers.iter().rev().take(2) {
            let Some(frame) = backend.get(epoch, number).await? else { break };
            if frame.is_seal() {
                reached = reached.max(frame.number());
                continue;
            }
            evidence = frame.evidence().cloned();
            let in_flight_from =
                WalPosition((number.0 + 1).saturating_sub(Tuning::IN_FLIGHT_LIMIT as u64));
            reached = reached
                .max(evidence.as_ref().map_or(in_flight_from, |evidence| evidence.acknowledged));
            break;
        }
        Ok(Self { epoch, floor, evidence, numbers, reached })
    }

    /// Fails unless the WAL can be replayed in full from `committed`, below which the catalog has
    /// everything. `acknowledged` is how far its writer is known from elsewhere to have come.
    pub async fn check(
        &self,
        backend: &dyn Backend,
        committed: WalPosition,
        acknowledged: WalPosition,
    ) -> Result<(), WalError> {
        let Self { epoch, floor, .. } = *self;
        if floor > committed {
            return Err(WalError::Behind(format!(
                "the metadata database has lost commits: the WAL of epoch {epoch} was trimmed to batch \
                 {floor}, and the database only knows of {committed}"
            )));
        }
        // The last batch that the catalog has shows whether the WAL is as recent as the catalog. But in a
        // bucket a late write can lower the floor again, when all that the catalog has is rightly gone.
        let may_be_trimmed = !backend.is_in_database()
            && backend.folder().is_none()
            && self.numbers.iter().all(|number| !(floor..committed).contains(number));
        let first = floor.max(WalPosition(committed.0.saturating_sub(u64::from(!may_be_trimmed))));
        let end = self.reached.max(committed).max(acknowledged);
        let mut needed = (first.0..end.0).map(WalPosition);
        let Some(number) = needed.find(|number| self.numbers.binary_search(number).is_err()) else {
            return Ok(());
        };
        if backend.get(epoch, number).await?.is_some() || backend.floor(epoch).await? > Some(number)
        {
            return Ok(());
        }
        Err(match number < self.reached {
            true => WalError::Corrupt {
                place: format!("the WAL of epoch {epoch} in {backend}"),
                reason: Malformed::new(format!(
                    "batch {number} ({epoch}/{:020}) is missing, and later batches show that it was acknowledged",
                    number.0
                )),
            },
            false => WalError::Behind(format!(
                "the WAL in {backend} has lost commits: epoch {epoch} had {end} batches acknowledged, \
                 and batch {number} is not there"
            )),
        })
    }
}
