//! Reads the stored form of records: Kafka's RecordBatch v2.
//!
//! Readers tolerate gaps in offsets and see no records in a control batch.

use std::ops::Range;

use bytes::Bytes;

use crate::codec::{Malformed, Reader, checksum};
use crate::{
    InvalidBatch, Offset, Record, StoredRecord, StreamEpoch, Timestamp, compression, error,
};

/// Where the fields of a batch's header begin.
pub(crate) mod field {
    pub(crate) const BASE_OFFSET: usize = 0;
    pub(crate) const LENGTH: usize = 8;
    pub(crate) const LEADER_EPOCH: usize = 12;
    pub(crate) const MAGIC: usize = 16;
    pub(crate) const CHECKSUM: usize = 17;
    pub(crate) const ATTRIBUTES: usize = 21;
    pub(crate) const LAST_OFFSET_DELTA: usize = 23;
    pub(crate) const BASE_TIMESTAMP: usize = 27;
    pub(crate) const MAX_TIMESTAMP: usize = 35;
    pub(crate) const PRODUCER: usize = 43;
    pub(crate) const PRODUCER_EPOCH: usize = 51;
    pub(crate) const SEQUENCE: usize = 53;
    pub(crate) const COUNT: usize = 57;
    pub(crate) const RECORDS: usize = 61;
}

pub(crate) const MAGIC: u8 = 2;
pub(crate) const LOG_APPEND_TIME: u16 = 1 << 3;
const CODEC_MASK: u16 = 0b111;
pub(crate) const TRANSACTIONAL: u16 = 1 << 4;
pub(crate) const CONTROL: u16 = 1 << 5;

/// One stored record batch. Clones share the same bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Batch(Bytes);

/// A batch, and when its owner appended it. That time, not the records' own, drives retention.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoredBatch {
    pub appended: Timestamp,
    pub batch: Batch,
}

impl From<Batch> for Bytes {
    fn from(batch: Batch) -> Self {
        batch.0
    }
}

impl Batch {
    /// The largest size that the records of a compressed batch may inflate to.
    pub const INFLATED_MAX_BYTES: usize = error::INFLATED_MAX_BYTES;

    /// Takes the first batch off `bytes`. It checks the framing; whatever holds the batch (a WAL
    /// frame, a block) has its own checksum.
    pub fn split_from(bytes: &mut Bytes) -> Result<Self, Malformed> {
        let mut header = Reader::new(bytes);
        let base_offset = header.i64()?;
        let length = header.u32()?;
        let size_bytes = field::LEADER_EPOCH + header.take(length.into())?.len();
        if size_bytes < field::RECORDS || bytes[field::MAGIC] != MAGIC || base_offset < 0 {
            return Err(Malformed::new("it is not a record batch of version 2"));
        }
        Ok(Self(bytes.split_to(size_bytes)))
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// A part of [`as_bytes`](Self::as_bytes), such as a record's body, without a copy.
    #[doc(hidden)]
    pub fn share(&self, part: &[u8]) -> Bytes {
        self.0.slice_ref(part)
    }

    /// The same batch, in memory of its own.
    pub fn copied(&self) -> Self {
        Self(Bytes::copy_from_slice(&self.0))
    }

    /// The offset of its first record, unless that was removed.
    pub fn start(&self) -> Offset {
        Offset(u64::from_be_bytes(get(&self.0, field::BASE_OFFSET)))
    }

    /// The offset after its last record.
    pub fn end(&self) -> Offset {
        self.start() + u64::from(u32::from_be_bytes(get(&self.0, field::LAST_OFFSET_DELTA))) + 1
    }

    /// How many records it has. On a compacted stream, that may be fewer than its offsets.
    pub fn count(&self) -> u32 {
        u32::from_be_bytes(get(&self.0, field::COUNT))
    }

    pub fn max_timestamp(&self) -> Timestamp {
        Timestamp(i64::from_be_bytes(get(&self.0, field::MAX_TIMESTAMP)))
    }

    pub(crate) fn attributes(&self) -> u16 {
        u16::from_be_bytes(get(&self.0, field::ATTRIBUTES))
    }

    pub fn is_compressed(&self) -> bool {
        codec(&self.0) != 0
    }

    /// The same batch with no codec.
    pub fn inflated(&self) -> Result<Self, Malformed> {
        self.inflated_within(Self::INFLATED_MAX_BYTES)
            .map_err(|reason| Malformed::new(reason.to_string()))
    }

    pub(crate) fn inflated_within(&self, max_bytes: usize) -> Result<Self, InvalidBatch> {
        if !self.is_compressed() {
            return Ok(self.clone());
        }
        let (header, records) = self.0.split_at(field::RECORDS);
        let mut out = Vec::with_capacity(header.len() + max_bytes.min(records.len() * 4));
        out.extend_from_slice(header);
        compression::inflate(codec(header), records, &mut out, max_bytes)?;
        set(&mut out, field::ATTRIBUTES, (self.attributes() & !CODEC_MASK).to_be_bytes());
        set_length_and_checksum(&mut out);
        Ok(Self(out.into()))
    }

    /// Appends the batch to `out`, with its leader epoch capped at `epoch`. Batches that a fork
    /// inherits carry the source stream's epochs, which say nothing about the fork's.
    pub fn copy_to(&self, out: &mut Vec<u8>, epoch: StreamEpoch) {
        let (at, own) = (out.len(), i32::from_be_bytes(get(&self.0, field::LEADER_EPOCH)));
        out.extend_from_slice(&self.0);
        set(&mut out[at..], field::LEADER_EPOCH, own.min(epoch.0).to_be_bytes());
    }

    /// The records at or after `from`, without allocating. Stop at the first error. A compressed
    /// batch has to be [`inflated`](Self::inflated) first.
    pub fn records(
        &self,
        from: Offset,
    ) -> impl Iterator<Item = Result<StoredRecord<'_>, Malformed>> {
        records(&self.0, from)
    }

    /// A copy without the records outside `keep`, so that their bytes are gone for good. It ends where `keep` does,
    /// if that is sooner, and one that lies wholly past `keep` becomes a [gap](Self::gap) up to there.
    pub fn sliced(&self, keep: Range<Offset>) -> Result<Self, Malformed> {
        if self.start() >= keep.end {
            return Ok(Self::gap(keep.end));
        }
        let mut out = self.inflated()?.filtered(|offset, _| Ok(keep.contains(&offset)))?;
        let last_delta = self.end().min(keep.end) - self.start() - 1;
        set(&mut out, field::LAST_OFFSET_DELTA, (last_delta as u32).to_be_bytes());
        set_length_and_checksum(&mut out);
        Ok(Self(out.into()))
    }

    /// The batch with only the records that `keep` wants. Its offsets, its producer and its codec stay as they are.
    pub fn retaining(
        &self,
        mut keep: impl FnMut(Offset, Record<'_>) -> bool,
    ) -> Result<Self, Malformed> {
        let mut plain = self
            .inflated()?
            .filtered(|offset, fields| Ok(keep(offset, Record::decode(fields)?)))?;
        match u32::from_be_bytes(get(&plain, field::COUNT)) {
            count if count == self.count() => return Ok(self.clone()),
            1.. if self.is_compressed() => {
                let records = plain.split_off(field::RECORDS);
                set(&mut plain, field::ATTRIBUTES, self.attributes().to_be_bytes());
                compression::deflate(codec(&self.0), &records, &mut plain)
                    .expect("memory takes any write");
            }
            _ => {}
        }
        set_length_and_checksum(&mut plain);
        plain.shrink_to_fit();
        Ok(Self(plain.into()))
    }

    /// Its header and some of its records, with their count set.
    fn filtered(
        &self,
        mut keep: impl FnMut(Offset, Reader<'_>) -> Result<bool, Malformed>,
    ) -> Result<Vec<u8>, Malformed> {
        let (header, records) = self.0.split_at(field::RECORDS);
        let (mut out, mut reader, mut count) = (header.to_vec(), Reader::new(records), 0u32);
        while !reader.is_empty() {
            let before = reader.rest();
            let (_, offset_delta, fields) = next_record(&mut reader, self.attributes())?;
            if keep(self.start() + offset_delta, fields)? {
                out.extend_from_slice(&before[..before.len() - reader.rest().len()]);
                count += 1;
            }
        }
        set(&mut out, field::COUNT, count.to_be_bytes());
        Ok(out)
    }

    /// A batch with no records, which tells a reader that there are none before `end`. That is above 0.
    pub fn gap(end: Offset) -> Self {
        let mut out = vec![0; field::RECORDS];
        set(&mut out, field::BASE_OFFSET, (end.0 - 1).to_be_bytes());
        out[field::MAGIC] = MAGIC;
        // No leader epoch, no timestamps and no producer.
        out[field::LEADER_EPOCH..field::MAGIC].fill(0xff);
        out[field::BASE_TIMESTAMP..field::COUNT].fill(0xff);
        set_length_and_checksum(&mut out);
        Self(out.into())
    }
}

pub(crate) fn codec(batch: &[u8]) -> u16 {
    u16::from_be_bytes(get(batch, field::ATTRIBUTES)) & CODEC_MASK
}

/// The records of a whole batch, from an offset on.
pub(crate) fn records(
    batch: &[u8],
    from: Offset,
) -> impl Iterator<Item = Result<StoredRecord<'_>, Malformed>> {
    let attributes = u16::from_be_bytes(get(batch, field::ATTRIBUTES));
    let base_offset = Offset(u64::from_be_bytes(get(batch, field::BASE_OFFSET)));
    let base_timestamp = i64::from_be_bytes(get(batch, field::BASE_TIMESTAMP));
    let max_timestamp = i64::from_be_bytes(get(batch, field::MAX_TIMESTAMP));
    let hidden = attributes & CONTROL != 0;
    let mut reader = Reader::new(if hidden { &[] } else { &batch[field::RECORDS..] });
    let mut next = move || {
        while !reader.is_empty() {
            let (timestamp_delta, offset_delta, fields) = next_record(&mut reader, attributes)?;
            let offset = base_offset + offset_delta;
            if offset >= from {
                let timestamp = Timestamp(match attributes & LOG_APPEND_TIME {
                    0 => base_timestamp.saturating_add(timestamp_delta),
                    _ => max_timestamp,
                });
                return Ok(Some(StoredRecord {
                    offset,
                    timestamp,
                    record: Record::decode(fields)?,
                }));
            }
        }
        Ok(None)
    };
    std::iter::from_fn(move || next().transpose())
}

/// Steps over one record, and returns its timestamp delta, its offset delta and its other fields.
#[inline]
fn next_record<'a>(
    reader: &mut Reader<'a>,
    attributes: u16,
) -> Result<(i64, u64, Reader<'a>), Malformed> {
    if attributes & CODEC_MASK != 0 {
        return Err(Malformed::new("a record batch is still compressed"));
    }
    let length = reader.zigzag()?;
    let mut fields = Reader::new(reader.take(length as u64)?);
    fields.u8()?;
    let timestamp_delta = fields.zigzag()?;
    let offset_delta = u32::try_from(fields.zigzag()?)
        .map_err(|_| Malformed::new("a record's offset lies outside its batch"))?;
    Ok((timestamp_delta, offset_delta.into(), fields))
}

#[inline]
pub(crate) fn get<const N: usize>(batch: &[u8], at: usize) -> [u8; N] {
    batch[at..at + N].try_into().expect("the slice has N bytes")
}

#[inline]
pub(crate) fn set<const N: usize>(batch: &mut [u8], at: usize, value: [u8; N]) {
    batch[at..at + N].copy_from_slice(&value);
}

pub(crate) fn set_length_and_checksum(batch: &mut [u8]) {
    set(batch, field::LENGTH, ((batch.len() - field::LEADER_EPOCH) as u32).to_be_bytes());
    set(batch, field::CHECKSUM, checksum(&batch[field::ATTRIBUTES..]).to_be_bytes());
}
