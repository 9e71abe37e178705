//! Starting and stopping a node, in an order that loses nothing and harms no one.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use pico_admin::Admin;
use pico_engine::{Engine, Error, Stores};
use pico_groups::Groups;
use pico_http::{Api, serve};
use pico_kafka::Broker;
use pico_net::Intake;
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::Config;
use crate::address::advertise;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum NodeError {
    #[error(
        "{flag} {address} is open to other machines, and this node has no authentication; \
         listen on 127.0.0.1, or pass --insecure-allow-remote"
    )]
    Exposed { flag: &'static str, address: SocketAddr },
    #[error("cannot listen on {address}: {cause}. Choose another address with {flag}")]
    Listen { flag: &'static str, address: SocketAddr, cause: io::Error },
    #[error(
        "this node would advertise {address}, where no one can reach it; give its URL with {flag}, as in http://node-1.example:{port}"
    )]
    Unreachable { flag: &'static str, address: String, port: u16 },
    #[error(
        "--kafka-advertise is a host and a port that clients can reach, as in node-1.example:9092, and not {0:?}"
    )]
    KafkaAddress(String),
    #[error("Kafka has no negative broker ids; choose another --node-id, or pass --no-kafka")]
    NegativeId,
    #[error(transparent)]
    Engine(#[from] Error),
}

/// A node that is serving. Dropping it stops it as a crash would.
pub struct Node {
    config: Config,
    stores: Stores,
    engine: Engine,
    /// Where the listeners find the engine.
    slot: watch::Sender<Option<Engine>>,
    draining: CancellationToken,
    stopping: CancellationToken,
    listeners: JoinSet<()>,
}

impl Node {
    /// Returns once the node has recovered and is ready. Until then `/ready` answers 503.
    pub async fn start(mut config: Config) -> Result<Self, NodeError> {
        for (flag, address) in [
            ("--listen", Some(config.listen)),
            ("--admin-listen", config.admin_listen),
            ("--kafka-listen", config.kafka_listen),
        ] {
            if let Some(address) = address
                .filter(|address| !address.ip().is_loopback() && !config.insecure_allow_remote)
            {
                return Err(NodeError::Exposed { flag, address });
            }
        }
        // Starting the engine fences this node's last run, so all that can fail goes before it.
        let stores = Stores::open(&config.stores).await?;
        let listener = bind("--listen", &mut config.listen, config.backlog)?;
        let bind_some = |flag, address: &mut Option<_>| {
            address.as_mut().map(|address| bind(flag, address, config.backlog)).transpose()
        };
        let admin_listener = bind_some("--admin-listen", &mut config.admin_listen)?;
        let kafka_listener = bind_some("--kafka-listen", &mut config.kafka_listen)?;
        advertise(&mut config, stores.meta.is_exclusive())?;

        let (slot, engine) = watch::channel(None);
        let (draining, stopping) = (CancellationToken::new(), CancellationToken::new());
        let mut listeners = JoinSet::new();
        let (groups, intake) =
            (Groups::new(config.groups_max), Intake::new(config.intake_max_bytes));
        if let Some(listener) = kafka_listener {
            let broker = Broker::new(engine.clone(), groups.clone(), intake, config.kafka.clone());
            listeners.spawn(pico_kafka::serve(
                listener,
                broker,
                stopping.clone(),
                config.shutdown_timeout,
            ));
        }
        if let Some(listener) = admin_listener {
            let admin =
                Admin::new(config.engine.node.id, engine.clone(), groups.clone(), draining.clone());
            listeners.spawn(serve(
                listener,
                Arc::new(admin),
                stopping.clone(),
                config.shutdown_timeout,
            ));
        }
        let api = Api::new(engine, groups, config.http.clone(), stopping.clone());
        listeners.spawn(serve(listener, Arc::new(api), stopping.clone(), config.shutdown_timeout));

        let engine = match Engine::start(stores.clone(), config.engine.clone()).await {
            Err(Error::Fenced) => rejoin(&stores, &config).await,
            started => started,
        }?;
        slot.send_replace(Some(engine.clone()));
        Ok(Self { config, stores, engine, slot, draining, stopping, listeners })
    }

    /// Where it listens for streams.
    pub fn address(&self) -> SocketAddr {
        self.config.listen
    }

    pub fn admin_address(&self) -> Option<SocketAddr> {
        self.config.admin_listen
    }

    /// Where it listens for Kafka, and the `host:port` that it gives out for that.
    pub fn kafka_addresses(&self) -> Option<(SocketAddr, &str)> {
        self.config.kafka_listen.zip(self.config.engine.node.kafka_address.as_deref())
    }

    /// The URL that it gives out for itself.
    pub fn advertised_url(&self) -> &str {
        &self.config.engine.node.address
    }

    /// Serves until `stop` resolves and then stops cleanly, or until the node cannot go on.
    pub async fn run_until(mut self, stop: impl Future<Output = ()>) -> Result<(), NodeError> {
        let (draining, patience) = (self.draining.clone(), self.config.shutdown_timeout);
        let drain = self.config.shutdown_drain;
        let asked_to_stop = async {
            stop.await;
            draining.cancel();
            sleep(drain).await;
        };
        let failure = tokio::select! {
            () = asked_to_stop => None,
            reason = self.stay_in_cluster() => Some(reason),
        };
        // The listeners stay open meanwhile, to send clients on to the new owners.
        if failure.is_none() && timeout(patience, self.engine.hand_over()).await.is_err() {
            tracing::warn!("the streams could not be handed over in time");
        }
        self.stopping.cancel();
        while self.listeners.join_next().await.is_some() {}
        if let Some(reason) = failure {
            return Err(reason.into());
        }
        match timeout(patience, self.engine.stop()).await {
            // Whoever fenced it recovers its WAL.
            Ok(Ok(()) | Err(Error::Fenced | Error::Unavailable(_))) => {}
            Ok(Err(error)) => return Err(error.into()),
            Err(_) => tracing::warn!(
                "the last checkpoint did not finish in time; the WAL has what it lacks"
            ),
        }
        Ok(())
    }

    /// Takes a new epoch each time that this node is fenced. Returns why it cannot go on.
    async fn stay_in_cluster(&mut self) -> Error {
        loop {
            match self.engine.ended().await {
                Error::Fenced => {
                    tracing::warn!("this node was fenced, and rejoins with a new epoch")
                }
                reason => return reason,
            }
            self.slot.send_replace(None);
            self.engine = match rejoin(&self.stores, &self.config).await {
                Ok(engine) => engine,
                Err(reason) => return reason,
            };
            self.slot.send_replace(Some(self.engine.clone()));
        }
    }
}

async fn rejoin(stores: &Stores, config: &Config) -> Result<Engine, Error> {
    loop {
        match Engine::rejoin(stores.clone(), config.engine.clone()).await {
            Err(Error::Fenced) => {}
            rejoined => return rejoined,
        }
    }
}

/// Listens, and writes back the port that the system chose if `address` has none.
fn bind(
    flag: &'static str,
    address: &mut SocketAddr,
    backlog: u32,
) -> Result<TcpListener, NodeError> {
    let mut listen = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(*address)?;
        *address = socket.local_addr()?;
        socket.listen(backlog)
    };
    listen().map_err(|cause| NodeError::Listen { flag, address: *address, cause })
}
