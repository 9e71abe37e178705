//! Reads a partition's newest records. Offsets can have gaps, so it goes back a window at a time, in longer strides
//! where it finds little.

use pico_record::{Offset, Partition};
use pico_runtime::Charge;

use super::charging::COPIES;
use super::{Page, Position, Stream};
use crate::error::Error;

/// A window that holds more than this is given up for a narrower one.
const WINDOW_MAX_BYTES: usize = 1 << 20;
/// What a record counts for besides its payload, so that a page of empty ones ends too.
const RECORD_OVERHEAD_BYTES: usize = 16;

impl Stream {
    /// The newest `count` records below `before`, or below the end. If they take more than `max_bytes`, the oldest are
    /// left out, but never the last one.
    pub async fn last(
        &self,
        partition: Partition,
        count: usize,
        before: Option<Offset>,
        max_bytes: usize,
    ) -> Result<Page, Error> {
        loop {
            let tail = self.tail(partition).await?;
            let end = before.map_or(tail.stable, |before| before.clamp(tail.start, tail.stable));
            let mut charge = self.charge();
            match self.last_below(partition, count, end, max_bytes, &mut charge).await {
                Err(Error::Trimmed { .. }) => {}
                page => return Ok(page?.charged(charge)),
            }
        }
    }

    async fn last_below(
        &self,
        partition: Partition,
        count: usize,
        end: Offset,
        max_bytes: usize,
        charge: &mut Charge,
    ) -> Result<Page, Error> {
        let mut page = self.read_exact(partition, Position::At(end), end, 0, charge).await?;
        let (start, mut width) = (page.tail().start, count as u64);
        let (mut found, mut size_bytes) = (0, 0);
        while found < count && page.from() > start {
            charge.shrink_to(COPIES * page.size_bytes());
            let from = Offset(page.from().0.saturating_sub(width)).max(start);
            let window = self
                .read_exact(partition, Position::At(from), page.from(), WINDOW_MAX_BYTES, charge)
                .await?;
            let window = self.inflate(window, WINDOW_MAX_BYTES, charge).await?;
            if !window.is_last() {
                width = ((page.from() - from) / 2).min(window.next() - from).max(1);
                continue;
            }
            let sizes = window
                .records()
                .map(|stored| stored.map(|it| (it.offset, it.record.payload_bytes())));
            let sizes: Vec<_> = sizes.collect::<Result<_, _>>()?;
            for &(offset, payload_bytes) in sizes.iter().rev() {
                size_bytes += payload_bytes + RECORD_OVERHEAD_BYTES;
                if found == count || (found > 0 && size_bytes > max_bytes) {
                    return Ok(page.after(window, offset + 1));
                }
                found += 1;
            }
            page = page.after(window, from);
            let is_dense = sizes.len() as u64 * 2 > width;
            width = if is_dense {
                (width * 2).min((count - found) as u64)
            } else {
                width.saturating_mul(4)
            };
        }
        Ok(page)
    }
}
