#[path = "../producer.rs"]
mod producer;

use bytes::Bytes;
use picomq_client::{ErrorKind, Live, PicoClient, ReadLimits, StreamApi};

use crate::producer::{endpoint, produce};

#[tokio::test]
async fn the_life_of_a_stream() {
    let client = PicoClient::new(&endpoint()).unwrap();
    let (name, text, all) = ("/old/life", "text/plain", ReadLimits::server_default);
    assert!(client.create(name, text, Some(600)).await.unwrap());
    produce(name).await;
    let page = client.read(name, &client.beginning(), Live::Off, all()).await.unwrap();
    assert_eq!((page.records.len(), &page.records[499].body), (500, &Bytes::from("499")));
    let records = [Bytes::from("live")];
    let (polled, _) = tokio::join!(
        client.read(name, "500", Live::LongPoll, all()),
        client.append(name, &records, text)
    );
    assert_eq!(polled.unwrap().records[0].body, records[0]);

    assert_eq!(client.trim(name, 7).await.unwrap(), "7");
    assert_eq!(client.close(name).await.unwrap(), "501");
    assert_eq!(client.append(name, &records, text).await.unwrap_err().kind, ErrorKind::Closed);
    for limit in [0, 10] {
        let listing = client.list("/old/", limit).await.unwrap();
        let stream = &listing.streams[0];
        assert_eq!(
            (&*stream.start, &*stream.next, stream.closed, listing.has_more),
            ("7", "501", true, false)
        );
    }
    assert_eq!(client.head(name).await.unwrap().unwrap().ttl_seconds, Some(600));
    assert!(client.delete(name).await.unwrap());
    assert!(!client.delete(name).await.unwrap());
}
