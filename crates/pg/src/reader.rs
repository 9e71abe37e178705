//! Answers `pico.read`. Who may call that is up to SQL's grants, so no scope applies here.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use pico_auth::{Audience, Caller, Matcher, Op, Scope, Token, TokenError};
use pico_client::{Client, ClientOptions};
use pico_engine::{Engine, Error, Position};
use pico_node::Config;
use pico_record::wire::binary::Writer;
use pico_record::{Offset, Partition, StreamName};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{Mutex, watch};

use crate::link::{FAILURE, NOT_FOUND, PAGE, Request};

const PAGE_BYTES: usize = 1 << 20;
const PATIENCE: Duration = Duration::from_secs(10);

pub(crate) struct Reader {
    engine: watch::Receiver<Option<Engine>>,
    options: ClientOptions,
    /// With auth on, the id of the token that it reads other nodes' streams with.
    token_id: Option<String>,
    /// Made at the first such read.
    remote: Mutex<Option<(Client, Option<Token>)>>,
}

impl Reader {
    pub(crate) fn new(engine: watch::Receiver<Option<Engine>>, config: &Config) -> Result<Self> {
        let mut options = ClientOptions::default();
        (options.timeout, options.retry_for) = (PATIENCE, PATIENCE);
        options.ca_certificate =
            config.tls_ca_certificate.as_ref().map(std::fs::read_to_string).transpose()?;
        let token_id = config.auth_required.then(|| format!("pico/read/{}", config.engine.node.id));
        Ok(Self { engine, options, token_id, remote: Mutex::default() })
    }

    pub(crate) async fn serve(self, socket: UnixListener) {
        let reader = Arc::new(self);
        loop {
            match socket.accept().await {
                Ok((backend, _)) => drop(tokio::spawn(reader.clone().answer(backend))),
                Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
            }
        }
    }

    async fn answer(self: Arc<Self>, mut backend: UnixStream) -> Result<()> {
        let mut line = String::new();
        BufReader::new(&mut backend).read_line(&mut line).await?;
        let page = match serde_json::from_str(&line)? {
            Request::Read { stream, partition, from, max_count } => {
                self.read(&stream, partition.map(Partition), from.map(Offset), max_count).await
            }
            #[cfg(debug_assertions)]
            Request::Panic => panic!("a test asked for this"),
        };
        let (kind, bytes) = match page {
            Ok(page) => (PAGE, page),
            Err(error) => match error.downcast_ref() {
                Some(Error::NotFound(_) | Error::Gone(_)) => (NOT_FOUND, error.to_string().into()),
                _ => (FAILURE, format!("{error:#}").into()),
            },
        };
        backend.write_u8(kind).await?;
        Ok(backend.write_all(&bytes).await?)
    }

    async fn read(
        &self,
        name: &str,
        partition: Option<Partition>,
        from: Option<Offset>,
        max_count: usize,
    ) -> Result<Vec<u8>> {
        let name = StreamName::new(&format!("/{}", name.strip_prefix('/').unwrap_or(name)))?;
        let engine =
            self.engine.borrow().clone().context("the node is rejoining its cluster; try again")?;
        let count = engine.describe_one(&name).await?.settings.partitions;
        ensure!(partition.is_some() || count == 1, "{name} has {count} partitions; name one");
        let (partition, mut page) = (partition.unwrap_or_default(), Writer::with_capacity(0));
        let position = from.map_or(Position::Start, Position::At);
        let local = async {
            engine.stream_at(&name, partition).await?.read(partition, position, PAGE_BYTES).await
        };
        match local.await {
            Err(Error::NotOwner(_)) => {
                let stream = self.client(&engine).await?.stream(name).partition(partition);
                let read = stream
                    .read(from.map_or(pico_client::Position::Start, pico_client::Position::At))
                    .await?;
                read.records
                    .iter()
                    .take(max_count)
                    .for_each(|found| page.push_stored(found.as_stored()));
            }
            local => {
                for stored in local?.records().take(max_count) {
                    page.push_stored(stored?);
                }
            }
        }
        Ok(page.finish())
    }

    /// A client that begins at this node, and is sent on from there.
    async fn client(&self, engine: &Engine) -> Result<Client> {
        let (mut remote, cluster) = (self.remote.lock().await, engine.cluster());
        let is_alive = |token: &Token| {
            cluster.tokens.get(token.id()).is_some_and(|record| record.accepts(token))
        };
        if let Some((client, _)) =
            remote.as_ref().filter(|(_, token)| token.as_ref().is_none_or(is_alive))
        {
            return Ok(client.clone());
        }
        let token = match &self.token_id {
            Some(id) => Some(issue(engine, id).await?),
            None => None,
        };
        let mut options = self.options.clone();
        options.token = token.clone().map(Into::into);
        let own = &cluster.nodes.get(&engine.epoch()).ok_or(Error::Fenced)?.info.address;
        Ok(remote.insert((Client::with_options(own, options)?, token)).0.clone())
    }
}

/// Its secret stays in this process, so it takes the place of an earlier worker's.
async fn issue(engine: &Engine, id: &str) -> Result<Token, TokenError> {
    match Caller::root().revoke(engine, id).await {
        Ok(()) | Err(TokenError::NotFound(_)) => {}
        Err(error) => return Err(error),
    }
    let mut scope = Scope::default();
    scope.streams = vec![Matcher::Prefix("/".to_owned())];
    (scope.ops, scope.audiences) = ([Op::Read].into(), [Audience::Pico].into());
    Ok(Caller::root().issue(engine, id, scope).await?.0)
}
