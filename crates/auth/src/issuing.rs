//! Issuing and revoking tokens, through the command log.

use std::sync::Arc;

use pico_cluster::{Cluster, Command, State};
use pico_engine::{Engine, Error, Stores};
use pico_record::Timestamp;
use pico_token::{Audience, Op, Scope, Token, TokenRecord};

use crate::authority::ANONYMOUS;
use crate::{Caller, Denied};

/// Tokens are part of the state that every node holds. Signed tokens are for larger numbers.
const TOKENS_MAX: usize = 10_000;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum TokenError {
    #[error(transparent)]
    Denied(#[from] Denied),
    #[error("there is no token {0}")]
    NotFound(String),
    #[error(transparent)]
    Engine(#[from] Error),
}

impl Caller {
    /// Makes a token that fits inside the caller's own. This is the only sight of its secret.
    pub async fn issue(
        &self,
        engine: &Engine,
        id: &str,
        scope: Scope,
    ) -> Result<(Token, Arc<TokenRecord>), TokenError> {
        let invalid = |reason: &str| Error::Invalid(reason.to_owned());
        let token = Token::generate(id).map_err(|reason| invalid(&reason.to_string()))?;
        if id == ANONYMOUS && scope.audiences.contains(&Audience::Admin) {
            return Err(invalid("the anonymous token cannot have the audience admin").into());
        } else if scope.expires_at_ms.is_some_and(|end| end <= engine.now()) {
            return Err(
                invalid("expiresAtMs, in milliseconds since 1970, has passed already").into()
            );
        }
        self.check(Op::IssueToken, Some(id))?;
        if let Some(part) = self.token().and_then(|own| own.scope.excess_of(&scope)) {
            return Err(self
                .denial(format!("the new token's {part} would go beyond its issuer's"))
                .into());
        }
        let record = token.record(scope, engine.now(), self.token().map(|own| own.id.clone()));
        let record = with_scram(record, &token, &engine.cluster());
        engine.coordinator().command(|state| storing(state, &record)).await?;
        Ok((token, record))
    }

    /// Tokens that it signed die with it. Tokens that it issued do not.
    pub async fn revoke(&self, engine: &Engine, id: &str) -> Result<(), TokenError> {
        self.check(Op::RevokeToken, Some(id))?;
        let seen = engine.cluster().tokens.get(id).cloned();
        let Some(seen) = seen else {
            engine.coordinator().flush_commands().await?;
            return Err(TokenError::NotFound(id.to_owned()));
        };
        let revoked = engine.coordinator().command(|state| match state.tokens.get(id) {
            None => Ok(None),
            Some(current) if current.is_same(&seen) => {
                Ok(Some(Command::RevokeToken { id: id.to_owned() }))
            }
            Some(_) => Err(Error::Conflict(format!("the token {id} was replaced meanwhile"))),
        });
        Ok(revoked.await?)
    }
}

/// Gives `token` every right, for ever, unless it has been a bootstrap token before. Returns whether it works, which one
/// that was revoked never does again. It needs no engine, so a node with the wrong token fails before it has fenced its
/// predecessor.
pub async fn bootstrap(stores: &Stores, token: &Token, now: Timestamp) -> Result<bool, Error> {
    if token.id() == ANONYMOUS {
        return Err(Error::Invalid("the bootstrap token cannot be the anonymous one".to_owned()));
    }
    let cluster = Cluster::new(stores.meta.clone());
    let state = cluster.propose(|_| None).await?;
    let stored = |state: &State| {
        let record = state.tokens.get(token.id())?;
        (record.accepts(token) && record.end() > now).then(|| TokenRecord::clone(record))
    };
    // One that was stored at format level 1 gains the keys for SCRAM, and is otherwise left as it is.
    let record = stored(&state).unwrap_or_else(|| token.record(Scope::root(), now, None));
    let record = with_scram(record, token, &state);
    let decide = |state: &State| match state.bootstrapped.contains(&record.fingerprint()) {
        true if stored(state).is_none() => Ok(None),
        false if state.format >= 2 => {
            storing(state, &record).map(|_| Some(Command::Bootstrap { record: record.clone() }))
        }
        _ => storing(state, &record),
    };
    let state = cluster.propose(|state| decide(state).ok()?).await?;
    decide(&state).map(|_| stored(&state).is_some()).map_err(|error| {
        Error::Conflict(format!(
            "the bootstrap token cannot be stored: {error}. Give that one, or use another id"
        ))
    })
}

/// Nodes at format level 1 would refuse a record with those keys.
fn with_scram(record: TokenRecord, token: &Token, state: &State) -> Arc<TokenRecord> {
    Arc::new(if state.format >= 2 { record.with_scram(token) } else { record })
}

/// The command that stores a token, unless it is there.
pub(crate) fn storing(state: &State, record: &Arc<TokenRecord>) -> Result<Option<Command>, Error> {
    let is_alive = |other: &&Arc<TokenRecord>| other.end() > record.created;
    match state.tokens.get(&record.id).filter(is_alive) {
        Some(current) if current.is_same(record) => {
            let is_newer = current.created == record.created && current != record;
            Ok(is_newer.then(|| Command::IssueToken { record: record.clone() }))
        }
        Some(_) => Err(Error::Conflict(format!("another token has the id {}", record.id))),
        None if state.tokens.values().filter(is_alive).count() >= TOKENS_MAX => {
            Err(Error::Conflict(format!(
                "the cluster has {TOKENS_MAX} tokens, which is the limit; give users signed tokens instead"
            )))
        }
        None if state.format < 2 && record.scope.ops.contains(&Op::Backup) => Err(Error::Unavailable(
            "no token can have the right to back up until every node is upgraded to format level 2".to_owned(),
        )),
        None if state.format < 2 && (record.scope.ops.contains(&Op::Transact) || !record.scope.transactions.is_empty()) => {
            Err(Error::Unavailable("no token can name transactions until every node is upgraded to format level 2".to_owned()))
        }
        None if state.format < 2 && !record.scope.rates.is_unlimited() => Err(Error::Unavailable(
            "no token can have rates until every node is upgraded to format level 2".to_owned(),
        )),
        None => Ok(Some(Command::IssueToken { record: record.clone() })),
    }
}
