//! What spans partitions on any nodes: atomic appends, the markers that end Kafka's transactions, the reads of
//! work queues, and all that concerns a prefix of names.
//!
//! | module | its job |
//! | --- | --- |
//! | `plan` | checks an atomic append's parts, and finds their partitions |
//! | `lead` | carries it out, in one step or else by preparing and deciding |
//! | `holds` | keeps what is prepared here until its decision is known |
//! | `markers` | has every partition of a transaction write its marker |
//! | `peeks` | reads a little of many partitions |
//! | `spans` | tells where many partitions begin and end |
//! | `survey` | orders the streams under a prefix by activity, and sums what they hold |
//! | `erase` | deletes them |
//! | `watch` | follows many streams for one reader |
//! | `call` | what one node asks of another, and how that travels |

mod call;
mod erase;
mod holds;
mod lead;
mod markers;
mod peeks;
mod plan;
mod spans;
mod survey;
mod watch;

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use pico_record::NodeEpoch;

pub use self::erase::Erased;
use self::holds::Awaiting;
pub use self::peeks::{Peek, Peeked};
pub use self::spans::Span;
pub use self::survey::Usage;
use self::watch::Follower;
pub use self::watch::{Watch, WatchEvent, WatchPage, Watched};
use crate::error::Error;
use crate::member::{Member, Pass};
use crate::stream::Streams;

const PAGE_DECISIONS: usize = 5000;

/// From [`Engine::participants`](crate::Engine::participants). It does not keep the engine running.
pub struct Participants {
    streams: Arc<Streams>,
    member: Arc<Member>,
    /// By the id of their append, which may prepare here twice.
    awaiting: Mutex<BTreeMap<u64, Vec<Arc<Awaiting>>>>,
    /// The appends led from here that every participant has carried out.
    finished: Mutex<Vec<u64>>,
    /// Those that are between two polls, by their ids.
    followers: Mutex<BTreeMap<u64, Box<Follower>>>,
}

impl Participants {
    pub(crate) fn new(streams: Arc<Streams>) -> Arc<Self> {
        let member = streams.member.clone();
        Arc::new(Self {
            streams,
            member,
            awaiting: Mutex::default(),
            finished: Mutex::default(),
            followers: Mutex::default(),
        })
    }

    /// Waits until no backup is beginning, and keeps one from that. Hold it from before a commit is decided until its
    /// markers are written.
    pub async fn begin_commit(&self) -> Result<Pass, Error> {
        self.member.pass_gate().await
    }

    /// Deletes the decisions that no one will ask for.
    pub(crate) async fn forget_decisions(&self) -> Result<(), Error> {
        let (member, store) = (&self.member, &self.member.meta.atomic);
        let mut done = self.finished.lock().clone();
        let own = done.len();
        if member.does_cluster_upkeep() {
            let oldest =
                member.cluster.state().nodes.keys().next().copied().unwrap_or(NodeEpoch(0));
            done.extend(store.outlived(oldest, PAGE_DECISIONS).await?);
        }
        for appends in done.chunks(PAGE_DECISIONS) {
            store.forget(member.epoch, appends).await?;
        }
        self.finished.lock().drain(..own);
        Ok(())
    }
}
