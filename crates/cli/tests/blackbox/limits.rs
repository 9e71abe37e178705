//! Each limit refuses at once and names its flag, and clients that hang on leave room for others.

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::ApiVersionsRequest;
use pico_testkit::KafkaBatch;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::harness::{Node, PICO, bodies, eventually, in_time};
use crate::kafka::produce;
use crate::protocol::JSON_BATCH;
use crate::web::{Events, begin};

pub(crate) async fn send(address: &str, bytes: impl AsRef<[u8]>) -> TcpStream {
    let mut socket = TcpStream::connect(address.trim_start_matches("http://")).await.unwrap();
    socket.write_all(bytes.as_ref()).await.unwrap();
    socket
}

/// All that comes before the node closes the connection.
pub(crate) async fn last_words(mut socket: TcpStream) -> String {
    let mut words = Vec::new();
    let _ = in_time(socket.read_to_end(&mut words)).await;
    String::from_utf8_lossy(&words).into_owned()
}

/// A connection that has had the answer to one request.
async fn used(address: &str) -> TcpStream {
    let mut socket = send(address, "OPTIONS /s HTTP/1.1\r\nHost: localhost\r\n\r\n").await;
    let mut answer = Vec::new();
    while !answer.ends_with(b"\r\n\r\n") {
        answer.push(in_time(socket.read_u8()).await.unwrap());
    }
    socket
}

fn post(size_bytes: usize) -> String {
    format!("POST /s HTTP/1.1\r\nHost: localhost\r\nContent-Length: {size_bytes}\r\n\r\n")
}

/// Under a shell's `ulimit`.
fn limited(limit: &str, flags: &str) -> Node {
    let mut node = Node::new(flags);
    node.launcher = ["sh", "-c", &format!(r#"ulimit {limit} && exec "$0" "$@""#), PICO]
        .map(str::to_owned)
        .into();
    node
}

#[tokio::test]
async fn what_is_past_a_limit_is_refused_over_http_and_kafka() {
    let flags = "--max-record-size 10 --max-batch-records 2 --max-json-depth 2 --max-partitions 3 \
        --max-producers 1 --max-header-size 8192";
    let node = Node::started(flags).await;
    node.http("PUT /s\nContent-Type: application/json").await.is(201, "");
    let producer = |id| {
        format!("POST /s\nPico-Producer-Id: {id}\nPico-Producer-Epoch: 0\nPico-Producer-Seq: 0")
    };
    node.send(&producer("one"), "[[123456]]").await.is(200, "");
    let cases = [
        ("POST /s".to_owned(), "[[1234567]]", 413, "--max-record-size"),
        ("POST /s\nPico-Key: 1234567890".to_owned(), "1", 413, "--max-record-size"),
        ("PUT /_ds/t".to_owned(), "12345678901", 413, "--max-record-size"),
        (format!("POST /s\n{JSON_BATCH}"), r#"{"records":[{},{},{}]}"#, 400, "--max-batch-records"),
        ("POST /s".to_owned(), "[[{}]]", 400, "--max-json-depth"),
        ("PUT /t\nPico-Partitions: 4".to_owned(), "", 400, "--max-partitions"),
        ("PATCH /_streams/s".to_owned(), r#"{"partitions":4}"#, 400, "--max-partitions"),
        (producer("two"), "1", 429, "--max-producers"),
        (format!("GET /s\nX: {}", "x".repeat(9000)), "", 431, ""),
    ];
    for (request, body, status, flag) in cases {
        let answer = node.send(&request, body).await.is(status, "");
        assert!(answer.text().contains(flag), "{}", answer.text());
    }
    let mut broker = node.broker().await;
    let batches = [
        (KafkaBatch::GZIPPED.of(&["12345678901"]), Code::MessageTooLarge),
        (KafkaBatch::default().of(&["1"; 3]), Code::MessageTooLarge),
        (KafkaBatch::default().of(&["[[[]]]"]), Code::InvalidRecord),
        (KafkaBatch::numbered(1, 0, 0).of(&["1"]), Code::NotEnoughReplicas),
    ];
    for (batch, code) in batches {
        assert_eq!(produce(&mut broker, &[("s", 0, &batch)]).await, [(code.code(), -1)]);
    }
    assert_eq!(bodies(&node.stream("/s")).await, ["[[123456]]"]);
}

#[tokio::test]
async fn a_request_that_never_ends_loses_its_connection_and_a_long_poll_does_not() {
    let node = Node::started("--request-timeout-sec 1 --long-poll-timeout-sec 3").await;
    node.http("PUT /s").await.is(201, "");
    let http2_preface = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
    let mut stalled = Vec::new();
    for bytes in ["", "P", "POST /s HTTP/1.1\r\nHost: loc", http2_preface, &(post(10) + "12345")] {
        stalled.push(send(&node.url, bytes).await);
    }
    node.http("GET /s?live=long-poll").await.is(204, "");
    let slow_body = last_words(stalled.pop().unwrap()).await;
    assert!(
        slow_body.starts_with("HTTP/1.1 408") && slow_body.contains("--request-timeout-sec"),
        "{slow_body}"
    );
    for socket in stalled {
        last_words(socket).await;
    }
    node.http("HEAD /s").await.is(200, "pico-next-seq=0");
}

#[tokio::test]
async fn readers_that_stop_reading_lose_their_connections_in_time() {
    let node = Node::started("--request-timeout-sec 5 --sse-max-duration-sec 999").await;
    let files = format!("/proc/{}/fd", node.child().id().unwrap());
    let sockets = || {
        let targets = std::fs::read_dir(&files)
            .unwrap()
            .flatten()
            .filter_map(|file| file.path().read_link().ok());
        targets.filter(|target| target.to_string_lossy().starts_with("socket")).count()
    };
    let at_rest = sockets();
    node.http("PUT /s").await.is(201, "");
    node.send("POST /s", "x".repeat(20 << 20)).await.is(200, "");
    let get = |query: &str| format!("GET /s?{query} HTTP/1.1\r\nHost: localhost\r\n\r\n");
    let _stalled =
        [send(&node.url, get("live=sse")).await, send(&node.url, get("format=raw")).await];
    eventually(async || sockets() >= at_rest + 2).await;
    node.http("GET /").await.is(200, "");
    eventually(async || sockets() == at_rest).await;
    node.http("GET /s?format=raw").await.is(200, "");
}

#[tokio::test]
async fn at_the_limit_a_newcomer_displaces_the_longest_idle_connection_and_never_a_busy_one() {
    let node = Node::started("--max-connections 4 --sse-max-duration-sec 999").await;
    node.admin("POST /admin/topics", r#"{"name":"s"}"#).await.is(201, "");
    let read = async || {
        let mut events = Events::open(&node.url, "GET /s?live=sse").await;
        events.next().await.unwrap();
        events
    };
    let (mut half_a_head, mut first) = (used(&node.url).await, read().await);
    half_a_head.write_all(b"GET / HT").await.unwrap();
    let (mut silent, mut working) = (node.broker().await, node.broker().await);
    let versions = ApiVersionsRequest::default();
    working.call(&versions, 0).await.unwrap();
    // No connection is displaced before it has been idle for this long.
    tokio::time::sleep(std::time::Duration::from_millis(250)).await;
    let _second = read().await;
    assert_eq!(last_words(half_a_head).await, "");
    let third = read().await;
    assert!(in_time(silent.receive_frame()).await.is_err());
    assert_eq!(node.metric("pico_displaced_connections_total").await, 2.0);

    assert!(node.http("GET /").await.is(503, "retry-after=1").text().contains("--max-connections"));
    assert!(in_time(node.broker().await.receive_frame()).await.is_err());
    node.admin("GET /ready", "").await.is(200, "");
    working.call(&versions, 0).await.unwrap();
    drop(third);
    eventually(async || node.send("POST /s", "heard").await.status == 200).await;
    assert!(first.next().await.unwrap().starts_with("event"));
}

#[tokio::test]
async fn idle_connections_do_not_keep_health_checks_from_the_admin_listener() {
    let node = Node::started("--request-timeout-sec 999").await;
    let (oldest, mut idle) = (used(&node.admin_url).await, Vec::new());
    for bytes in ["", "GET /hea", "GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n"].repeat(100) {
        idle.push(send(&node.admin_url, bytes).await);
    }
    node.admin("GET /health", "").await.is(200, "");
    node.pico("admin ready").await.ok();
    assert_eq!(last_words(oldest).await, "");
}

#[tokio::test]
async fn bodies_that_never_come_do_not_keep_health_checks_from_the_admin_listener() {
    let node = Node::started("--request-timeout-sec 999").await;
    let head = "POST /admin/topics HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99\r\n\
        Expect: 100-continue\r\n\r\n";
    let mut stalled = Vec::new();
    for _ in 0..256 {
        let socket = stalled.push_mut(send(&node.admin_url, head).await);
        socket.read_u8().await.unwrap();
    }
    eventually(async || node.admin("GET /health", "").await.status == 200).await;
    assert!(node.metric("pico_displaced_connections_total").await >= 1.0);
}

#[tokio::test]
async fn running_out_of_file_descriptors_pauses_accepting_and_loses_nothing() {
    let mut node = limited("-n 64", "--max-connections 1000 --wal-upload-interval-ms 20");
    node.start().await;
    let stream = node.stream("/s");
    stream.create(pico_client::Settings::default()).await.unwrap();
    let mut limit = Vec::new();
    for _ in 0..100 {
        limit.push(send(&node.url, "").await);
    }
    eventually(async || node.log().contains("accepting a connection failed")).await;
    // These need new files, for the WAL and for checkpoints.
    let (body, count) = ("x".repeat(4 << 20), 12);
    let appends = async {
        let mut producer = stream.producer(Default::default());
        for _ in 0..count {
            producer.send(pico_client::Record::of_body(body.as_bytes())).await.unwrap();
            producer.flush().await.unwrap();
        }
    };
    let relief = async {
        eventually(async || {
            node.log().contains("Too many open files") && node.log().lines().count() > 1
        })
        .await;
        tokio::time::sleep(std::time::Duration::from_secs(2)).await;
        drop(limit);
    };
    in_time(async { tokio::join!(appends, relief) }).await;
    node.http("HEAD /s").await.is(200, &format!("pico-next-seq={count}"));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn two_thousand_slow_and_greedy_connections_leave_a_capped_node_serving_others() {
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }).unwrap();
    // Together they claim 40 GiB, and send twice what the node has room for.
    const CLAIM: usize = 32 << 20;
    let mut node = limited("-d 1400000", "--max-in-flight-size 67108864 --request-timeout-sec 999");
    node.start().await;
    node.http("PUT /s").await.is(201, "");
    let mut limit = tokio::task::JoinSet::new();
    for index in 0..2000 {
        let (address, start, sent_bytes) = match index % 5 {
            0 => (&node.url, b"POST /s HTTP/1.1\r\nX: ".to_vec(), 30_000),
            1 => (&node.url, post(CLAIM).into_bytes(), 1),
            2 => (&node.url, post(CLAIM).into_bytes(), 1 << 20),
            3 => (&node.kafka, (CLAIM as u32).to_be_bytes().into(), 1),
            _ => (&node.kafka, (CLAIM as u32).to_be_bytes().into(), 1 << 20),
        };
        let mut socket = send(address, start).await;
        limit.spawn(async move {
            static FILLER: [u8; 1 << 20] = [b'x'; 1 << 20];
            let _ = socket.write_all(&FILLER[..sent_bytes]).await;
            socket
        });
    }
    let (mut broker, record) = (node.broker().await, "x".repeat(500_000));
    let mut others_are_served = async || {
        for http2 in [false, true] {
            assert_eq!(begin(&node.url, "POST /s", &record, http2).await.status(), 200);
        }
        assert_eq!(
            produce(&mut broker, &[("s", 0, &KafkaBatch::default().of(&[&record]))]).await[0].0,
            0
        );
    };
    others_are_served().await;
    let _open = in_time(limit.join_all()).await;
    others_are_served().await;
    assert_eq!(bodies(&node.stream("/s")).await.len(), 6);
    assert!(node.peak_mib() < 320, "{} MiB", node.peak_mib());
}
