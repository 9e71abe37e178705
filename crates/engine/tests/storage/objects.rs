//! The data object format, bucket URIs and the block cache.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use pico_object::object_store::memory::InMemory;
use pico_object::{
    Block, BlockCache, Bucket, BucketError, BucketUri, Compression, Extent, Label, ObjectWriter,
    read_index,
};
use pico_record::{Malformed, ObjectId, Offset, Partition, StoredBatch, StreamId};
use pico_testkit::{Fault, Faults, FaultyStore};
use proptest::collection::vec;
use proptest::prelude::*;

use crate::support::{name, noise, stored_batches};

const OBJECT: ObjectId = ObjectId(5);

fn label(stream: u64) -> Label {
    Label { stream: StreamId(stream), partition: Partition(2), name: name(&format!("/s/{stream}")) }
}

fn decode(object: &[u8], extent: &Extent) -> Result<Vec<StoredBatch>, Malformed> {
    let range = extent.byte_range(0..extent.blocks.len());
    let blocks: Result<Vec<_>, _> =
        Block::decode_run(&object[range.start as usize..], &extent.blocks).collect();
    Ok(blocks?.iter().flat_map(Block::batches).collect())
}

proptest! {
    #![proptest_config(pico_testkit::seeded(30))]

    #[test]
    fn objects_round_trip(streams in vec(vec((0..90_000usize, 0..1u64 << 40, any::<bool>()), 1..6), 1..4), compress in any::<bool>()) {
        let mut writer = ObjectWriter::new(OBJECT, if compress { Compression::WherePays } else { Compression::None }, 0);
        let mut written = Vec::new();
        for (appends, stream) in streams.iter().zip(0..) {
            let (mut batches, mut next) = (Vec::new(), 0);
            // The gaps put offsets much more than 2^31 apart.
            for &(size, gap, repeats) in appends {
                let body = if repeats { "a".repeat(size) } else { noise(gap, size) };
                batches.extend(stored_batches(next + gap, gap as i64, &[body]));
                next += gap + 1;
            }
            written.push((label(stream), writer.add(&label(stream), Offset(0), &batches), batches));
        }
        let object = Bytes::from(writer.finish());
        let index = read_index(OBJECT, &object).unwrap();
        prop_assert_eq!(index.len(), written.len());
        for (entry, (label, extent, batches)) in index.into_iter().zip(written) {
            prop_assert_eq!(decode(&object, &entry.extent).unwrap(), batches);
            prop_assert_eq!((entry.label, entry.extent), (label, extent));
        }
    }
}

#[test]
fn an_object_takes_a_large_batch_without_a_copy() {
    let batches = stored_batches(0, 1, &[noise(1, 100_000), noise(2, 100), noise(3, 100_000)]);
    let mut writer = ObjectWriter::new(OBJECT, Compression::None, 0);
    let extent = writer.add(&label(1), Offset(0), &batches);
    let parts = writer.finish();
    let is_shared = |stored: &&StoredBatch| {
        parts.iter().any(|part| part.as_ptr() == stored.batch.as_bytes().as_ptr())
    };
    let shared_bytes: usize =
        batches.iter().filter(is_shared).map(|stored| stored.batch.as_bytes().len()).sum();
    assert!(parts.content_length() - shared_bytes < 1000);
    assert_eq!(decode(&Bytes::from(parts), &extent).unwrap(), batches);
}

#[test]
fn any_flipped_bit_and_any_cut_is_noticed() {
    let mut writer = ObjectWriter::new(OBJECT, Compression::WherePays, 0);
    writer.add(&label(1), Offset(0), &stored_batches(0, 1, &["plain"]));
    writer.add(&label(2), Offset(0), &stored_batches(0, 1, &["compressed".repeat(50)]));
    let object = Bytes::from(writer.finish());
    let read = |object: &[u8]| {
        read_index(OBJECT, object)?
            .iter()
            .try_for_each(|entry| decode(object, &entry.extent).map(drop))
    };
    assert_eq!(read(&object), Ok(()));
    for at in 0..object.len() {
        assert!(read(&object[..at]).is_err(), "cut at {at}");
        for bit in 0..8 {
            let mut damaged = object.to_vec();
            damaged[at] ^= 1 << bit;
            assert!(read(&damaged).is_err(), "bit {bit} of byte {at}");
        }
    }
}

async fn cached_object(damage: impl FnOnce(Bytes) -> Bytes) -> (Arc<BlockCache>, Extent, Faults) {
    let faults = Faults::default();
    let bucket = Bucket::new(
        Arc::new(FaultyStore { inner: Arc::new(InMemory::new()), faults: faults.clone() }),
        "test://b",
    );
    let mut writer = ObjectWriter::new(OBJECT, Compression::None, 0);
    let extent =
        writer.add(&label(1), Offset(0), &stored_batches(0, 1, &vec![noise(1, 1000); 1000]));
    bucket.put(&Bucket::data_key(OBJECT), damage(writer.finish().into())).await.unwrap();
    faults.inject("get", "", Fault::Slow(Duration::from_millis(25), Duration::ZERO), usize::MAX);
    (BlockCache::new(bucket, 8 << 20, Default::default()), extent, faults)
}

#[tokio::test(start_paused = true)]
async fn concurrent_readers_share_one_fetch_even_if_the_first_gives_up() {
    let (cache, extent, faults) = cached_object(|object| object).await;
    assert!(
        tokio::time::timeout(Duration::from_millis(1), cache.read(&extent, 0..4)).await.is_err()
    );
    let reads = join_all((0..50).map(|reader| cache.read(&extent, reader % 4..4))).await;
    assert!(reads.iter().all(Result::is_ok));
    cache.read(&extent, 0..4).await.unwrap();
    assert_eq!(faults.count("get", ""), 1);
}

#[tokio::test(start_paused = true)]
async fn damage_names_the_object_and_spares_other_blocks() {
    let flip = |object: Bytes| [&object[..100], &[!object[100]], &object[101..]].concat().into();
    let (cache, extent, _) = cached_object(flip).await;
    let error = cache.read(&extent, 0..2).await.unwrap_err();
    assert_eq!(
        error.to_string(),
        "test://b/data/0000000000000005 is corrupt: a block fails its checksum"
    );
    assert_eq!(cache.read(&extent, 1..2).await.unwrap().len(), 1);

    let (cache, extent, _) = cached_object(|object| object.slice(..1000)).await;
    for blocks in [0..1, 3..4] {
        assert!(matches!(cache.read(&extent, blocks).await, Err(BucketError::Corrupt { .. })));
    }
}

#[test]
fn bucket_uris_take_an_optional_id_and_refuse_unknown_keys() {
    let parse = |text: &str| text.parse::<BucketUri>().map_err(|error| error.to_string());
    assert_eq!(parse("-2@file://./objects"), Ok(BucketUri::Folder("./objects".into())));
    assert_eq!(parse("file:///a@b"), Ok(BucketUri::Folder("/a@b".into())));
    let Ok(BucketUri::Cloud(pico_object::CloudLocation {
        prefix,
        region,
        path_style,
        express,
        ..
    })) = parse("0@s3://b--x-s3/p/q/?region=one&region=two&PATHSTYLE=True")
    else {
        panic!("it is an S3 URI");
    };
    assert_eq!(
        (&*prefix, region.as_deref(), path_style, express),
        ("p/q", Some("one"), Some(true), true)
    );
    assert_eq!(parse("GCS://b/p"), parse("gs://b/p/"));
    assert_eq!(parse("az://container/p?account=a").unwrap().to_string(), "az://container/p");
    assert!(parse("gs://b?region=x").unwrap_err().contains("unknown parameter `region`"));
    assert!(
        parse("s3://b?regoin=x")
            .unwrap_err()
            .contains("`regoin`; the known ones are: endpoint, region")
    );
    for leaky in [
        "s3://key:hunter2@b",
        "s3://b?secret=hunter2",
        "s3://b?endpoint=http://k:hunter2@h",
        "ftp://k:hunter2@h",
    ] {
        assert!(!parse(leaky).unwrap_err().contains("hunter2"));
    }
}
