//! Bad input gets a 4xx that names the cause, and changes nothing.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::harness::{Node, in_time};
use crate::protocol::JSON_BATCH;

#[tokio::test]
async fn each_mistake_is_named() {
    let node = Node::started("").await;
    node.http("PUT /s").await;
    let (json, binary) =
        (&*format!("POST /s\n{JSON_BATCH}"), "POST /s\nContent-Type: application/vnd.picomq.batch");
    let long_name = format!("PUT /{}", "x".repeat(1024));
    let long_id = format!(
        "POST /s\nPico-Producer-Id: {}\nPico-Producer-Epoch: 0\nPico-Producer-Seq: 0",
        "p".repeat(513)
    );
    let too_many = format!(r#"{{"records":[{}{{}}]}}"#, "{},".repeat(1_000_000));
    let mistakes: [(&str, &[u8], &str); 31] = [
        ("PUT /", b"", "listing"),
        ("PUT /%5Fx", b"", "routes"),
        ("PUT /a%ff", b"", "UTF-8"),
        ("PUT /a%0a", b"", "control character"),
        (&long_name, b"", "1024 bytes"),
        ("PUT /t", b"body", "no body"),
        ("PUT /t\nPico-TTL: 01", b"", "leading zero"),
        ("PUT /t\nPico-TTL: 99999999999999999999", b"", "too large"),
        ("PUT /t\nPico-TTL: 1\nPico-Expires-At: 2999-01-01T00:00:00Z", b"", "not both"),
        ("PUT /t\nPico-Expires-At: tomorrow", b"", "2030-01-01"),
        ("PUT /t\nPico-Partitions: 4000000000", b"", "1 to 10000"),
        ("PUT /t\nPico-Retention-Bytes: 0", b"", "retention"),
        ("PUT /t\nContent-Type: é", b"", "ASCII"),
        ("POST /s", b"", "at least one record"),
        ("POST /s\nPico-Producer-Id: p", b"x", "together"),
        (&long_id, b"x", "512 bytes"),
        ("POST /s\nPico-Trim-Seq: 1", b"x", "no body"),
        ("POST /s?partition=-1", b"x", "no sign"),
        (json, br#"{"records":[]}"#, "at least one record"),
        (json, br#"[{"body":"x"}]"#, "not an array"),
        (json, br#"{"records":[{},{"body":{"a":1}}]}"#, "record 1: invalid type"),
        (json, br#"{"records":[{"key_b64":"*"}]}"#, "key_b64"),
        (json, too_many.as_bytes(), "at most 1000000 records"),
        (binary, b"\x02\0\0\0\0", "version"),
        (binary, b"\x01\xff\xff\xff\xff\x7f\xff\xff\xff", "cut short"),
        (binary, b"\x01\0\0\0\0!", "follow its end"),
        ("GET /s?seq=", b"", "seq is"),
        ("GET /s?seq=1", b"", "past the end"),
        ("GET /s?live=yes", b"", "long-poll or sse"),
        ("GET /?limit=1001", b"", "1 to 1000"),
        ("GET /?prefix=%00", b"", "prefix"),
    ];
    for (request, body, cause) in mistakes {
        node.send(request, body).await.refused(400, "bad_request", cause);
    }
    node.http("PATCH /s").await.refused(405, "method_not_allowed", "GET");
    assert_eq!(node.pico("ls").await.out, "/s partitions=1 closed=false\n");
    node.http("HEAD /s").await.is(200, "pico-next-seq=0");
}

#[tokio::test]
async fn a_body_that_is_too_large_is_refused_before_it_is_sent() {
    let node = Node::started("--max-request-size 1000").await;
    node.http("PUT /s").await;
    node.send("POST /s", [0; 1000]).await.is(200, "");
    node.send("POST /s", vec![0; 5 << 20]).await.refused(413, "internal", "--max-request-size");
    let chunked = format!("Transfer-Encoding: chunked\r\n\r\n7d0\r\n{}\r\n", "x".repeat(2000));
    let long_head = format!("X: {}", "x".repeat(256 << 10));
    for (rest, status) in
        [("Content-Length: 1000000000000\r\n\r\n", "413"), (&chunked, "413"), (&long_head, "431")]
    {
        let mut socket = TcpStream::connect(node.url.trim_start_matches("http://")).await.unwrap();
        socket
            .write_all(format!("POST /s HTTP/1.1\r\nHost: localhost\r\n{rest}").as_bytes())
            .await
            .unwrap();
        let mut line = [0; 12];
        in_time(socket.read_exact(&mut line)).await.unwrap();
        assert_eq!(str::from_utf8(&line).unwrap(), format!("HTTP/1.1 {status}"));
    }
    node.http("HEAD /s").await.is(200, "pico-next-seq=1");
}
