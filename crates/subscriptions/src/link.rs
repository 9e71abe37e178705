//! The JSON form of a link: one partition that a subscription covers, and its cursor.

use pico_cluster::Subscription;
use pico_record::wire::ds::format_offset;
use pico_record::{Offset, Partition, StreamName};
use serde_json::{Value, json};

/// A link, as the protocol writes it.
pub fn link_json(
    subscription: &Subscription,
    name: &StreamName,
    partition: Option<Partition>,
    acked: Offset,
) -> Value {
    let path = subscription.path_of(name.as_str()).unwrap_or_default();
    let link_type = if subscription.streams.contains(path) { "explicit" } else { "glob" };
    let mut json =
        json!({ "path": path, "link_type": link_type, "acked_offset": format_offset(acked) });
    if let Some(partition) = partition {
        json["partition"] = partition.0.into();
    }
    json
}
