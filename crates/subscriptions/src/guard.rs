//! Restricts webhook targets to HTTPS on the public internet, never the node's own network. Nothing
//! here does I/O.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use url::{Host, Url};

use crate::SubscriptionError;

const URL_MAX_BYTES: usize = 2048;

/// From IANA's registry of special-purpose addresses, with multicast and the reserved rest.
const SPECIAL_V4: [([u8; 4], u32); 15] = [
    ([0, 0, 0, 0], 8),
    ([10, 0, 0, 0], 8),
    ([100, 64, 0, 0], 10),
    ([127, 0, 0, 0], 8),
    // Azure's platform address, at which a host serves its virtual machines.
    ([168, 63, 129, 16], 32),
    ([169, 254, 0, 0], 16),
    ([172, 16, 0, 0], 12),
    ([192, 0, 0, 0], 24),
    ([192, 0, 2, 0], 24),
    ([192, 88, 99, 0], 24),
    ([192, 168, 0, 0], 16),
    ([198, 18, 0, 0], 15),
    ([198, 51, 100, 0], 24),
    ([203, 0, 113, 0], 24),
    ([224, 0, 0, 0], 3),
];

/// Within global unicast, by their first 32 bits: protocols such as Teredo, documentation, and 6to4.
const SPECIAL_V6: [(u32, u32); 4] =
    [(0x2001_0000, 23), (0x2001_0db8, 32), (0x2002_0000, 16), (0x3fff_0000, 20)];

#[derive(Clone, Copy, Debug, Default)]
pub struct Guard {
    /// For development: also allows loopback addresses, and plain HTTP to them.
    pub allows_loopback: bool,
}

impl Guard {
    /// Whether a connection may go to this address.
    pub fn permits(self, address: IpAddr) -> bool {
        match address.to_canonical() {
            address if address.is_loopback() => self.allows_loopback,
            IpAddr::V4(address) => is_public_v4(address),
            IpAddr::V6(address) => is_public_v6(address),
        }
    }

    /// Makes the checks that need no DNS lookup, and returns the URL in the form that is dialled.
    pub fn check_url(self, text: &str) -> Result<Url, SubscriptionError> {
        let refused = |reason: &str| {
            SubscriptionError::WebhookRejected(format!("the webhook's URL {reason}"))
        };
        let url = Url::parse(text).map_err(|error| refused(&format!("is malformed: {error}")))?;
        let address: Option<IpAddr> = match url.host() {
            Some(Host::Ipv4(address)) => Some(address.into()),
            Some(Host::Ipv6(address)) => Some(address.into()),
            Some(Host::Domain("localhost" | "localhost.")) => Some(Ipv4Addr::LOCALHOST.into()),
            _ => None,
        };
        let is_loopback = address.is_some_and(|address| address.to_canonical().is_loopback());
        if url.as_str().len() > URL_MAX_BYTES {
            Err(refused(&format!("has more than {URL_MAX_BYTES} bytes")))
        } else if is_loopback && !self.allows_loopback {
            Err(refused("leads to the node itself, which takes --webhook-allow-loopback"))
        } else if address.is_some_and(|address| !self.permits(address)) {
            Err(refused("leads to an address that is not public"))
        } else if url.scheme() != "https" && !(url.scheme() == "http" && is_loopback) {
            Err(refused("must begin with https://"))
        } else if !url.username().is_empty() || url.password().is_some() {
            Err(refused("cannot hold a user or a password; check the signature instead"))
        } else {
            Ok(url)
        }
    }
}

fn is_within(bits: u32, (network, length): (u32, u32)) -> bool {
    (bits ^ network) >> (32 - length) == 0
}

fn is_public_v4(address: Ipv4Addr) -> bool {
    let mut special =
        SPECIAL_V4.iter().map(|(network, length)| (u32::from_be_bytes(*network), *length));
    !special.any(|range| is_within(address.to_bits(), range))
}

fn is_public_v6(address: Ipv6Addr) -> bool {
    let (bits, high) = (address.to_bits(), (address.to_bits() >> 96) as u32);
    // NAT64 leads to the IPv4 address in its last bits.
    if address.segments()[..6] == [0x64, 0xff9b, 0, 0, 0, 0] {
        return is_public_v4(Ipv4Addr::from_bits(bits as u32));
    }
    is_within(high, (0x2000_0000, 3)) && !SPECIAL_V6.iter().any(|range| is_within(high, *range))
}
