//! Reads a fenced epoch's WAL to its end, and makes that the end for good by sealing it.

use futures_util::stream::{self, BoxStream, StreamExt};
use pico_record::{NodeEpoch, WalPosition};
use pico_runtime::{Backoff, retry};

use crate::{Backend, Frame, WalError};

const DOING: &str = "recovering the WAL";

/// How many batches are fetched at once.
const READ_AHEAD_BATCHES: usize = 16;

/// The batches of one epoch, in order.
pub struct Replay<'a> {
    backend: &'a dyn Backend,
    epoch: NodeEpoch,
    position: WalPosition,
    ahead: BoxStream<'a, Result<Option<Frame>, WalError>>,
}

/// Starts at `committed`, the position below which the catalog has everything. It takes the first number
/// that is missing for the end, so a [`Survey`](crate::Survey) must have found none missing that should be there.
pub fn replay(backend: &dyn Backend, epoch: NodeEpoch, committed: WalPosition) -> Replay<'_> {
    Replay { backend, epoch, position: committed, ahead: read_from(backend, epoch, committed) }
}

impl Replay<'_> {
    /// The position after the last batch returned.
    pub fn position(&self) -> WalPosition {
        self.position
    }

    /// Drops the reads that are under way. Left unpolled, they would hold on to connections that
    /// this node's own WAL needs.
    pub fn pause(&mut self) {
        self.ahead = read_from(self.backend, self.epoch, self.position);
    }

    /// The next batch, or `None` once a seal stands in its place.
    pub async fn next(&mut self) -> Result<Option<Frame>, WalError> {
        let mut backoff = Backoff::new("sealing the WAL");
        let mut refused = false;
        loop {
            match self.ahead.next().await.expect("numbers do not run out")? {
                Some(frame) if frame.is_seal() => return Ok(None),
                Some(frame) => {
                    self.position = self.position + 1;
                    return Ok(Some(frame));
                }
                None if refused => backoff.wait(&"the seal met a conflicting write").await,
                None => {}
            }
            // What was read ahead may be stale by now.
            self.pause();
            let seal = Frame::seal(self.epoch, self.position);
            if retry(DOING, || self.backend.put_if_absent(&seal)).await? {
                return Ok(None);
            }
            refused = true;
        }
    }
}

fn read_from(
    backend: &dyn Backend,
    epoch: NodeEpoch,
    first: WalPosition,
) -> BoxStream<'_, Result<Option<Frame>, WalError>> {
    let get = move |number| retry(DOING, move || backend.get(epoch, WalPosition(number)));
    stream::iter(first.0..).map(get).buffered(READ_AHEAD_BATCHES).boxed()
}
