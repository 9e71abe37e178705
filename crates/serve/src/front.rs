//! What every request goes through before its handler, on either listener: where it comes from,
//! who sends it, whether they are within their rates, and whether they may. Only then is its body read.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use http::header;
use http::request::Parts;
use pico_auth::{Audience, Authority, Caller, Credentials, Denied};
use pico_engine::{Engine, Error};
use pico_groups::Groups;
use pico_net::{Accounts, Buffers, Capacity};
use pico_runtime::Charge;
use pico_subscriptions::Ticket;
use pico_transactions::Transactions;
use tokio::sync::watch;

use crate::activity::Activity;
use crate::meter::Meter;
use crate::pages::{Hosts, Origins};
use crate::router::Found;
use crate::{ApiError, Body, Forwarder, Hops, Response, Subject, Unread, query};

/// What a node's HTTP listeners share.
pub struct Front {
    /// `None` while the node is recovering or rejoining.
    pub engine: watch::Receiver<Option<Engine>>,
    pub groups: Groups,
    pub transactions: Transactions,
    pub authority: Authority,
    pub forwarder: Forwarder,
    pub buffers: Buffers,
    /// For the open requests of HTTP/2 connections, past the first few of each, and for what watches keep.
    pub multiplexed: Capacity,
    pub is_tls: bool,
    /// Of a request's line and headers. More gets a 431.
    pub head_max_bytes: usize,
    /// How long a head or a body may take to arrive, and a connection may stay unused.
    pub request_timeout: Duration,
}

/// What differs between the listeners.
#[derive(Clone, Copy)]
pub struct ListenerPolicy<'a> {
    pub audience: Audience,
    pub hosts: &'a Hosts,
    /// Whose pages may use it, besides its own.
    pub origins: Option<&'a Origins>,
    pub body_max_bytes: usize,
}

/// A request that may go to its handler, and has been read in full.
pub struct Admitted<'a> {
    pub engine: Engine,
    pub caller: Caller,
    pub head: &'a Parts,
    pub subject: Subject<'a>,
    pub body: Bytes,
    pub hops: Hops,
    meter: Option<Meter>,
    connection: Arc<Activity>,
    charge: Charge,
}

impl Admitted<'_> {
    pub fn accounts(&self) -> &Accounts {
        &self.connection.accounts
    }

    /// Takes room for what the body holds once decompressed.
    pub async fn room_for_content(&self, size_bytes: usize) -> Result<Charge, ApiError> {
        let mut room = self.accounts().requests.charge();
        // It would wait for the overdraft that its own body has.
        if self.charge.has_overdraft() {
            room.settle(size_bytes);
        }
        room.cover(size_bytes).await?;
        Ok(room)
    }

    /// Charges the token's rates for what the body holds once decompressed, in place of its own size.
    pub fn charge_content(&self, size_bytes: usize) {
        if let Some(meter) = &self.meter {
            meter.charge_body(size_bytes);
        }
    }
}

impl Front {
    /// Someone without a good token does not even learn whether the route exists.
    pub async fn admit<'a, H: Copy>(
        &self,
        policy: ListenerPolicy<'_>,
        head: &'a Parts,
        body: Unread,
        found: Result<Found<'a, H>, ApiError>,
    ) -> Result<(Admitted<'a>, H), ApiError> {
        let engine = self.engine.borrow().clone();
        let engine =
            engine.ok_or_else(|| Error::Unavailable("this node is starting".to_owned()))?;
        let hops = Hops::of(&engine, head).await?;
        if hops.is_none() {
            self.check_page(policy, head)?;
        }
        let caller = match found.as_ref().is_ok_and(|(route, _)| route.needs.is_empty()) {
            true if self.authority.is_required() => Caller::nobody(),
            _ => self.authenticate(&engine, head, policy.audience).await?,
        };
        let allowance = self.authority.allowance(&engine, &caller);
        let meter = allowance.map(|allowance| Meter::admit(allowance, hops)).transpose()?;
        let (route, params) = found?;
        let subject = Subject::of(params, &caller)?;
        let permitted = route.needs.iter().find(|&&op| caller.may(op, subject.name()));
        if let Some(op) = permitted.or(route.needs.first()) {
            caller.check(*op, subject.name())?;
        } else if !body.is_empty() && hops.is_none() {
            Ticket::check(&engine, bearer(head)?.unwrap_or_default()).await?;
        }
        let connection = body.connection.clone();
        let (body, charge) =
            body.read(policy.body_max_bytes, &self.buffers.line, self.request_timeout).await?;
        if !body.is_empty() {
            // It may have taken its time.
            self.authority.confirm(&engine, &caller)?;
        }
        let request =
            Admitted { engine, caller, head, subject, body, hops, meter, connection, charge };
        request.charge_content(request.body.len());
        Ok((request, route.handler))
    }

    /// Without auth, all that keeps a web page from a node on its visitor's machine is this.
    pub fn check_page(&self, policy: ListenerPolicy<'_>, head: &Parts) -> Result<(), Denied> {
        if self.authority.is_required() { Ok(()) } else { policy.hosts.check(head, policy.origins) }
    }

    async fn authenticate(
        &self,
        engine: &Engine,
        head: &Parts,
        audience: Audience,
    ) -> Result<Caller, Denied> {
        if !self.authority.is_required() {
            return Ok(Caller::root());
        }
        let in_url;
        let credentials = match bearer(head)? {
            Some(token) => Credentials::Bearer(token),
            None => {
                in_url = query(&head.uri, "token");
                in_url.as_deref().map_or(Credentials::None, Credentials::InUrl)
            }
        };
        self.authority.authenticate(engine, credentials, audience).await
    }

    /// Runs a handler. A read that waits, or goes on, ends when its token does.
    pub async fn run(
        &self,
        Admitted { caller, head, meter, .. }: &Admitted<'_>,
        answer: impl Future<Output = Result<Response, ApiError>>,
    ) -> Result<Response, ApiError> {
        if !self.authority.is_required() {
            return answer.await;
        }
        let answer = tokio::select! {
            biased;
            answer = answer => answer,
            denied = async { Box::pin(self.authority.end_of(caller)).await }, if head.method.is_safe() => Err(denied.into()),
        };
        let mut response = answer.map_err(|error| error.told_to(caller))?;
        if let Some(meter) = meter {
            response = meter.charge_answer(&head.method, response);
        }
        Ok(response.map(|body| match body {
            Body::Streamed(chunks) => {
                let (authority, caller) = (self.authority.clone(), caller.clone());
                Body::Streamed(
                    chunks.take_until(async move { authority.end_of(&caller).await }).boxed(),
                )
            }
            whole => whole,
        }))
    }
}

/// The token in a request's `Authorization`, if it has that header.
pub fn bearer(head: &Parts) -> Result<Option<&str>, Denied> {
    let Some(value) = head.headers.get(header::AUTHORIZATION) else { return Ok(None) };
    match value.to_str().ok().and_then(|value| value.split_once(' ')) {
        Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => Ok(Some(token)),
        _ => Err(Denied::Unauthenticated("Authorization is `Bearer`, and a token".to_owned())),
    }
}
