//! A store loses what it had confirmed, under load. Either every acknowledged record is still served at its
//! offset, or the nodes refuse to go on. Once the loss is accepted, each is served or is set aside.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use pico_engine::{Create, Engine, Error, Position, Stream};
use pico_record::{NodeId, Offset, Partition, StreamName};
use pico_testkit::World;
use tokio::task::spawn_local;
use tokio::time::sleep;

use crate::client::{Client, append_of, records};
use crate::cluster::Sim;

const FIRST: Partition = Partition(0);

/// The records that were acknowledged.
type Ledger = Rc<RefCell<BTreeMap<StreamName, BTreeMap<Offset, String>>>>;

pub(crate) async fn lost_data(sim: Rc<Sim>) {
    let (mut operator, ledger) = (Client::new(&sim, "operator".to_owned()), Ledger::default());
    let ids = Vec::from_iter((1..=operator.random.i32(1..=3)).map(NodeId));
    start_missing(&sim, &ids);
    let write = |index| {
        spawn_local(Client::new(&sim, format!("writer-{index}")).keep_writing(ledger.clone()))
    };
    let writers = Vec::from_iter((0..3).map(write));
    sleep(Duration::from_secs(5)).await;
    operator.pause(10_000).await;
    let backup = sim.database.position();
    let lag_max_ms = operator.random.choice([20, 500, 5000]).unwrap();
    operator.pause(lag_max_ms).await;

    // A node that cannot reach the bucket can leave no word there, which is a loss with no witness.
    *sim.trouble.lock() = 0;
    sim.refusals.replace(Some(Vec::new()));
    let refusal = match operator.random.u8(0..6) {
        0 | 1 => {
            sim.note(format_args!("the database goes back under the nodes"));
            sim.database.rewind_to(backup).await;
            "stopped while running"
        }
        2 | 3 => {
            sim.crash_all().await;
            sim.note(format_args!("the database goes back"));
            sim.database.rewind_to(backup).await;
            "refused at start"
        }
        4 => {
            operator.lose_a_batch(&ledger).await;
            "refused a batch"
        }
        _ => {
            operator.start_on_a_copy(&ids).await;
            "refused a copy"
        }
    };
    // A supervisor starts again whatever exits.
    for _ in 0..8 {
        start_missing(&sim, &ids);
        sleep(Duration::from_secs(2)).await;
    }
    sim.is_ending.set(true);
    join_all(writers)
        .await
        .into_iter()
        .for_each(|ended| ended.expect("a writer has seen an offset used again"));

    let refusals = sim.refusals.take().unwrap();
    sim.count(if refusals.is_empty() { "lost nothing" } else { refusal });
    if !refusals.is_empty() {
        assert!(
            refusals.iter().all(|error| error.to_string().contains("--accept-loss")),
            "{refusals:?}"
        );
        accept_loss(&sim, &ids).await;
    }
    operator.audit_ledger(&ledger.take(), !refusals.is_empty()).await;
}

fn start_missing(sim: &Rc<Sim>, ids: &[NodeId]) {
    for &id in ids {
        if sim.processes.borrow().iter().all(|process| process.id != id) {
            sim.start(id);
        }
    }
}

async fn accept_loss(sim: &Rc<Sim>, ids: &[NodeId]) {
    sim.crash_all().await;
    let mut world = sim.world.clone();
    world.config.accept_loss = true;
    let process = sim.start_in(world, ids[0]);
    while process.engine.lock().is_none() {
        sleep(Duration::from_millis(100)).await;
    }
    start_missing(sim, ids);
}

/// The keys under a folder of the bucket that hold a record's body.
async fn holders(world: &World, folder: &str, body: &str) -> Vec<String> {
    let mut keys = Vec::new();
    for (key, _) in world.bucket().list(folder).await.unwrap() {
        let bytes = world.bucket().get(&key).await.unwrap().unwrap_or_default();
        keys.extend(
            bytes.windows(body.len()).any(|window| window == body.as_bytes()).then_some(key),
        );
    }
    keys
}

impl Client {
    /// Creates the stream if need be, and appends once. Returns whether that was acknowledged.
    async fn append_to(&mut self, ledger: &Ledger, name: &StreamName, body: String) -> bool {
        let append = async |engine: Engine| {
            let stream = engine.create(name, Create::default()).await?.stream;
            stream.append(append_of(std::slice::from_ref(&body), FIRST, None)).await
        };
        let Ok(appended) = self.call(&format!("append {body} to {name}"), &append).await else {
            return false;
        };
        let (offset, _) = appended.written.unwrap();
        let earlier = ledger.borrow_mut().entry(name.clone()).or_default().insert(offset, body);
        assert_eq!(earlier, None, "offset {offset} of {name} was used again");
        true
    }

    /// Appends to its own streams, of which it has ever more.
    async fn keep_writing(mut self, ledger: Ledger) {
        let mut serial = 0;
        while self.pause(400).await {
            serial += 1;
            let name = format!("/{}/{}", self.name, self.random.u32(0..=serial / 4));
            self.append_to(&ledger, &name.parse().unwrap(), format!("<{}:{serial}>", self.name))
                .await;
        }
    }

    /// Removes a WAL batch that a later one has followed. Its records are beyond saving.
    async fn lose_a_batch(&mut self, ledger: &Ledger) {
        let name = "/unlucky".parse().unwrap();
        for body in ["<lost>", "<after it>"] {
            while !self.append_to(ledger, &name, body.to_owned()).await {
                self.pause(300).await;
            }
        }
        self.sim.crash_all().await;
        sleep(Duration::from_secs(2)).await;
        let bucket = self.sim.world.bucket();
        if let Some(key) = holders(&self.sim.world, "wal", "<lost>").await.pop() {
            self.sim.note(format_args!("{key} is lost"));
            let bytes = bucket.get(&key).await.unwrap().unwrap();
            bucket.put("set-aside/by-the-test", bytes).await.unwrap();
            bucket.delete(vec![key]).await.unwrap();
        }
    }

    /// A node on a branch of the live database must be refused, and harm no one.
    async fn start_on_a_copy(&mut self, ids: &[NodeId]) {
        let sim = self.sim.clone();
        sleep(Duration::from_secs(10)).await;
        let world = World { database: Arc::new(sim.database.copy().await), ..sim.world.clone() };
        let process = sim.start_in(world, NodeId(self.random.i32(1..=ids.len() as i32 + 1)));
        while sim.refusals.borrow().as_ref().is_some_and(Vec::is_empty) {
            assert!(process.engine.lock().is_none(), "it serves from the copy");
            sleep(Duration::from_millis(100)).await;
        }
        sim.count("refused a copy");
        sim.refusals.replace(Some(Vec::new()));
    }

    /// A database that went back further than the grace of collection refers to objects that were merged and deleted.
    /// Their records are in those that replaced them, and so must have been set aside.
    async fn read_what_is_left(&mut self, name: &StreamName) -> BTreeMap<Offset, String> {
        let head = async |stream: Stream| stream.tail(FIRST).await;
        let tail = self.insist_on("head", (name, FIRST), head).await.unwrap();
        let mut left = BTreeMap::new();
        for offset in (tail.start.0..tail.next.0).map(Offset) {
            let read = async |stream: Stream| stream.read(FIRST, Position::At(offset), 1).await;
            match self.insist_on("read", (name, FIRST), read).await {
                Err(Error::Corrupt(cause)) if cause.ends_with(" is missing") => {}
                page => left.extend(records(&page.unwrap())),
            }
        }
        left
    }

    async fn audit_ledger(
        &mut self,
        ledger: &BTreeMap<StreamName, BTreeMap<Offset, String>>,
        was_accepted: bool,
    ) {
        for (name, records) in ledger {
            let served = match self.insist_on("open", (name, FIRST), async |_| Ok(())).await {
                Err(Error::NotFound(_)) => BTreeMap::new(),
                _ if was_accepted => self.read_what_is_left(name).await,
                _ => BTreeMap::from_iter(self.read_all(name, FIRST).await),
            };
            for (offset, body) in
                records.iter().filter(|(offset, body)| served.get(offset) != Some(body))
            {
                assert!(
                    was_accepted,
                    "{body}, at {offset} of {name}, is lost, and no node said so"
                );
                assert!(
                    !holders(&self.sim.world, "set-aside", body).await.is_empty(),
                    "{body} is gone"
                );
                self.sim.count("set aside");
            }
        }
    }
}
