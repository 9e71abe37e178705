//! How every list is paged: a `limit`, and a `cursor` that is only good with the same filter.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use http::Uri;
use pico_record::codec::checksum;

use crate::error::ApiError;
use crate::parse::{parse_number, query};

/// Which page of a list a request wants.
pub struct Paging<'a> {
    pub limit: usize,
    /// The key of the last item of the page before, unless this is the first.
    pub after: Option<String>,
    filter: &'a str,
    /// What every key begins with, and no cursor shows.
    hidden: &'a str,
}

impl<'a> Paging<'a> {
    pub const LIMIT_MAX: usize = 1000;
    const LIMIT_DEFAULT: usize = 100;

    /// `filter` stands for whatever else in the request chooses the list.
    pub fn of(uri: &Uri, filter: &'a str) -> Result<Self, ApiError> {
        let limit = query(uri, "limit").filter(|text| !text.is_empty());
        match limit.map_or(Ok(Self::LIMIT_DEFAULT), |text| parse_number("limit", &text))? {
            limit @ 1..=Self::LIMIT_MAX => Self::with_limit(uri, filter, limit),
            _ => Err(ApiError::bad_request(format!("limit is 1 to {}", Self::LIMIT_MAX))),
        }
    }

    pub fn with_limit(uri: &Uri, filter: &'a str, limit: usize) -> Result<Self, ApiError> {
        let mut paging = Self { limit, after: None, filter, hidden: "" };
        if let Some(cursor) = query(uri, "cursor").filter(|cursor| !cursor.is_empty()) {
            let garbled =
                || ApiError::bad_request("the cursor is garbled, or came with another prefix");
            paging.after = Some(paging.decode(&cursor).ok_or_else(garbled)?);
        }
        Ok(paging)
    }

    /// Keeps what every key begins with out of the cursors, for a caller whose names are relative to that.
    pub fn hiding(self, hidden: &'a str) -> Self {
        Self { after: self.after.map(|rest| format!("{hidden}{rest}")), hidden, ..self }
    }

    /// The cursor of the page after `last`: a checksum of the filter and that key, and then the key.
    pub fn cursor(&self, last: &str) -> String {
        let last = last.strip_prefix(self.hidden).unwrap_or(last);
        let sum = checksum(format!("{}\n{last}", self.filter).as_bytes());
        BASE64_URL_SAFE_NO_PAD.encode([&sum.to_be_bytes(), last.as_bytes()].concat())
    }

    fn decode(&self, cursor: &str) -> Option<String> {
        let bytes = BASE64_URL_SAFE_NO_PAD.decode(cursor).ok()?;
        let last = str::from_utf8(bytes.get(size_of::<u32>()..)?).ok()?;
        (self.cursor(last) == cursor).then(|| last.to_owned())
    }
}
