//! Who is asking, what they may do, and what their names mean.

use std::borrow::Cow;
use std::sync::Arc;

use pico_record::Timestamp;
use pico_token::{Claims, InvalidToken, Kind, Matcher, Op, TokenRecord};

/// Someone who has been let in.
#[derive(Clone, Debug)]
pub struct Caller(Standing);

#[derive(Clone, Debug)]
enum Standing {
    Root,
    Granted(Grant),
    Nobody,
}

#[derive(Clone, Debug)]
pub(crate) struct Grant {
    pub(crate) record: Arc<TokenRecord>,
    /// Of a signed token, with its streams under their full names.
    pub(crate) claims: Option<Arc<Claims>>,
    pub(crate) is_anonymous: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Denied {
    /// There is no good token.
    #[error("{0}")]
    Unauthenticated(String),
    /// The token is good, but not for this.
    #[error("{0}")]
    Forbidden(String),
    /// The token may well be good, so the request is worth repeating, here or at another node.
    #[error(
        "this node cannot check tokens while it is cut off from the metadata database; try again"
    )]
    Unchecked,
}

impl Denied {
    pub(crate) fn no_token() -> Self {
        Self::Unauthenticated("this needs a token".to_owned())
    }
}

impl From<InvalidToken> for Denied {
    fn from(error: InvalidToken) -> Self {
        Self::Unauthenticated(error.to_string())
    }
}

impl Grant {
    pub(crate) fn of(record: Arc<TokenRecord>) -> Self {
        Self { record, claims: None, is_anonymous: false }
    }

    pub(crate) fn narrowed_to(self, mut claims: Claims) -> Self {
        let (Matcher::Exact(name) | Matcher::Prefix(name)) = &mut claims.streams;
        *name = Caller::of(self.clone()).resolve(Kind::Stream, name).into_owned();
        Self { claims: Some(Arc::new(claims)), ..self }
    }

    pub(crate) fn end(&self) -> Timestamp {
        self.record
            .end()
            .min(self.claims.as_ref().map_or(Timestamp::NEVER, |claims| claims.expires))
    }
}

impl Caller {
    /// Who may do anything, as everyone may when auth is off.
    pub fn root() -> Self {
        Self(Standing::Root)
    }

    /// Who may do nothing, on a route that needs no token of the cluster.
    pub fn nobody() -> Self {
        Self(Standing::Nobody)
    }

    pub(crate) fn of(grant: Grant) -> Self {
        Self(Standing::Granted(grant))
    }

    pub(crate) fn grant(&self) -> Option<&Grant> {
        if let Standing::Granted(grant) = &self.0 { Some(grant) } else { None }
    }

    /// The token that it has, or that signed for it. With auth off there is none.
    pub fn token(&self) -> Option<&TokenRecord> {
        self.grant().map(|grant| &*grant.record)
    }

    /// When its token expires.
    pub fn end(&self) -> Timestamp {
        self.grant().map_or(Timestamp::NEVER, Grant::end)
    }

    /// Its token, for what will outlast the request: so not a signed one, nor the anonymous one.
    pub fn own_token(&self) -> Result<Option<&TokenRecord>, Denied> {
        match &self.0 {
            Standing::Root => Ok(None),
            Standing::Granted(Grant { record, claims: None, is_anonymous: false }) => {
                Ok(Some(record))
            }
            _ => {
                Err(self.denial("this needs a token that was issued, not a signed one".to_owned()))
            }
        }
    }

    /// The one place where access is decided. `name` is that of a stream, group or token in full;
    /// with none, the question is whether the caller may do `op` to anything.
    pub fn may(&self, op: Op, name: Option<&str>) -> bool {
        match &self.0 {
            Standing::Root => true,
            Standing::Granted(Grant { record, claims, .. }) => {
                record.scope.permits(op, name)
                    && claims.as_ref().is_none_or(|claims| claims.permits(op, name))
            }
            Standing::Nobody => false,
        }
    }

    /// [`may`](Self::may), with the refusal in words.
    pub fn check(&self, op: Op, name: Option<&str>) -> Result<(), Denied> {
        if self.may(op, name) {
            return Ok(());
        }
        let target = name.map(|name| format!(" on {}", self.relative(op.kind(), name)));
        Err(self.denial(format!("the token does not grant {op}{}", target.unwrap_or_default())))
    }

    /// Fails unless it may do `op` to every name that begins with `prefix`.
    pub fn check_all(&self, op: Op, prefix: &str) -> Result<(), Denied> {
        if self.ranges(op, prefix) == [Matcher::Prefix(prefix.to_owned())] {
            return Ok(());
        }
        let prefix = self.relative(op.kind(), prefix);
        Err(self.denial(format!("the token does not grant {op} on everything under {prefix:?}")))
    }

    /// Someone who sent no token may well have one that would do.
    pub(crate) fn denial(&self, reason: String) -> Denied {
        match self.grant().is_some_and(|grant| grant.is_anonymous) {
            true => Denied::no_token(),
            false => Denied::Forbidden(reason),
        }
    }

    /// The names with this prefix on which it may do `op`, as ranges that are apart and in order.
    pub(crate) fn ranges(&self, op: Op, prefix: &str) -> Vec<Matcher> {
        let asked = Matcher::Prefix(prefix.to_owned());
        if !self.may(op, None) {
            return Vec::new();
        }
        let Some(Grant { record, claims, .. }) = self.grant() else { return vec![asked] };
        let own = record.scope.matchers(op.kind()).iter();
        let narrow = |range: Matcher| match claims {
            Some(claims) => range.intersection(&claims.streams),
            None => Some(range),
        };
        let mut ranges: Vec<_> =
            own.filter_map(|own| own.intersection(&asked)).filter_map(narrow).collect();
        ranges.sort_by_key(|range| (range.text().to_owned(), matches!(range, Matcher::Exact(_))));
        ranges.dedup_by(|later, earlier| earlier.contains(later));
        ranges
    }

    /// What its names are relative to, without a slash at the end, if it has `autoPrefix`.
    fn home(&self, kind: Kind) -> Option<&str> {
        let scope = &self
            .token()
            .filter(|token| token.scope.auto_prefix && matches!(kind, Kind::Stream | Kind::Group))?
            .scope;
        let prefix = scope.matchers(kind).first()?.text();
        Some(prefix.strip_suffix('/').unwrap_or(prefix)).filter(|home| !home.is_empty())
    }

    /// The full name, or prefix, for one that it has sent.
    pub fn resolve<'a>(&self, kind: Kind, name: &'a str) -> Cow<'a, str> {
        match self.home(kind) {
            Some(home) => format!("{home}/{}", name.trim_start_matches('/')).into(),
            None => name.into(),
        }
    }

    /// What it calls something of this full name.
    pub fn relative<'a>(&self, kind: Kind, name: &'a str) -> &'a str {
        let within = self.home(kind).and_then(|home| name.strip_prefix(home)?.strip_prefix('/'));
        within.unwrap_or(name)
    }

    /// A message that names streams, as it calls them.
    pub fn reword(&self, message: String) -> String {
        match self.home(Kind::Stream) {
            Some(home) => message.replacen(&format!("{home}/"), "/", 1),
            None => message,
        }
    }

    pub fn has_relative_names(&self) -> bool {
        self.home(Kind::Stream).is_some()
    }
}
