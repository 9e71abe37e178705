//! Which protocol a path is in. One is at the root, and each is also under a prefix of its own.

use pico_record::wire::Protocol;

/// A kind of request, and the rest of its path.
#[derive(Clone, Copy)]
pub(crate) enum Route<'a> {
    Stream(Protocol, &'a str),
    Settings(&'a str),
    Groups(&'a str),
}

impl<'a> Route<'a> {
    pub(crate) fn of(path: &'a str, at_root: Protocol) -> Self {
        let (protocol, path) = match (under("/_pico", path), under("/_ds", path)) {
            (Some(rest), _) => (Protocol::Pico, rest),
            (_, Some(rest)) => (Protocol::Ds, rest),
            _ => (at_root, path),
        };
        let settings = under("/_streams", path).map(Self::Settings);
        let groups = || under("/_groups", path).map(Self::Groups);
        settings.or_else(groups).unwrap_or(Self::Stream(protocol, path))
    }
}

fn under<'a>(prefix: &str, path: &'a str) -> Option<&'a str> {
    match path.strip_prefix(prefix)? {
        "" => Some("/"),
        rest => rest.starts_with('/').then_some(rest),
    }
}
