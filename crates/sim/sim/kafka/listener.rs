//! A process's Kafka listener: the real broker and group coordinator, serving pipes in memory.

use std::future::poll_fn;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use parking_lot::Mutex;
use pico_auth::{Authority, Caller};
use pico_engine::Engine;
use pico_groups::Groups;
use pico_kafka::{Broker, Options, serve_caller};
use pico_net::Buffers;
use pico_transactions::Transactions;
use tokio::io::{AsyncRead, AsyncWrite, DuplexStream, ReadBuf, duplex};
use tokio::sync::{mpsc, watch};
use tokio::task::{AbortHandle, spawn_local};
use tokio::time::{Instant, Sleep, sleep};
use tokio_util::sync::CancellationToken;

use super::client::SESSION_TIMEOUT_MS;
use crate::cluster::{Condition, Sim};

const GROUPS_MAX: usize = 10;
const BUFFERS_MAX_BYTES: usize = 1 << 20;
const PIPE_BYTES: usize = 64 << 10;
const PAUSE_POLL: Duration = Duration::from_millis(50);

pub(crate) struct KafkaListener {
    /// The host that its node gives out to clients.
    pub(crate) host: String,
    pub(crate) transactions: Transactions,
    /// Where the broker finds the engine.
    slot: watch::Sender<Option<Engine>>,
    arrivals: mpsc::UnboundedSender<PausablePipe>,
    condition: Arc<Mutex<Condition>>,
    task: AbortHandle,
}

/// The broker's end of a connection. While the process is paused, bytes wait in it. So a request
/// can take effect long after its client has given up.
struct PausablePipe {
    pipe: DuplexStream,
    condition: Arc<Mutex<Condition>>,
    next_look: Pin<Box<Sleep>>,
}

impl KafkaListener {
    pub(crate) fn start(sim: &Rc<Sim>, address: &str, condition: Arc<Mutex<Condition>>) -> Self {
        let (slot, engine) = watch::channel(None);
        let mut options = Options::default();
        options.session_timeout = Duration::from_millis(SESSION_TIMEOUT_MS as u64);
        let transactions = Transactions::new(options.transactions);
        let broker = Broker::new(
            engine,
            Groups::new(GROUPS_MAX, options.memory),
            transactions.clone(),
            Authority::off(),
            Buffers::new(BUFFERS_MAX_BYTES, BUFFERS_MAX_BYTES),
            options,
        );
        let (host, (arrivals, arrived)) =
            (address.replace([' ', '/'], "-"), mpsc::unbounded_channel());
        let serving = serve(sim.clone(), host.clone(), Arc::new(broker), arrived);
        Self {
            host,
            transactions,
            slot,
            arrivals,
            condition,
            task: spawn_local(serving).abort_handle(),
        }
    }

    pub(crate) fn set_engine(&self, engine: Option<Engine>) {
        self.slot.send_replace(engine);
    }

    /// Cuts every connection, as the end of the process does.
    pub(crate) fn close(&self) {
        self.task.abort();
        self.set_engine(None);
    }

    /// The client's end of a new connection, which is already cut if the listener is closed.
    pub(super) fn connect(&self) -> DuplexStream {
        let (near, pipe) = duplex(PIPE_BYTES);
        let (condition, next_look) = (self.condition.clone(), Box::pin(sleep(Duration::ZERO)));
        let _ = self.arrivals.send(PausablePipe { pipe, condition, next_look });
        near
    }
}

/// One task polls all connections, oldest first. Those that wait for the engine wait on a `watch`,
/// which would wake tasks of their own in an order that no seed decides.
async fn serve(
    sim: Rc<Sim>,
    host: String,
    broker: Arc<Broker>,
    mut arrived: mpsc::UnboundedReceiver<PausablePipe>,
) {
    let mut connections: Vec<LocalBoxFuture<'static, ()>> = Vec::new();
    poll_fn(|context| {
        while let Poll::Ready(Some(pipe)) = arrived.poll_recv(context) {
            connections.push(Box::pin(converse(sim.clone(), host.clone(), broker.clone(), pipe)));
        }
        connections.retain_mut(|connection| connection.as_mut().poll(context).is_pending());
        Poll::<()>::Pending
    })
    .await
}

async fn converse(sim: Rc<Sim>, host: String, broker: Arc<Broker>, pipe: PausablePipe) {
    let peer = SocketAddr::from((Ipv4Addr::LOCALHOST, 0));
    let served = serve_caller(broker, pipe, peer, Caller::root(), CancellationToken::new()).await;
    if let Err(reason) = served {
        sim.note(format_args!("{host} closes a connection: {reason}"));
    }
}

impl PausablePipe {
    fn poll_running(&mut self, context: &mut Context<'_>) -> Poll<()> {
        while *self.condition.lock() == Condition::Paused {
            ready!(self.next_look.as_mut().poll(context));
            self.next_look.as_mut().reset(Instant::now() + PAUSE_POLL);
        }
        Poll::Ready(())
    }
}

impl AsyncRead for PausablePipe {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        ready!(self.poll_running(context));
        Pin::new(&mut self.pipe).poll_read(context, buffer)
    }
}

impl AsyncWrite for PausablePipe {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        ready!(self.poll_running(context));
        Pin::new(&mut self.pipe).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.pipe).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_running(context));
        Pin::new(&mut self.pipe).poll_shutdown(context)
    }
}
