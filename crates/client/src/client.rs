//! The client, and how it is set up.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use pico_record::StreamName;

use crate::reply::Reply;
use crate::transport::{Request, Transport};
use crate::{Bearer, Error, Listing, Protocol, Stream, Subscription, ds, pico};

/// Start from `ClientOptions::default()` and set what differs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ClientOptions {
    /// Durable Streams carries no keys, headers or timestamps. Except on a JSON stream it has no
    /// bounds between records either: a request is stored as one, and a page is read as one.
    pub protocol: Protocol,
    /// Speaks HTTP/2 from the first byte, with no fallback.
    pub http2: bool,
    /// For one attempt. It must exceed the node's long-poll time-out.
    pub timeout: Duration,
    /// For how long a failing request is retried.
    pub retry_for: Duration,
    /// It also goes to any node that a request is redirected to.
    pub token: Option<Bearer>,
    /// Certificate authorities to trust besides the system's, in PEM form.
    pub ca_certificate: Option<String>,
}

impl Default for ClientOptions {
    fn default() -> Self {
        Self {
            protocol: Protocol::Pico,
            http2: false,
            timeout: Duration::from_secs(65),
            retry_for: Duration::from_secs(60),
            token: None,
            ca_certificate: None,
        }
    }
}

/// Cloning shares its connections.
#[derive(Clone)]
pub struct Client(pub(crate) Arc<Transport>);

impl Client {
    /// `endpoints` is the URL of a node, or those of several, separated by commas.
    pub fn new(endpoints: &str) -> Result<Self, Error> {
        Self::with_options(endpoints, ClientOptions::default())
    }

    pub fn with_options(endpoints: &str, options: ClientOptions) -> Result<Self, Error> {
        Ok(Self(Arc::new(Transport::new(endpoints, options)?)))
    }

    pub fn protocol(&self) -> Protocol {
        self.0.options.protocol
    }

    /// A handle on a stream, which need not exist. This makes no request.
    pub fn stream(&self, name: StreamName) -> Stream {
        Stream::new(self.clone(), name)
    }

    /// A handle on a subscription, which need not exist. This makes no request.
    pub fn subscription(&self, id: &str) -> Subscription {
        Subscription::new(self.clone(), id)
    }

    /// A page of up to `limit` (at most 1,000) streams whose names begin with `prefix`.
    pub async fn list(
        &self,
        prefix: &str,
        cursor: Option<&str>,
        limit: usize,
    ) -> Result<Listing, Error> {
        if self.protocol() == Protocol::Ds {
            return Err(ds::unsupported("a listing"));
        }
        self.send(pico::list(prefix, cursor, limit)).await?.json()
    }

    pub(crate) async fn send(&self, request: Request) -> Result<Reply, Error> {
        self.0.send(&request, self.0.options.retry_for).await
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Client").field(&self.0.options).finish()
    }
}
