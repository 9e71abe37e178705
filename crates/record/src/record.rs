//! One record, borrowed from wherever it lies, and its encoding inside a batch.

use crate::codec::{Malformed, Reader, put_zigzag, zigzag_len};
use crate::{Offset, Timestamp};

/// A record as a writer supplies it. A record with no body is a tombstone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Record<'a> {
    pub key: Option<&'a [u8]>,
    pub headers: Headers<'a>,
    pub body: Option<&'a [u8]>,
}

/// A record as a reader gets it, with its offset and timestamp.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StoredRecord<'a> {
    pub offset: Offset,
    pub timestamp: Timestamp,
    pub record: Record<'a>,
}

impl<'a> Record<'a> {
    /// A record with no key and no headers.
    pub fn of_body(body: &'a [u8]) -> Self {
        Self { body: Some(body), ..Self::default() }
    }

    /// The size of the record's key, headers and body.
    #[inline]
    pub fn payload_bytes(&self) -> usize {
        let [key, body] = [self.key, self.body].map(|bytes| bytes.map_or(0, <[u8]>::len));
        key + body + self.headers.encoded.len()
    }

    /// The approximate size of the record once encoded in a batch.
    #[inline]
    pub fn size_bytes(&self) -> usize {
        let headers = zigzag_len(self.headers.count.into()) + self.headers.encoded.len();
        nullable_len(self.key) + nullable_len(self.body) + headers
    }

    #[inline]
    pub(crate) fn encode(&self, out: &mut Vec<u8>, offset_delta: i64) {
        put_zigzag(out, (2 + zigzag_len(offset_delta) + self.size_bytes()) as i64);
        out.extend_from_slice(&[0, 0]); // attributes, timestamp delta
        put_zigzag(out, offset_delta);
        put_nullable(out, self.key);
        put_nullable(out, self.body);
        put_zigzag(out, self.headers.count.into());
        out.extend_from_slice(self.headers.encoded);
    }

    /// Reads what follows a record's offset delta.
    #[inline]
    pub(crate) fn decode(mut fields: Reader<'a>) -> Result<Self, Malformed> {
        let key = get_nullable(&mut fields)?;
        let body = get_nullable(&mut fields)?;
        let count = u32::try_from(fields.zigzag()?)
            .map_err(|_| Malformed::new("a record has a negative number of headers"))?;
        let headers = Headers { count, encoded: fields.rest() };
        for _ in 0..count {
            get_header(&mut fields)?;
        }
        fields.finish()?;
        Ok(Self { key, headers, body })
    }
}

/// A record's headers, in order. Names may repeat and values may be null.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Headers<'a> {
    count: u32,
    /// Holds exactly `count` well-formed headers.
    encoded: &'a [u8],
}

impl<'a> Headers<'a> {
    pub fn len(&self) -> u32 {
        self.count
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub fn iter(&self) -> impl Iterator<Item = (&'a str, Option<&'a [u8]>)> + use<'a> {
        let mut encoded = Reader::new(self.encoded);
        (0..self.count).map_while(move |_| get_header(&mut encoded).ok())
    }
}

/// Builds [`Headers`]. One buffer can be cleared and used for many records.
#[derive(Clone, Debug, Default)]
pub struct HeaderBuffer {
    count: u32,
    encoded: Vec<u8>,
}

impl HeaderBuffer {
    pub fn push(&mut self, name: &str, value: Option<&[u8]>) {
        self.count += 1;
        put_nullable(&mut self.encoded, Some(name.as_bytes()));
        put_nullable(&mut self.encoded, value);
    }

    pub fn clear(&mut self) {
        self.count = 0;
        self.encoded.clear();
    }

    pub fn headers(&self) -> Headers<'_> {
        Headers { count: self.count, encoded: &self.encoded }
    }
}

fn get_header<'a>(reader: &mut Reader<'a>) -> Result<(&'a str, Option<&'a [u8]>), Malformed> {
    let name = get_nullable(reader)?.and_then(|name| str::from_utf8(name).ok());
    let name = name.ok_or_else(|| Malformed::new("a header's name is not UTF-8"))?;
    Ok((name, get_nullable(reader)?))
}

#[inline]
fn get_nullable<'a>(reader: &mut Reader<'a>) -> Result<Option<&'a [u8]>, Malformed> {
    let length = reader.zigzag()?;
    reader.nullable(length)
}

#[inline]
fn put_nullable(out: &mut Vec<u8>, bytes: Option<&[u8]>) {
    put_zigzag(out, bytes.map_or(-1, |bytes| bytes.len() as i64));
    out.extend_from_slice(bytes.unwrap_or_default());
}

#[inline]
fn nullable_len(bytes: Option<&[u8]>) -> usize {
    bytes.map_or(1, |bytes| zigzag_len(bytes.len() as i64) + bytes.len())
}
