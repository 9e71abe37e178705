//! What the command log and the catalog must do, on any database.

use std::sync::Arc;

use bytes::Bytes;
use pico_meta::sql::{Access, Database, Sqlite};
use pico_meta::{
    Closure, EpochChange, FORMAT_LEVEL, Head, HeadUpdate, LogIndex, Meta, MetaError, NewObject,
    NewStream, PartitionId, ProducerRow, StreamRow,
};
use pico_object::{Compression, Extent, Label, ObjectWriter, inline_extent};
use pico_record::{
    ContentType, Expiry, NodeEpoch, ObjectId, Offset, Settings, StreamId, Timestamp, Version,
    WalPosition,
};

use crate::support::{FIRST, name, stored_batches};

pub(crate) const ME: NodeEpoch = NodeEpoch(1);
pub(crate) const NOW: Timestamp = Timestamp(1000);

pub(crate) fn new_stream(id: u64, stream: &str) -> NewStream {
    let mut settings = Settings::of_type(ContentType::new("text/plain; a='b'").unwrap());
    settings.expiry = Expiry::Idle { ttl_sec: 5 };
    let row = StreamRow {
        id: StreamId(id),
        name: name(stream),
        settings,
        created: NOW,
        deadline: Some(Timestamp(6000)),
        fork: None,
        listed_first: false,
        deleted: false,
    };
    NewStream {
        attributes: None,
        row,
        head: Head::default(),
        inherits_to: Offset(0),
        body: Vec::new(),
        subscriptions: Vec::new(),
    }
}

pub(crate) async fn extent(meta: &Meta, object: u64, start: u64) -> Extent {
    let mut writer = ObjectWriter::new(ObjectId(object), Compression::None, 0);
    let label = Label { stream: StreamId(1), partition: FIRST, name: name("/a") };
    let extent =
        writer.add(&label, Offset(start), &stored_batches(start, start as i64, &["x", "y"]));
    let row = NewObject {
        id: ObjectId(object),
        size_bytes: writer.block_bytes(),
        tiered: false,
        created: NOW,
    };
    meta.objects.register_object(ME, row).await.unwrap();
    extent
}

pub(crate) fn update(stream: u64, previous: u64, version: u64, extents: Vec<Extent>) -> HeadUpdate {
    let next = extents.last().map_or(Offset(0), |extent| extent.end);
    HeadUpdate {
        dirty_since: None,
        id: PartitionId { stream: StreamId(stream), partition: FIRST },
        aborted: Default::default(),
        previous: Version(previous),
        head: Head {
            next,
            version: Version(version),
            outbox_mark: pico_meta::outbox::Mark { turn: 7, row: 9 },
            writer_seq: Some(Bytes::from_static(b"\0\xff")),
            ..Head::default()
        },
        trimmed: false,
        extents,
        producers: vec![ProducerRow {
            id: format!("p{version}"),
            state: Bytes::from_static(b"s"),
            used: NOW,
        }],
        forgotten_producers: vec![format!("p{previous}")],
        deadline: Some(Timestamp(9000)),
        retention_due: Some(NOW),
    }
}

pub(crate) async fn contract(database: Arc<dyn Database>) {
    let meta = Meta::open(database.clone()).await.unwrap();
    Meta::open(database.clone()).await.unwrap();

    // The log is appended by compare-and-set.
    assert_eq!(
        meta.log.append_command(LogIndex(0), "one", &[EpochChange::Begin(ME, 0)]).await,
        Ok(true)
    );
    assert_eq!(
        meta.log.append_command(LogIndex(0), "rival", &[EpochChange::Fence(ME)]).await,
        Ok(false)
    );
    assert_eq!(
        meta.log.commands(LogIndex(0), 10).await.unwrap(),
        [(LogIndex(1), "one".to_owned())]
    );
    meta.epochs.open_wal(ME, "somewhere").await.unwrap();

    // Creates are grouped, take only free names, and list in the order of bytes.
    let names = ["/a", "/B", "/a/b", "/a-b", "/é'; --", "/b"];
    let mut streams: Vec<_> = (1..).zip(names).map(|(id, stream)| new_stream(id, stream)).collect();
    streams[5].body.push(inline_extent(Offset(0), &stored_batches(0, 1, &["inline"])));
    assert_eq!(meta.streams.create(ME, &streams, FORMAT_LEVEL).await.unwrap().len(), 6);
    assert!(
        meta.streams
            .create(ME, &[new_stream(1, "/a"), new_stream(99, "/b")], FORMAT_LEVEL)
            .await
            .unwrap()
            .is_empty()
    );
    let list = async |prefix, after, limit| -> Vec<String> {
        meta.streams
            .list(prefix, after, limit)
            .await
            .unwrap()
            .into_iter()
            .map(|listed| listed.row.name.into())
            .collect()
    };
    assert_eq!(list("/", "", 10).await, ["/B", "/a", "/a-b", "/a/b", "/b", "/é'; --"]);
    assert_eq!(list("/a", "/a", 10).await, ["/a-b", "/a/b"]);
    assert_eq!(list("/", "/a-b", 1).await, ["/a/b"]);
    let loaded = meta.streams.load_by_name(&[name("/missing"), name("/é'; --")]).await.unwrap();
    assert_eq!(loaded.iter().map(|stream| &stream.row).collect::<Vec<_>>(), [&streams[4].row]);
    let inline = PartitionId { stream: StreamId(6), partition: FIRST };
    assert_eq!(meta.extents.starting_at(inline, Offset(0), 9).await.unwrap(), streams[5].body);

    // A commit can be repeated, skips streams that are gone, and refuses to leave a gap.
    let (first, second) = (extent(&meta, 10, 0).await, extent(&meta, 11, 2).await);
    let updates = [update(1, 0, 3, vec![first.clone()]), update(77, 0, 1, vec![first.clone()])];
    let id = updates[0].id;
    meta.heads.mark_closed(ME, &[id]).await.unwrap();
    for _ in 0..2 {
        meta.heads.commit_heads(ME, &updates).await.unwrap();
    }
    assert!(matches!(
        meta.heads.commit_heads(ME, &[update(1, 0, 5, vec![])]).await,
        Err(MetaError::Conflict(_))
    ));
    let mut trimming = update(1, 3, 4, vec![second.clone()]);
    (trimming.trimmed, trimming.head.start) = (true, Offset(1));
    meta.heads.commit_heads(ME, std::slice::from_ref(&trimming)).await.unwrap();
    let (ids, producers) =
        ([StreamId(1), StreamId(77)], [(id, &*trimming.producers[0].id), (id, "new")]);
    let stream = meta.streams.load_to_replay(&ids, &producers).await.unwrap().pop().unwrap();
    let served = meta.streams.load_to_serve(std::slice::from_ref(&stream.row.name), 1).await;
    assert_eq!(served.unwrap().streams, std::slice::from_ref(&stream));
    assert_eq!(meta.streams.load_by_id(&ids).await.unwrap()[0].partitions[0].producers, []);
    assert_eq!(stream.partitions[0].head, Head { closed: Closure::Closed, ..trimming.head });
    assert_eq!(
        (&stream.partitions[0].producers, stream.row.deadline),
        (&trimming.producers, Some(Timestamp(9000)))
    );
    assert_eq!(
        meta.extents.starting_at(id, Offset(0), 9).await.unwrap(),
        [Extent { start: Offset(1), ..first }, second.clone()]
    );
    assert_eq!(meta.extents.first_since(id, Offset(0), Timestamp(1)).await, Ok(Some(second)));

    // Deadlines nominate, in pages.
    let overdue = meta.streams.overdue(Timestamp(6000), None, 3).await.unwrap();
    assert_eq!(
        (
            overdue.len(),
            meta.streams.overdue(Timestamp(6000), overdue.last(), 3).await.unwrap().len()
        ),
        (3, 2)
    );

    // Growing adds heads, and a delete takes everything.
    let mut grown = streams[1].row.settings.clone();
    (grown.partitions, grown.retention.age_ms) = (3, Some(8));
    meta.streams.alter(ME, StreamId(2), &grown, NOW).await.unwrap();
    let stream = meta.streams.load_by_name(&[name("/B")]).await.unwrap().remove(0);
    assert_eq!((stream.row.settings, stream.partitions.len()), (grown, 3));
    for _ in 0..2 {
        meta.streams.delete(ME, &[StreamId(1), StreamId(2)], FORMAT_LEVEL).await.unwrap();
    }
    assert_eq!(
        (list("/", "", 1).await, meta.extents.starting_at(id, Offset(0), 9).await),
        (vec!["/a-b".to_owned()], Ok(vec![]))
    );

    // A fenced epoch writes nothing, and only then may another move its position.
    let next = NodeEpoch(2);
    meta.epochs.commit_wal_position(ME, ME, WalPosition(4)).await.unwrap();
    assert_eq!(
        meta.log.append_command(LogIndex(1), "two", &[EpochChange::Begin(next, 0)]).await,
        Ok(true)
    );
    assert!(matches!(
        meta.epochs.commit_wal_position(next, ME, WalPosition(9)).await,
        Err(MetaError::Conflict(_))
    ));
    assert_eq!(
        meta.log.append_command(LogIndex(2), "three", &[EpochChange::Fence(ME)]).await,
        Ok(true)
    );
    assert_eq!(
        meta.streams.create(ME, &[new_stream(50, "/late")], FORMAT_LEVEL).await,
        Err(MetaError::Fenced)
    );
    assert_eq!(
        meta.heads.commit_heads(ME, &[update(3, 0, 1, vec![])]).await,
        Err(MetaError::Fenced)
    );
    assert_eq!(meta.streams.delete(ME, &[StreamId(3)], FORMAT_LEVEL).await, Err(MetaError::Fenced));
    assert_eq!(
        meta.epochs.commit_wal_position(ME, ME, WalPosition(9)).await,
        Err(MetaError::Fenced)
    );
    meta.epochs.commit_wal_position(next, ME, WalPosition(6)).await.unwrap();
    assert_eq!(
        meta.epochs.epochs().await.unwrap()[0].wal,
        Some(("somewhere".to_owned(), WalPosition(6)))
    );

    // A schema from the future is refused.
    let mut session = database.begin(Access::Write).await.unwrap();
    session.run("INSERT INTO pico.migration VALUES (1000)", vec![vec![]]).await.unwrap();
    session.commit().await.unwrap();
    assert!(Meta::open(database).await.err().unwrap().to_string().contains("upgrade"));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn sqlite_keeps_the_contract() {
    let folder = tempfile::tempdir().unwrap();
    contract(Arc::new(Sqlite::open(&folder.path().join("new/meta.db")).unwrap())).await;
    contract(Arc::new(Sqlite::in_memory().unwrap())).await;
}
