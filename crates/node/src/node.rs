//! Starting and stopping a node, in an order that loses nothing and harms no one.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use pico_admin::Admin;
use pico_engine::{Engine, Stores};
use pico_http::{Api, serve};
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::Config;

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
    #[error(transparent)]
    Engine(#[from] pico_engine::Error),
}

/// A node that is serving. Dropping it stops it as a crash would.
pub struct Node {
    config: Config,
    engine: Engine,
    draining: CancellationToken,
    stopping: CancellationToken,
    listeners: JoinSet<()>,
}

impl Node {
    /// Returns once the node has recovered and is ready. Until then `/ready` answers 503.
    pub async fn start(mut config: Config) -> Result<Self, NodeError> {
        for (flag, address) in
            [("--listen", Some(config.listen)), ("--admin-listen", config.admin_listen)]
        {
            if let Some(address) = address
                .filter(|address| !address.ip().is_loopback() && !config.insecure_allow_remote)
            {
                return Err(NodeError::Exposed { flag, address });
            }
        }
        // Starting the engine fences this node's last run, so all that can fail goes before it.
        let stores = Stores::open(&config.stores).await?;
        let listener = bind("--listen", &mut config.listen, config.backlog)?;
        let admin_listener = config
            .admin_listen
            .as_mut()
            .map(|address| bind("--admin-listen", address, config.backlog));
        if config.engine.node.address.is_empty() {
            config.engine.node.address = format!("http://{}", config.listen);
        }

        let (slot, engine) = watch::channel(None);
        let (draining, stopping) = (CancellationToken::new(), CancellationToken::new());
        let mut listeners = JoinSet::new();
        if let Some(listener) = admin_listener.transpose()? {
            let admin = Admin {
                node_id: config.engine.node.id,
                engine: engine.clone(),
                draining: draining.clone(),
            };
            listeners.spawn(serve(
                listener,
                Arc::new(admin),
                stopping.clone(),
                config.shutdown_timeout,
            ));
        }
        let api = Api::new(engine, config.http.clone(), stopping.clone());
        listeners.spawn(serve(listener, Arc::new(api), stopping.clone(), config.shutdown_timeout));

        let engine = Engine::start(stores, config.engine.clone()).await?;
        slot.send_replace(Some(engine.clone()));
        Ok(Self { config, engine, draining, stopping, listeners })
    }

    /// Where it listens for streams.
    pub fn address(&self) -> SocketAddr {
        self.config.listen
    }

    pub fn admin_address(&self) -> Option<SocketAddr> {
        self.config.admin_listen
    }

    /// The URL that it gives out for itself.
    pub fn advertised_url(&self) -> &str {
        &self.config.engine.node.address
    }

    /// Serves until `stop` resolves and then stops cleanly, or until the node cannot go on.
    pub async fn run_until(mut self, stop: impl Future<Output = ()>) -> Result<(), NodeError> {
        let asked_to_stop = async {
            stop.await;
            self.draining.cancel();
            tokio::time::sleep(self.config.shutdown_drain).await;
        };
        let failure = tokio::select! {
            () = asked_to_stop => None,
            reason = self.engine.ended() => Some(reason),
        };
        self.stopping.cancel();
        while self.listeners.join_next().await.is_some() {}
        if let Some(reason) = failure {
            return Err(reason.into());
        }
        match tokio::time::timeout(self.config.shutdown_timeout, self.engine.stop()).await {
            Ok(stopped) => stopped?,
            Err(_) => tracing::warn!(
                "the last checkpoint did not finish in time; the next start recovers from the WAL"
            ),
        }
        Ok(())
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
