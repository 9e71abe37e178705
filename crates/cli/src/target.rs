//! The arguments that name the stream, or the partition, that a command acts on.

use clap::Args;
use pico_client::{Client, Partition, Stream, StreamName};
use pico_record::wire::{ROUTES_ARE_KEPT, is_route};

#[derive(Args)]
pub(crate) struct Named {
    /// The stream's name, such as /orders/42
    #[arg(value_name = "STREAM", value_parser = parse_name)]
    pub(crate) name: StreamName,
}

/// A stream, or one of its partitions.
#[derive(Args)]
pub(crate) struct Target {
    #[command(flatten)]
    named: Named,
    /// Needed if the stream has several
    #[arg(long, value_name = "N")]
    pub(crate) partition: Option<u32>,
}

impl Target {
    pub(crate) fn stream(&self, client: &Client) -> Stream {
        let stream = client.stream(self.named.name.clone());
        self.partition.map_or(stream.clone(), |index| stream.partition(Partition(index)))
    }
}

/// `orders` means `/orders`.
pub(crate) fn parse_name(text: &str) -> Result<StreamName, String> {
    let name = format!("/{}", text.strip_prefix('/').unwrap_or(text));
    if is_route(&name) {
        return Err(ROUTES_ARE_KEPT.to_owned());
    }
    StreamName::new(&name).map_err(|error| error.to_string())
}
