//! Tokens as their holders have them, and as the cluster does. No `Debug` here shows a secret.

use std::fmt;
use std::str::FromStr;

use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};
use aws_lc_rs::{constant_time, digest};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use pico_record::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{Scope, scram};

const SECRET_BYTES: usize = 32;

/// A public id and a secret, written as `base64url(id).base64url(secret)`.
#[derive(Clone)]
pub struct Token {
    id: String,
    secret: [u8; SECRET_BYTES],
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum InvalidToken {
    #[error("a token's id is 1 to {} bytes, with no control characters", Token::ID_MAX_BYTES)]
    Id,
    #[error(
        "that is not a token: one is two parts of base64url with a dot between, an id and 32 bytes"
    )]
    Form,
    #[error("the signed token is invalid: {0}")]
    Signed(String),
}

impl Token {
    pub const ID_MAX_BYTES: usize = 96;

    /// A token with a new, random secret.
    pub fn generate(id: &str) -> Result<Self, InvalidToken> {
        let mut secret = [0; SECRET_BYTES];
        aws_lc_rs::rand::fill(&mut secret).expect("the system has randomness");
        Self::new(id.to_owned(), secret)
    }

    fn new(id: String, secret: [u8; SECRET_BYTES]) -> Result<Self, InvalidToken> {
        let is_legal =
            (1..=Self::ID_MAX_BYTES).contains(&id.len()) && !id.contains(char::is_control);
        is_legal.then_some(Self { id, secret }).ok_or(InvalidToken::Id)
    }

    pub fn id(&self) -> &str {
        &self.id
    }

    /// The token as text, including its secret.
    pub fn reveal(&self) -> String {
        format!("{}.{}", BASE64.encode(&self.id), BASE64.encode(self.secret))
    }

    /// The secret is also the seed of the key that signs for this token.
    pub(crate) fn key_pair(&self) -> Ed25519KeyPair {
        Ed25519KeyPair::from_seed_unchecked(&self.secret).expect("any 32 bytes are a seed")
    }

    /// The SHA-256 of the secret. The secret is random, so a slow hash would add nothing.
    fn hash(&self) -> digest::Digest {
        digest::digest(&digest::SHA256, &self.secret)
    }

    pub fn record(
        &self,
        scope: Scope,
        created: Timestamp,
        issued_by: Option<String>,
    ) -> TokenRecord {
        let bytes = |bytes: &[u8]| bytes.try_into().expect("both have 32 bytes");
        let (hash, public_key) =
            (bytes(self.hash().as_ref()), bytes(self.key_pair().public_key().as_ref()));
        TokenRecord {
            id: self.id.clone(),
            hash,
            public_key,
            scope,
            created,
            issued_by,
            scram: None,
        }
    }
}

impl FromStr for Token {
    type Err = InvalidToken;

    fn from_str(text: &str) -> Result<Self, InvalidToken> {
        let decode = || {
            let (id, secret) = tidy(text).split_once('.')?;
            let id = String::from_utf8(BASE64.decode(id).ok()?).ok()?;
            Some((id, BASE64.decode(secret).ok()?.try_into().ok()?))
        };
        let (id, secret) = decode().ok_or(InvalidToken::Form)?;
        Self::new(id, secret)
    }
}

/// Strips the byte order mark and white space that an editor or a terminal may add.
pub(crate) fn tidy(text: &str) -> &str {
    text.trim_start_matches('\u{feff}').trim()
}

impl fmt::Debug for Token {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Token({:?})", self.id)
    }
}

/// What the cluster keeps of a token. It can check a secret or a signature, and make neither.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TokenRecord {
    pub id: String,
    hash: [u8; 32],
    pub(crate) public_key: [u8; 32],
    pub scope: Scope,
    pub created: Timestamp,
    pub issued_by: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    scram: Option<scram::Keys>,
}

impl TokenRecord {
    /// The same record, able to check a login by SCRAM too. `token` is the one that it was made from.
    #[doc(hidden)]
    pub fn with_scram(self, token: &Token) -> Self {
        Self { scram: Some(scram::Keys::of(&token.id, &token.reveal())), ..self }
    }

    /// Whether `token` has the secret that this record was made from. Compares in constant time.
    pub fn accepts(&self, token: &Token) -> bool {
        constant_time::verify_slices_are_equal(&self.hash, token.hash().as_ref()).is_ok()
    }

    /// Whether both records are of the same token. Ids do not tell, since a revoked id can be
    /// issued again.
    pub fn is_same(&self, other: &Self) -> bool {
        self.public_key == other.public_key
    }

    /// Enough to know the token again once its record is gone: its id, and the start of its public key.
    #[doc(hidden)]
    pub fn fingerprint(&self) -> (String, u64) {
        let start = self.public_key.first_chunk().expect("a key has 32 bytes");
        (self.id.clone(), u64::from_be_bytes(*start))
    }

    pub fn end(&self) -> Timestamp {
        self.scope.expires_at_ms.unwrap_or(Timestamp::NEVER)
    }
}

impl scram::Proof {
    /// The server's last message, if the client has proved that it holds this token.
    pub fn verify(&self, record: &TokenRecord) -> Option<String> {
        self.check(record.scram.as_ref()?)
    }
}
