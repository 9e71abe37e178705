//! Charging a request as it arrives: in a few steps, for what has come of it, and not for what it claims.

use pico_runtime::{Account, Awaiting, Busy, Charge};

use crate::Capacity;

const FIRST_STEP_BYTES: usize = 16 << 10;
const SECOND_STEP_BYTES: usize = 320 << 10;
const GROWTH: usize = 4;

/// The room of one request that is arriving.
pub struct Intake<'a> {
    account: &'a Account,
    charge: Charge,
    whole_bytes: usize,
    line: Option<(&'a Capacity, u32)>,
    /// A client that holds no room is never evicted for being slow.
    awaiting: Option<Awaiting>,
}

impl<'a> Intake<'a> {
    /// For a request that has at most `whole_bytes`. With a `line`, it needs so many places in that to wait.
    pub fn new(
        account: &'a Account,
        whole_bytes: usize,
        line: Option<(&'a Capacity, u32)>,
    ) -> Self {
        let mut charge = account.charge();
        charge.expect(whole_bytes);
        Self { account, charge, whole_bytes, line, awaiting: None }
    }

    /// Makes sure of room for `size_bytes`, and returns how much it has room for.
    pub async fn cover(&mut self, size_bytes: usize) -> Result<usize, Busy> {
        let step_bytes = match self.charge.size_bytes() {
            covered if covered >= size_bytes => return Ok(covered),
            0 if size_bytes <= FIRST_STEP_BYTES => FIRST_STEP_BYTES,
            covered => (covered * GROWTH).max(SECOND_STEP_BYTES),
        };
        let wanted = step_bytes.max(size_bytes).min(self.whole_bytes);
        self.awaiting = None;
        if !self.charge.try_cover(wanted) {
            let _place =
                self.line.map(|(line, places)| line.take_many(places).ok_or(Busy)).transpose()?;
            self.charge.cover(wanted).await?;
        }
        self.awaiting = self.charge.takes_room().then(|| self.account.awaiting());
        Ok(wanted)
    }

    /// The request has arrived, and keeps its room until the charge is dropped.
    pub fn finish(self) -> Charge {
        self.charge
    }
}
