//! Groups whose members only name streams, and leave it to the server to share them out.

use std::collections::BTreeMap;

use bytes::Bytes;
use pico_record::StreamName;

use crate::Protocol;

/// The protocol type of a group whose streams the server assigns. Its subscriptions and assignments
/// are stream names, one per line.
pub const SERVER_ASSIGNED: &str = "pico";
pub(crate) const STREAMS_MAX: usize = 10_000;

impl Protocol {
    /// The protocol with which a member of a [`SERVER_ASSIGNED`] group subscribes to `streams`.
    pub fn subscribing_to(streams: &[StreamName]) -> Self {
        let mut names: Vec<_> = streams.iter().map(StreamName::as_str).collect();
        names.sort_unstable();
        names.dedup();
        Self { name: "fewest-subscribers".to_owned(), metadata: names.join("\n").into() }
    }
}

/// The streams in a subscription or an assignment of a [`SERVER_ASSIGNED`] group.
pub fn decode_names(encoded: &[u8]) -> Vec<&str> {
    str::from_utf8(encoded).unwrap_or_default().lines().collect()
}

/// Gives each stream to the least loaded of its subscribers. Streams with the fewest subscribers go
/// first, since they leave the least choice.
pub(crate) fn assign(subscriptions: &[Bytes]) -> Vec<Bytes> {
    let mut subscribers = BTreeMap::<&str, Vec<usize>>::new();
    for (member, subscription) in subscriptions.iter().enumerate() {
        for stream in decode_names(subscription) {
            subscribers.entry(stream).or_default().push(member);
        }
    }
    let mut streams = Vec::from_iter(subscribers);
    streams.sort_by_key(|(_, members)| members.len());
    let mut shares = vec![Vec::new(); subscriptions.len()];
    for (stream, members) in streams {
        if let Some(member) = members.into_iter().min_by_key(|&member| shares[member].len()) {
            shares[member].push(stream);
        }
    }
    let encode = |mut share: Vec<&str>| {
        share.sort_unstable();
        share.join("\n").into()
    };
    shares.into_iter().map(encode).collect()
}
