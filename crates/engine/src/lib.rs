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
//! An [`Engine`] finds and creates [`Stream`]s. It gives services a [`Coordinator`], and operators an
//! [`Operator`]. `docs/architecture.md` draws the modules, each of which uses only those below it.

mod backup;
mod check;
mod checkpoint;
mod compaction;
mod config;
mod coordinator;
mod directory;
mod disk;
mod engine;
mod error;
mod evidence;
#[cfg(feature = "fuzzing")]
#[doc(hidden)]
pub mod fuzzing;
mod hottest;
mod journal;
mod links;
mod log;
mod member;
mod membership;
mod operator;
mod outbox;
mod participants;
mod peers;
mod recovery;
mod request;
mod restore;
mod state;
mod stores;
mod stream;
mod upkeep;
mod upload;
mod volume;
mod watchers;

pub use check::{CheckEvent, CheckProgress};
pub use config::Config;
pub use coordinator::Coordinator;
pub use engine::Engine;
pub use error::{Error, ErrorKind, Outcome, Rejection};
pub use operator::{Coverage, Operator, PartitionView, Vitals};
pub use participants::{Erased, Usage, Watch, WatchEvent, WatchPage, Watched};
pub use request::{
    Append, Appended, Attributes, BatchProducer, Limits, Part, PartAppended, PartError, ProducerTag,
};
pub use restore::Restored;
pub use stores::{StoreUris, Stores};
pub use stream::{
    Create, Created, Description, Fork, Listed, Listing, Page, Position, Stream, Submitted, Tail,
};
#[doc(hidden)]
pub use {
    member::Pass, participants::Participants, participants::Peek, participants::Peeked,
    participants::Span, stream::Ancestor, stream::Entrance, stream::Room, stream::View,
};
