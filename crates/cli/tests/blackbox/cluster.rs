//! Real processes as one cluster: routing, transfers, joins, drains and restarts.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use pico_client::{Client, ClientOptions, Record, Settings};
use rustix::process::Signal;
use serde_json::Value;

use crate::harness::{Node, Ran, bodies, eventually};
use crate::kill::Workload;
use crate::remote::{Links, Servers, Wal};
use crate::web::Events;

pub(crate) struct Cluster {
    /// Node `n` is at index `n - 1`.
    pub(crate) nodes: Vec<Node>,
    pub(crate) links: Vec<Links>,
    pub(crate) servers: Servers,
    wal: Wal,
    flags: String,
}

impl Cluster {
    pub(crate) async fn start(count: usize, wal: Wal, flags: &str) -> Self {
        let mut cluster = Self {
            nodes: vec![],
            links: vec![],
            servers: Servers::start().await,
            wal,
            flags: flags.to_owned(),
        };
        for _ in 0..count {
            cluster.grow().await;
        }
        cluster
    }

    pub(crate) async fn grow(&mut self) {
        let flags = format!("--node-id {} {}", self.nodes.len() + 1, self.flags);
        let (node, links) = self.servers.started(self.wal, &flags).await;
        self.nodes.push(node);
        self.links.push(links);
        self.balanced().await;
    }

    /// It knows every node, and does not wait long for one that has frozen.
    pub(crate) fn client(&self) -> Client {
        let mut options = ClientOptions::default();
        options.timeout = Duration::from_secs(5);
        let urls: Vec<_> = self.nodes.iter().map(|node| node.url.as_str()).collect();
        Client::with_options(&urls.join(","), options).unwrap()
    }

    /// A field of each node, in order of id.
    pub(crate) async fn field(&self, name: &str) -> Vec<Value> {
        let nodes = self.nodes[0].admin("GET /admin/nodes", "").await.json();
        nodes["items"].as_array().into_iter().flatten().map(|node| node[name].clone()).collect()
    }

    /// Waits until every node has an equal share.
    pub(crate) async fn balanced(&self) {
        let count = self.nodes.len();
        eventually(async || {
            let (placed, arriving, fenced) = (
                self.field("placedCount").await,
                self.field("openingCount").await,
                self.field("fenced").await,
            );
            let has_share = |placed: &Value| placed.as_u64().unwrap() >= 1024 / count as u64;
            placed.len() == count
                && placed.iter().all(has_share)
                && arriving == vec![0; count]
                && fenced == vec![false; count]
        })
        .await;
    }

    pub(crate) async fn transfer(&self, stream: &str, to: usize) {
        self.nodes[0].pico(&format!("admin transfer {stream} --to-node {to} --wait")).await.ok();
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs Postgres and MinIO"]
async fn any_node_on_postgres_and_minio_redirects_to_the_owner_and_shows_the_cluster() {
    let cluster = Cluster::start(2, Wal::Postgres, "").await;
    let [one, two] = &cluster.nodes[..] else { unreachable!() };
    one.pico("create /a/b").await.ok();
    cluster.transfer("/a/b", 1).await;
    let moved = one.pico("admin transfer /a/b --to-node 2 --wait").await.ok();
    assert_eq!(
        moved.err,
        "transfer accepted stream=/a/b partition=0 from=1 to=2\ntransfer complete\n"
    );
    one.http("GET /_ds/a/b?offset=-1")
        .await
        .is(307, &format!("location={}/_ds/a/b?offset=-1", two.url));
    one.pipe(b"x\ny\n", "append /a/b").await.ok();
    for index in 0..6 {
        one.pico(&format!("fork /a/b /fork/{index} --at 1")).await.ok();
        assert_eq!(
            two.pico(&format!("fork /a/b /fork/{index} --at 1")).await.ok().err,
            "created=false\n"
        );
        assert_eq!(two.pico(&format!("read /fork/{index}")).await.ok().out, "0\tx\n");
    }

    let stream = one.pico("admin stream /a/b").await.ok().out;
    assert!(
        stream.contains(" owner=2 state=opened ") && stream.contains("start=0 next=2 current=true"),
        "{stream}"
    );
    let old = one.admin("GET /admin/streams/a/b", "").await.is(200, "").json();
    assert_eq!(
        (&old["ownerNodeId"], &old["endOffset"], &old["ownerLocal"]),
        (&2.into(), &2.into(), &false.into())
    );
    assert!(one.pico("admin cluster").await.ok().out.contains("\nstreams=7 objects="));
    let nodes = one.pico("admin nodes").await.ok().out;
    assert!(
        nodes.starts_with(&format!(
            "node=1 epoch=1 address={} slots=1 opening=0 placed=512 fenced=false (this node)\n",
            one.url
        )),
        "{nodes}"
    );
    assert_eq!(one.pico("admin transfers").await.ok().out, "");
    one.admin("POST /admin/transfer", r#"{"stream":"/a/b","toNode":1}"#).await.is(202, "");
    let next = one.admin("GET /admin/nodes?limit=1", "").await.json()["next"].clone();
    let rest = one.admin(&format!("GET /admin/nodes?cursor={}", next.as_str().unwrap()), "").await;
    assert_eq!(rest.json()["items"][0]["nodeId"], 2);

    one.pico("admin transfer /nope --to-node 2").await.fails(1, "/nope does not exist");
    one.pico("admin transfer /a/b --to-node 9").await.fails(1, "there is no live node 9");
    assert_eq!(two.pico("admin set-slots 2 --slots 3").await.ok().err, "node=2 slots=3\n");
    eventually(async || cluster.field("placedCount").await[1] == 768).await;
    one.pico("admin drain 2").await.ok();
    one.pico("admin drain 1").await.fails(1, "no other node");
    one.http("GET /a/b\nPico-Forwarded: 1.1.AAAA").await.refused(
        403,
        "permission_denied",
        "not forwarded by a node",
    );

    let (mut exposed, _links) =
        cluster.servers.node(Wal::Postgres, "--insecure-allow-remote --node-id 3").await;
    exposed.args[2] = "0.0.0.0:0".to_owned();
    Ran::of(exposed.serve().spawn().unwrap(), b"")
        .await
        .fails(1, "give its URL with --http-address");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs Postgres and MinIO"]
async fn a_proxying_node_on_postgres_and_minio_is_the_only_address_needed() {
    let mut cluster = Cluster::start(2, Wal::Postgres, "--routing proxy").await;
    let one = &cluster.nodes[0];
    let name = "/a%2F..%2Fb/../c";
    one.http(&format!("PUT /_ds{name}\nContent-Type: text/plain"))
        .await
        .is(201, &format!("location={}/_ds{name}", one.url));
    cluster.transfer("/a/../b/../c", 2).await;
    let mut events = Events::open(&one.url, &format!("GET {name}?live=sse")).await;
    assert!(events.next().await.unwrap().starts_with("event: control"));
    let (poll, request) =
        (format!("GET {name}?seq=0&live=long-poll&format=raw"), format!("POST {name}"));
    let (polled, appended) = tokio::join!(one.http(&poll), one.send(&request, "hello"));
    appended.is(200, "pico-next-seq=1");
    assert_eq!(polled.is(200, "content-type=text/plain").text(), "hello");
    assert!(events.next().await.unwrap().contains("hello"));
    one.http(&format!("HEAD {name}")).await.is(200, "pico-next-seq=1");

    // The request waits out the failover.
    cluster.nodes[1].stop(Signal::KILL).await;
    assert_eq!(events.next().await.filter(|event| !event.starts_with("event: control")), None);
    assert_eq!(
        cluster.nodes[0].http(&format!("GET {name}?format=raw")).await.is(200, "").text(),
        "hello"
    );
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs Postgres and MinIO"]
async fn moving_streams_about_on_postgres_and_minio_loses_nothing_and_shows_no_error() {
    let mut cluster = Cluster::start(2, Wal::Bucket, "").await;
    let workload = Workload::start(&cluster.client(), 3).await;
    // This client never tries twice, so it would see any error.
    let mut options = ClientOptions::default();
    options.retry_for = Duration::ZERO;
    let plain = Client::with_options(&cluster.nodes[0].url, options)
        .unwrap()
        .stream("/plain".parse().unwrap());
    plain.create(Settings::default()).await.unwrap();
    let (stop, stream) = (Arc::<AtomicBool>::default(), plain.clone());
    let stopped = stop.clone();
    let writer = tokio::spawn(async move {
        let mut written = Vec::new();
        while !stopped.load(Ordering::SeqCst) {
            written.push(written.len().to_string());
            stream.append([Record::of_body(written[written.len() - 1].as_bytes())]).await.unwrap();
        }
        written
    });
    for to in [1, 2, 1, 2] {
        tokio::join!(cluster.transfer("/plain", to), cluster.transfer("/load/0", to));
        workload.progress().await;
    }
    cluster.grow().await;
    cluster.nodes[0].pico("admin drain 2").await.ok();
    workload.progress().await;
    stop.store(true, Ordering::SeqCst);
    assert_eq!(writer.await.unwrap(), bodies(&plain).await);

    for node in &mut cluster.nodes {
        assert_eq!(node.stop(Signal::TERM).await.0, Some(0));
        workload.progress().await;
        node.start().await;
    }
    cluster.balanced().await;
    workload.verify().await;
    for node in &cluster.nodes {
        assert!(
            !node.log().contains("recovered") && !node.log().contains("fenced"),
            "{}",
            node.log()
        );
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs Postgres and MinIO"]
async fn a_key_finds_its_partition_on_any_node_on_postgres_and_minio() {
    let cluster = Cluster::start(2, Wal::Postgres, "--routing proxy").await;
    let [one, two] = &cluster.nodes[..] else { unreachable!() };
    one.pico("create /wide --partitions 2").await.ok();
    one.pico("admin transfer /wide --partition 0 --to-node 1 --wait").await.ok();
    one.pico("admin transfer /wide --partition 1 --to-node 2 --wait").await.ok();
    for (node, key) in [one, two].into_iter().flat_map(|node| [(node, "a"), (node, "d")]) {
        node.send(&format!("POST /wide\nPico-Key: {key}"), key).await.is(200, "");
    }
    for (partition, expected) in [(0, "aa"), (1, "dd")] {
        let read = one.http(&format!("GET /wide?partition={partition}&format=raw")).await;
        assert_eq!(read.text(), expected);
    }
}
