//! Who may make and use a subscription, and for how long it delivers.

use pico_auth::{Caller, Denied, Kind, Op, TokenRecord};
use pico_cluster::{State, Subscription};
use pico_record::Timestamp;

/// Checks that the caller may read every stream that the subscription could cover, since a wake
/// reveals their names and growth.
pub(crate) fn check_covers(caller: &Caller, subscription: &Subscription) -> Result<(), Denied> {
    let check_read = |path: &str| caller.check(Op::Read, Some(&subscription.full(path)));
    subscription.streams.iter().try_for_each(|path| check_read(path))?;
    let Some(pattern) = &subscription.pattern else { return Ok(()) };
    let (stem, is_wild) = pattern.stem();
    if is_wild {
        caller.check_all(Op::Read, &format!("{}/", subscription.full(stem)))?;
    }
    if !stem.is_empty() && pattern.matches(stem) { check_read(stem) } else { Ok(()) }
}

/// Checks that the caller may use a subscription. Anyone but its owner also needs `op` on the
/// consumer group with the subscription's id.
pub fn check_use(caller: &Caller, subscription: &Subscription, op: Op) -> Result<(), Denied> {
    if !owner(caller).is_ok_and(|owner| owner == subscription.owner) {
        caller.check(op, Some(&caller.resolve(Kind::Group, &subscription.id)))?;
    }
    check_covers(caller, subscription)
}

/// The owner to record for a subscription that this caller creates.
pub(crate) fn owner(caller: &Caller) -> Result<Option<(String, Timestamp)>, Denied> {
    Ok(caller.own_token()?.map(|token| (token.id.clone(), token.created)))
}

/// The token that owns a subscription, if it has one. Fails if that token has expired or was
/// revoked.
pub(crate) fn living_owner<'a>(
    state: &'a State,
    subscription: &Subscription,
    now: Timestamp,
) -> Result<Option<&'a TokenRecord>, Denied> {
    let Some(owner) = &subscription.owner else { return Ok(None) };
    match living_token(state, owner, now) {
        Some(token) => Ok(Some(token)),
        None => Err(Denied::Forbidden(
            "the subscription's token has expired or was revoked; to resume it, repeat its PUT with another"
                .to_owned(),
        )),
    }
}

/// The token with this id and issue time, if it is still valid. A token reissued under the same id
/// does not count.
pub(crate) fn living_token<'a>(
    state: &'a State,
    (id, created): &(String, Timestamp),
    now: Timestamp,
) -> Option<&'a TokenRecord> {
    state
        .tokens
        .get(id)
        .map(|token| &**token)
        .filter(|token| token.created == *created && now < token.end())
}
