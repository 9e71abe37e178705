//! Starting and stopping a node, in an order that loses nothing and harms no one.

use std::net::SocketAddr;

use pico_engine::{Engine, Error, Stores};
use pico_metrics::METRICS;
use pico_runtime::Backoff;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::address::advertise;
use crate::listeners::{Listeners, exposed};
use crate::{Config, NodeError};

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
        // Its uptime counts from here.
        std::sync::LazyLock::force(&METRICS);
        match exposed(&config) {
            Some((flag, address)) if !config.auth_required && !config.insecure_allow_remote => {
                return Err(NodeError::Exposed { flag, address });
            }
            Some(_) if config.auth_required && config.tls.is_none() => {
                tracing::warn!(
                    "tokens reach this node unencrypted, unless something in front of it does TLS"
                );
            }
            _ if config.bootstrap_token.is_some() && !config.auth_required => {
                tracing::warn!(
                    "there is a bootstrap token, but no request needs one without --auth required"
                );
            }
            _ => {}
        }
        // Starting the engine fences this node's last run, so all that can fail goes before it.
        let stores = match config.engine.accept_loss {
            accept_loss if config.restore => {
                Stores::open_to_restore(&config.stores, config.cluster, accept_loss).await?
            }
            true => Stores::open_accepting_loss(&config.stores).await?,
            false => Stores::open(&config.stores).await?,
        };
        let listeners = Listeners::bind(&mut config)?;
        advertise(&mut config, stores.meta.is_exclusive())?;
        let (slot, engine) = watch::channel(None);
        let (draining, stopping) = (CancellationToken::new(), CancellationToken::new());
        let listeners = listeners.serve(&config, engine, &stores.bucket, &draining, &stopping);
        if config.restore {
            restore(&stores, &mut config).await?;
        }
        if let Some(token) = &config.bootstrap_token
            && !pico_auth::bootstrap(&stores, token, config.engine.clock.now()).await?
        {
            tracing::warn!(
                "the bootstrap token {} was revoked or has expired, and will not work again; for a way in, \
                 make another with `pico admin tokens generate`, and start a node with that",
                token.id()
            );
        }

        let engine = match Engine::start(stores.clone(), config.engine.clone()).await {
            Err(Error::Fenced) => rejoin(&stores, &config).await,
            started => started,
        }?;
        if config.auth_required && engine.cluster().tokens.is_empty() {
            tracing::warn!(
                "auth is required and there are no tokens; make one with `pico admin tokens generate`, and give it as --auth-bootstrap-token"
            );
        }
        slot.send_replace(Some(engine.clone()));
        Ok(Self { config, stores, engine, slot, draining, stopping, listeners })
    }

    /// Has the node's engine, except while that is rejoining.
    pub fn engine(&self) -> watch::Receiver<Option<Engine>> {
        self.slot.subscribe()
    }

    /// `http` or `https`.
    pub fn scheme(&self) -> &'static str {
        self.config.scheme()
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

    /// The same for its external Kafka listener.
    pub fn kafka_external_addresses(&self) -> Option<(SocketAddr, &str)> {
        self.config
            .kafka_external_listen
            .zip(self.config.engine.node.kafka_external_address.as_deref())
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
            METRICS.rejoins.inc();
            self.slot.send_replace(None);
            self.engine = match rejoin(&self.stores, &self.config).await {
                Ok(engine) => engine,
                Err(reason) => return reason,
            };
            self.slot.send_replace(Some(self.engine.clone()));
        }
    }
}

async fn restore(stores: &Stores, config: &mut Config) -> Result<(), Error> {
    if let Some(restored) = Engine::restore(stores, &config.engine, |_, _| {}).await? {
        format!("restored {restored}").lines().for_each(|line| tracing::warn!("{line}"));
        config.engine.accept_loss = false;
    }
    Ok(())
}

async fn rejoin(stores: &Stores, config: &Config) -> Result<Engine, Error> {
    let mut backoff = Backoff::new("rejoining the cluster");
    loop {
        match Engine::rejoin(stores.clone(), config.engine.clone()).await {
            Err(error @ Error::Fenced) => backoff.wait(&error).await,
            rejoined => return rejoined,
        }
    }
}
