//! What a scenario works with: the cluster, one driver, and a way to the streams that does not go through that driver.

use std::ops::Range;

use pico_client::{Client, ClientOptions, ContentType, ProducerOptions, Record, Settings, Stream};
use serde_json::{Value, json};

use super::driver::{Call, Driver};
use crate::auth::{ROOT, required};
use crate::harness::{Node, bodies, eventually};
use crate::remote::{Links, Servers, Wal};

/// Three nodes with auth on. Node 1 is never lost.
pub(super) struct Nodes {
    nodes: Vec<(Node, Links)>,
    _servers: Servers,
}

impl Nodes {
    pub(super) async fn start() -> Self {
        let (servers, mut nodes) = (Servers::start().await, Vec::new());
        for id in 1..=3 {
            let flags = format!("--node-id {id} --cors-origin * {}", required());
            nodes.push(servers.started(Wal::Postgres, &flags).await);
        }
        eventually(async || {
            let listing = nodes[0].0.with(ROOT, "GET /admin/nodes", "").await.json();
            let has_share = |node: &&Value| {
                node["placedCount"].as_u64() >= Some(1024 / 3) && node["openingCount"] == 0
            };
            listing["items"].as_array().into_iter().flatten().filter(has_share).count() == 3
        })
        .await;
        Self { nodes, _servers: servers }
    }

    pub(super) fn node(&self, id: usize) -> &Node {
        &self.nodes[id - 1].0
    }
}

pub(super) struct Stage<'a> {
    pub(super) nodes: &'a Nodes,
    pub(super) driver: &'a Driver,
    /// The driver's client that knows every node, and has every right.
    pub(super) main: Remote<'a>,
}

impl<'a> Stage<'a> {
    pub(super) async fn new(nodes: &'a Nodes, driver: &'a Driver) -> Self {
        let mut stage = Self { nodes, driver, main: Remote { driver, name: String::new() } };
        stage.main = stage.connect("main", &[1, 2, 3]).await;
        stage
    }

    /// A stream's name, under this driver's prefix.
    pub(super) fn name(&self, rest: &str) -> String {
        format!("/{}/{rest}", self.driver.name)
    }

    /// A client of these nodes, with every right.
    pub(super) async fn connect(&self, name: &str, nodes: &[usize]) -> Remote<'a> {
        let urls = Vec::from_iter(nodes.iter().map(|&id| &self.nodes.node(id).url));
        self.connect_with(name, json!({ "endpoints": urls, "token": ROOT })).await
    }

    pub(super) async fn connect_with(&self, name: &str, fields: Value) -> Remote<'a> {
        let client = Remote { driver: self.driver, name: name.to_owned() };
        client.call("connect", fields).ok().await;
        client
    }

    /// A handle that does not go through the driver. Its client is new, so it remembers no owner that has been lost.
    pub(super) fn stream(&self, name: &str) -> Stream {
        let mut options = ClientOptions::default();
        options.token = Some(ROOT.parse().unwrap());
        let own = Client::with_options(&self.nodes.node(1).url, options).unwrap();
        own.stream(name.parse().unwrap())
    }

    /// Creates a stream without the driver, and returns its name.
    pub(super) async fn create(&self, rest: &str) -> String {
        let name = self.name(rest);
        self.stream(&name).create(json_settings()).await.unwrap();
        name
    }

    /// Creates a stream that this node owns. Its name ends in the first number for which that is so.
    pub(super) async fn create_on(&self, id: usize, rest: &str) -> String {
        let node = self.nodes.node(id);
        for number in 1..1000 {
            let rest = format!("{rest}{number}");
            if node.with(ROOT, &format!("HEAD {}", self.name(&rest)), "").await.status != 404 {
                continue;
            }
            // A 404 proves nothing: a node whose database is slow forwards in place of redirecting.
            let name = self.create(&rest).await;
            let found = node.with(ROOT, &format!("GET /admin/streams{name}"), "").await;
            if found.is(200, "").json()["ownerNodeId"] == id {
                return name;
            }
            self.stream(&name).delete().await.unwrap();
        }
        panic!("node {id} owns no name that begins with {rest}");
    }

    /// Appends without the driver.
    pub(super) async fn store(&self, name: &str, values: impl IntoIterator<Item = Value>) {
        let mut producer = self.stream(name).producer(ProducerOptions::default());
        for value in values {
            producer.send(Record::of_body(value.to_string().as_bytes())).await.unwrap();
        }
        producer.flush().await.unwrap();
    }

    /// A stream's values, read without the driver.
    pub(super) async fn stored(&self, name: &str) -> Vec<Value> {
        let bodies = bodies(&self.stream(name)).await;
        bodies.iter().map(|body| serde_json::from_str(body).unwrap()).collect()
    }

    pub(super) async fn assert_holds(&self, name: &str, numbers: Range<u64>) {
        let (stored, expected) = (self.stored(name).await, values(numbers));
        let wrong = stored.iter().zip(&expected).find(|(stored, expected)| stored != expected);
        assert_eq!((stored.len(), wrong), (expected.len(), None), "{name}");
    }
}

/// A client in a driver.
pub(super) struct Remote<'a> {
    driver: &'a Driver,
    name: String,
}

impl Remote<'_> {
    pub(super) fn call(&self, op: &str, mut fields: Value) -> Call {
        (fields["op"], fields["client"]) = (op.into(), self.name.as_str().into());
        self.driver.send(fields)
    }
}

pub(super) fn json_settings() -> Settings {
    Settings::of_type(ContentType::new("application/json").unwrap())
}

pub(super) fn values(numbers: Range<u64>) -> Vec<Value> {
    numbers.map(|n| json!({ "n": n })).collect()
}

/// The records of a stream in which each value's number is its `seq`.
pub(super) fn records(numbers: Range<u64>) -> Vec<Value> {
    numbers.map(|n| json!({ "seq": n, "value": { "n": n } })).collect()
}
