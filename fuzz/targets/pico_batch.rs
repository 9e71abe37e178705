//! What is accepted in any form of an HTTP append comes back the same from the stored form.
#![no_main]

use pico_record::wire::{binary, ds, json};
use pico_record::{BatchBuilder, Offset, Record, StoredRecord, Timestamp};

fn store(record: Record<'_>) {
    let stored = BatchBuilder::from_iter([record]).finish(Timestamp(1));
    assert_eq!(Vec::from_iter(stored.records()), [Ok(record)]);
    let mut text = Vec::new();
    json::encode(&mut text, StoredRecord { offset: Offset(0), timestamp: Timestamp(1), record });
    let again = json::decode(&text).unwrap();
    let again = again.record();
    assert_eq!((again.key, again.body), (record.key, record.body));
    assert!(again.headers.iter().eq(record.headers.iter()));
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let _ = binary::decode_append(data, store);
    let _ = binary::decode_read(data, |stored| store(stored.record));
    let _ = json::decode_append(data, store);
    let _ = ds::for_each_message(data, |message| json::validate(message).unwrap());
    if let Ok(value) = serde_json::from_slice::<serde_json::Value>(data) {
        assert!(!json::is_deeper_than(data, 128), "serde_json takes nothing deeper");
        assert_eq!(json::is_deeper_than(data, 0), value.is_array() || value.is_object());
    }
});
