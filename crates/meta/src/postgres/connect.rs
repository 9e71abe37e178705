//! Opens connections for a pool. Each of a URL's hosts gets a time-out of its own, and passwords and
//! certificates are read anew each time, so that they can be replaced under a running node.

use std::sync::atomic::Ordering;
use std::time::Duration;

use deadpool::managed::{Manager, Metrics, RecycleError, RecycleResult};
use pico_runtime::{entropy, offload};
use tokio::time::timeout;
use tokio_postgres::Client;
use tokio_postgres::config::LoadBalanceHosts;
use tokio_util::task::AbortOnDropHandle;

use super::PostgresUrl;
use super::pool::cause_of;

/// With no other host to try, one that is slow to wake up is worth waiting for.
const ONLY_HOST_PATIENCE: Duration = Duration::from_secs(30);

/// An open connection. Dropping it closes it, even while it awaits an answer.
pub(super) struct Socket {
    pub(super) client: Client,
    _driver: AbortOnDropHandle<Result<(), tokio_postgres::Error>>,
}

pub(super) struct Connector(pub(super) PostgresUrl);

impl Manager for Connector {
    type Type = Socket;
    type Error = String;

    async fn create(&self) -> Result<Socket, String> {
        // The search outlives a caller who gives up, so that the next one starts at a host that works.
        let search = tokio::spawn(self.0.clone().connect_to_any());
        search.await.map_err(|error| error.to_string())?
    }

    async fn recycle(&self, socket: &mut Socket, _: &Metrics) -> RecycleResult<String> {
        if socket.client.is_closed() { Err(RecycleError::message("it is closed")) } else { Ok(()) }
    }
}

impl PostgresUrl {
    /// How long it can take to pass over every host but one.
    pub(super) fn search_time(&self) -> Duration {
        self.connect_timeout() * (self.servers.len() as u32 - 1)
    }

    async fn connect_to_any(self) -> Result<Socket, String> {
        let count = self.servers.len();
        let first = match self.config.get_load_balance_hosts() {
            LoadBalanceHosts::Random => entropy() as usize % count,
            _ => self.last_reached.load(Ordering::Relaxed),
        };
        let mut patience = self.connect_timeout();
        if count == 1 {
            patience = patience.max(ONLY_HOST_PATIENCE);
        }
        let mut causes = Vec::new();
        for index in (first..count).chain(0..first) {
            let attempt = timeout(patience, self.connect_to(index)).await;
            match attempt.unwrap_or_else(|_| Err("no answer in time".to_owned())) {
                Ok(socket) => {
                    self.last_reached.store(index, Ordering::Relaxed);
                    return Ok(socket);
                }
                Err(cause) if count == 1 => return Err(cause),
                Err(cause) => causes.push(format!("{}: {cause}", self.servers[index])),
            }
        }
        Err(causes.join("; "))
    }

    async fn connect_to(&self, index: usize) -> Result<Socket, String> {
        let url = self.clone();
        let (config, tls) = offload(move || (url.config_for(index), url.tls.connector())).await;
        let connected = config.connect(tls.map_err(|error| error.to_string())?).await;
        let (client, connection) = connected.map_err(|error| cause_of(&error))?;
        Ok(Socket { client, _driver: AbortOnDropHandle::new(tokio::spawn(connection)) })
    }
}
