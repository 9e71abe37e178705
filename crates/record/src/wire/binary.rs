//! The Pico protocol's binary batch: a version, a count, and records with 32-bit lengths.
//! In a read, each record follows its offset and timestamp.

use crate::codec::Reader;
use crate::{HeaderBuffer, Malformed, Offset, Record, StoredRecord, Timestamp};

pub const CONTENT_TYPE: &str = "application/vnd.picomq.batch";
const VERSION: u8 = 1;

/// Writes one batch: all of [`Record`]s for an append, or all of [`StoredRecord`]s for a read.
#[derive(Debug)]
pub struct Writer {
    bytes: Vec<u8>,
    count: u32,
}

impl Writer {
    pub fn with_capacity(size_bytes: usize) -> Self {
        let mut bytes = Vec::with_capacity(size_bytes + 5);
        bytes.extend_from_slice(&[VERSION, 0, 0, 0, 0]);
        Self { bytes, count: 0 }
    }

    #[inline]
    pub fn push(&mut self, record: Record<'_>) {
        self.count += 1;
        self.put(record.key);
        self.bytes.extend_from_slice(&record.headers.len().to_be_bytes());
        for (name, value) in record.headers.iter() {
            self.put(Some(name.as_bytes()));
            self.put(value);
        }
        self.put(record.body);
    }

    #[inline]
    pub fn push_stored(&mut self, stored: StoredRecord<'_>) {
        self.bytes.extend_from_slice(&stored.offset.0.to_be_bytes());
        self.bytes.extend_from_slice(&stored.timestamp.0.to_be_bytes());
        self.push(stored.record);
    }

    #[inline]
    fn put(&mut self, bytes: Option<&[u8]>) {
        self.bytes.extend_from_slice(&bytes.map_or(-1, |bytes| bytes.len() as i32).to_be_bytes());
        self.bytes.extend_from_slice(bytes.unwrap_or_default());
    }

    pub fn finish(mut self) -> Vec<u8> {
        self.bytes[1..5].copy_from_slice(&self.count.to_be_bytes());
        self.bytes
    }
}

/// Hands each record of an append to `visit`.
pub fn decode_append(bytes: &[u8], mut visit: impl FnMut(Record<'_>)) -> Result<(), Malformed> {
    decode(bytes, |reader, headers| record(reader, headers).map(&mut visit))
}

/// Hands each record of a read to `visit`.
pub fn decode_read(bytes: &[u8], mut visit: impl FnMut(StoredRecord<'_>)) -> Result<(), Malformed> {
    decode(bytes, |reader, headers| {
        let (offset, timestamp) = (Offset(reader.u64()?), Timestamp(reader.i64()?));
        visit(StoredRecord { offset, timestamp, record: record(reader, headers)? });
        Ok(())
    })
}

fn decode<'a>(
    bytes: &'a [u8],
    mut next: impl FnMut(&mut Reader<'a>, &mut HeaderBuffer) -> Result<(), Malformed>,
) -> Result<(), Malformed> {
    let mut reader = Reader::new(bytes);
    let version = reader.u8()?;
    if version != VERSION {
        return Err(Malformed::new(format!("its version is {version}, not {VERSION}")));
    }
    let mut headers = HeaderBuffer::default();
    for index in 0..reader.u32()? {
        next(&mut reader, &mut headers)
            .map_err(|reason| Malformed::new(format!("record {index}: {reason}")))?;
    }
    reader.finish()
}

#[inline]
fn record<'a: 'r, 'r>(
    reader: &mut Reader<'a>,
    headers: &'r mut HeaderBuffer,
) -> Result<Record<'r>, Malformed> {
    let key = nullable(reader)?;
    headers.clear();
    for _ in 0..reader.u32()? {
        let length = reader.u32()?;
        let name = str::from_utf8(reader.take(length.into())?)
            .map_err(|_| Malformed::new("a header's name is not UTF-8"))?;
        headers.push(name, nullable(reader)?);
    }
    Ok(Record { key, headers: headers.headers(), body: nullable(reader)? })
}

#[inline]
fn nullable<'a>(reader: &mut Reader<'a>) -> Result<Option<&'a [u8]>, Malformed> {
    let length = reader.u32()? as i32;
    reader.nullable(length.into())
}
