//! The flags of `pico serve` that say who may use a node, and how they reach it.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use pico_node::{Config, TlsFiles};

use super::limits::some_seconds;

#[derive(clap::Args)]
#[command(next_help_heading = "Security")]
pub(super) struct Security {
    /// Whether requests need a token, on every listener
    #[arg(long, value_enum, default_value = "off", ignore_case = true)]
    auth: Auth,
    /// A token that gets every right; `pico admin tokens generate` makes one
    #[arg(long, value_name = "TOKEN", allow_hyphen_values = true)]
    auth_bootstrap_token: Option<String>,
    /// A file that holds that token
    #[arg(long, value_name = "FILE", conflicts_with = "auth_bootstrap_token")]
    auth_bootstrap_token_file: Option<PathBuf>,
    /// For how long a node that is cut off from Postgres goes by the tokens that it last saw
    #[arg(long, value_name = "SECONDS", default_value = "900", value_parser = some_seconds)]
    auth_stale_limit_sec: Duration,
    /// Listen beyond loopback with auth off, though anyone who can connect can then do anything
    #[arg(long)]
    insecure_allow_remote: bool,
    /// Origins whose pages may use this node, or * [default: loopback origins]
    #[arg(long, value_name = "ORIGIN")]
    cors_origin: Vec<String>,
    /// Let webhooks lead to this machine, and there without TLS; for development
    #[arg(long)]
    webhook_allow_loopback: bool,
    /// A PEM certificate chain, which makes every listener TLS-only; a new one is taken up as it appears
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_certificate: Option<PathBuf>,
    /// Its private key
    #[arg(long, value_name = "FILE", requires = "tls_certificate")]
    tls_key: Option<PathBuf>,
    /// Authorities to trust in calls to other nodes and to webhooks, besides the system's
    #[arg(long, value_name = "FILE")]
    tls_ca_certificate: Option<PathBuf>,
    /// How long a client may take over its TLS handshake
    #[arg(long, value_name = "SECONDS", default_value = "10", value_parser = some_seconds)]
    tls_handshake_timeout_sec: Duration,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Auth {
    Off,
    Required,
}

impl Security {
    pub(super) fn apply(self, config: &mut Config) -> Result<()> {
        let read = |path: PathBuf| {
            // People give the token itself here by mistake, so the path is not repeated.
            std::fs::read_to_string(path).context("cannot read --auth-bootstrap-token-file")
        };
        let token =
            self.auth_bootstrap_token_file.map(read).transpose()?.or(self.auth_bootstrap_token);
        config.bootstrap_token =
            token.map(|text| text.parse()).transpose().context("the bootstrap token")?;
        config.auth_required = self.auth == Auth::Required;
        config.auth_stale_limit = self.auth_stale_limit_sec;
        config.insecure_allow_remote = self.insecure_allow_remote;
        let origins = self.cors_origin.join(",").parse();
        config.http.origins = origins.map_err(|reason| anyhow!("--cors-origin: {reason}"))?;
        config.http.webhooks.allows_loopback = self.webhook_allow_loopback;
        config.tls = self
            .tls_certificate
            .zip(self.tls_key)
            .map(|(certificate, key)| TlsFiles { certificate, key });
        config.tls_ca_certificate = self.tls_ca_certificate;
        config.tls_handshake_timeout = self.tls_handshake_timeout_sec;
        Ok(())
    }
}
