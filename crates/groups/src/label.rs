//! The rule for names that clients choose, such as group ids.

pub(crate) const LABEL_MAX_BYTES: usize = 255;

/// Whether text can be stored and logged as it is.
pub(crate) fn is_label(text: &str) -> bool {
    (1..=LABEL_MAX_BYTES).contains(&text.len()) && !text.contains(char::is_control)
}
