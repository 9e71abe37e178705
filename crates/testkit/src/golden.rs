//! Golden files, which pin stored formats. They are hex, so that a change shows in a diff.

use std::path::Path;

/// Fails unless `bytes` are what the file holds. `PICO_BLESS=1` writes a file that is missing; one
/// that exists describes data that users have stored, and is never rewritten.
#[track_caller]
pub fn assert_golden(path: impl AsRef<Path>, bytes: &[u8]) {
    let path = path.as_ref();
    let line = |chunk: &[u8]| {
        chunk.iter().map(|byte| format!("{byte:02x}")).collect::<Vec<_>>().join(" ") + "\n"
    };
    let hex: String = bytes.chunks(24).map(line).collect();
    if std::env::var_os("PICO_BLESS").is_some() && !path.exists() {
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, &hex).unwrap();
    }
    assert_eq!(
        hex,
        std::fs::read_to_string(path).unwrap(),
        "the format in {} has changed",
        path.display()
    );
}
