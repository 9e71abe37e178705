//! Accepting connections, up to a limit, and beginning TLS on them.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use pico_metrics::METRICS;
use pico_runtime::Backoff;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::either::Either;

use crate::{Identity, Socket};

/// How many clients at a time are told that there is no room. The rest are just cut off.
const REFUSALS_MAX: usize = 32;
const REFUSAL_TIME: Duration = Duration::from_secs(1);
const WARNING_INTERVAL: Duration = Duration::from_secs(60);
/// What the kernel queues for a connection, beyond what is on its way. It would otherwise hold megabytes for each client
/// that has stalled, and take from the node so seldom that a slow client would seem to have.
#[cfg(target_os = "linux")]
const UNSENT_MAX_BYTES: u32 = 128 << 10;

/// How many connections may be open. Cloning shares the limit.
#[derive(Clone, Debug)]
pub struct Capacity(Arc<Semaphore>);

impl Capacity {
    pub fn new(connections: usize) -> Self {
        Self(Arc::new(Semaphore::new(connections)))
    }

    /// Takes a place, if one is free, until the permit is dropped.
    pub fn take(&self) -> Option<OwnedSemaphorePermit> {
        self.take_many(1)
    }

    pub fn take_many(&self, places: u32) -> Option<OwnedSemaphorePermit> {
        self.0.clone().try_acquire_many_owned(places).ok()
    }
}

pub struct Listener {
    tcp: TcpListener,
    capacity: Capacity,
    identity: Option<Arc<Identity>>,
    tls: Option<TlsAcceptor>,
    refusal: &'static str,
    refusals: Arc<Semaphore>,
    warned: Option<Instant>,
}

/// A connection that has yet to be opened, which may take a while.
pub struct Arrival {
    pub peer: SocketAddr,
    tcp: TcpStream,
    tls: Option<(Arc<Identity>, TlsAcceptor)>,
    place: OwnedSemaphorePermit,
}

impl Listener {
    /// With an identity, it speaks nothing but TLS.
    pub fn new(tcp: TcpListener, capacity: Capacity, identity: Option<Arc<Identity>>) -> Self {
        let tls = identity.as_ref().map(|identity| identity.acceptor(&[]));
        let refusals = Arc::new(Semaphore::new(REFUSALS_MAX));
        Self { tcp, capacity, identity, tls, refusal: "", refusals, warned: None }
    }

    /// Sets the protocols that TLS offers, and what a client is sent when there is no room for it.
    pub fn speaking(self, protocols: &[&str], refusal: &'static str) -> Self {
        let tls = self.identity.as_ref().map(|identity| identity.acceptor(protocols));
        Self { tls, refusal, ..self }
    }

    /// Running out of file descriptors pauses accepting; it does not end the node.
    pub async fn accept(&mut self) -> Arrival {
        let mut backoff = Backoff::new("accepting a connection");
        loop {
            let (tcp, peer) = match self.tcp.accept().await {
                Ok(accepted) => accepted,
                Err(error) => {
                    backoff.wait(&error).await;
                    continue;
                }
            };
            let _ = tcp.set_nodelay(true);
            #[cfg(target_os = "linux")]
            let _ = socket2::SockRef::from(&tcp).set_tcp_notsent_lowat(UNSENT_MAX_BYTES);
            let arrival = |place| Arrival {
                peer,
                tcp,
                tls: self.identity.clone().zip(self.tls.clone()),
                place,
            };
            match self.capacity.take() {
                Some(place) => return arrival(place),
                None => {
                    let refused = self.refusals.clone().try_acquire_owned().map(arrival);
                    self.refuse(refused.ok());
                }
            }
        }
    }

    fn refuse(&mut self, arrival: Option<Arrival>) {
        METRICS.refused_connections.inc();
        if self.warned.is_none_or(|warned| warned.elapsed() >= WARNING_INTERVAL) {
            self.warned = Some(Instant::now());
            tracing::warn!(
                "connections are being refused, since too many are open (--max-connections)"
            );
        }
        let (Some(arrival), refusal) = (arrival, self.refusal) else { return };
        tokio::spawn(timeout(REFUSAL_TIME, async move {
            let (mut socket, _place) = arrival.open().await?;
            socket.write_all(refusal.as_bytes()).await?;
            socket.shutdown().await?;
            // Closing with a request unread would reset the connection, and lose the answer.
            tokio::io::copy(&mut socket, &mut tokio::io::sink()).await
        }));
    }
}

impl Arrival {
    /// The socket, and what counts it as open until it is dropped.
    pub async fn open(self) -> io::Result<(Socket, OwnedSemaphorePermit)> {
        let Some((identity, acceptor)) = self.tls else {
            return Ok((Either::Left(self.tcp), self.place));
        };
        let handshake = Box::pin(async {
            identity.refresh().await;
            timeout(identity.handshake_timeout, acceptor.accept(self.tcp))
                .await?
                .map(|tls| Box::new(tls.into()))
        });
        Ok((Either::Right(handshake.await?), self.place))
    }
}
