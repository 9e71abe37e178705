//! The data object format: a header, blocks sorted by stream, and an index that says whose they
//! are. `docs/reference/formats.md` has the layout.

use std::fmt;
use std::num::NonZeroU64;

use object_store::PutPayload;
use pico_record::codec::{Reader, checksum, put_sized, put_varint};
use pico_record::{Malformed, ObjectId, Offset, Partition, StoredBatch, StreamId, StreamName};

use crate::block_writer::BlockWriter;
use crate::{Block, BlockEntry, Extent, Place};

/// The magic, the version, and the bits of features that a reader must know.
const HEADER: [u8; 8] = *b"PICD\x00\x01\x00\x00";
/// The index's length, and a checksum of the index and that length.
const FOOTER_BYTES: usize = 8;

/// Whose records an extent holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Label {
    pub stream: StreamId,
    pub partition: Partition,
    pub name: StreamName,
}

/// One line of an object's own index.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct IndexEntry {
    pub label: Label,
    pub extent: Extent,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compression {
    None,
    /// zstd, for each block that it shrinks by an eighth or more.
    WherePays,
}

/// Builds one data object in memory, an extent at a time.
pub struct ObjectWriter {
    object: ObjectId,
    blocks: BlockWriter,
    index: Vec<u8>,
}

impl ObjectWriter {
    pub fn new(object: ObjectId, compression: Compression, capacity_bytes: usize) -> Self {
        let mut blocks = BlockWriter::new(compression == Compression::WherePays, capacity_bytes);
        blocks.copy(&HEADER);
        Self { object, blocks, index: Vec::new() }
    }

    pub fn size_bytes(&self) -> usize {
        self.blocks.size_bytes() + self.index.len() + FOOTER_BYTES
    }

    /// What its blocks take.
    pub fn block_bytes(&self) -> u64 {
        (self.blocks.size_bytes() - HEADER.len()) as u64
    }

    /// Adds one extent that begins at `start` and holds `batches`, of which there is at least one.
    pub fn add(&mut self, label: &Label, start: Offset, batches: &[StoredBatch]) -> Extent {
        self.add_by_period(label, start, batches, None)
    }

    /// Like [`add`](Self::add), and begins a block wherever the time of append passes a multiple of `period_ms`.
    pub fn add_by_period(
        &mut self,
        label: &Label,
        start: Offset,
        batches: &[StoredBatch],
        period_ms: Option<NonZeroU64>,
    ) -> Extent {
        let position = self.blocks.size_bytes() as u64;
        let blocks = self.blocks.put_blocks(batches, period_ms);
        let extent = extent_of(start, Place::Object { object: self.object, position }, blocks);
        for number in [label.stream.0, label.partition.0.into(), start.0, extent.end.0, position] {
            put_varint(&mut self.index, number);
        }
        put_sized(&mut self.index, label.name.as_str().as_bytes());
        put_sized(&mut self.index, &extent.encode_blocks());
        extent
    }

    pub fn finish(mut self) -> PutPayload {
        self.index.extend((self.index.len() as u32).to_be_bytes());
        self.index.extend(checksum(&self.index).to_be_bytes());
        self.blocks.share(self.index.into());
        PutPayload::from_iter(self.blocks.into_parts())
    }
}

impl fmt::Debug for ObjectWriter {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "ObjectWriter({}, {} bytes)", self.object, self.size_bytes())
    }
}

/// An extent that carries its own blocks, for the catalog to hold.
pub fn inline_extent(start: Offset, batches: &[StoredBatch]) -> Extent {
    let mut writer = BlockWriter::new(false, 0);
    let blocks = writer.put_blocks(batches, None);
    extent_of(start, Place::Inline(PutPayload::from_iter(writer.into_parts()).into()), blocks)
}

fn extent_of(start: Offset, place: Place, blocks: Vec<BlockEntry>) -> Extent {
    Extent {
        start,
        end: blocks.last().expect("an extent has a batch").end,
        place,
        blocks,
        aborted: Default::default(),
    }
}

/// Reads a whole object's own index, which explains it without the catalog.
pub fn read_index(object: ObjectId, bytes: &[u8]) -> Result<Vec<IndexEntry>, Malformed> {
    let header = Reader::new(bytes).take(HEADER.len() as u64)?;
    if header != HEADER {
        return Err(Malformed::new(match header[..4] == HEADER[..4] {
            true => "its format needs a newer version of pico",
            false => "it is not a data object",
        }));
    }
    let (body, footer) = bytes.split_at(bytes.len() - FOOTER_BYTES);
    let mut footer = Reader::new(footer);
    let index_at = body.len().checked_sub(footer.u32()? as usize);
    let sum = footer.u32()?;
    let index =
        index_at.filter(|&at| checksum(&bytes[at..body.len() + 4]) == sum).map(|at| &body[at..]);
    let mut index =
        Reader::new(index.ok_or_else(|| Malformed::new("its index fails its checksum"))?);
    let mut entries = Vec::new();
    while !index.is_empty() {
        let (stream, partition) = (StreamId(index.varint()?), Partition(index.varint32()?));
        let offsets = Offset(index.varint()?)..Offset(index.varint()?);
        let place = Place::Object { object, position: index.varint()? };
        let name = str::from_utf8(index.sized()?).ok().and_then(|name| name.parse().ok());
        let name = name.ok_or_else(|| Malformed::new("its index holds a bad name"))?;
        let extent = Extent::decode(offsets, place, index.sized()?)?;
        entries.push(IndexEntry { label: Label { stream, partition, name }, extent });
    }
    Ok(entries)
}

/// A whole object's index, if all its blocks are sound.
pub fn verify(object: ObjectId, bytes: &[u8]) -> Result<Vec<IndexEntry>, Malformed> {
    let entries = read_index(object, bytes)?;
    for IndexEntry { extent, .. } in &entries {
        let stored = bytes.get(extent.byte_range(0..0).start as usize..).unwrap_or_default();
        Block::decode_run(stored, &extent.blocks).try_for_each(|block| block.map(drop))?;
    }
    Ok(entries)
}
