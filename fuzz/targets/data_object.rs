//! A data object's index and blocks, with their checksums made right so that the parsers are reached.
#![no_main]

use pico_object::{Block, read_index};
use pico_record::codec::checksum;
use pico_record::{ObjectId, Offset};

fn reseal_index(bytes: &mut [u8]) -> Option<()> {
    let (checked, sum) = bytes.split_last_chunk_mut()?;
    let length = u32::from_be_bytes(*checked.last_chunk()?) as usize;
    *sum = checksum(checked.get(checked.len().checked_sub(length + 4)?..)?).to_be_bytes();
    Some(())
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let mut bytes = data.to_vec();
    reseal_index(&mut bytes);
    for entry in read_index(ObjectId(1), &bytes).unwrap_or_default() {
        let extent = entry.extent;
        let _ = (extent.stored_bytes(), extent.raw_bytes(), extent.encode_blocks());
        for index in extent.blocks_from(Offset(0)) {
            let range = extent.byte_range(index..index + 1);
            let Some(stored) = bytes.get_mut(range.start as usize..range.end as usize) else {
                continue;
            };
            if let Some((sum, checked)) = stored.split_first_chunk_mut() {
                *sum = checksum(checked).to_be_bytes();
            }
            let batches = Block::decode_run(stored, &extent.blocks[index..=index])
                .flatten()
                .flat_map(|it| it.batches());
            for stored in batches.filter(|stored| !stored.batch.is_compressed()) {
                stored.batch.records(extent.start).map_while(Result::ok).for_each(drop);
            }
        }
    }
});
