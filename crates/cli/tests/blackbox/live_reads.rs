//! Long polls and server-sent events in the Pico protocol.

use rustix::process::Signal;

use crate::harness::Node;
use crate::web::Events;

#[tokio::test]
async fn a_long_poll_ends_in_records_a_time_out_or_a_close() {
    let node = Node::started("--long-poll-timeout-sec 0.2").await;
    node.http("PUT /s").await;
    let idle = node
        .http("GET /s?live=long-poll&seq=now")
        .await
        .is(204, "pico-next-seq=0 pico-up-to-date=true !etag");
    let cursor: u64 = idle.header("pico-cursor").unwrap().parse().unwrap();
    let next = node.http(&format!("GET /s?live=long-poll&cursor={cursor}")).await;
    assert!(next.header("pico-cursor").unwrap().parse::<u64>().unwrap() > cursor);

    let node = Node::started("--long-poll-timeout-sec 1000").await;
    node.http("PUT /s").await;
    let (polled, _) = tokio::join!(
        node.http("GET /s?live=long-poll&seq=0&format=raw"),
        node.send("POST /s", "new")
    );
    assert_eq!(polled.is(200, "pico-next-seq=1").text(), "new");
    let (polled, _) = tokio::join!(
        node.http("GET /s?live=long-poll&seq=1"),
        node.http("POST /s\nPico-Closed: true")
    );
    polled.is(204, "pico-closed=true");
}

#[tokio::test]
async fn events_resume_from_the_last_id_and_end_with_the_stream() {
    let node = Node::started("").await;
    node.http("GET /s?live=sse").await.is(404, "");
    node.http("PUT /s").await;
    let mut events = Events::open(&node.url, "GET /s?live=sse").await;
    assert_eq!(
        events.next().await.unwrap(),
        "event: control\nid: 0\ndata:{\"next_seq\":0,\"up_to_date\":true}"
    );
    let appended = node.send("POST /s", "a\n\nevent: forged").await;
    let record = format!(
        r#"{{"body":"a\n\nevent: forged","seq":0,"timestamp":{}}}"#,
        appended.header("pico-timestamp").unwrap()
    );
    assert_eq!(events.next().await.unwrap(), format!("event: data\nid: 1\ndata:[{record}]"));

    node.send("POST /s\nPico-Closed: true", "b").await;
    let mut resumed = Events::open(&node.url, "GET /s?live=sse&seq=0\nLast-Event-ID: 1").await;
    assert!(
        resumed
            .next()
            .await
            .unwrap()
            .starts_with("event: data\nid: 2\ndata:[{\"body\":\"b\",\"seq\":1,")
    );
    assert_eq!(
        resumed.next().await.unwrap(),
        "event: control\nid: 2\ndata:{\"closed\":true,\"next_seq\":2,\"up_to_date\":true}"
    );
    assert_eq!(resumed.next().await, None);
    node.http("GET /s?live=sse&seq=0\nLast-Event-ID: 2").await.is(204, "");
}

#[tokio::test]
async fn events_end_after_their_time_and_do_not_hold_up_a_stop() {
    for (flags, stop) in [
        ("--sse-max-duration-sec 0.2", false),
        ("--sse-max-duration-sec 1000 --shutdown-timeout-sec 1000", true),
    ] {
        let mut node = Node::started(flags).await;
        node.http("PUT /s").await;
        let mut events = Events::open(&node.url, "GET /s?live=sse").await;
        assert!(events.next().await.is_some());
        if stop {
            assert_eq!(node.stop(Signal::TERM).await.0, Some(0));
        }
        assert_eq!(events.next().await, None);
    }
}
