//! The floor marker: how far a WAL was trimmed. It is written before each trim, so a database that
//! asks to replay from below it gives away that it has lost commits.

use bytes::Bytes;
use pico_record::codec::{Reader, checksum};
use pico_record::{Malformed, WalPosition};

const HEADER: &[u8; 8] = b"PICF\x00\x01\x00\x00";
/// With the required feature that adds a [`Segment`].
const HEADER_WITH_SEGMENT: &[u8; 8] = b"PICF\x00\x01\x00\x01";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Floor {
    pub(crate) floor: WalPosition,
    /// In a bucket WAL, batches below this are known to be gone.
    pub(crate) freed: WalPosition,
    /// In a file WAL, the newest segment that may hold an acknowledged batch.
    pub(crate) segment: Option<Segment>,
}

/// A segment file. Its size is set when it is made, so a file of another size has been cut.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Segment {
    pub(crate) first: WalPosition,
    pub(crate) size_bytes: u64,
}

impl Floor {
    pub(crate) fn encode(self) -> Bytes {
        let header = if self.segment.is_some() { HEADER_WITH_SEGMENT } else { HEADER };
        let mut bytes = [*header, self.floor.0.to_be_bytes(), self.freed.0.to_be_bytes()].concat();
        if let Some(Segment { first, size_bytes }) = self.segment {
            bytes.extend([first.0, size_bytes].map(u64::to_be_bytes).as_flattened());
        }
        bytes.extend(checksum(&bytes).to_be_bytes());
        bytes.into()
    }

    pub(crate) fn decode(bytes: &[u8]) -> Result<Self, Malformed> {
        let mut reader = Reader::new(bytes);
        let has_segment = reader.take(8)? == HEADER_WITH_SEGMENT;
        let (floor, freed) = (WalPosition(reader.u64()?), WalPosition(reader.u64()?));
        let mut marker = Self { floor, freed, segment: None };
        if has_segment {
            marker.segment =
                Some(Segment { first: WalPosition(reader.u64()?), size_bytes: reader.u64()? });
        }
        match marker.encode() == bytes {
            true => Ok(marker),
            false => Err(Malformed::new("it fails its checksum, or needs a newer version of pico")),
        }
    }
}
