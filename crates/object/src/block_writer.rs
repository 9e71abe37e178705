//! Lays batches out as blocks. A large batch is not copied, but becomes a part of the output as it is.

use std::num::NonZeroU64;

use bytes::{BufMut, Bytes, BytesMut};
use pico_record::StoredBatch;
use pico_record::codec::checksum_of_parts;

use crate::BlockEntry;
use crate::block::{CODEC_NONE, CODEC_ZSTD, HEADER_BYTES};

const BLOCK_TARGET_BYTES: usize = 128 << 10;
const COMPRESS_MIN_BYTES: usize = 256;
/// After a block that did not shrink, this many bytes are stored without trying.
const COMPRESS_PAUSE_BYTES: usize = 2 << 20;
/// Each part is a write of its own to a file, which for a smaller batch costs more than a copy.
const SHARED_MIN_BYTES: usize = 32 << 10;
const TIME_BYTES: usize = size_of::<i64>();

pub(crate) struct BlockWriter {
    parts: Vec<Bytes>,
    /// The size of `parts`.
    parts_bytes: usize,
    /// What follows `parts`.
    open: BytesMut,
    compressor: Option<zstd::bulk::Compressor<'static>>,
}

fn raw_bytes(stored: &StoredBatch) -> usize {
    TIME_BYTES + stored.batch.as_bytes().len()
}

fn is_shared(stored: &StoredBatch) -> bool {
    stored.batch.as_bytes().len() >= SHARED_MIN_BYTES
}

/// What a batch adds to the memory of an object that is written without compression.
pub fn copied_bytes(stored: &StoredBatch) -> usize {
    if is_shared(stored) { HEADER_BYTES + TIME_BYTES } else { raw_bytes(stored) }
}

impl BlockWriter {
    pub(crate) fn new(compresses: bool, capacity_bytes: usize) -> Self {
        let compressor =
            compresses.then(|| zstd::bulk::Compressor::new(1).expect("zstd has a level 1"));
        let open = BytesMut::with_capacity(capacity_bytes);
        Self { parts: Vec::new(), parts_bytes: 0, open, compressor }
    }

    pub(crate) fn size_bytes(&self) -> usize {
        self.parts_bytes + self.open.len()
    }

    pub(crate) fn copy(&mut self, bytes: &[u8]) {
        self.open.extend_from_slice(bytes);
    }

    pub(crate) fn share(&mut self, bytes: Bytes) {
        self.parts_bytes += self.open.len() + bytes.len();
        self.parts.extend([self.open.split().freeze(), bytes]);
    }

    pub(crate) fn into_parts(mut self) -> Vec<Bytes> {
        self.parts.push(self.open.freeze());
        self.parts.retain(|part| !part.is_empty());
        self.parts
    }

    /// Writes the blocks of one extent. None has batches that were appended in different periods.
    pub(crate) fn put_blocks(
        &mut self,
        mut batches: &[StoredBatch],
        period_ms: Option<NonZeroU64>,
    ) -> Vec<BlockEntry> {
        let period = |stored: &StoredBatch| period_ms.map(|ms| stored.appended.0 as u64 / ms);
        let (mut blocks, mut compress_from) = (Vec::with_capacity(1), 0);
        while let Some(first) = batches.first() {
            let mut entry =
                BlockEntry { max_timestamp: first.batch.max_timestamp(), ..Default::default() };
            let (mut count, mut raw) = (0, 0);
            for stored in batches {
                if raw >= BLOCK_TARGET_BYTES || period(stored) != period(first) {
                    break;
                }
                (count, raw) = (count + 1, raw + raw_bytes(stored));
                (entry.end, entry.last_appended) = (stored.batch.end(), stored.appended);
                entry.max_timestamp = entry.max_timestamp.max(stored.batch.max_timestamp());
            }
            let (block, began) = (&batches[..count], self.size_bytes());
            if raw < COMPRESS_MIN_BYTES || began < compress_from {
                self.put_plain(block);
            } else if !self.put_compressed(block, raw) {
                compress_from = began + COMPRESS_PAUSE_BYTES;
                self.put_plain(block);
            }
            (entry.stored_bytes, entry.raw_bytes) =
                ((self.size_bytes() - began) as u32, raw as u32);
            blocks.push(entry);
            batches = &batches[count..];
        }
        blocks
    }

    fn put_plain(&mut self, batches: &[StoredBatch]) {
        self.open.put_u32(checksum_of_parts(|add| {
            add(&[CODEC_NONE]);
            payload(batches, add);
        }));
        self.open.put_u8(CODEC_NONE);
        for stored in batches {
            self.open.put_i64(stored.appended.0);
            if is_shared(stored) {
                self.share(stored.batch.clone().into());
            } else {
                self.copy(stored.batch.as_bytes());
            }
        }
    }

    /// Returns `false`, and writes nothing, unless compression is on and pays.
    fn put_compressed(&mut self, batches: &[StoredBatch], raw_bytes: usize) -> bool {
        let Some(compressor) = &mut self.compressor else { return false };
        let mut raw = Vec::with_capacity(raw_bytes);
        payload(batches, &mut |bytes| raw.extend_from_slice(bytes));
        let pays = |compressed: &Vec<u8>| compressed.len() <= raw_bytes - raw_bytes / 8;
        let Some(compressed) = compressor.compress(&raw).ok().filter(pays) else { return false };
        self.open.put_u32(checksum_of_parts(|add| {
            add(&[CODEC_ZSTD]);
            add(&compressed);
        }));
        self.open.put_u8(CODEC_ZSTD);
        self.copy(&compressed);
        true
    }
}

/// Passes a block's payload to `add`, a part at a time.
fn payload(batches: &[StoredBatch], add: &mut dyn FnMut(&[u8])) {
    for stored in batches {
        add(&stored.appended.0.to_be_bytes());
        add(stored.batch.as_bytes());
    }
}
