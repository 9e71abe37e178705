//! Durable streams as a library. It knows no wire protocol.
//!
//! ```
//! use pico_engine::{Append, Config, Create, Engine, Position, Stores};
//! use pico_record::{Partition, Record};
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let folder = tempfile::tempdir()?;
//! let engine = Engine::start(Stores::in_folder(folder.path()).await?, Config::default()).await?;
//! let orders = engine.create(&"/orders".parse()?, Create::default()).await?.stream;
//! orders.append(Append::of([Record::of_body(b"one pizza")])).await?; // durable from here on
//!
//! let page = orders.read(Partition(0), Position::Start, 65536).await?;
//! assert_eq!(page.records().next().unwrap()?.record.body, Some(&b"one pizza"[..]));
//! engine.stop().await?;
//! # Ok(()) }
//! ```
//!
//! | module | its job |
//! | --- | --- |
//! | `state` | what is in memory for a loaded stream |
//! | `directory` | loads, creates, deletes and evicts streams |
//! | `write` | decides appends, and logs them |
//! | `read` | reads from the memtable and the bucket, and waits at the tail |
//! | `durability` | checkpoints, and recovers a WAL |
//! | `loss` | finds that a store has lost data, and goes on without it if told to |
//! | `disk` | keeps a reserve on a local disk |
//! | `membership` | joins and leaves the cluster, watches the other nodes, hands over and takes over |
//! | `peers` | the questions that nodes ask each other directly |
//! | `compaction` | merges small extents, and moves live ones out of dying objects |
//! | `upkeep` | the other background work: expiry, retention and collection |
//! | `outbox` | appends what `pico.append` has left in Postgres |
//! | `links` | tells the catalog which partitions have grown, for subscriptions |
//! | `vitals`, `hottest` | how the node is doing, and which streams are busiest |
//! | `check` | compares the catalog with the bucket |

mod check;
mod compaction;
mod config;
mod directory;
mod disk;
mod durability;
mod engine;
mod error;
#[cfg(feature = "fuzzing")]
#[doc(hidden)]
pub mod fuzzing;
mod hottest;
mod links;
mod loss;
mod membership;
mod outbox;
mod peers;
mod read;
mod shared;
mod state;
mod stores;
mod stream;
mod upkeep;
mod vitals;
mod write;

pub use check::{CheckEvent, CheckProgress};
pub use config::Config;
pub use directory::{Create, Created, Description, Fork, Listed, Listing};
pub use engine::Engine;
pub use error::{Error, Rejection};
pub use membership::PartitionView;
pub use read::{Page, Position};
pub use stores::{StoreUris, Stores};
pub use stream::{Stream, Tail};
pub use vitals::Vitals;
pub use write::{Append, Appended, Limits, ProducerTag, Submitted};
