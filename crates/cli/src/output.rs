//! Printing that survives a closed pipe, and keeps other people's text from driving the terminal.

use std::borrow::Cow;

/// Prints a line of data. Unlike `println!`, it returns an error when stdout is gone.
macro_rules! say {
    ($($text:tt)*) => {
        std::io::Write::write_fmt(&mut std::io::stdout(), format_args!("{}\n", format_args!($($text)*)))
    };
}

/// Prints a line for a person. If no one is listening, the work goes on.
macro_rules! notice {
    ($($text:tt)*) => {{
        let line = format!("{}\n", format_args!($($text)*));
        let _ = std::io::Write::write_all(&mut std::io::stderr(), line.as_bytes());
    }};
}

pub(crate) use {notice, say};

/// Text with its control characters, other than tabs and line feeds, spelled out.
pub(crate) fn printable(text: &str) -> Cow<'_, str> {
    let is_unsafe = |character: char| character.is_control() && !matches!(character, '\t' | '\n');
    if !text.contains(is_unsafe) {
        return text.into();
    }
    let spell = |character: char| match is_unsafe(character) {
        true => character.escape_default().to_string(),
        false => character.to_string(),
    };
    text.chars().map(spell).collect::<String>().into()
}

/// A value, or `-` for none.
pub(crate) fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or_else(|| "-".to_owned(), |value| value.to_string())
}

pub(crate) const TOKEN_ADVICE: &str = "; give one with --token, or save one with `pico auth login`";

/// What to do about a connection that failed for this cause, if that has to do with TLS.
pub(crate) fn tls_advice(cause: &str) -> Option<&'static str> {
    const AUTHORITY: &str = ". Give the authority of the node's certificate with --ca-certificate";
    let advice = [
        ("UnknownIssuer", AUTHORITY),
        ("Signature", AUTHORITY),
        ("certificate", ""),
        ("corrupt message", ". If the node has no TLS, its URL begins with http://"),
        ("invalid HTTP version", ". If the node has TLS, its URL begins with https://"),
    ];
    advice.into_iter().find(|(sign, _)| cause.contains(sign)).map(|(_, advice)| advice)
}
