//! A rehearsal of decoding, which makes the real thing safe.
//!
//! `kafka-protocol` allocates an array by the length that a message claims, so twelve bytes could
//! ask for 200 GB. A [`Probe`] shows the decoder the same message with no number above
//! [`FIELDS_MAX`], and fails after that many reads. If that decodes, then every array really has
//! its elements, and they are few enough.

use std::ops::Range;

use bytes::{Buf, Bytes, TryGetError};
use kafka_protocol::protocol::buf::{ByteBuf, NotEnoughBytesError};
use pico_record::Malformed;
use pico_record::codec::Reader;

/// Enough for a fetch of 70,000 partitions.
const FIELDS_MAX: usize = 1 << 19;
const VARINT_MAX_BYTES: usize = 5;

pub(super) struct Probe {
    rest: Bytes,
    reads: usize,
    /// The last 32-bit number, if it was shown as [`FIELDS_MAX`]. It may be a length of bytes.
    clamped: Option<usize>,
    /// A large varint was shown as "no bytes", and what it counts was skipped. Unless the decoder
    /// now takes those bytes, it was the length of something else.
    skipped: bool,
    is_overdrawn: bool,
}

impl Probe {
    pub(super) fn new(rest: Bytes) -> Self {
        Self { rest, reads: 0, clamped: None, skipped: false, is_overdrawn: false }
    }

    pub(super) fn finish(self) -> Result<(), Malformed> {
        match self.is_overdrawn || self.skipped {
            true => Err(Malformed::new("it has, or claims to have, too many fields")),
            false => Ok(()),
        }
    }

    /// Counts a read. Once there are too many, the message seems to end.
    fn count(&mut self) {
        self.reads += 1;
        self.clamped = None;
        if self.reads >= FIELDS_MAX || self.skipped {
            self.is_overdrawn = true;
            self.rest.clear();
        }
    }
}

impl Buf for Probe {
    fn remaining(&self) -> usize {
        self.rest.len()
    }

    fn chunk(&self) -> &[u8] {
        &self.rest
    }

    fn advance(&mut self, count: usize) {
        self.rest.advance(count);
        self.count();
    }

    fn try_get_i32(&mut self) -> Result<i32, TryGetError> {
        self.count();
        let number = self.rest.try_get_i32()?;
        self.clamped = usize::try_from(number).ok().filter(|&number| number >= FIELDS_MAX);
        Ok(number.min(FIELDS_MAX as i32))
    }

    /// Booleans and varints are both read a byte at a time, so any byte may begin a varint.
    fn try_get_u8(&mut self) -> Result<u8, TryGetError> {
        self.count();
        let mut varint = Reader::new(&self.rest);
        match varint.varint() {
            Ok(number) if number <= FIELDS_MAX as u64 => self.rest.try_get_u8(),
            // The decoder would stop short of this one's end, and see another message from there.
            _ if self.rest.len() - varint.clone().rest().len() > VARINT_MAX_BYTES => {
                Err(TryGetError { requested: 1, available: 0 })
            }
            number => {
                let rest = number.and_then(|number| varint.take(number - 1));
                let left = rest.map(|_| varint.rest().len());
                let left = left.map_err(|_| TryGetError { requested: 1, available: 0 })?;
                self.rest.advance(self.rest.len() - left);
                self.skipped = true;
                Ok(1)
            }
        }
    }
}

impl ByteBuf for Probe {
    fn peek_bytes(&mut self, range: Range<usize>) -> Bytes {
        self.rest.slice(range)
    }

    fn get_bytes(&mut self, size: usize) -> Bytes {
        self.try_get_bytes(size).unwrap_or_default()
    }

    fn try_get_bytes(&mut self, size: usize) -> Result<Bytes, NotEnoughBytesError> {
        let size = self.clamped.filter(|_| size == FIELDS_MAX).unwrap_or(size);
        self.skipped &= size > 0;
        self.count();
        self.rest.try_get_bytes(size)
    }
}
