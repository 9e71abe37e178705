//! From credentials to a caller, and when that caller's token dies.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use pico_cluster::State;
use pico_engine::Engine;
use pico_record::Timestamp;
use pico_token::scram::Proof;
use pico_token::{Audience, Claims, InvalidToken, Signed, Token, TokenRecord};
use quick_cache::sync::Cache;
use tokio::sync::{Mutex, watch};
use tokio::time::sleep;

use crate::allowance::Allowances;
use crate::caller::Grant;
use crate::{Allowance, Caller, Denied};

/// The id of the token whose scope goes to requests that have none.
pub(crate) const ANONYMOUS: &str = "anonymous";
const VERIFIED_CACHED: usize = 10_000;
/// By how much the clock of whoever signs may be ahead of this one.
const CLOCK_SKEW: Duration = Duration::from_secs(300);
/// A wait for an expiry looks at the clock this often, in case that has been set.
const CLOCK_CHECK: Duration = Duration::from_secs(60);

/// What a request presents.
#[derive(Clone, Copy)]
pub enum Credentials<'a> {
    None,
    /// A token of either kind.
    Bearer(&'a str),
    /// From a URL, where a token that is not short-lived must never be.
    InUrl(&'a str),
    Login {
        id: &'a str,
        token: &'a str,
    },
    Scram(&'a Proof),
}

/// Cloning shares it.
#[derive(Clone)]
pub struct Authority(Option<Arc<Checks>>);

struct Checks {
    engine: watch::Receiver<Option<Engine>>,
    stale_limit: Duration,
    /// Signed tokens whose signatures held, by their text.
    verified: Cache<String, Grant>,
    allowances: parking_lot::Mutex<Allowances>,
    catching_up: Mutex<()>,
    catch_ups: AtomicU64,
}

impl Authority {
    /// Everyone may do anything.
    pub fn off() -> Self {
        Self(None)
    }

    /// `engine` has the node's engine, whenever it has one. Once that has not read the command log for `stale_limit`,
    /// any token may have been revoked, and none is let in.
    pub fn required(engine: watch::Receiver<Option<Engine>>, stale_limit: Duration) -> Self {
        let verified = Cache::new(VERIFIED_CACHED);
        Self(Some(Arc::new(Checks {
            engine,
            stale_limit,
            verified,
            allowances: Default::default(),
            catching_up: Mutex::new(()),
            catch_ups: 0.into(),
        })))
    }

    pub fn is_required(&self) -> bool {
        self.0.is_some()
    }

    pub async fn authenticate(
        &self,
        engine: &Engine,
        credentials: Credentials<'_>,
        audience: Audience,
    ) -> Result<Caller, Denied> {
        let Some(checks) = &self.0 else { return Ok(Caller::root()) };
        let mut found = checks.find(&engine.cluster(), credentials)?;
        if found.is_none() && !engine.coordinator().meta().is_exclusive() {
            // It may have been issued through another node a moment ago.
            Box::pin(checks.catch_up(engine)).await;
            found = checks.find(&engine.cluster(), credentials)?;
        }
        let is_anonymous = matches!(credentials, Credentials::None);
        match found {
            Some(_) => checks.check_view(engine)?,
            None if is_anonymous => {}
            None => engine.coordinator().check_current().map_err(|_| Denied::Unchecked)?,
        }
        let admitted = found
            .ok_or_else(|| unknown(credentials))
            .and_then(|grant| admit(grant, audience, engine.now()));
        admitted.map_err(|denied| if is_anonymous { Denied::no_token() } else { denied })
    }

    /// Fails once the caller's token has been revoked, has expired, or can no longer be checked.
    pub fn confirm(&self, engine: &Engine, caller: &Caller) -> Result<(), Denied> {
        let (Some(checks), Some(grant)) = (&self.0, caller.grant()) else { return Ok(()) };
        let is_alive = is_current(&engine.cluster(), &grant.record) && engine.now() < grant.end();
        if is_alive { checks.check_view(engine) } else { Err(dead()) }
    }

    /// What to charge for the caller's requests, if its token, or the one that signed for it, has rates.
    pub fn allowance(&self, engine: &Engine, caller: &Caller) -> Option<Allowance> {
        let record = &caller.grant().filter(|it| !it.record.scope.rates.is_unlimited())?.record;
        let (checks, state) = (self.0.as_ref()?, engine.cluster());
        Some(checks.allowances.lock().of(record, |record| is_current(&state, record)))
    }

    /// Resolves when [`confirm`](Self::confirm) would fail.
    pub async fn end_of(&self, caller: &Caller) -> Denied {
        let (Some(checks), Some(grant)) = (&self.0, caller.grant()) else {
            return std::future::pending().await;
        };
        let mut slot = checks.engine.clone();
        loop {
            let engine = slot.borrow_and_update().clone();
            let death = async {
                let Some(engine) = &engine else { return std::future::pending().await };
                tokio::select! {
                    () = engine.coordinator().until_cluster(|state| !is_current(state, &grant.record)) => dead(),
                    () = sleep_until(engine, grant.end()) => dead(),
                    denied = checks.until_stale(engine) => denied,
                }
            };
            tokio::select! {
                denied = death => return denied,
                replaced = slot.changed() => if replaced.is_err() { return dead() },
            }
        }
    }
}

async fn sleep_until(engine: &Engine, time: Timestamp) {
    if time == Timestamp::NEVER {
        return std::future::pending().await;
    }
    while let Ok(left_ms @ 1..) = u64::try_from(time.0.saturating_sub(engine.now().0)) {
        sleep(CLOCK_CHECK.min(Duration::from_millis(left_ms))).await;
    }
}

impl Checks {
    fn check_view(&self, engine: &Engine) -> Result<(), Denied> {
        let is_recent = engine.coordinator().view_age() < self.stale_limit;
        if is_recent { Ok(()) } else { Err(Denied::Unchecked) }
    }

    async fn until_stale(&self, engine: &Engine) -> Denied {
        while self.check_view(engine).is_ok() {
            sleep(self.stale_limit.saturating_sub(engine.coordinator().view_age())).await;
        }
        Denied::Unchecked
    }

    /// `None` if no token of the cluster goes with these credentials.
    fn find(&self, state: &State, credentials: Credentials<'_>) -> Result<Option<Grant>, Denied> {
        let by_secret = |token: Token| {
            let record = state.tokens.get(token.id()).filter(|record| record.accepts(&token));
            record.map(|record| Grant::of(record.clone()))
        };
        Ok(match credentials {
            Credentials::None => state
                .tokens
                .get(ANONYMOUS)
                .map(|record| Grant { is_anonymous: true, ..Grant::of(record.clone()) }),
            Credentials::Bearer(text) | Credentials::InUrl(text) if Signed::is_its_form(text) => {
                self.find_signed(state, text)?
            }
            Credentials::InUrl(_) => {
                let reason = "a URL can only carry a signed token (`pico auth sign`); send others as `Authorization: Bearer`";
                return Err(Denied::Unauthenticated(reason.to_owned()));
            }
            Credentials::Bearer(text) => by_secret(text.parse()?),
            Credentials::Scram(proof) => {
                let record =
                    state.tokens.get(proof.id()).filter(|record| proof.verify(record).is_some());
                record.cloned().map(Grant::of)
            }
            Credentials::Login { id, token } => match token.parse::<Token>()? {
                token if token.id() == id => by_secret(token),
                _ => {
                    return Err(Denied::Unauthenticated(
                        "the user name is the token's id".to_owned(),
                    ));
                }
            },
        })
    }

    fn find_signed(&self, state: &State, text: &str) -> Result<Option<Grant>, InvalidToken> {
        if let Some(grant) =
            self.verified.get(text).filter(|grant| is_current(state, &grant.record))
        {
            return Ok(Some(grant));
        }
        let signed: Signed = text.parse()?;
        let Some(parent) = state.tokens.get(signed.parent()) else { return Ok(None) };
        let grant =
            signed.verify(parent)?.map(|claims| Grant::of(parent.clone()).narrowed_to(claims));
        Ok(grant.inspect(|grant| self.verified.insert(text.to_owned(), grant.clone())))
    }

    /// However many bad tokens come, they keep at most one query busy.
    async fn catch_up(&self, engine: &Engine) {
        let begun = self.catch_ups.load(Ordering::Acquire);
        let _turn = self.catching_up.lock().await;
        if self
            .catch_ups
            .compare_exchange(begun, begun + 1, Ordering::AcqRel, Ordering::Acquire)
            .is_ok()
        {
            engine.coordinator().catch_up().await;
        }
    }
}

fn is_current(state: &State, record: &TokenRecord) -> bool {
    state.tokens.get(&record.id).is_some_and(|current| current.is_same(record))
}

/// Only someone who has proved to hold the token hears what is wrong with it.
fn admit(grant: Grant, audience: Audience, now: Timestamp) -> Result<Caller, Denied> {
    let (scope, claims) = (&grant.record.scope, grant.claims.as_deref());
    let is_for_streams = matches!(audience, Audience::Pico | Audience::DurableStreams);
    let reason = if now >= grant.end() {
        "the token has expired".to_owned()
    } else if !scope.audiences.contains(&audience) || (claims.is_some() && !is_for_streams) {
        format!("the token is not for the audience {audience}")
    } else if claims.is_some_and(|claims| claims.expires > now + Claims::LIFETIME_MAX + CLOCK_SKEW)
    {
        "a signed token lasts 24 hours at most; its `exp` is in seconds since 1970".to_owned()
    } else if claims.is_some_and(|claims| claims.not_before > Some(now)) {
        "the signed token is not valid yet".to_owned()
    } else if scope.auto_prefix && !is_for_streams {
        return Err(Denied::Forbidden(format!(
            "a token with autoPrefix is not for the audience {audience}"
        )));
    } else {
        return Ok(Caller::of(grant));
    };
    Err(Denied::Unauthenticated(reason))
}

fn unknown(credentials: Credentials<'_>) -> Denied {
    let hint = if let Credentials::Scram(_) = credentials {
        ", or was issued before SCRAM was supported"
    } else {
        ""
    };
    Denied::Unauthenticated(format!("the token is unknown, or has been revoked{hint}"))
}

fn dead() -> Denied {
    Denied::Unauthenticated("the token has expired, or has been revoked".to_owned())
}
