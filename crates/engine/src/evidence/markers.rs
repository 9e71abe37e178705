//! The two small objects by which the bucket remembers an epoch. `docs/reference/formats.md` has their layouts.
//!
//! A *claim* says that a number is taken, for ever. A *progress marker* says how far the database and
//! the WAL had come.

use bytes::Bytes;
use pico_meta::Progress;
use pico_object::Bucket;
use pico_record::codec::{Reader, checksum, put_varint};
use pico_record::{Malformed, NodeEpoch, WalPosition};

use crate::error::Error;

const CLAIMS: &str = "claims";
const CLAIM_HEADER: &[u8] = b"PICC\x01";
const PROGRESS_HEADER: &[u8] = b"PICP\x01";

/// What an epoch knew to be durable.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct ProgressMarker {
    /// Every batch of its WAL below this had been acknowledged.
    pub(super) acknowledged: WalPosition,
    pub(super) progress: Progress,
}

/// Padded, so that keys sort as their epochs do.
pub(crate) fn claim_key(epoch: NodeEpoch) -> String {
    format!("{CLAIMS}/{:020}", epoch.0)
}

fn progress_key(epoch: NodeEpoch) -> String {
    format!("progress/{epoch}")
}

/// Takes an epoch's number, before anything else is written under it.
pub(crate) async fn claim(bucket: &Bucket, epoch: NodeEpoch, nonce: u64) -> Result<(), Error> {
    let key = claim_key(epoch);
    if bucket.put_unless_found(&key, wrap(CLAIM_HEADER, &nonce.to_be_bytes())).await? {
        return Ok(());
    }
    match claimed_with(bucket, epoch).await? {
        Some(found) if found == nonce => Ok(()),
        Some(_) => Err(Error::LostData(format!(
            "another copy of the metadata database has just claimed epoch {epoch} in {bucket}"
        ))),
        None => Err(Error::Unavailable(format!("{} met a conflicting write", bucket.name(&key)))),
    }
}

/// The nonce of an epoch's claim, if it has one.
pub(crate) async fn claimed_with(bucket: &Bucket, epoch: NodeEpoch) -> Result<Option<u64>, Error> {
    read(bucket, &claim_key(epoch), CLAIM_HEADER, |mut reader| reader.u64()).await
}

/// The epochs above this one that have a claim, in order.
pub(crate) async fn claimed_after(
    bucket: &Bucket,
    epoch: NodeEpoch,
) -> Result<Vec<NodeEpoch>, Error> {
    let listed = bucket.list_after(CLAIMS, &claim_key(epoch)).await?;
    let number = |(key, _): &(String, u64)| key.rsplit('/').next()?.parse().ok();
    let mut epochs = Vec::from_iter(listed.iter().filter_map(number).map(NodeEpoch));
    epochs.sort();
    Ok(epochs)
}

impl ProgressMarker {
    /// One that says nothing, if the epoch has written none.
    pub(super) async fn read(bucket: &Bucket, epoch: NodeEpoch) -> Result<Self, Error> {
        let decode = |mut reader: Reader<'_>| {
            let acknowledged = WalPosition(reader.varint()?);
            Ok(Self { acknowledged, progress: Progress::decode(reader.rest())? })
        };
        Ok(read(bucket, &progress_key(epoch), PROGRESS_HEADER, decode).await?.unwrap_or_default())
    }

    pub(super) async fn write(self, bucket: &Bucket, epoch: NodeEpoch) -> Result<(), Error> {
        let mut body = Vec::new();
        put_varint(&mut body, self.acknowledged.0);
        body.extend(self.progress.encode());
        Ok(bucket.put(&progress_key(epoch), wrap(PROGRESS_HEADER, &body)).await?)
    }
}

/// Deletes the progress marker of an epoch that is being forgotten.
pub(crate) async fn forget_progress(bucket: &Bucket, epoch: NodeEpoch) -> Result<(), Error> {
    Ok(bucket.delete(vec![progress_key(epoch)]).await?)
}

fn wrap(header: &[u8], body: &[u8]) -> Bytes {
    let mut bytes = [header, body].concat();
    bytes.extend(checksum(&bytes).to_be_bytes());
    bytes.into()
}

async fn read<T>(
    bucket: &Bucket,
    key: &str,
    header: &[u8],
    decode: impl FnOnce(Reader<'_>) -> Result<T, Malformed>,
) -> Result<Option<T>, Error> {
    let Some(bytes) = bucket.get(key).await? else { return Ok(None) };
    let body = bytes.get(header.len()..bytes.len().saturating_sub(size_of::<u32>()));
    let body = body.filter(|body| wrap(header, body) == bytes);
    let body = body
        .ok_or_else(|| Malformed::new("it fails its checksum, or needs a newer version of pico"));
    Ok(Some(
        body.and_then(|body| decode(Reader::new(body)))
            .map_err(|reason| bucket.corrupt(key, reason))?,
    ))
}
