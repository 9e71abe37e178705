//! Which names a scope covers. Names are compared byte for byte.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Matcher {
    Exact(String),
    /// The empty prefix matches everything.
    Prefix(String),
}

impl Matcher {
    pub fn text(&self) -> &str {
        let (Self::Exact(text) | Self::Prefix(text)) = self;
        text
    }

    pub fn matches(&self, name: &str) -> bool {
        match self {
            Self::Exact(exact) => name == exact,
            Self::Prefix(prefix) => name.starts_with(prefix),
        }
    }

    /// Whether this matches all that `other` does.
    pub fn contains(&self, other: &Self) -> bool {
        self.matches(other.text()) && (matches!(self, Self::Prefix(_)) || self == other)
    }

    /// The matcher for the names that both match. Two matchers are either nested or disjoint.
    pub fn intersection(&self, other: &Self) -> Option<Self> {
        let inner = self.contains(other).then_some(other);
        inner.or(other.contains(self).then_some(self)).cloned()
    }

    /// Normalises a matcher of streams, whose names users also write without the leading slash, or
    /// as Kafka topics.
    pub(crate) fn of_streams(self) -> Self {
        let path = |text: String| match text.find('/') {
            Some(0) => text,
            Some(_) => format!("/{text}"),
            None if text.is_empty() => text,
            None => format!("/{}", text.replace('.', "/")),
        };
        match self {
            Self::Exact(text) => Self::Exact(path(text)),
            Self::Prefix(text) => Self::Prefix(path(text)),
        }
    }
}
