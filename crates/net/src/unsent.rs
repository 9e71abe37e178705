//! A bound on the records in all the responses that a node is building or has yet to send.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;

const UNSENT_MAX_BYTES: usize = 256 << 20;

/// Cloning shares the bound.
#[derive(Clone, Debug, Default)]
pub struct Unsent(Arc<AtomicUsize>);

/// One response's part of it, until this is dropped.
#[derive(Debug)]
pub struct Charge {
    total_bytes: Arc<AtomicUsize>,
    own_bytes: AtomicUsize,
}

struct ChargedFrame {
    frame: Bytes,
    _charge: Charge,
}

impl Unsent {
    pub fn size_bytes(&self) -> usize {
        self.0.load(Ordering::Relaxed)
    }

    pub fn charge(&self) -> Charge {
        Charge { total_bytes: self.0.clone(), own_bytes: 0.into() }
    }
}

impl Charge {
    pub fn room_bytes(&self) -> usize {
        UNSENT_MAX_BYTES.saturating_sub(self.total_bytes.load(Ordering::Relaxed))
    }

    pub fn add(&self, size_bytes: usize) {
        self.own_bytes.fetch_add(size_bytes, Ordering::Relaxed);
        self.total_bytes.fetch_add(size_bytes, Ordering::Relaxed);
    }

    pub fn until_sent(self, frame: Bytes) -> Bytes {
        Bytes::from_owner(ChargedFrame { frame, _charge: self })
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.total_bytes.fetch_sub(*self.own_bytes.get_mut(), Ordering::Relaxed);
    }
}

impl AsRef<[u8]> for ChargedFrame {
    fn as_ref(&self) -> &[u8] {
        &self.frame
    }
}
