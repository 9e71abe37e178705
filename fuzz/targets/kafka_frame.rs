//! No request makes the decoder allocate by a length that it only claims.
#![no_main]

use bytes::Bytes;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, Message};

fn decode<M: Decodable + Message>(version: u8, body: &[u8]) {
    let version = M::VERSIONS.min + i16::from(version) % (M::VERSIONS.max - M::VERSIONS.min + 1);
    let _ = pico_kafka::wire::decode::<M>(&mut Bytes::copy_from_slice(body), version);
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let [kind, version, body @ ..] = data else { return };
    let decoders = [
        decode::<RequestHeader>,
        decode::<ProduceRequest>,
        decode::<FetchRequest>,
        decode::<MetadataRequest>,
        decode::<CreateTopicsRequest>,
        decode::<JoinGroupRequest>,
        decode::<OffsetFetchRequest>,
        decode::<SaslAuthenticateRequest>,
    ];
    decoders[usize::from(*kind) % decoders.len()](*version, body);
});
