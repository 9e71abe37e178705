//! The floor marker: how far a WAL was trimmed. It is written before each trim, so a database that
//! asks to replay from below it gives away that it has lost commits.

use bytes::Bytes;
use pico_record::codec::{Reader, checksum};
use pico_record::{Malformed, WalPosition};

const HEADER: &[u8; 8] = b"PICF\x00\x01\x00\x00";

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Floor {
    pub(crate) floor: WalPosition,
    /// Batches below this are known to be gone.
    pub(crate) freed: WalPosition,
}

impl Floor {
    pub(crate) fn encode(self) -> Bytes {
        let mut bytes = [*HEADER, self.floor.0.to_be_bytes(), self.freed.0.to_be_bytes()].concat();
        bytes.extend(checksum(&bytes).to_be_bytes());
        bytes.into()
    }

    pub(crate) fn decode(bytes: &[u8]) -> Result<Self, Malformed> {
        let mut reader = Reader::new(bytes);
        reader.u64()?;
        let floor = Self { floor: WalPosition(reader.u64()?), freed: WalPosition(reader.u64()?) };
        match floor.encode() == bytes {
            true => Ok(floor),
            false => Err(Malformed::new("it fails its checksum, or needs a newer version of pico")),
        }
    }
}
