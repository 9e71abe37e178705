//! The local WAL after a crash: what is a torn write, and what is damage.

use std::fs;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use pico_record::WalPosition;
use pico_wal::{Backend, FileWal, WalError};
use tempfile::TempDir;

use crate::wal_contract::{EPOCH, frame, replayed};

const PAGE: usize = 4096;

fn segments(folder: &Path) -> Vec<PathBuf> {
    let files =
        fs::read_dir(folder.join(EPOCH.to_string())).unwrap().map(|entry| entry.unwrap().path());
    let mut segments: Vec<_> =
        files.filter(|path| path.extension().is_some_and(|it| it == "segment")).collect();
    segments.sort();
    segments
}

/// Writes a, b and c, a page each, and then damages the segment.
async fn crashed(damage: impl FnOnce(&mut Vec<u8>)) -> (TempDir, FileWal) {
    let folder = tempfile::tempdir().unwrap();
    let wal = FileWal::open(folder.path()).unwrap();
    wal.create(EPOCH).await.unwrap();
    for (number, text) in (0..).zip(["a", "b", "c"]) {
        wal.put_if_absent(&frame(EPOCH, number, text)).await.unwrap();
    }
    drop(wal);
    let segment = &segments(folder.path())[0];
    let mut bytes = fs::read(segment).unwrap();
    damage(&mut bytes);
    fs::write(segment, bytes).unwrap();
    let wal = FileWal::open(folder.path()).unwrap();
    (folder, wal)
}

#[tokio::test]
async fn a_torn_last_batch_is_dropped() {
    let tears: [fn(&mut Vec<u8>); 3] = [
        |bytes| bytes[2 * PAGE + 20..3 * PAGE].fill(0),
        |bytes| bytes[2 * PAGE + 33] ^= 1,
        |bytes| bytes[2 * PAGE..][..8].fill(0),
    ];
    for tear in tears {
        let (_folder, wal) = crashed(tear).await;
        assert_eq!(replayed(&wal, EPOCH, 0).await.unwrap(), ["a", "b"]);
    }
}

#[tokio::test]
async fn damage_before_a_good_batch_is_an_error_that_names_the_file() {
    for at in PAGE..PAGE + 34 {
        let (folder, wal) = crashed(|bytes| bytes[at] ^= 0x10).await;
        let Err(WalError::Corrupt { place, .. }) = replayed(&wal, EPOCH, 0).await else {
            panic!("byte {at}")
        };
        assert_eq!(Path::new(&place), segments(folder.path())[0]);
    }
    let (_folder, wal) = crashed(|bytes| bytes[..PAGE].fill(0)).await;
    assert!(matches!(replayed(&wal, EPOCH, 0).await, Err(WalError::Corrupt { .. })));
}

#[tokio::test]
async fn a_segment_that_is_cut_emptied_or_missing_is_not_taken_for_the_end() {
    let losses: [fn(&mut Vec<u8>); 5] = [
        |bytes| bytes.truncate(PAGE),
        |bytes| bytes.truncate(2 * PAGE + 20),
        |bytes| bytes.truncate(3 * PAGE),
        Vec::clear,
        |bytes| bytes[..3 * PAGE].fill(0),
    ];
    for (loss, removes) in losses.map(|loss| (loss, false)).into_iter().chain([(losses[0], true)]) {
        let (folder, wal) = crashed(loss).await;
        let segment = segments(folder.path()).remove(0);
        if removes {
            fs::remove_file(&segment).unwrap();
        }
        let replayed = replayed(&wal, EPOCH, 0).await;
        assert!(
            matches!(&replayed, Err(WalError::Corrupt { place, .. }) if Path::new(place) == segment),
            "{replayed:?}"
        );
    }
}

#[tokio::test]
async fn once_sealed_even_the_last_batch_must_be_whole() {
    let (folder, wal) = crashed(|_| {}).await;
    assert_eq!(replayed(&wal, EPOCH, 0).await.unwrap(), ["a", "b", "c"]);
    drop(wal);
    let segment = fs::File::options().write(true).open(&segments(folder.path())[0]).unwrap();
    segment.write_all_at(&[0; 8], 2 * PAGE as u64).unwrap();
    let wal = FileWal::open(folder.path()).unwrap();
    assert!(matches!(replayed(&wal, EPOCH, 0).await, Err(WalError::Corrupt { .. })));
}

#[tokio::test]
async fn trims_free_segments_and_a_crash_after_one_keeps_the_rest() {
    let folder = tempfile::tempdir().unwrap();
    let wal = FileWal::open(folder.path()).unwrap();
    assert!(FileWal::open(folder.path()).unwrap_err().to_string().contains("another process"));
    wal.create(EPOCH).await.unwrap();
    for number in 0..9 {
        wal.put_if_absent(&frame(EPOCH, number, &number.to_string())).await.unwrap();
        if number % 3 == 2 {
            wal.trim(EPOCH, WalPosition(number)).await.unwrap();
        }
    }
    wal.put_if_absent(&frame(EPOCH, 9, "9")).await.unwrap();
    assert_eq!(segments(folder.path()).len(), 2);
    drop(wal);
    let wal = FileWal::open(folder.path()).unwrap();
    assert_eq!(replayed(&wal, EPOCH, 8).await.unwrap(), ["8", "9"]);

    // A whole segment that is missing is not the end of the log either.
    drop(wal);
    fs::remove_file(&segments(folder.path())[0]).unwrap();
    let wal = FileWal::open(folder.path()).unwrap();
    assert!(matches!(replayed(&wal, EPOCH, 8).await, Err(WalError::Corrupt { .. })));
}
