//! What the handlers of the stream listener share, and a live read keeps after its handler returns.

use std::sync::Arc;

use pico_serve::Front;
use tokio_util::sync::CancellationToken;

use crate::event_cache::EventCache;
use crate::options::Options;

pub(crate) struct Context {
    pub(crate) front: Arc<Front>,
    pub(crate) options: Options,
    /// Ends live reads, so that their connections can close.
    pub(crate) stopping: CancellationToken,
    pub(crate) events: EventCache,
}
