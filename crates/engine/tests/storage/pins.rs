//! A pin ends with its stream, however that ends.

use std::time::Duration;

use pico_cluster::{Cluster, Command};
use pico_engine::{Engine, Stream};
use pico_record::{Expiry, NodeId, Partition, Settings};
use pico_testkit::{Faults, TestNode, World};

use crate::support::*;

struct Pair {
    world: World,
    nodes: [TestNode; 2],
}

impl Pair {
    async fn start() -> Self {
        let mut world = World::default();
        world.config.purge_deadline = Duration::from_secs(400);
        let nodes = two_nodes(&mut world).await;
        Self { world, nodes }
    }

    fn owner(&self, stream: &str, partition: Partition) -> usize {
        let cluster = self.nodes[0].cluster();
        let owner = cluster.assignment(&name(stream), partition).owner;
        self.nodes.iter().position(|node| Some(node.epoch()) == owner).unwrap()
    }

    fn at_owner(&self, stream: &str) -> &Engine {
        &self.nodes[self.owner(stream, FIRST)]
    }

    /// Creates a stream, and pins each partition to the node that does not have its shard.
    async fn pinned(&self, stream: &str, set: impl FnOnce(&mut Settings)) -> Stream {
        let partitions =
            create_with(self.at_owner(stream), stream, set).await.settings().partitions;
        for partition in (0..partitions).map(Partition) {
            let to = NodeId(2 - self.owner(stream, partition) as i32);
            self.nodes[0].operator().transfer(&name(stream), partition, to).await.unwrap();
            self.settle().await;
        }
        assert_eq!(self.nodes[0].cluster().pins[&name(stream)].len(), partitions as usize);
        open(self.at_owner(stream), stream).await
    }

    async fn settle(&self) {
        for _ in 0..3 {
            for node in &self.nodes {
                node.coordinator().catch_up().await;
                pass(0.05).await;
            }
        }
    }

    async fn pins(&self) -> Vec<String> {
        self.settle().await;
        Vec::from_iter(self.nodes[0].cluster().pins.keys().map(ToString::to_string))
    }
}

#[tokio::test(start_paused = true)]
async fn a_delete_an_erase_or_an_expiry_drops_just_that_streams_pins() {
    let pair = Pair::start().await;
    pair.pinned("/kept", |_| {}).await;
    for partitions in [1, 3] {
        pair.pinned("/s", |it| it.partitions = partitions).await.delete().await.unwrap();
        assert_eq!(pair.pins().await, ["/kept"], "{partitions}");
    }
    assert!(bodies(&create(pair.at_owner("/s"), "/s").await).await.is_empty());

    pair.pinned("/erased/s", |_| {}).await;
    pair.nodes[0].delete_all("/erased/").await.unwrap();
    assert_eq!(pair.pins().await, ["/kept"]);

    pair.pinned("/brief", |it| it.expiry = Expiry::Idle { ttl_sec: 2 }).await;
    pass(10.0).await;
    assert_eq!(pair.pins().await, ["/kept"]);

    let before = pair.nodes[0].cluster().applied;
    open(pair.at_owner("/s"), "/s").await.delete().await.unwrap();
    pair.settle().await;
    assert_eq!(pair.nodes[0].cluster().applied, before, "a stream with no pin needs no command");
}

#[tokio::test(start_paused = true)]
async fn a_pin_that_a_delete_missed_is_found_later_and_its_name_is_purged() {
    let pair = Pair::start().await;
    pair.pinned("/kept", |_| {}).await;
    let to = pair.nodes[1 - pair.owner("/secret-name", FIRST)].epoch();
    let late = Command::Transfer { name: name("/secret-name"), partition: FIRST, to };
    let cluster = Cluster::new(pair.world.stores(&Faults::default()).await.unwrap().meta);
    assert!(cluster.attempt(&cluster.refresh().await.unwrap(), &late).await.unwrap());
    assert_eq!(pair.pins().await, ["/kept", "/secret-name"]);
    pass(70.0).await;
    assert_eq!(pair.pins().await, ["/kept"]);
    pass(pair.world.config.purge_deadline.as_secs_f64()).await;
    assert!(!is_stored(&pair.world, "/secret-name").await);
}
