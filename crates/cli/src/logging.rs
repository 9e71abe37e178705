//! The log goes to stderr, and is coloured only on a terminal.

use std::io::{self, IsTerminal};

use tracing_subscriber::EnvFilter;

#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum Format {
    Text,
    /// An object on each line
    Json,
}

/// A server has a format. Any other command logs only warnings.
pub(crate) fn start(of_server: Option<Format>) {
    let level =
        of_server.map_or("warn", |_| "info,object_store=warn,tokio_postgres=warn,deadpool=error");
    let log = tracing_subscriber::fmt()
        .with_env_filter(
            EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new(level)),
        )
        .with_writer(io::stderr)
        .with_target(false)
        .log_internal_errors(false);
    match of_server {
        Some(Format::Json) => log.json().flatten_event(true).init(),
        _ => log.with_ansi(io::stderr().is_terminal()).init(),
    }
}
