//! The URIs of the stores, and the other text that people type.
#![no_main]

use pico_engine::StoreUris;
use pico_record::wire::ds;
use pico_record::{ContentType, StreamName, Timestamp};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let (given, meta, storage) =
        (text.to_owned(), "sqlite::memory:".to_owned(), "mem://x".to_owned());
    let _ = StoreUris { meta: given.clone(), storage: storage.clone(), wal: None }.check();
    let _ = StoreUris { meta: meta.clone(), storage: given.clone(), wal: None }.check();
    let _ = StoreUris { meta, storage, wal: Some(given) }.check();
    let _ = (ContentType::new(text), Timestamp::parse(text).map(Timestamp::to_rfc3339));
    if let Some(offset) = ds::parse_offset(text) {
        assert_eq!(ds::parse_offset(&ds::format_offset(offset)), Some(offset));
    }
    if let Some((name, topic)) =
        StreamName::new(text).ok().and_then(|name| Some((name.clone(), name.kafka_topic()?)))
    {
        assert_eq!(StreamName::of_kafka_topic(&topic), Some(name));
    }
});
