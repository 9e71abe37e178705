//! What the fuzzer has found.

#[test]
fn a_wal_entry_whose_epoch_would_be_negative_is_refused() {
    let entry = |last: u8| vec![1, 0, 0, 0, 11, 0, 1, 0, 0xff, 0xff, 0xff, 0xff, last, 1, 0, 0];
    assert_eq!([0x07, 0x08].map(|last| pico_engine::fuzzing::replay(entry(last).into())), [1, 0]);
}
