//! `--memory` holds whatever clients do, and those that stall give way to those that do not.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::RequestHeader;
use kafka_protocol::protocol::Request;
use pico_kafka::wire;
use pico_testkit::KafkaBatch;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::harness::{Node, Ran, eventually, in_time};
use crate::kafka::{fetching, keyed, producing};
use crate::limits::send;
use crate::web::Events;

const MIB: usize = 1 << 20;
const MEMORY_MIB: u64 = 160;
const LARGE_BYTES: usize = 4 * MIB;
/// A client that moves nothing for this long has stalled.
const STALL_TIME: Duration = Duration::from_secs(1);
const EVICTED: &str = "pico_evicted_connections_total";

/// A node with a record of this size in `/s`. No time-out of its own frees any room.
async fn node_with(record_bytes: usize) -> Node {
    let flags = "--request-timeout-sec 999 --sse-max-duration-sec 999";
    let node = Node::started(&format!("--memory {MEMORY_MIB}MiB {flags}")).await;
    node.send("POST /s\nPico-Create: true", "x".repeat(record_bytes)).await.is(200, "");
    node
}

/// `start` is a method and a path, and each of `headers` ends its own line.
fn request(start: &str, headers: &str, body: &[u8]) -> Vec<u8> {
    let size = body.len();
    let head = format!("{start} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {size}\r\n");
    [head.as_bytes(), headers.as_bytes(), b"Connection: close\r\n\r\n", body].concat()
}

fn get(path: &str) -> Vec<u8> {
    request(&format!("GET {path}"), "", b"")
}

fn frame<R: Request>(request: &R, version: i16) -> Vec<u8> {
    let header =
        RequestHeader::default().with_request_api_key(R::KEY).with_request_api_version(version);
    wire::encode((&header, R::header_version(version)), (request, version)).unwrap().into()
}

/// The body of a 200 that has arrived whole.
fn body_of(answer: &[u8]) -> Option<&[u8]> {
    let (head, body) = answer.split_at(answer.windows(4).position(|it| it == b"\r\n\r\n")? + 4);
    let head = str::from_utf8(head).unwrap();
    let is_whole = head.contains(&format!("content-length: {}\r\n", body.len()));
    (head.starts_with("HTTP/1.1 200") && is_whole).then_some(body)
}

/// All that comes before the connection ends.
async fn rest_of(mut socket: TcpStream) -> Vec<u8> {
    let mut answer = Vec::new();
    let _ = in_time(socket.read_to_end(&mut answer)).await;
    answer
}

/// `None` if the request was refused or cut off.
async fn ask(node: &Node, request: &[u8]) -> Option<Vec<u8>> {
    let mut socket = send(&node.url, "").await;
    in_time(socket.write_all(request)).await.ok()?;
    body_of(&rest_of(socket).await).map(Vec::from)
}

/// A connection whose buffer takes little of what it is sent.
async fn narrow(address: &str) -> TcpStream {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_recv_buffer_size(16 << 10).unwrap();
    socket.connect(address.trim_start_matches("http://").parse().unwrap()).await.unwrap()
}

/// Clients that each send these bytes and read nothing, until this is dropped.
async fn crowd(address: &str, count: usize, bytes: &[u8]) -> JoinSet<()> {
    let (mut clients, bytes) = (JoinSet::new(), Arc::<[u8]>::from(bytes));
    for _ in 0..count {
        let (mut socket, bytes) = (narrow(address).await, bytes.clone());
        clients.spawn(async move {
            let _ = socket.write_all(&bytes).await;
            std::future::pending().await
        });
    }
    clients
}

/// A reader of the record in `/s`, whose answer has begun.
async fn reader(node: &Node) -> TcpStream {
    let mut socket = narrow(&node.url).await;
    socket.write_all(&get("/s?format=raw")).await.unwrap();
    in_time(socket.readable()).await.unwrap();
    socket
}

async fn buffered_bytes(node: &Node) -> f64 {
    node.metric(r#"pico_buffered_bytes{kind="requests"}"#).await
        + node.metric(r#"pico_buffered_bytes{kind="responses"}"#).await
}

/// What its executable takes of its resident size. A debug build's alone is more than a node allows for all that is fixed.
fn code_mib(node: &Node) -> u64 {
    let path = format!("/proc/{}/status", node.child().id().unwrap());
    let status = std::fs::read_to_string(path).unwrap();
    let kib = status.split_once("RssFile:").unwrap().1.split_whitespace().next();
    kib.unwrap().parse::<u64>().unwrap() >> 10
}

/// Beside the crowd, small requests succeed at once, and large ones if they are tried again. The node stays within its
/// memory, gets all its room back when the crowd leaves, and keeps what it has acknowledged.
async fn withstands(mut node: Node, crowds: impl IntoIterator<Item = JoinSet<()>>) {
    let records = [("small", vec![b's'; 100]), ("large", vec![b'l'; LARGE_BYTES])];
    let numbered = "Pico-Create: true\r\nPico-Producer-Id: p\r\nPico-Producer-Epoch: 0\r\n\
        Pico-Producer-Seq: 0\r\n";
    // By then the crowd has taken what it can, whether or not it is made to give that up.
    eventually(async || buffered_bytes(&node).await > MIB as f64).await;
    sleep(STALL_TIME).await;
    for (name, record) in &records {
        let append = request(&format!("POST /{name}"), numbered, record);
        for (request, expected) in
            [(append, &[][..]), (get(&format!("/{name}?format=raw")), record)]
        {
            eventually(async || {
                let answer = ask(&node, &request).await;
                assert!(answer.is_some() || *name == "large", "a small request failed");
                answer.inspect(|body| assert!(body == expected, "/{name} differs")).is_some()
            })
            .await;
        }
    }
    drop(crowds);
    eventually(async || buffered_bytes(&node).await == 0.0).await;
    let peak_mib = node.peak_mib() - code_mib(&node);
    assert!(peak_mib < MEMORY_MIB, "{peak_mib} MiB");

    node.kill_and_restart().await;
    for (name, record) in &records {
        let kept = node.http(&format!("GET /{name}?format=raw")).await;
        assert!(kept.is(200, "pico-next-seq=1 pico-up-to-date=true").body == record, "/{name}");
    }
}

#[tokio::test]
async fn a_node_withstands_kafka_fetchers_that_stop_reading() {
    let node = node_with(MIB).await;
    let crowd = crowd(&node.kafka, 300, &frame(&fetching("s", [(0, 0)]), 4)).await;
    withstands(node, [crowd]).await;
}

#[tokio::test]
async fn a_node_withstands_kafka_producers_that_read_no_replies() {
    let (node, topic, batch) = (node_with(1).await, "t".repeat(249), Bytes::new());
    // The reply names the topic and an error a thousand times.
    let produce = frame(&producing(&[(&*topic, 0, &batch); 1000]), 8);
    let crowd = crowd(&node.kafka, 150, &produce.repeat(4)).await;
    withstands(node, [crowd]).await;
}

#[tokio::test]
async fn a_node_withstands_kafka_producers_whose_unread_replies_name_many_bad_records() {
    let node = node_with(1).await;
    node.http("PUT /keyed\nPico-Compact: true").await.is(201, "");
    let produce = frame(&producing(&[("keyed", 0, &keyed(&[None; 1000]))]), 8);
    let crowd = crowd(&node.kafka, 10, &produce.repeat(400)).await;
    withstands(node, [crowd]).await;
}

#[tokio::test]
async fn a_node_withstands_large_produces_that_wait_behind_an_unread_reply() {
    // The replies fit in their budget, and the produces would not fit in theirs.
    let node = node_with(MIB / 2).await;
    let batch = KafkaBatch::default().of(&[&"x".repeat(LARGE_BYTES)]);
    let frames = [frame(&fetching("s", [(0, 0)]), 4), frame(&producing(&[("s", 0, &batch)]), 8)];
    let crowd = crowd(&node.kafka, 10, &frames.concat()).await;
    withstands(node, [crowd]).await;
}

#[tokio::test]
async fn a_node_withstands_readers_of_events_watches_and_pages_that_stop_reading() {
    let node = node_with(LARGE_BYTES).await;
    // Only the newest record's event is shared among its readers.
    node.send("POST /s", "x").await.is(200, "");
    let watch = request("POST /_watch", "", br#"{"streams":{"/s":0}}"#);
    let mut crowds = Vec::new();
    for bytes in [get("/s?live=sse"), watch, get("/s?format=raw")] {
        crowds.push(crowd(&node.url, 60, &bytes).await);
    }
    withstands(node, crowds).await;
}

#[tokio::test]
async fn a_node_withstands_clients_that_send_half_a_request() {
    let (node, record) = (node_with(1).await, "x".repeat(LARGE_BYTES));
    let post = request("POST /s", "", record.as_bytes());
    let produce = frame(&producing(&[("s", 0, &KafkaBatch::default().of(&[&record]))]), 8);
    let crowds = [
        crowd(&node.url, 80, &post[..LARGE_BYTES / 2]).await,
        crowd(&node.kafka, 80, &produce[..LARGE_BYTES / 2]).await,
    ];
    withstands(node, crowds).await;
}

#[tokio::test]
async fn a_stalled_reader_is_cut_off_only_when_memory_is_short() {
    let node = node_with(LARGE_BYTES).await;
    let (spared, cut) = (reader(&node).await, reader(&node).await);
    sleep(2 * STALL_TIME).await;
    assert_eq!(body_of(&rest_of(spared).await).map(<[u8]>::len), Some(LARGE_BYTES));
    assert_eq!(node.metric(EVICTED).await, 0.0);

    let _crowd = crowd(&node.url, 10, &get("/s?format=raw")).await;
    // It stalled before any of the crowd did, so it is among the first to go.
    eventually(async || node.metric(EVICTED).await > 1.0).await;
    let answer = rest_of(cut).await;
    assert!(answer.starts_with(b"HTTP/1.1 200") && answer.len() < LARGE_BYTES);
}

#[tokio::test]
async fn a_slow_reader_is_served_while_stalled_ones_are_cut_off() {
    let node = node_with(LARGE_BYTES).await;
    // On a busy machine this reader may itself stall, so it has several tries.
    for _ in 0..10 {
        eventually(async || buffered_bytes(&node).await == 0.0).await;
        let (mut slow, mut answer) = (reader(&node).await, Vec::new());
        let evicted = node.metric(EVICTED).await;
        let _crowd = crowd(&node.url, 10, &get("/s?format=raw")).await;
        while let Ok(1..) = in_time((&mut slow).take(32 << 10).read_to_end(&mut answer)).await {
            sleep(Duration::from_millis(25)).await;
        }
        if body_of(&answer).is_some() && node.metric(EVICTED).await > evicted {
            return;
        }
    }
    panic!("the slow reader was cut off, or the stalled ones were not");
}

#[tokio::test]
async fn an_event_that_fills_the_budget_can_still_look_back_at_the_record_before_it() {
    let node = Node::started("--memory 64MiB").await;
    node.http("PUT /t\nContent-Type: text/plain").await.is(201, "");
    for record in ["a".repeat(MIB), format!("\n{}", "b".repeat(MIB))] {
        node.send("POST /t", record).await.is(200, "");
    }
    let mut events = Events::open(&node.url, "GET /_ds/t?offset=-1&live=sse").await;
    while !events.next().await.expect("the second record comes").contains("bbb") {}
}

#[tokio::test]
async fn bounds_follow_from_memory_however_it_is_written_unless_they_are_given() {
    let bounds = async |flags: &str, variable: Option<&str>| {
        let mut node = Node::new(flags);
        node.env.extend(variable.map(|size| ("PICO_MEMORY".to_owned(), size.to_owned())));
        node.start().await;
        let requests = node.metric(r#"pico_buffered_max_bytes{kind="requests"}"#).await;
        (node.metric("pico_memtable_max_bytes").await as usize, requests as usize)
    };
    assert_eq!(bounds("--memory 870MiB", None).await, (200 * MIB, 256 * MIB));
    // Half of what the default has beyond a node's fixed 48 MiB.
    assert_eq!(bounds("", Some(" 459 mib\r\n")).await, (100 * MIB, 128 * MIB));
    let given = format!("--memory {} --wal-cache-size {MIB}", 459 * MIB);
    assert_eq!(bounds(&given, None).await, (MIB, 128 * MIB));
}

#[tokio::test]
async fn memory_that_is_no_size_or_is_out_of_range_is_refused() {
    for size in ["", "lots", "256", "0", "-1GiB", "63MiB", "2TiB", "50%", "99999999999999999999GiB"]
    {
        let node = Node::new(&format!("--memory={size}"));
        let ran = Ran::of(node.serve().spawn().unwrap(), b"").await;
        ran.fails(2, "--memory").fails(2, "expected a size from 64MiB to 1TiB");
    }
}
