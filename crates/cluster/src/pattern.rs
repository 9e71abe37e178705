//! Patterns over the segments of a path: `*` stands for one, and `**` for any number.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pattern(String);

impl Pattern {
    const SEGMENTS_MAX: usize = 32;

    /// The first slash may be left out.
    pub fn new(text: &str) -> Result<Self, &'static str> {
        let text = text.strip_prefix('/').unwrap_or(text);
        if text.is_empty() || text.len() > 1024 || text.contains(char::is_control) {
            Err("a pattern has 1 to 1024 bytes, and no control characters")
        } else if text.split('/').count() > Self::SEGMENTS_MAX {
            Err("a pattern has at most 32 segments")
        } else if text.split('/').any(|segment| segment.contains('*') && !is_wild(segment)) {
            Err("in a pattern, * and ** stand for whole segments, as in devices/*/events")
        } else {
            Ok(Self(text.to_owned()))
        }
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The segments before its first wildcard, and whether it has one.
    pub fn stem(&self) -> (&str, bool) {
        match self.0.find('*') {
            Some(at) => (&self.0[..at.saturating_sub(1)], true),
            None => (&self.0, false),
        }
    }

    /// `path` has no first slash.
    pub fn matches(&self, path: &str) -> bool {
        let (mut wanted, mut given) = (self.0.split('/'), path.split('/'));
        // Where to go on from if the last `**` has to take another segment.
        let mut fallback = None;
        loop {
            match wanted.next() {
                Some("**") => fallback = Some((wanted.clone(), given.clone())),
                next => match (next, given.next()) {
                    (None, None) => return true,
                    (Some(next), Some(segment)) if next == "*" || next == segment => {}
                    _ => {
                        let Some((after, rest)) = &mut fallback else { return false };
                        if rest.next().is_none() {
                            return false;
                        }
                        (wanted, given) = (after.clone(), rest.clone());
                    }
                },
            }
        }
    }
}

fn is_wild(segment: &str) -> bool {
    matches!(segment, "*" | "**")
}
