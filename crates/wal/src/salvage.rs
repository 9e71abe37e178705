//! Gets what can still be had from a WAL that has lost a piece, and so cannot be replayed.

use bytes::Bytes;
use pico_record::{Malformed, NodeEpoch, WalPosition};
use pico_runtime::{Backoff, retry};

use crate::file::ALIGN_BYTES;
use crate::{Backend, Frame, WalError};

/// Fences a writer that may still be running, by a seal after the last piece that it has stored, and
/// no lower than `at_least`. Returns the number of the seal.
pub async fn seal_after_last(
    backend: &dyn Backend,
    epoch: NodeEpoch,
    at_least: WalPosition,
) -> Result<WalPosition, WalError> {
    const DOING: &str = "sealing a WAL";
    let mut backoff = Backoff::new(DOING);
    loop {
        let last = retry(DOING, || backend.pieces(epoch)).await?.last().copied();
        let end = last.map_or(at_least, |last| at_least.max(last + 1));
        let seal = Frame::seal(epoch, end);
        if retry(DOING, || backend.put_if_absent(&seal)).await? {
            return Ok(end);
        }
        backoff.pause().await;
    }
}

/// The batches of `epoch` that are whole in a [piece](Backend::piece), whatever lies between them.
pub fn whole_batches(piece: &Bytes, epoch: NodeEpoch) -> Result<Vec<Frame>, Malformed> {
    let (mut batches, mut position) = (Vec::new(), 0);
    while position < piece.len() {
        let frame = Frame::at_start_of(&piece.slice(position..))?;
        let frame = frame.filter(|frame| frame.epoch() == epoch && !frame.is_seal());
        let step = frame.as_ref().map_or(1, |frame| frame.bytes().len());
        position += step.next_multiple_of(ALIGN_BYTES as usize);
        batches.extend(frame);
    }
    Ok(batches)
}
