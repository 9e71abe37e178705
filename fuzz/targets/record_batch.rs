//! A producer's batch is refused, or can be read and cut for ever after. A stored one never panics.
#![no_main]

use bytes::Bytes;
use pico_record::codec::checksum;
use pico_record::{Batch, NewBatches, Offset, ProducedBatch, StreamEpoch, Timestamp};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let mut bytes = data.to_vec();
    if let Some((header, checked)) = bytes.split_at_mut_checked(21) {
        header[8..12].copy_from_slice(&(checked.len() as u32 + 9).to_be_bytes());
        header[17..].copy_from_slice(&checksum(checked).to_be_bytes());
    }
    let bytes = Bytes::from(bytes);
    if let Some(stored) =
        Batch::split_from(&mut bytes.clone()).ok().filter(|it| !it.is_compressed())
    {
        stored.records(stored.start()).map_while(Result::ok).for_each(drop);
        let _ = stored.sliced(stored.start() + 1..stored.end());
    }
    let mut count = 0;
    let Ok(batch) = ProducedBatch::check(&bytes, &mut (1 << 18), |_| count += 1) else { return };
    let mut placed = NewBatches::from(batch).assign(Offset(5), Timestamp(0), StreamEpoch(1));
    let stored = Batch::split_from(&mut placed).unwrap();
    assert_eq!(stored.end(), Offset(5 + count));
    let rest = stored.sliced(Offset(6)..stored.end()).unwrap();
    assert_eq!(rest.records(Offset(0)).map(Result::unwrap).count() as u64, count - 1);
});
