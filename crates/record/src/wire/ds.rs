//! The Durable Streams protocol's offsets and JSON messages.

use serde_json::value::RawValue;

use super::{json, without_bom};
use crate::{Malformed, Offset};

const HALF: u64 = 10_u64.pow(16);

/// Two numbers of 16 digits, so that offsets sort as text.
pub fn format_offset(offset: Offset) -> String {
    format!("{:016}_{:016}", offset.0 / HALF, offset.0 % HALF)
}

/// Reads what [`format_offset`] writes, or PicoMQ's 20 digits.
pub fn parse_offset(text: &str) -> Option<Offset> {
    let number = |digits: &str, count| {
        (digits.len() == count && digits.bytes().all(|byte| byte.is_ascii_digit()))
            .then(|| digits.parse::<u64>().ok())?
    };
    match text.split_once('_') {
        Some((high, low)) => number(high, 16)?.checked_mul(HALF)?.checked_add(number(low, 16)?),
        None => number(text, 20),
    }
    .map(Offset)
}

/// Hands `visit` each element of a JSON array, or else the one value that `body` is.
pub fn for_each_message<'a>(
    body: &'a [u8],
    mut visit: impl FnMut(&'a [u8]),
) -> Result<(), Malformed> {
    let text = json::utf8(without_bom(body).trim_ascii())?;
    let mut visit = |message: &'a RawValue| {
        visit(message.get().as_bytes());
        Ok(())
    };
    if text.starts_with('[') {
        json::for_each_element(text, visit)
    } else {
        visit(json::parse(text)?)
    }
}

/// Joins bodies as the protocol does: into an array on a JSON stream, and else end to end.
#[derive(Debug)]
pub struct Joiner {
    bytes: Vec<u8>,
    is_json: bool,
}

impl Joiner {
    pub fn new(is_json: bool, capacity_bytes: usize) -> Self {
        let mut bytes = Vec::with_capacity(capacity_bytes + 2);
        bytes.extend(is_json.then_some(b'['));
        Self { bytes, is_json }
    }

    #[inline]
    pub fn push(&mut self, body: Option<&[u8]>) {
        if self.is_json && self.bytes.len() > 1 {
            self.bytes.push(b',');
        }
        self.bytes.extend_from_slice(body.unwrap_or(if self.is_json { b"null" } else { b"" }));
    }

    pub fn finish(mut self) -> Vec<u8> {
        self.bytes.extend(self.is_json.then_some(b']'));
        self.bytes
    }
}
