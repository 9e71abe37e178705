//! The forms in which records travel over HTTP, shared by the server and the client.

pub mod binary;
pub mod ds;
pub mod json;

use std::fmt;
use std::str::FromStr;

/// One of the two HTTP protocols.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Protocol {
    #[default]
    Pico,
    /// Durable Streams.
    Ds,
}

impl Protocol {
    /// The header in which a request says which protocol it is in, so that a route which speaks the
    /// other refuses it before anything is stored. The refusal names its own in the same header.
    pub const HEADER: &str = "pico-protocol";

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Pico => "pico",
            Self::Ds => "ds",
        }
    }
}

impl FromStr for Protocol {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let known = [Self::Pico, Self::Ds]
            .into_iter()
            .find(|known| text.trim().eq_ignore_ascii_case(known.as_str()));
        known.ok_or("the protocol is pico or ds")
    }
}

impl fmt::Display for Protocol {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.as_str())
    }
}

/// `bytes` without the byte order mark that some editors put before UTF-8.
pub fn without_bom(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes)
}

/// Why a path for which [`is_route`] holds cannot name a stream over HTTP.
pub const ROUTES_ARE_KEPT: &str =
    "paths that begin with /_ or hold /__ds/ are the server's routes, not streams";

/// Whether this path, with or without its leading slash, is reserved for an HTTP route. Kafka can
/// still create a stream of that name.
pub fn is_route(path: &str) -> bool {
    path.strip_prefix('/').unwrap_or(path).starts_with('_') || path.contains("/__ds/")
}
