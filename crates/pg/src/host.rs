//! Runs the node, on threads that never call Postgres. What they have to say goes down a channel.

use std::io;
use std::sync::mpsc::SyncSender;

use anyhow::{Context, Result};
use pico_engine::Error;
use pico_node::{Node, NodeError};
use tokio::net::UnixListener;
use tokio::sync::oneshot;
use tracing_subscriber::EnvFilter;

use crate::link::{self, Addresses};
use crate::reader::Reader;
use crate::settings::Settings;

pub(crate) enum Event {
    Log(String),
    /// With the address that it listens on.
    Serving(Addresses, String),
    /// As it was asked to.
    Stopped,
    Failed(String),
    Replaced,
}

/// Takes a whole line with each write.
struct Log(SyncSender<Event>);

impl io::Write for Log {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let _ = self.0.try_send(Event::Log(String::from_utf8_lossy(line).trim().to_owned()));
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The node stops when the sender of `stop` is dropped.
pub(crate) fn run(settings: Settings, report: SyncSender<Event>, stop: oneshot::Receiver<()>) {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    let runtime = builder.worker_threads(settings.threads).thread_name("pico").enable_all().build();
    let served = match &runtime {
        Ok(runtime) => runtime.block_on(serve(settings, &report, stop)),
        Err(error) => Err(anyhow::anyhow!("cannot start: {error}")),
    };
    let _ = report.send(match served {
        Ok(()) => Event::Stopped,
        Err(error) if matches!(error.downcast_ref(), Some(NodeError::Engine(Error::Replaced))) => {
            Event::Replaced
        }
        Err(error) => Event::Failed(format!("{error:#}")),
    });
}

async fn serve(
    settings: Settings,
    report: &SyncSender<Event>,
    mut stop: oneshot::Receiver<()>,
) -> Result<()> {
    let (filter, log) =
        (EnvFilter::try_new(settings.log).context("cannot start: pico.log")?, report.clone());
    let lines =
        tracing_subscriber::fmt().with_env_filter(filter).with_writer(move || Log(log.clone()));
    lines.with_ansi(false).with_target(false).without_time().init();

    let _ = std::fs::remove_file(link::SOCKET);
    let socket =
        UnixListener::bind(link::SOCKET).context("cannot start: cannot listen for backends")?;
    let node = tokio::select! {
        started = Node::start(settings.node.clone()) => started.context("cannot start")?,
        _ = &mut stop => return Ok(()),
    };
    tokio::spawn(Reader::new(node.engine(), &settings.node)?.serve(socket));
    let addresses = Addresses {
        id: settings.node.engine.node.id.0,
        streams: node.advertised_url().to_owned(),
        admin: node.admin_address().map(|address| format!("{}://{address}", node.scheme())),
        kafka: node.kafka_addresses().map(|(_, advertised)| advertised.to_owned()),
    };
    let _ = report.send(Event::Serving(addresses, node.address().to_string()));
    Ok(node.run_until(async { drop(stop.await) }).await?)
}
