//! A block: the unit that is checksummed, compressed, fetched and cached.

use bytes::{Buf, Bytes};
use pico_record::codec::{Reader, checksum};
use pico_record::{Batch, Malformed, StoredBatch, Timestamp};

use crate::BlockEntry;

/// A checksum, then a codec.
pub(crate) const HEADER_BYTES: usize = 5;
pub(crate) const CODEC_NONE: u8 = 0;
pub(crate) const CODEC_ZSTD: u8 = 1;

/// A block that was verified and decompressed: batches, each after its append time.
#[derive(Clone, Debug)]
pub struct Block(Bytes);

impl Block {
    /// Verifies stored bytes against their checksum and their index entry. The result is a copy, so
    /// that a cache that holds it does not pin the buffer of a whole download.
    fn decode(stored: &[u8], entry: &BlockEntry) -> Result<Self, Malformed> {
        let mut reader = Reader::new(stored);
        if reader.u32()? != checksum(reader.rest()) {
            return Err(Malformed::new("a block fails its checksum"));
        }
        let block = Self(match reader.u8()? {
            CODEC_NONE => Bytes::copy_from_slice(reader.rest()),
            CODEC_ZSTD => zstd::bulk::decompress(reader.rest(), entry.raw_bytes as usize)
                .map_err(|error| Malformed::new(format!("a block does not decompress: {error}")))?
                .into(),
            codec => {
                return Err(Malformed::new(format!("codec {codec} needs a newer version of pico")));
            }
        });
        let (mut rest, mut end) = (block.0.clone(), None);
        while !rest.is_empty() {
            end = Some(split_batch(&mut rest)?.batch.end());
        }
        if end != Some(entry.end) || block.size_bytes() != entry.raw_bytes as usize {
            return Err(Malformed::new("a block is not the one that the catalog describes"));
        }
        Ok(block)
    }

    /// Decodes blocks that lie back to back. Damage to one does not touch its neighbours.
    pub fn decode_run(
        stored: &[u8],
        entries: &[BlockEntry],
    ) -> impl Iterator<Item = Result<Self, Malformed>> {
        let mut reader = Reader::new(stored);
        entries
            .iter()
            .map(move |entry| Self::decode(reader.take(entry.stored_bytes.into())?, entry))
    }

    pub fn batches(&self) -> impl Iterator<Item = StoredBatch> + use<> {
        let mut rest = self.0.clone();
        // `decode` has walked these bytes, so only their end can stop this.
        std::iter::from_fn(move || split_batch(&mut rest).ok())
    }

    pub fn size_bytes(&self) -> usize {
        self.0.len()
    }
}

fn split_batch(rest: &mut Bytes) -> Result<StoredBatch, Malformed> {
    let appended = Timestamp(Reader::new(rest).i64()?);
    rest.advance(size_of::<i64>());
    Ok(StoredBatch { appended, batch: Batch::split_from(rest)? })
}
