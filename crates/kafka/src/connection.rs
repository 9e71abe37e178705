//! One client's connection. Requests take effect in the order in which they came, and are answered
//! in that order. A produce is out of the way once its batches have their place in the WAL, so many
//! can be in flight; any other request has the connection to itself.

use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::{BufMut, Bytes};
use futures_util::FutureExt;
use kafka_protocol::messages::{ApiKey, ProduceRequest, RequestHeader};
use parking_lot::Mutex;
use pico_auth::Caller;
use pico_net::{Accounts, Arrival, Intake, Listener};
use pico_runtime::Charge;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, BufReader, BufWriter};
use tokio::sync::{Semaphore, SemaphorePermit, mpsc};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::Broker;
use crate::api;
use crate::api::produce;
use crate::api::versions::{self, Opening};
use crate::broker::Call;
use crate::error::{Fatal, text};
use crate::login::log_in;
use crate::output::{IDLE_TIMEOUT, Output, Owed};
use crate::refusals::Refusals;
use crate::throttle::{Throttle, Toll};

/// How many produced partitions may await their answers on one connection.
const IN_FLIGHT_MAX: u32 = 4096;
/// A client that is at work pauses, as between heartbeats. For this long, that does not count as idle.
const USUAL_PAUSE: Duration = Duration::from_secs(30);
/// How long a connection that reads no more has to send what it owes.
const LINGER: Duration = Duration::from_secs(10);

/// Serves until `stop`, and then for up to `grace` more while requests finish.
pub async fn serve(
    mut listener: Listener,
    broker: Broker,
    stop: CancellationToken,
    grace: Duration,
) {
    let (broker, mut connections) = (Arc::new(broker), JoinSet::new());
    while let Some(arrival) = listener.accept(&stop).await {
        while connections.try_join_next().is_some() {}
        let (peer, connection) = (arrival.peer, converse(broker.clone(), arrival));
        connections.spawn(async move {
            match connection.await {
                Err(Fatal::Refused(reason)) => {
                    tracing::warn!("closed the Kafka connection of {peer}: {reason:?}")
                }
                Err(reason) => tracing::debug!("the Kafka connection of {peer} ended: {reason}"),
                Ok(()) => {}
            }
        });
    }
    drop(listener);
    let _ = timeout(grace, connections.join_all()).await;
}

async fn converse(broker: Arc<Broker>, arrival: Arrival) -> Result<(), Fatal> {
    let (peer, closing) = (arrival.peer, arrival.closing.clone());
    let greeting = async {
        let (mut socket, place) = arrival.open().await?;
        let caller = match broker.authority.is_required() {
            true => timeout(broker.options.request_timeout, log_in(&broker, &mut socket)).await,
            false => Ok(Ok(Caller::root())),
        };
        let caller = caller.map_err(|_| Fatal::Ended("it did not log in"))??;
        Ok::<_, Fatal>((socket, place, caller))
    };
    let Some(greeted) = closing.run_until_cancelled(Box::pin(greeting)).await else {
        return Ok(());
    };
    let (socket, place, caller) = greeted?;
    let connection = Arc::new(Connection::new(broker, peer, caller, closing));
    let (asked, opened) = (connection.clone(), Instant::now());
    place.ask_with(move || asked.idle_since(opened));
    connection.run(socket).await
}

/// Serves one connection over any transport, until it ends or `closing` is cancelled. There is no
/// login: its requests are those of `caller`.
#[doc(hidden)]
pub async fn serve_caller(
    broker: Arc<Broker>,
    socket: impl AsyncRead + AsyncWrite,
    peer: SocketAddr,
    caller: Caller,
    closing: CancellationToken,
) -> std::io::Result<()> {
    Connection::new(broker, peer, caller, closing).run(socket).await.map_err(std::io::Error::other)
}

fn permits(weight: usize) -> u32 {
    weight.clamp(1, IN_FLIGHT_MAX as usize) as u32
}

struct Connection {
    broker: Arc<Broker>,
    peer: SocketAddr,
    caller: Caller,
    closing: CancellationToken,
    turns: Semaphore,
    /// When it last sent all the answers that it owed.
    answered: Mutex<Option<Instant>>,
    accounts: Accounts,
    /// Set by the first request. It holds `None` unless the caller's token has rates.
    throttle: OnceLock<Option<Throttle>>,
}

impl Connection {
    fn new(
        broker: Arc<Broker>,
        peer: SocketAddr,
        caller: Caller,
        closing: CancellationToken,
    ) -> Self {
        let (turns, accounts) = (Semaphore::new(IN_FLIGHT_MAX as usize), broker.buffers.accounts());
        let (answered, throttle) = (Mutex::new(None), OnceLock::new());
        Self { broker, peer, caller, closing, turns, answered, accounts, throttle }
    }

    /// Whether a request is arriving, or has yet to be answered.
    fn is_busy(&self) -> bool {
        self.turns.available_permits() < IN_FLIGHT_MAX as usize
    }

    fn idle_since(&self, opened: Instant) -> Option<Instant> {
        match *self.answered.lock() {
            _ if self.is_busy() => None,
            Some(answered) => Some(answered).filter(|at| at.elapsed() >= USUAL_PAUSE),
            None => Some(opened),
        }
    }

    async fn run(&self, socket: impl AsyncRead + AsyncWrite) -> Result<(), Fatal> {
        let (input, output) = tokio::io::split(self.accounts.watch(socket));
        let (owe, owed) = mpsc::unbounded_channel();
        let output = Output { socket: BufWriter::new(output), account: &self.accounts.responses };
        let mut sending = std::pin::pin!(output.send(owed, &self.answered));
        let received = tokio::select! {
            biased;
            received = self.receive(BufReader::new(input), owe) => received,
            sent = &mut sending => return sent,
            () = self.accounts.until_evicted() => return Err(Fatal::Ended("it stalled, and its memory was needed")),
            denied = self.broker.authority.end_of(&self.caller) => Err(denied.into()),
        };
        self.closing.cancel();
        tokio::select! {
            biased;
            sent = sending => received.and(sent),
            () = self.accounts.until_evicted() => received,
            () = sleep(LINGER) => received,
        }
    }

    async fn receive<'a>(
        &'a self,
        mut input: BufReader<impl AsyncRead + Unpin>,
        owe: mpsc::UnboundedSender<Owed<'a>>,
    ) -> Result<(), Fatal> {
        let mut refusals = Refusals::default();
        while let Some(frame) = self.closing.run_until_cancelled(self.next_frame(&mut input)).await
        {
            let Some((mut frame, charge)) = frame? else { break };
            let (key, header) = match versions::open(&self.broker, &mut frame)? {
                Opening::Served(key, header) => (key, header),
                Opening::TooNew(reply) => {
                    let turn = self.turn(usize::MAX).await;
                    let _ =
                        owe.send((std::future::ready(Ok(reply)).boxed(), turn, Charge::default()));
                    continue;
                }
            };
            let (mut call, size_bytes) = (self.call(key, header).await?, frame.len());
            if key == ApiKey::Produce {
                let (request, turn, mut room) = self.admit_produce(frame, call.version).await?;
                call.toll = self.toll(key, size_bytes, request.acks != 0).await;
                let (reply, is_last) =
                    produce::submit(call, request, &mut refusals, &mut room).await;
                let _ = owe.send((reply, turn, room));
                if is_last {
                    return Err(Fatal::Refused("a batch inflates past the limit".to_owned()));
                }
            } else {
                let turn = self.turn(usize::MAX).await;
                call.toll = self.toll(key, size_bytes, true).await;
                let reply = async move {
                    let _charge = charge;
                    api::answer(key, call, frame).await
                };
                let _ = owe.send((reply.boxed(), turn, Charge::default()));
            }
        }
        Ok(())
    }

    /// Decodes a produce, and gets its reply a turn and room. One that has to wait does so as a frame, which is charged.
    async fn admit_produce(
        &self,
        frame: Bytes,
        version: i16,
    ) -> Result<(ProduceRequest, SemaphorePermit<'_>, Charge), Fatal> {
        let request = produce::decode(frame.clone(), version)?;
        let (weight, reply_bytes) = (produce::weight(&request), produce::reply_bytes(&request));
        let mut room = self.accounts.responses.charge();
        if let Ok(turn) = self.turns.try_acquire_many(permits(weight))
            && room.try_settle(reply_bytes).is_ok()
        {
            return Ok((request, turn, room));
        }
        drop(request);
        let turn = self.turn(weight).await;
        // A producer that asks for no answers would not know if its request were dropped.
        while room.try_settle(reply_bytes).is_err() && room.cover(reply_bytes).await.is_err() {}
        Ok((produce::decode(frame, version)?, turn, room))
    }

    async fn turn(&self, weight: usize) -> SemaphorePermit<'_> {
        self.turns.acquire_many(permits(weight)).await.expect("the semaphore is never closed")
    }

    /// Charges a request whose turn has come. It may have been read before the answer ahead of it began a pause.
    async fn toll(&self, key: ApiKey, size_bytes: usize, is_answered: bool) -> Option<Toll<'_>> {
        let throttle = self.throttle.get()?.as_ref()?;
        self.closing.run_until_cancelled(throttle.end_of_pause()).await;
        Some(throttle.begin(key, size_bytes, is_answered))
    }

    async fn call(&self, key: ApiKey, header: RequestHeader) -> Result<Call<'_>, Fatal> {
        let engine = self.broker.engine().await?;
        self.broker.authority.confirm(&engine, &self.caller)?;
        let allowance = || self.broker.authority.allowance(&engine, &self.caller);
        self.throttle.get_or_init(|| allowance().map(Throttle::new));
        Ok(Call {
            broker: &self.broker,
            engine,
            caller: &self.caller,
            needs: api::needs(key),
            version: header.request_api_version,
            correlation_id: header.correlation_id,
            // A copy, since the original would keep the whole request in memory.
            client_id: text(header.client_id.unwrap_or_default().as_str()),
            client_host: self.peer.ip().to_canonical(),
            closing: &self.closing,
            accounts: &self.accounts,
            toll: None,
            began: Instant::now(),
            outcome: Default::default(),
        })
    }

    /// `None` when the client has closed the connection.
    async fn next_frame(
        &self,
        input: &mut BufReader<impl AsyncRead + Unpin>,
    ) -> Result<Option<(Bytes, Charge)>, Fatal> {
        loop {
            match timeout(IDLE_TIMEOUT, input.fill_buf()).await {
                Ok(Ok([])) => return Ok(None),
                Ok(begun) => break begun.map(drop)?,
                Err(_) if self.is_busy() => {}
                Err(_) => return Err(Fatal::Ended("it was idle")),
            }
        }
        // A request that could only wait for its turn takes no room meanwhile.
        let _turn = self.turn(1).await;
        if let Some(Some(throttle)) = self.throttle.get() {
            throttle.end_of_pause().await;
        }
        let frame = timeout(self.broker.options.request_timeout, self.read_frame(input)).await;
        frame.map_err(|_| Fatal::Refused("a request took too long to arrive".to_owned()))?.map(Some)
    }

    /// Memory grows only as bytes arrive.
    async fn read_frame(
        &self,
        input: &mut (impl AsyncRead + Unpin),
    ) -> Result<(Bytes, Charge), Fatal> {
        let (size_bytes, max_bytes) =
            (input.read_u32().await? as usize, self.broker.options.request_max_bytes);
        if size_bytes > max_bytes {
            return Err(Fatal::Refused(format!(
                "a request of {size_bytes} bytes is over the limit of {max_bytes} (--max-request-size), or is not Kafka's protocol"
            )));
        }
        let (mut frame, mut intake) =
            (Vec::new(), Intake::new(&self.accounts.requests, size_bytes, None));
        while frame.len() < size_bytes {
            let covered = intake.cover(frame.len() + 1).await;
            let covered = covered.map_err(|_| {
                Fatal::Refused(
                    "too many bytes of requests are in flight (--max-in-flight-size)".to_owned(),
                )
            })?;
            frame.reserve_exact(covered - frame.len());
            while let missing @ 1.. = covered - frame.len() {
                if input.read_buf(&mut (&mut frame).limit(missing)).await? == 0 {
                    return Err(Fatal::Ended("it was closed within a request"));
                }
            }
        }
        Ok((frame.into(), intake.finish()))
    }
}
