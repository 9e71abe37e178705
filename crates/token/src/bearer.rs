//! The credential in a request: either a token, or a signed token derived from one.

use std::str::FromStr;

use crate::token::tidy;
use crate::{InvalidToken, Signed, Token};

/// What a client sends as `Authorization: Bearer`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Bearer {
    Token(Token),
    Signed(Signed),
}

impl Bearer {
    /// The id of the token, or of its parent if it is a signed token.
    pub fn id(&self) -> &str {
        match self {
            Self::Token(token) => token.id(),
            Self::Signed(signed) => signed.parent(),
        }
    }

    pub fn reveal(&self) -> String {
        match self {
            Self::Token(token) => token.reveal(),
            Self::Signed(signed) => signed.reveal().to_owned(),
        }
    }
}

impl FromStr for Bearer {
    type Err = InvalidToken;

    fn from_str(text: &str) -> Result<Self, InvalidToken> {
        match Signed::is_its_form(text) {
            true => tidy(text).parse().map(Self::Signed),
            false => text.parse().map(Self::Token),
        }
    }
}

impl From<Token> for Bearer {
    fn from(token: Token) -> Self {
        Self::Token(token)
    }
}

impl From<Signed> for Bearer {
    fn from(signed: Signed) -> Self {
        Self::Signed(signed)
    }
}
