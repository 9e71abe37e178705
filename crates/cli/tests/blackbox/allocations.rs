//! How often a node allocates for a request. To count that, it runs on the test's own thread.

use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpStream};

use pico_node::{Config, Node};

const REQUESTS: u64 = 500;

/// For requests whose answers have no body.
fn send(address: SocketAddr, request: &str, count: u64) {
    let mut connection = BufReader::new(TcpStream::connect(address).unwrap());
    let request = format!(
        "{request} HTTP/1.1\r\nHost: localhost\r\nContent-Type: text/plain\r\nContent-Length: 1\r\n\r\nx"
    );
    for _ in 0..count {
        connection.get_mut().write_all(request.as_bytes()).unwrap();
        let head = Vec::from_iter(
            (&mut connection).lines().map(Result::unwrap).take_while(|line| !line.is_empty()),
        );
        assert!(head[0].starts_with("HTTP/1.1 20"), "{head:?}");
    }
}

#[test]
fn an_append_allocates_no_more_than_it_is_said_to() {
    let (folder, mut config) = (tempfile::tempdir().unwrap(), Config::default());
    let path = folder.path().display();
    config.stores.meta = format!("sqlite:{path}/meta.db");
    config.stores.storage = format!("file://{path}/objects");
    (config.listen, config.admin_listen, config.kafka_listen) =
        (([127, 0, 0, 1], 0).into(), None, None);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let node = runtime.block_on(Node::start(config)).unwrap();
    let address = node.address();
    runtime.spawn(node.run_until(std::future::pending()));
    let allocations = |request: &'static str, count| {
        let client = runtime.spawn_blocking(move || send(address, request, count));
        allocation_counter::measure(|| runtime.block_on(client).unwrap()).count_total / count
    };
    allocations("PUT /_ds/s", 1);
    let counts = ["POST /s", "POST /_ds/s"].map(|request| allocations(request, REQUESTS));
    assert!(counts.iter().all(|count| (1..=25).contains(count)), "{counts:?}");
}
