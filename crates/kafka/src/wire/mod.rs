//! Frames and messages. A frame is a 32-bit length and then a header and a body.

mod probe;

use bytes::{BufMut, Bytes, BytesMut};
use kafka_protocol::messages::ResponseHeader;
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion};
use pico_record::Malformed;

pub(crate) const LENGTH_BYTES: usize = 4;

/// Takes a message off `bytes`, in memory that is bounded whatever lengths the message claims.
pub fn decode<M: Decodable>(bytes: &mut Bytes, version: i16) -> Result<M, Malformed> {
    let malformed = |error| Malformed::new(format!("{error:#}"));
    let mut probe = probe::Probe::new(bytes.clone());
    let rehearsed = M::decode(&mut probe, version).map(drop);
    probe.finish()?;
    rehearsed.map_err(malformed)?;
    M::decode(bytes, version).map_err(malformed)
}

/// A whole frame.
pub fn encode(
    (header, header_version): (&impl Encodable, i16),
    (body, version): (&impl Encodable, i16),
) -> Result<Bytes, Malformed> {
    let malformed = |error| Malformed::new(format!("a message cannot be encoded: {error:#}"));
    let size_bytes = header.compute_size(header_version).map_err(malformed)?
        + body.compute_size(version).map_err(malformed)?;
    let mut frame = BytesMut::with_capacity(LENGTH_BYTES + size_bytes);
    frame.put_u32(size_bytes as u32);
    header.encode(&mut frame, header_version).map_err(malformed)?;
    body.encode(&mut frame, version).map_err(malformed)?;
    Ok(frame.freeze())
}

pub(crate) fn encode_response<M: Encodable + HeaderVersion>(
    correlation_id: i32,
    response: &M,
    version: i16,
) -> Result<Bytes, Malformed> {
    let header = ResponseHeader::default().with_correlation_id(correlation_id);
    encode((&header, M::header_version(version)), (response, version))
}
