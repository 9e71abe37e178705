//! Charging a reader for its pages, before their records are fetched or kept.

use pico_runtime::{Account, Busy, Charge};

use super::Stream;
use crate::error::Error;

/// A page is charged for its records, and for the response that will be made of them.
pub(super) const COPIES: usize = 2;

impl Stream {
    /// The same stream, for a reader whose pages take room in a budget for as long as they are kept.
    #[doc(hidden)]
    pub fn charging(self, account: Option<&Account>) -> Self {
        Self { account: account.cloned(), ..self }
    }

    /// A reader who does not wait for room gets a page that ends early, and may be empty.
    #[doc(hidden)]
    pub fn waiting_for_room(self, waits_for_room: bool) -> Self {
        Self { waits_for_room, ..self }
    }

    pub(super) fn charge(&self) -> Charge {
        self.account.as_ref().map(Account::charge).unwrap_or_default()
    }

    /// Grows a charge to this size, and returns whether it could.
    pub(super) async fn cover(
        &self,
        charge: &mut Charge,
        size_bytes: usize,
    ) -> Result<bool, Error> {
        if !self.waits_for_room {
            return Ok(charge.try_cover(size_bytes));
        }
        let covered = charge.cover(size_bytes).await;
        covered.map(|()| true).map_err(|_| Error::Unavailable(Busy::WITH_RESPONSES.to_owned()))
    }
}
