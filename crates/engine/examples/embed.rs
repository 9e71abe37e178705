//! Durable streams inside your own program, with no server. Run it twice: it remembers.
//!
//!     cargo run -p pico-engine --example embed -- ./data/embedded

use std::error::Error;
use std::path::PathBuf;

use pico_engine::{Append, Config, Create, Engine, Position, Stores};
use pico_record::{Partition, Record};

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let folder: PathBuf =
        std::env::args_os().nth(1).ok_or("name a folder to keep streams in")?.into();
    let engine = Engine::start(Stores::in_folder(&folder).await?, Config::default()).await?;

    let runs = engine.create(&"/runs".parse()?, Create::default()).await?.stream;
    runs.append(Append::of([Record::of_body(b"the example ran")])).await?;

    let page = runs.read(Partition(0), Position::Start, 1 << 20).await?;
    for stored in page.records() {
        let stored = stored?;
        let body = String::from_utf8_lossy(stored.record.body.unwrap_or_default());
        println!("{} {} {body}", stored.offset, stored.timestamp.to_rfc3339());
    }
    Ok(engine.stop().await?)
}
