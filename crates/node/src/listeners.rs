//! The node's listeners. They are bound first, since that can fail, and served later.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use http::Uri;
use pico_admin::Admin;
use pico_auth::Authority;
use pico_engine::Engine;
use pico_groups::Groups;
use pico_http::Api;
use pico_kafka::Broker;
use pico_net::{Buffers, Capacity, Identity, Listener, Places, Trust};
use pico_object::Bucket;
use pico_serve::{Forwarder, Front, Hosts, serve};
use pico_subscriptions::{WebhookClient, dispatch};
use pico_transactions::Transactions;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::{Config, NodeError, TlsFiles};

/// It has a limit of its own, so that a node that is full still answers its operator.
const ADMIN_CONNECTIONS_MAX: usize = 256;
const OFFSET_EXPIRY_INTERVAL_MAX: Duration = Duration::from_secs(600);
/// With the default memory.
const RESPONSES_MAX_BYTES: usize = 128 << 20;
/// File descriptors that connections leave to the stores, the admin listener and other nodes.
const RESERVED_FILES: usize = 1024;

pub(crate) struct Listeners {
    streams: Listener,
    admin: Option<Listener>,
    kafka: Option<Listener>,
    kafka_external: Option<Listener>,
    trust: Trust,
    buffers: Buffers,
}

/// The first listener that other machines can reach, if there is one, with its flag.
pub(crate) fn exposed(config: &Config) -> Option<(&'static str, SocketAddr)> {
    let all = [
        ("--listen", Some(config.listen)),
        ("--admin-listen", config.admin_listen),
        ("--kafka-listen", config.kafka_listen),
        ("--kafka-external-listen", config.kafka_external_listen),
    ];
    all.into_iter()
        .find_map(|(flag, address)| Some((flag, address.filter(|it| !it.ip().is_loopback())?)))
}

/// How a process that is no node asks nodes a question. It trusts these authorities, or else the system's.
pub fn peers(authorities: Option<&Path>) -> Result<Arc<Forwarder>, NodeError> {
    Ok(Arc::new(Forwarder::new(trust_in(authorities)?, Config::default().request_timeout)))
}

fn trust_in(authorities: Option<&Path>) -> Result<Trust, NodeError> {
    Ok(authorities.map(Trust::load).transpose().map_err(NodeError::Tls)?.unwrap_or_default())
}

impl Listeners {
    pub(crate) fn bind(config: &mut Config) -> Result<Self, NodeError> {
        let load = |TlsFiles { certificate, key }| {
            Identity::load(certificate, key, config.tls_handshake_timeout)
        };
        let identity = config.tls.clone().map(load).transpose().map_err(NodeError::Tls)?;
        let trust = trust_in(config.tls_ca_certificate.as_deref())?;
        let buffers =
            Buffers::new(config.intake_max_bytes, config.engine.memory.scale(RESPONSES_MAX_BYTES));
        let peers = Forwarder::new(trust.clone(), config.request_timeout);
        config.engine.peers = Some(Arc::new(peers.charging(buffers.responses.clone())));
        config.engine.responses = Some(buffers.responses.clone());
        let affordable = raise_file_limit().min(config.clients_max);
        let (backlog, places) =
            (config.backlog, Places::new(config.connections_max.unwrap_or(affordable)));
        let listen = |flag, address: &mut SocketAddr, places| {
            bind(flag, address, backlog).map(|tcp| Listener::new(tcp, places, identity.clone()))
        };
        let for_admin =
            |address| listen("--admin-listen", address, Places::new(ADMIN_CONNECTIONS_MAX));
        Ok(Self {
            streams: listen("--listen", &mut config.listen, places.clone())?,
            admin: config.admin_listen.as_mut().map(for_admin).transpose()?,
            kafka: config
                .kafka_listen
                .as_mut()
                .map(|it| listen("--kafka-listen", it, places.clone()))
                .transpose()?,
            kafka_external: config
                .kafka_external_listen
                .as_mut()
                .map(|it| listen("--kafka-external-listen", it, places))
                .transpose()?,
            trust,
            buffers,
        })
    }

    /// `/ready` fails from `draining` on, and the listeners close at `stopping`.
    pub(crate) fn serve(
        self,
        config: &Config,
        engine: watch::Receiver<Option<Engine>>,
        bucket: &Bucket,
        draining: &CancellationToken,
        stopping: &CancellationToken,
    ) -> JoinSet<()> {
        let (mut tasks, grace) = (JoinSet::new(), config.shutdown_timeout);
        let webhooks = WebhookClient::new(self.trust.clone(), config.http.webhooks);
        let front = Arc::new(Front {
            authority: if config.auth_required {
                // Within its time-out, a node may just be between two polls.
                let node_timeout = Duration::from_millis(config.engine.node.timeout_ms);
                Authority::required(engine.clone(), config.auth_stale_limit.max(node_timeout))
            } else {
                Authority::off()
            },
            engine,
            groups: Groups::new(config.groups_max, config.engine.memory),
            transactions: Transactions::new(config.kafka.transactions),
            forwarder: Forwarder::new(self.trust, config.request_timeout),
            buffers: self.buffers,
            multiplexed: Capacity::new(config.clients_max.max(config.connections_max.unwrap_or(0))),
            is_tls: config.tls.is_some(),
            head_max_bytes: config.head_max_bytes,
            request_timeout: config.request_timeout,
        });
        let services =
            stopping.clone().run_until_cancelled_owned(run_services(front.clone(), webhooks));
        tasks.spawn(async { services.await.unwrap_or_default() });
        if let Some(retention) = config.kafka.offsets_retention {
            let expiring = expire_offsets(front.engine.clone(), front.groups.clone(), retention);
            let expiring = stopping.clone().run_until_cancelled_owned(expiring);
            tasks.spawn(async { expiring.await.unwrap_or_default() });
        }
        for (listener, is_external) in [(self.kafka, false), (self.kafka_external, true)] {
            let Some(listener) = listener else { continue };
            let Front { engine, groups, transactions, authority, buffers, .. } = &*front;
            let broker = Broker::new(
                engine.clone(),
                groups.clone(),
                transactions.clone(),
                authority.clone(),
                buffers.clone(),
                config.kafka.clone(),
            );
            let broker = if is_external { broker.external() } else { broker };
            tasks.spawn(pico_kafka::serve(listener, broker, stopping.clone(), grace));
        }
        if let Some((listener, address)) = self.admin.zip(config.admin_listen) {
            let admin = Admin::new(
                config.engine.node.id,
                front.clone(),
                bucket.clone(),
                hosts(config, address),
                draining.clone(),
            );
            tasks.spawn(serve(listener, Arc::new(admin), stopping.clone(), grace));
        }
        let api =
            Api::new(front, config.http.clone(), hosts(config, config.listen), stopping.clone());
        tasks.spawn(serve(self.streams, Arc::new(api), stopping.clone(), grace));
        tasks
    }
}

/// Delivers subscriptions' wakes and sweeps transactions, with each engine that the node has in turn.
async fn run_services(front: Arc<Front>, webhooks: WebhookClient) {
    let mut slot = front.engine.clone();
    loop {
        let engine = slot.borrow_and_update().clone();
        if let Some(engine) = engine {
            tokio::join!(dispatch(&engine, &webhooks), front.transactions.sweep(&engine));
        }
        if slot.changed().await.is_err() {
            return;
        }
    }
}

async fn expire_offsets(
    slot: watch::Receiver<Option<Engine>>,
    groups: Groups,
    retention: Duration,
) {
    loop {
        tokio::time::sleep((retention / 4).min(OFFSET_EXPIRY_INTERVAL_MAX)).await;
        let engine = slot.borrow().clone();
        if let Some(engine) = engine
            && let Err(error) = groups.expire(engine.coordinator(), retention).await
        {
            tracing::warn!("expiring offsets failed and will be retried: {error}");
        }
    }
}

/// Each live reader holds a connection, and the usual soft limit is 1,024. Returns how many fit.
fn raise_file_limit() -> usize {
    let files = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files });
    let files = getrlimit(Resource::Nofile).current.map_or(usize::MAX, |files| files as usize);
    files - RESERVED_FILES.min(files / 2)
}

/// A listener that other machines reach goes by names that it cannot know.
fn hosts(config: &Config, listen: SocketAddr) -> Hosts {
    let node = &config.engine.node;
    let host = |url: &String| Some(url.parse::<Uri>().ok()?.host()?.to_owned());
    match listen.ip().is_loopback() {
        true => Hosts::Named(
            node.admin_address.iter().chain([&node.address]).filter_map(host).collect(),
        ),
        false => Hosts::Any,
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
