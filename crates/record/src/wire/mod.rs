//! The forms in which records travel over HTTP, shared by the server and the client.

pub mod binary;
pub mod json;

/// `bytes` without the byte order mark that some editors put before UTF-8.
pub fn without_bom(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes)
}
