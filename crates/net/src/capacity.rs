//! A bound that refuses at once, and never makes anyone wait.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// How many of something there may be at once. Cloning shares the limit.
#[derive(Clone, Debug)]
pub struct Capacity(Arc<Semaphore>);

impl Capacity {
    pub fn new(places: usize) -> Self {
        Self(Arc::new(Semaphore::new(places)))
    }

    /// Takes a place, if one is free, until the permit is dropped.
    pub fn take(&self) -> Option<OwnedSemaphorePermit> {
        self.take_many(1)
    }

    pub fn take_many(&self, places: u32) -> Option<OwnedSemaphorePermit> {
        self.0.clone().try_acquire_many_owned(places).ok()
    }
}
