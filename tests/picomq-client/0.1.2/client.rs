#[path = "../producer.rs"]
mod producer;

use bytes::Bytes;
use picomq_client::pico::ProducerRef;
use picomq_client::{
    ClientConfig, ConfigUpdate, CreateOptions, ErrorKind, Live, PicoClient, ReadLimits, StreamApi,
};

use crate::producer::{endpoint, produce};

const TEXT: &str = "text/plain";

#[tokio::test]
async fn the_life_of_a_stream_over_both_versions_of_http() {
    for http2 in [false, true] {
        let config = ClientConfig { http2, ..Default::default() };
        let client = PicoClient::with_config(&endpoint(), &config).unwrap();
        let (name, all) = ("/new/life", ReadLimits::server_default);
        let options = CreateOptions { ttl_seconds: Some(600), ..CreateOptions::new(TEXT) };
        assert!(client.create(name, &options).await.unwrap());
        assert!(!client.create(name, &options).await.unwrap());
        let records = [Bytes::from("a"), Bytes::from_static(b"\xff")];
        assert_eq!(client.append(name, None, &records, TEXT).await.unwrap().next, "2");

        let page = client.read(name, None, &client.beginning(), Live::Off, all()).await.unwrap();
        let bodies: Vec<_> = page.records.into_iter().map(|record| record.body.unwrap()).collect();
        assert_eq!((bodies, page.up_to_date), (records.to_vec(), true));
        let (polled, _) = tokio::join!(
            client.read(name, None, "2", Live::LongPoll, all()),
            client.append(name, None, &records[..1], TEXT),
        );
        assert_eq!(polled.unwrap().records[0].position, "2");

        let tag = ProducerRef { id: "p", epoch: 0, seq: 0 };
        for duplicate in [false, true] {
            let answer = client.append_as(name, None, &records, &tag).await.unwrap();
            assert_eq!((answer.duplicate, &*answer.ack.next), (duplicate, "5"));
        }
        assert_eq!(client.trim(name, None, 1).await.unwrap(), "1");
        let gone = client.read(name, None, "0", Live::Off, all()).await.unwrap_err();
        assert_eq!(gone.kind, ErrorKind::OffsetGone);
        assert_eq!(client.close(name).await.unwrap(), "5");
        let closed = client.append(name, None, &records, TEXT).await.unwrap_err();
        assert_eq!(closed.kind, ErrorKind::Closed);
        let info = client.head(name, None).await.unwrap().unwrap();
        assert_eq!(
            (info.closed, info.ttl_seconds, info.start.as_deref()),
            (true, Some(600), Some("1"))
        );
        assert!(client.delete(name).await.unwrap());
        assert!(client.head(name, None).await.unwrap().is_none());
    }
}

#[tokio::test]
async fn producers_partitions_settings_and_listings() {
    let client = PicoClient::new(&endpoint()).unwrap();
    for name in ["/new/more/a", "/new/more/b"] {
        client.create(name, &CreateOptions::new(TEXT)).await.unwrap();
    }
    produce("/new/more/a").await;
    let update = ConfigUpdate {
        stream: "/new/more/b".to_owned(),
        retention_ms: Some(Some(86_400_000)),
        retention_bytes: None,
        partitions: Some(2),
    };
    assert_eq!(client.update_config(&update).await.unwrap().partitions, 2);
    let config = client.config("/new/more/b").await.unwrap().unwrap();
    assert_eq!(
        (config.kafka_topic.as_deref(), config.retention_ms),
        (Some("new.more.b"), Some(86_400_000))
    );
    assert_eq!(client.append("/new/more/b", Some(1), &["x".into()], TEXT).await.unwrap().next, "1");

    let first = client.list("/new/more/", 1, None).await.unwrap();
    let second = client.list("/new/more/", 1, first.next.as_deref()).await.unwrap();
    assert_eq!(
        (&*first.streams[0].name, second.streams[0].partitions, second.next),
        ("/new/more/a", 2, None)
    );
}
