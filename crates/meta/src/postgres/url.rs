//! `postgres://` URLs. No error and no label holds any part of the password.

use std::fmt;
use std::time::Duration;

use pico_object::{InvalidUri, Parameters};
use tokio_postgres::Config;
use tokio_postgres::config::{Host, TargetSessionAttrs};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::tls;

const DRIVER_KEYS: [&str; 18] = [
    "application_name",
    "channel_binding",
    "connect_timeout",
    "dbname",
    "host",
    "hostaddr",
    "keepalives",
    "keepalives_idle",
    "keepalives_interval",
    "keepalives_retries",
    "load_balance_hosts",
    "options",
    "password",
    "port",
    "sslnegotiation",
    "target_session_attrs",
    "tcp_user_timeout",
    "user",
];

/// How to connect to a server. It shows as its hosts and database alone.
#[derive(Clone)]
pub struct PostgresUrl {
    pub(super) config: Config,
    pub(super) tls: MakeRustlsConnect,
    /// Accepts a server that does not sync its commits.
    pub allow_unsafe: bool,
}

impl PostgresUrl {
    /// Whether `url` has a Postgres scheme.
    pub fn matches(url: &str) -> bool {
        let scheme = url.trim().split_once("://").unwrap_or_default().0;
        ["postgres", "postgresql"].iter().any(|known| scheme.eq_ignore_ascii_case(known))
    }

    /// Splits a URL from its query, unless that could cut a password in two.
    pub fn split(url: &str) -> Result<(&str, Parameters<'_>), InvalidUri> {
        let query = url.split_once('?').unwrap_or_default().1;
        let is_stray = |pair: &str| {
            pair.contains('@') && !pair.starts_with("user=") && !pair.starts_with("password=")
        };
        let (base, parameters) = Parameters::split(url);
        if base.matches('@').count() > 1 || query.split('&').any(is_stray) {
            let advice = "in a user name or a password, write `@` as %40 and `?` as %3F";
            return Err(InvalidUri(advice.to_owned()));
        }
        Ok((base, parameters))
    }

    /// Reads a URL without its query, taking the keys that it knows from `parameters`.
    pub fn parse(base: &str, parameters: &mut Parameters<'_>) -> Result<Self, InvalidUri> {
        let mut url = format!("postgres://{}?", base.split_once("://").unwrap_or_default().1);
        for key in DRIVER_KEYS {
            if let Some(value) = parameters.take::<String>(key)? {
                url += &format!("{key}={}&", value.replace('@', "%40"));
            }
        }
        let mut config: Config =
            url.parse().map_err(|error| InvalidUri(pico_runtime::with_causes(&error)))?;
        if config.get_hosts().is_empty() && config.get_hostaddrs().is_empty() {
            let advice =
                "name a host, or the folder of a Unix socket as in ?host=/var/run/postgresql";
            return Err(InvalidUri(advice.to_owned()));
        }
        if config.get_ports().len() > config.get_hosts().len().max(config.get_hostaddrs().len()) {
            return Err(InvalidUri(
                "write the port after its host, as in postgres://db.example:6432/streams"
                    .to_owned(),
            ));
        }
        let (mode, tls) =
            tls::connector(parameters.take("sslmode")?, parameters.take("sslrootcert")?)?;
        config.ssl_mode(mode);
        fill_in(&mut config);
        Ok(Self {
            config,
            tls,
            allow_unsafe: parameters.take_flag("allowUnsafe")?.unwrap_or(false),
        })
    }
}

fn fill_in(config: &mut Config) {
    // A standby's answers could be stale, so no connection may be to one, now or after a failover.
    config.target_session_attrs(TargetSessionAttrs::ReadWrite);
    if let (None, Ok(password)) = (config.get_password(), std::env::var("PGPASSWORD")) {
        config.password(password);
    }
    if config.get_application_name().is_none() {
        config.application_name("pico");
    }
    if config.get_connect_timeout().is_none() {
        config.connect_timeout(Duration::from_secs(3));
    }
    if config.get_tcp_user_timeout().is_none() {
        config.tcp_user_timeout(Duration::from_secs(10));
    }
}

impl std::str::FromStr for PostgresUrl {
    type Err = InvalidUri;

    fn from_str(url: &str) -> Result<Self, InvalidUri> {
        let (base, mut parameters) = Self::split(url)?;
        let url = Self::parse(base, &mut parameters)?;
        parameters.finish().map(|()| url)
    }
}

impl fmt::Display for PostgresUrl {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ports = self.config.get_ports().iter().chain([&5432]).cycle();
        let hosts = self.config.get_hosts().iter().zip(ports).map(|(host, port)| match host {
            Host::Tcp(name) => format!("{name}:{port}"),
            Host::Unix(folder) => format!("[{}]:{port}", folder.display()),
        });
        let database = self.config.get_dbname().or(self.config.get_user()).unwrap_or_default();
        write!(formatter, "postgres://{}/{database}", hosts.collect::<Vec<_>>().join(","))
    }
}
