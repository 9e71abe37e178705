//! Accepting connections, up to a limit, and beginning TLS on them.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use pico_metrics::METRICS;
use pico_runtime::Backoff;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{Instant, sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::either::Either;
use tokio_util::sync::CancellationToken;

use crate::{Capacity, Identity, Place, Places, Socket};

/// How many clients at a time are told that there is no room. The rest are just cut off.
const REFUSALS_MAX: usize = 32;
const REFUSAL_TIME: Duration = Duration::from_secs(1);
/// A newcomer who waits for a place holds up all behind it, so only one does in this time.
const WAIT_INTERVAL: Duration = Duration::from_secs(2);
const WARNING_INTERVAL: Duration = Duration::from_secs(60);
/// What the kernel queues for a connection, beyond what is on its way. It would otherwise hold megabytes for each client
/// that has stalled, and take from the node so seldom that a slow client would seem to have.
#[cfg(target_os = "linux")]
const UNSENT_MAX_BYTES: u32 = 128 << 10;

pub struct Listener {
    tcp: TcpListener,
    places: Places,
    identity: Option<Arc<Identity>>,
    tls: Option<TlsAcceptor>,
    refusal: &'static str,
    refusals: Capacity,
    waited: Option<Instant>,
    warned: Option<Instant>,
}

/// A connection that has yet to be opened, which may take a while.
pub struct Arrival {
    pub peer: SocketAddr,
    /// Cancelled when it is to close: the listener is stopping, or a newcomer has its place.
    pub closing: CancellationToken,
    unopened: Unopened,
    place: Place,
}

struct Unopened {
    tcp: TcpStream,
    tls: Option<(Arc<Identity>, TlsAcceptor)>,
}

impl Listener {
    /// With an identity, it speaks nothing but TLS.
    pub fn new(tcp: TcpListener, places: Places, identity: Option<Arc<Identity>>) -> Self {
        let tls = identity.as_ref().map(|identity| identity.acceptor(&[]));
        let (refusal, refusals) = ("", Capacity::new(REFUSALS_MAX));
        Self { tcp, places, identity, tls, refusal, refusals, waited: None, warned: None }
    }

    /// Sets the protocols that TLS offers, and what a client is sent when there is no room for it.
    pub fn speaking(self, protocols: &[&str], refusal: &'static str) -> Self {
        let tls = self.identity.as_ref().map(|identity| identity.acceptor(protocols));
        Self { tls, refusal, ..self }
    }

    /// The next connection that has a place, until `stop`.
    pub async fn accept(&mut self, stop: &CancellationToken) -> Option<Arrival> {
        let closing = stop.child_token();
        let admitted = async {
            loop {
                let (unopened, peer) = self.next().await;
                match self.find_place(&closing).await {
                    Some(place) => return Arrival { peer, closing, unopened, place },
                    None => self.refuse(unopened),
                }
            }
        };
        stop.run_until_cancelled(admitted).await
    }

    /// Running out of file descriptors pauses accepting; it does not end the node.
    async fn next(&self) -> (Unopened, SocketAddr) {
        let mut backoff = Backoff::new("accepting a connection");
        let (tcp, peer) = loop {
            match self.tcp.accept().await {
                Ok(accepted) => break accepted,
                Err(error) => backoff.wait(&error).await,
            }
        };
        let _ = tcp.set_nodelay(true);
        #[cfg(target_os = "linux")]
        let _ = socket2::SockRef::from(&tcp).set_tcp_notsent_lowat(UNSENT_MAX_BYTES);
        (Unopened { tcp, tls: self.identity.clone().zip(self.tls.clone()) }, peer)
    }

    /// Connections that have only just fallen idle are waited for, until they can be displaced.
    async fn find_place(&mut self, closing: &CancellationToken) -> Option<Place> {
        let place = self.places.take(closing);
        if place.is_some() || self.waited.is_some_and(|at| at.elapsed() < WAIT_INTERVAL) {
            return place;
        }
        sleep(Place::IDLE_MIN).await;
        self.waited = Some(Instant::now());
        self.places.take(closing)
    }

    fn refuse(&mut self, unopened: Unopened) {
        METRICS.refused_connections.inc();
        if self.warned.is_none_or(|warned| warned.elapsed() >= WARNING_INTERVAL) {
            self.warned = Some(Instant::now());
            tracing::warn!(
                "connections are being refused, since too many are in use (--max-connections)"
            );
        }
        let (Some(turn), refusal) = (self.refusals.take(), self.refusal) else { return };
        tokio::spawn(timeout(REFUSAL_TIME, async move {
            let (_turn, mut socket) = (turn, unopened.open().await?);
            // A client takes an answer that comes before its request for a fault of the connection.
            if !refusal.is_empty() {
                socket.read_u8().await?;
            }
            socket.write_all(refusal.as_bytes()).await?;
            socket.shutdown().await?;
            // Closing with a request unread would reset the connection, and lose the answer.
            tokio::io::copy(&mut socket, &mut tokio::io::sink()).await
        }));
    }
}

impl Arrival {
    pub async fn open(self) -> io::Result<(Socket, Place)> {
        Ok((self.unopened.open().await?, self.place))
    }
}

impl Unopened {
    async fn open(self) -> io::Result<Socket> {
        let Some((identity, acceptor)) = self.tls else { return Ok(Either::Left(self.tcp)) };
        let handshake = Box::pin(async {
            identity.refresh().await;
            timeout(identity.handshake_timeout, acceptor.accept(self.tcp))
                .await?
                .map(|tls| Box::new(tls.into()))
        });
        Ok(Either::Right(handshake.await?))
    }
}
