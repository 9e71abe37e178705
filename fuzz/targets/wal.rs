//! A WAL batch's envelope, and the entries in it.
#![no_main]

use bytes::Bytes;
use pico_record::{NodeEpoch, WalPosition};
use pico_wal::Frame;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let (epoch, number) = (NodeEpoch(1), WalPosition(1));
    let _ = Frame::decode(Bytes::copy_from_slice(data), epoch, number);
    let payload = data.get(Frame::HEADER_BYTES..).unwrap_or_default();
    let frame = Frame::batch(epoch, number, None, payload.len(), |out| out.extend(payload));
    pico_engine::fuzzing::replay(
        Frame::decode(frame.bytes().clone(), epoch, number).unwrap().payload(),
    );
});
