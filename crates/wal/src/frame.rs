//! The envelope of a WAL batch or a seal, the same on every back end.

use bytes::Bytes;
use pico_record::codec::{Reader, checksum, put_sized, put_varint};
use pico_record::{Malformed, NodeEpoch, WalPosition};

const MAGIC: &[u8; 4] = b"PICW";
const VERSION: u8 = 1;
const CHECKSUM_AT: usize = 4;
const CHECKED_FROM: usize = 8;
const KIND_AT: usize = 9;
const LENGTH_AT: usize = 12;
const KIND_BATCH: u8 = 0;
const KIND_SEAL: u8 = 1;
/// The required feature of format level 2: the payload begins with [`Evidence`].
const HAS_EVIDENCE: u16 = 1;

/// What a writer knew to be durable when it cut a batch. Whoever replays the batch can then tell
/// whether a store has since forgotten any of that.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Evidence {
    /// Every batch below this had been acknowledged.
    pub acknowledged: WalPosition,
    /// How far the metadata database had come. A WAL does not look inside.
    pub progress: Bytes,
}

/// A batch or a seal that knows its place, with a checksum that was just made or verified.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Frame {
    epoch: NodeEpoch,
    number: WalPosition,
    evidence: Option<Evidence>,
    payload_at: usize,
    bytes: Bytes,
}

impl Frame {
    /// All that a seal has.
    pub const HEADER_BYTES: usize = 32;

    /// A batch whose payload, of about `size_bytes`, is written by `fill`. At format level 1 it has
    /// no evidence.
    pub fn batch(
        epoch: NodeEpoch,
        number: WalPosition,
        evidence: Option<Evidence>,
        size_bytes: usize,
        fill: impl FnOnce(&mut Vec<u8>),
    ) -> Self {
        Self::build(KIND_BATCH, epoch, number, evidence, size_bytes, fill)
    }

    pub fn seal(epoch: NodeEpoch, number: WalPosition) -> Self {
        Self::build(KIND_SEAL, epoch, number, None, 0, |_| {})
    }

    fn build(
        kind: u8,
        epoch: NodeEpoch,
        number: WalPosition,
        evidence: Option<Evidence>,
        size_bytes: usize,
        fill: impl FnOnce(&mut Vec<u8>),
    ) -> Self {
        const EVIDENCE_BYTES: usize = 64;
        let features = if evidence.is_some() { HAS_EVIDENCE } else { 0 };
        let mut bytes = Vec::with_capacity(Self::HEADER_BYTES + EVIDENCE_BYTES + size_bytes);
        bytes.extend_from_slice(MAGIC);
        bytes.extend_from_slice(&[0, 0, 0, 0, VERSION, kind]);
        bytes.extend_from_slice(&features.to_be_bytes());
        bytes.extend_from_slice(&[0; 4]);
        bytes.extend_from_slice(&epoch.0.to_be_bytes());
        bytes.extend_from_slice(&number.0.to_be_bytes());
        if let Some(Evidence { acknowledged, progress }) = &evidence {
            put_varint(&mut bytes, acknowledged.0);
            put_sized(&mut bytes, progress);
        }
        let payload_at = bytes.len();
        fill(&mut bytes);
        let length =
            u32::try_from(bytes.len() - Self::HEADER_BYTES).expect("a batch is under 4 GiB");
        bytes[LENGTH_AT..LENGTH_AT + 4].copy_from_slice(&length.to_be_bytes());
        let sum = checksum(&bytes[CHECKED_FROM..]);
        bytes[CHECKSUM_AT..CHECKED_FROM].copy_from_slice(&sum.to_be_bytes());
        Self { epoch, number, evidence, payload_at, bytes: bytes.into() }
    }

    /// The whole frame that `bytes` begin with, if they do. An error is a format that is too new.
    pub(crate) fn at_start_of(bytes: &Bytes) -> Result<Option<Self>, Malformed> {
        let size_bytes = Self::claimed_size(bytes).filter(|&size| size <= bytes.len());
        size_bytes.and_then(|size| Self::verify(bytes.slice(..size)).ok()).transpose()
    }

    /// The size of the frame that begins with these bytes, if one seems to.
    fn claimed_size(header: &[u8]) -> Option<usize> {
        let length = Reader::new(header.get(LENGTH_AT..)?).u32().ok()?;
        header.starts_with(MAGIC).then_some(Self::HEADER_BYTES + length as usize)
    }

    /// Verifies that `bytes` is one whole frame. A format that is too new is `Ok(Err(_))`, since it
    /// must not be taken for a torn write.
    pub(crate) fn verify(bytes: Bytes) -> Result<Result<Self, Malformed>, Malformed> {
        if Self::claimed_size(&bytes) != Some(bytes.len()) {
            return Err(Malformed::new("it is cut short, or is not a WAL batch"));
        }
        let mut reader = Reader::new(&bytes[CHECKSUM_AT..]);
        if reader.u32()? != checksum(reader.rest()) {
            return Err(Malformed::new("it fails its checksum"));
        }
        let (version, kind, required_features) = (reader.u8()?, reader.u8()?, reader.u16()?);
        if version != VERSION || kind > KIND_SEAL || required_features & !HAS_EVIDENCE != 0 {
            return Ok(Err(Malformed::new("its format needs a newer version of pico")));
        }
        reader.u32()?;
        let (epoch, number) = (NodeEpoch(reader.u64()?), WalPosition(reader.u64()?));
        let mut evidence = None;
        if required_features & HAS_EVIDENCE != 0 {
            let acknowledged = WalPosition(reader.varint()?);
            evidence = Some(Evidence { acknowledged, progress: bytes.slice_ref(reader.sized()?) });
        }
        let payload_at = bytes.len() - reader.rest().len();
        Ok(Ok(Self { epoch, number, evidence, payload_at, bytes }))
    }

    /// Verifies that `bytes` is the frame that belongs at this place.
    pub fn decode(bytes: Bytes, epoch: NodeEpoch, number: WalPosition) -> Result<Self, Malformed> {
        let frame = Self::verify(bytes)??;
        match (frame.epoch, frame.number) == (epoch, number) {
            true => Ok(frame),
            false => Err(Malformed::new("it holds another batch than its place says")),
        }
    }

    pub fn epoch(&self) -> NodeEpoch {
        self.epoch
    }

    pub fn number(&self) -> WalPosition {
        self.number
    }

    pub fn is_seal(&self) -> bool {
        self.bytes[KIND_AT] == KIND_SEAL
    }

    pub fn evidence(&self) -> Option<&Evidence> {
        self.evidence.as_ref()
    }

    /// The whole frame, as it is stored.
    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    pub fn payload(&self) -> Bytes {
        self.bytes.slice(self.payload_at..)
    }
}
