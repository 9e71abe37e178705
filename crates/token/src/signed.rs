//! Signed tokens: JWTs under EdDSA, whose `kid` is the id of the token that signed them.
//!
//! Nothing checks at signing that the claims fit the parent. A request needs both to permit it.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header, Validation};
use pico_record::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{InvalidToken, Kind, Matcher, Op, Token, TokenRecord};

/// The accepted claims: the five that limit a token, then those that JWT libraries add and that are
/// ignored here.
const CLAIMS: [&str; 10] =
    ["stream", "prefix", "ops", "exp", "nbf", "iat", "iss", "sub", "aud", "jti"];

/// What a signed token is limited to.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Claims {
    pub streams: Matcher,
    /// Operations on streams.
    pub ops: BTreeSet<Op>,
    pub expires: Timestamp,
    pub not_before: Option<Timestamp>,
}

/// Claims as a JWT carries them. Times are in seconds, and some libraries give them fractions.
#[derive(Serialize, Deserialize)]
struct Payload<Seconds> {
    #[serde(skip_serializing_if = "Option::is_none")]
    stream: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    prefix: Option<String>,
    ops: Option<BTreeSet<Op>>,
    exp: Seconds,
    #[serde(skip_serializing_if = "Option::is_none")]
    nbf: Option<Seconds>,
}

/// A signed token, which has not been verified.
#[derive(Clone)]
pub struct Signed {
    text: String,
    parent: String,
}

fn invalid(reason: impl ToString) -> InvalidToken {
    InvalidToken::Signed(reason.to_string())
}

impl Claims {
    /// The longest lifetime accepted for a signed token, since only its parent can be revoked.
    pub const LIFETIME_MAX: Duration = Duration::from_secs(24 * 3600);

    /// Builds claims for these streams. Empty `ops` default to `read`.
    pub fn new(
        streams: Matcher,
        ops: impl IntoIterator<Item = Op>,
        expires: Timestamp,
    ) -> Result<Self, InvalidToken> {
        let mut ops = BTreeSet::from_iter(ops);
        ops.extend(ops.is_empty().then_some(Op::Read));
        if let Some(op) = ops.iter().find(|op| op.kind() != Kind::Stream) {
            return Err(invalid(format!("{op} is not an operation on streams")));
        }
        let path = |text: &str| format!("/{}", text.strip_prefix('/').unwrap_or(text));
        let streams = match streams {
            Matcher::Exact(name) => Matcher::Exact(path(&name)),
            Matcher::Prefix(prefix) => Matcher::Prefix(path(&prefix)),
        };
        Ok(Self { streams, ops, expires, not_before: None })
    }

    /// Like [`Scope::permits`](crate::Scope::permits).
    pub fn permits(&self, op: Op, name: Option<&str>) -> bool {
        self.ops.iter().any(|held| held.covers(op))
            && name.is_none_or(|name| self.streams.matches(name))
    }
}

impl Token {
    /// Derives a signed token that has at most this token's rights, and is revoked with it. No node
    /// needs to be told.
    pub fn sign(&self, claims: &Claims) -> Signed {
        let (stream, prefix) = match claims.streams.clone() {
            Matcher::Exact(name) => (Some(name), None),
            Matcher::Prefix(prefix) => (None, Some(prefix)),
        };
        let seconds = |time: Timestamp| time.0.div_euclid(1000);
        let (exp, nbf) = (seconds(claims.expires), claims.not_before.map(seconds));
        let payload = Payload { stream, prefix, ops: Some(claims.ops.clone()), exp, nbf };
        let mut header = Header::new(Algorithm::EdDSA);
        header.kid = Some(self.id().to_owned());
        let key = self.key_pair().to_pkcs8v1().expect("a key can be written down");
        let text = jsonwebtoken::encode(&header, &payload, &EncodingKey::from_ed_der(key.as_ref()));
        Signed { text: text.expect("the key suits the algorithm"), parent: self.id().to_owned() }
    }
}

impl Signed {
    const MAX_BYTES: usize = 4096;

    /// Whether `text` is shaped like a signed token: a JWT has three parts, a plain token two.
    pub fn is_its_form(text: &str) -> bool {
        text.bytes().filter(|&byte| byte == b'.').count() == 2
    }

    /// The id of the token that is said to have signed it.
    pub fn parent(&self) -> &str {
        &self.parent
    }

    pub fn reveal(&self) -> &str {
        &self.text
    }

    /// The token's claims, or `None` if `parent` did not sign it. The caller checks the times.
    pub fn verify(&self, parent: &TokenRecord) -> Result<Option<Claims>, InvalidToken> {
        let mut checks = Validation::new(Algorithm::EdDSA);
        (checks.validate_exp, checks.validate_aud) = (false, false);
        checks.required_spec_claims.clear();
        let key = DecodingKey::from_ed_der(&parent.public_key);
        let Ok(verified) = jsonwebtoken::decode::<serde_json::Value>(&self.text, &key, &checks)
        else {
            return Ok(None);
        };
        // A misspelt `ops` would otherwise grant `read`.
        let mut names = verified.claims.as_object().into_iter().flat_map(|claims| claims.keys());
        if let Some(name) = names.find(|name| !CLAIMS.contains(&name.as_str())) {
            return Err(invalid(format!("there is no claim {name:?}")));
        }
        let payload = Payload::<f64>::deserialize(verified.claims).map_err(invalid)?;
        let streams = match (payload.stream, payload.prefix) {
            (Some(name), None) => Matcher::Exact(name),
            (None, Some(prefix)) => Matcher::Prefix(prefix),
            _ => return Err(invalid("it has either the claim `stream` or the claim `prefix`")),
        };
        if payload.ops.as_ref().is_some_and(BTreeSet::is_empty) {
            return Err(invalid("its `ops` grant nothing"));
        }
        let time = |seconds: f64| Timestamp((seconds * 1000.0) as i64);
        let claims = Claims::new(streams, payload.ops.unwrap_or_default(), time(payload.exp))?;
        Ok(Some(Claims { not_before: payload.nbf.map(time), ..claims }))
    }
}

impl FromStr for Signed {
    type Err = InvalidToken;

    fn from_str(text: &str) -> Result<Self, InvalidToken> {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
        let header = (text.len() <= Self::MAX_BYTES && text.bytes().all(is_plain))
            .then(|| jsonwebtoken::decode_header(text).ok());
        match header.flatten() {
            Some(Header { alg: Algorithm::EdDSA, kid: Some(parent), .. }) => {
                Ok(Self { text: text.to_owned(), parent })
            }
            _ => Err(invalid(format!(
                "it is a JWT of at most {} bytes, with `alg` EdDSA, and its parent's id as `kid`",
                Self::MAX_BYTES
            ))),
        }
    }
}

impl fmt::Debug for Signed {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Signed(by {:?})", self.parent)
    }
}
