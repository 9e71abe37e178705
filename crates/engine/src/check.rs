//! Compares the catalog with the bucket, while the cluster carries on. Whatever could be a change
//! in progress is looked at a second time before it is reported.

use std::collections::BTreeMap;

use pico_journal::Chain;
use pico_meta::{AuditedExtent, AuditedHead, AuditedObject, ExtentRow, PartitionId};
use pico_object::{Block, Bucket, BucketError, Extent, IndexEntry, Place};
use pico_record::{Malformed, NodeEpoch, ObjectId, StreamName};
use pico_runtime::offload;
use pico_wal::Frame;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

use crate::error::Error;
use crate::evidence::read_tip;
use crate::member::Member;

const PAGE_ROWS: usize = 1000;

/// What a check has to say as it goes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum CheckEvent {
    Progress(CheckProgress),
    /// Records are missing, doubled or corrupt.
    Damage(String),
    /// Something in the bucket that nothing will read or collect.
    Leak(String),
}

/// How much has been checked.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct CheckProgress {
    pub partitions: u64,
    pub extents: u64,
    pub objects: u64,
    /// Of the objects that were read and verified.
    pub verified_bytes: u64,
}

struct Check<'a> {
    member: &'a Member,
    bucket: &'a Bucket,
    events: mpsc::Sender<CheckEvent>,
    progress: CheckProgress,
}

pub(crate) async fn run(
    member: &Member,
    bucket: &Bucket,
    deep: bool,
    events: mpsc::Sender<CheckEvent>,
) -> Result<(), Error> {
    let mut check = Check { member, bucket, events, progress: CheckProgress::default() };
    check.heads().await?;
    check.extents().await?;
    check.objects(deep).await?;
    check.journal(deep).await?;
    check.wals().await
}

impl Check<'_> {
    async fn say(&self, event: CheckEvent) -> Result<(), Error> {
        self.member.tasks.check_serving()?;
        self.events
            .send(event)
            .await
            .map_err(|_| Error::Unavailable("no one is following the check".to_owned()))
    }

    async fn damage(
        &self,
        id: PartitionId,
        name: &Option<StreamName>,
        what: String,
    ) -> Result<(), Error> {
        let stream = name_of(id, name);
        self.say(CheckEvent::Damage(format!("{stream}, partition {}: {what}", id.partition))).await
    }

    async fn heads(&mut self) -> Result<(), Error> {
        let mut after = None;
        loop {
            let mut page = self.member.meta.audit.audit_heads(after.as_ref(), PAGE_ROWS).await?;
            for AuditedHead { id, name, offsets, covered_to } in &page {
                let covered_to = covered_to.unwrap_or(offsets.start);
                if covered_to != offsets.end {
                    self.damage(
                        *id,
                        name,
                        format!("it ends at {}, and its extents at {covered_to}", offsets.end),
                    )
                    .await?;
                }
            }
            self.progress.partitions += page.len() as u64;
            self.say(CheckEvent::Progress(self.progress)).await?;
            let Some(last) = page.pop() else { return Ok(()) };
            after = Some(last);
        }
    }

    async fn extents(&mut self) -> Result<(), Error> {
        let mut after = None;
        loop {
            let mut page = self.member.meta.audit.audit_extents(after.as_ref(), PAGE_ROWS).await?;
            for audited in &page {
                if let Some(what) = fault_of(audited) {
                    self.damage(audited.id, &audited.name, what).await?;
                }
            }
            self.progress.extents += page.len() as u64;
            self.say(CheckEvent::Progress(self.progress)).await?;
            let Some(last) = page.pop() else { return Ok(()) };
            after = Some(last);
        }
    }

    /// An object has a row from before its upload until after its deletion, so the listing goes first.
    async fn objects(&mut self, deep: bool) -> Result<(), Error> {
        let (meta, bucket) = (&self.member.meta, self.bucket);
        let mut listed = BTreeMap::from_iter(bucket.list("data").await?);
        let mut first = ObjectId(0);
        loop {
            let page = meta.audit.audit_objects(first, PAGE_ROWS).await?;
            let Some(last) = page.last() else { break };
            first = ObjectId(last.id.0 + 1);
            for object in page {
                let size_bytes = listed.remove(&Bucket::data_key(object.id));
                if object.is_live {
                    self.object(object, size_bytes, deep).await?;
                }
            }
            self.say(CheckEvent::Progress(self.progress)).await?;
        }
        for key in listed.into_keys() {
            // An upload that was expected to land late will be deleted.
            let id = Bucket::data_object(&key);
            let late = meta.objects.late_uploads(id.unwrap_or_default(), 1).await?.pop();
            if late.is_none_or(|late| Some(late.object) != id) {
                self.leak(&key).await?;
            }
        }
        Ok(())
    }

    async fn object(
        &mut self,
        object: AuditedObject,
        listed_bytes: Option<u64>,
        deep: bool,
    ) -> Result<(), Error> {
        let (meta, bucket) = (&self.member.meta, self.bucket);
        let key = Bucket::data_key(object.id);
        let size_bytes =
            if listed_bytes.is_some() { listed_bytes } else { bucket.size(&key).await? };
        let fault = match size_bytes {
            None => Some("is missing".to_owned()),
            Some(size_bytes) if size_bytes <= object.size_bytes => Some("is cut short".to_owned()),
            Some(_) if deep => self.contents(object.id).await?,
            Some(_) => None,
        };
        self.progress.objects += 1;
        let Some(fault) = fault else { return Ok(()) };
        // One that has been emptied meanwhile may be gone for a good reason.
        let Some((row, origin)) = meta.compaction.extents_in(object.id, None, 1).await?.pop()
        else {
            return Ok(());
        };
        let name = name_of(row.id, &origin.map(|origin| origin.name));
        self.say(CheckEvent::Damage(format!(
            "{} {fault}; it holds records of {name} and perhaps others",
            bucket.name(&key)
        )))
        .await
    }

    /// Verifies every checksum of an object, and that its index agrees with the catalog.
    async fn contents(&mut self, object: ObjectId) -> Result<Option<String>, Error> {
        let Some(bytes) = self.bucket.get(&Bucket::data_key(object)).await? else {
            return Ok(Some("is missing".to_owned()));
        };
        self.progress.verified_bytes += bytes.len() as u64;
        self.say(CheckEvent::Progress(self.progress)).await?;
        let index = match offload(move || verify(object, &bytes)).await {
            Ok(index) => index,
            Err(reason) => return Ok(Some(format!("is corrupt: {reason}"))),
        };
        let mut after = None;
        loop {
            let mut page =
                self.member.meta.compaction.extents_in(object, after.as_ref(), PAGE_ROWS).await?;
            for (ExtentRow { id, origin, extent }, stream) in &page {
                let name = name_of(*id, &stream.as_ref().map(|stream| stream.name.clone()));
                let own = index.get(&extent.byte_range(0..0).start);
                let owner = PartitionId { stream: *origin, ..*id };
                if !own.is_some_and(|(id, own)| {
                    *id == owner && own.blocks == extent.blocks && own.start <= extent.start
                }) {
                    return Ok(Some(format!(
                        "does not hold {name} from {} where the catalog says",
                        extent.start
                    )));
                }
            }
            let Some((last, _)) = page.pop() else { return Ok(None) };
            after = Some(last);
        }
    }

    /// Each image that the journal names must be whole, with the segments after it.
    async fn journal(&self, deep: bool) -> Result<(), Error> {
        let tip = async || Ok::<_, Error>(read_tip(&self.member.meta.journal.tip().await?)?.0);
        let (bucket, last) = (self.bucket, tip().await?);
        let listed = [bucket.list("image").await?, bucket.list("journal").await?];
        let listed = BTreeMap::from_iter(listed.into_iter().flatten());
        for image in &last.images {
            let chain = Chain { image: image.clone(), last: last.clone() };
            let fault = match chain.keys().find(|key| !listed.contains_key(key)) {
                Some(key) => Some(BucketError::Missing { object: bucket.name(&key) }),
                None if deep => chain.verify(bucket).await.err(),
                None => None,
            };
            // An image that has been replaced meanwhile may be gone for a good reason.
            if let Some(fault) = fault
                && tip().await?.images.iter().any(|named| named.id == image.id)
            {
                return self
                    .say(CheckEvent::Damage(format!("{fault}, and a restore may need it")))
                    .await;
            }
        }
        Ok(())
    }

    /// Of an epoch that is forgotten, only the seal and the floor marker should be left.
    async fn wals(&self) -> Result<(), Error> {
        let listed = self.bucket.list("wal").await?;
        let known = self.member.meta.epochs.epochs().await?;
        for (key, _) in
            listed.iter().filter(|(_, size_bytes)| *size_bytes > Frame::HEADER_BYTES as u64)
        {
            let epoch = key.split('/').nth(1).and_then(|epoch| epoch.parse().ok()).map(NodeEpoch);
            if !known.iter().any(|row| Some(row.epoch) == epoch) {
                self.leak(key).await?;
            }
        }
        Ok(())
    }

    async fn leak(&self, key: &str) -> Result<(), Error> {
        let bucket = self.bucket;
        let Some(size_bytes) = bucket.size(key).await? else { return Ok(()) };
        self.say(CheckEvent::Leak(format!(
            "{} ({size_bytes} bytes) is not in the catalog",
            bucket.name(key)
        )))
        .await
    }
}

/// A deleted stream has no name, though a fork may still read through its rows.
fn name_of(id: PartitionId, name: &Option<StreamName>) -> String {
    name.as_ref().map_or_else(|| format!("stream {}", id.stream), StreamName::to_string)
}

fn fault_of(
    AuditedExtent { end, expected_start, has_object, row, .. }: &AuditedExtent,
) -> Option<String> {
    let extent = match row {
        Ok(row) => &row.extent,
        Err(error) => return Some(error.to_string()),
    };
    match *expected_start {
        None => Some(format!("the extent that ends at {end} has no head")),
        Some(expected) if extent.start > expected => {
            Some(format!("a gap: no extent holds {expected} to {}", extent.start))
        }
        Some(expected) if extent.start < expected => {
            Some(format!("an overlap: the extent from {} should begin at {expected}", extent.start))
        }
        Some(_) => match &extent.place {
            Place::Inline(bytes) => Block::decode_run(bytes, &extent.blocks)
                .find_map(Result::err)
                .map(|reason| format!("its first records are corrupt: {reason}")),
            _ => (!has_object)
                .then(|| format!("the extent that ends at {end} is in an object that has died")),
        },
    }
}

/// An object's extents, by position, if all its blocks are sound.
fn verify(
    object: ObjectId,
    bytes: &[u8],
) -> Result<BTreeMap<u64, (PartitionId, Extent)>, Malformed> {
    let locate = |IndexEntry { label, extent }| {
        let id = PartitionId { stream: label.stream, partition: label.partition };
        (extent.byte_range(0..0).start, (id, extent))
    };
    Ok(pico_object::verify(object, bytes)?.into_iter().map(locate).collect())
}
