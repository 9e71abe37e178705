//! `pico serve`: starts a node from its flags, and runs it until it is told to stop.

mod flags;
mod kafka;
mod limits;
mod security;

use anyhow::{Result, bail};
use pico_node::{Node, NodeError};
use pico_record::wire::Protocol;
use pico_runtime::Memory;
use tokio::signal::unix::{SignalKind, signal};

pub(crate) use self::flags::{Args, address, seconds};
use crate::output::say;

pub(crate) async fn run(args: Args, protocol: Protocol) -> Result<()> {
    let mut stop = std::pin::pin!(stop_signal()?);
    let config = args.into_config(protocol)?;
    spare_memory(config.engine.memory);
    let node = tokio::select! {
        started = Node::start(config) => started?,
        () = &mut stop => return Ok(()),
    };
    // Errors in printing are ignored: a node goes on serving when its stdout has been closed.
    let scheme = node.scheme();
    let _ = say!("serving on {scheme}://{} (advertised {})", node.address(), node.advertised_url());
    if let Some(address) = node.admin_address() {
        let _ = say!("admin on {scheme}://{address}");
    }
    if let Some((address, advertised)) = node.kafka_addresses() {
        let _ = say!("kafka on {address} (advertised {advertised})");
    }
    if let Some((address, advertised)) = node.kafka_external_addresses() {
        let _ = say!("external kafka on {address} (advertised {advertised})");
    }
    let stop = async {
        stop.await;
        let _ = say!("shutting down");
    };
    match node.run_until(stop).await {
        Err(NodeError::Engine(pico_engine::Error::Replaced)) => {
            bail!(
                "this node left the cluster, shutting down: another process has taken its --node-id"
            )
        }
        stopped => Ok(stopped?),
    }
}

/// The allocator keeps what was freed for some seconds, since fresh pages are slow. A node with little memory has it
/// return large buffers at once.
fn spare_memory(memory: Memory) {
    if memory < Memory::DEFAULT {
        let size_kib = memory.size_bytes() / 64 / 1024;
        mimalloc::option_set(mimalloc::sys::mi_option_arena_purge_immediate_size, size_kib as _);
    }
}

/// Resolves at SIGTERM or Ctrl-C.
pub(crate) fn stop_signal() -> Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}
