//! `postgres://` URLs. No error and no label holds any part of the password.

use std::fmt;
use std::net::IpAddr;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::Duration;

use pico_object::{InvalidUri, Parameters};
use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode, TargetSessionAttrs};

use super::password_file;
use super::tls::Tls;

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
    /// Its hosts and ports are not used: `servers` has them.
    pub(super) config: Config,
    /// Never empty.
    pub(super) servers: Vec<Server>,
    /// The index of the server that took the last connection, which is tried first.
    pub(super) last_reached: Arc<AtomicUsize>,
    pub(super) tls: Tls,
    password_file: Option<PathBuf>,
    /// Accepts a server that does not sync its commits.
    pub allow_unsafe: bool,
}

/// One of a URL's hosts.
#[derive(Clone)]
pub(super) struct Server {
    host: Host,
    /// Where to connect, in place of looking the host up.
    address: Option<IpAddr>,
    port: u16,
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
        let config: Config =
            url.parse().map_err(|error| InvalidUri(pico_runtime::with_causes(&error)))?;
        let root_file: Option<String> = parameters.take("sslrootcert")?;
        // `sslrootcert=system` asks for verify-full, which the environment must not weaken.
        let mode = match root_file.as_deref() {
            Some("system") => parameters.take("sslmode")?,
            _ => setting(parameters, "sslmode", "PGSSLMODE")?,
        };
        let password_file = setting(parameters, "passfile", "PGPASSFILE")?.map(PathBuf::from);
        Ok(Self {
            servers: servers(&config)?,
            last_reached: Arc::default(),
            config,
            tls: Tls::new(
                mode,
                root_file.or_else(|| variable("PGSSLROOTCERT")),
                setting(parameters, "sslcert", "PGSSLCERT")?,
                setting(parameters, "sslkey", "PGSSLKEY")?,
            )?,
            password_file: password_file.or_else(|| Some(std::env::home_dir()?.join(".pgpass"))),
            allow_unsafe: parameters.take_flag("allowUnsafe")?.unwrap_or(false),
        })
    }

    /// A URL without secrets, which [`relocated`](Self::relocated) can follow.
    pub(super) fn location(&self) -> String {
        self.config
            .get_user()
            .map_or_else(|| self.to_string(), |user| format!("{self}?user={user}"))
    }

    /// The way to another node's [`location`](Self::location), with this URL's settings. Its password
    /// is kept only for the same user.
    pub fn relocated(&self, location: &str) -> Option<Self> {
        let (place, user) = location
            .rsplit_once("?user=")
            .map_or((location, None), |(place, user)| (place, Some(user)));
        let place = place.strip_prefix("postgres://")?;
        let slash = place.rfind(']').unwrap_or(0);
        let (servers, database) = place.split_at(slash + place[slash..].find('/')?);
        let mut url = Self {
            servers: servers.split(',').map(Server::parse).collect::<Option<_>>()?,
            last_reached: Arc::default(),
            ..self.clone()
        };
        url.config.dbname(&database[1..]);
        if let Some(user) = user.filter(|&user| Some(user) != self.config.get_user()) {
            url.config.user(user).password("");
        }
        Some(url)
    }

    pub(super) fn connect_timeout(&self) -> Duration {
        self.config.get_connect_timeout().copied().unwrap_or(Duration::from_secs(3))
    }

    fn database(&self) -> &str {
        self.config.get_dbname().or(self.config.get_user()).unwrap_or_default()
    }

    /// The driver's settings for one of the servers. This may read the password file.
    pub(super) fn config_for(&self, index: usize) -> Config {
        let (given, server, mut config) = (&self.config, &self.servers[index], Config::new());
        match &server.host {
            Host::Tcp(name) => config.host(name).ssl_mode(self.tls.mode),
            // Postgres speaks no TLS over a Unix socket, so libpq ignores the mode there too.
            Host::Unix(folder) => config.host_path(folder).ssl_mode(SslMode::Disable),
        };
        config
            .port(server.port)
            // A standby's answers could be stale, so no connection may be to one, now or after a failover.
            .target_session_attrs(TargetSessionAttrs::ReadWrite)
            .application_name(given.get_application_name().unwrap_or("pico"))
            .connect_timeout(self.connect_timeout())
            .tcp_user_timeout(*given.get_tcp_user_timeout().unwrap_or(&Duration::from_secs(10)))
            .channel_binding(given.get_channel_binding())
            .ssl_negotiation(given.get_ssl_negotiation())
            .keepalives(given.get_keepalives())
            .keepalives_idle(given.get_keepalives_idle());
        server.address.map(|address| config.hostaddr(address));
        given.get_user().map(|user| config.user(user));
        given.get_dbname().map(|name| config.dbname(name));
        given.get_options().map(|options| config.options(options));
        given.get_keepalives_interval().map(|interval| config.keepalives_interval(interval));
        given.get_keepalives_retries().map(|retries| config.keepalives_retries(retries));
        self.password_for(server).map(|password| config.password(password));
        config
    }

    fn password_for(&self, server: &Server) -> Option<Vec<u8>> {
        let from_file = || {
            let user = self.config.get_user().map(str::to_owned).or_else(|| variable("USER"))?;
            let (port, database) =
                (server.port.to_string(), self.config.get_dbname().unwrap_or(&user));
            let look_up = |host: &str| {
                password_file::look_up(self.password_file.as_ref()?, [host, &port, database, &user])
            };
            match &server.host {
                Host::Tcp(name) => look_up(name),
                Host::Unix(folder) => look_up(folder.to_str()?).or_else(|| look_up("localhost")),
            }
        };
        let given =
            self.config.get_password().filter(|password| !password.is_empty()).map(Vec::from);
        given.or_else(|| Some(variable("PGPASSWORD").or_else(from_file)?.into()))
    }
}

/// A parameter of the URL, or else libpq's variable for it.
fn setting(
    parameters: &mut Parameters<'_>,
    key: &'static str,
    name: &str,
) -> Result<Option<String>, InvalidUri> {
    Ok(parameters.take(key)?.or_else(|| variable(name)))
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// Pairs a URL's hosts with their addresses and ports.
fn servers(config: &Config) -> Result<Vec<Server>, InvalidUri> {
    let (hosts, addresses, ports) =
        (config.get_hosts(), config.get_hostaddrs(), config.get_ports());
    let count = hosts.len().max(addresses.len());
    let advice = if count == 0 {
        "name a host, or the folder of a Unix socket as in ?host=/var/run/postgresql"
    } else if ports.len() > 1 && ports.len() != count {
        "write the port after its host, as in postgres://db.example:6432/streams"
    } else if ![0, count].contains(&hosts.len().min(addresses.len())) {
        "give one `hostaddr` for each host"
    } else {
        let server = |index: usize| Server {
            host: hosts
                .get(index)
                .cloned()
                .unwrap_or_else(|| Host::Tcp(addresses[index].to_string())),
            address: addresses.get(index).copied(),
            port: ports.get(index).or(ports.first()).copied().unwrap_or(5432),
        };
        return Ok((0..count).map(server).collect());
    };
    Err(InvalidUri(advice.to_owned()))
}

impl FromStr for PostgresUrl {
    type Err = InvalidUri;

    fn from_str(url: &str) -> Result<Self, InvalidUri> {
        let (base, mut parameters) = Self::split(url)?;
        let url = Self::parse(base, &mut parameters)?;
        parameters.finish().map(|()| url)
    }
}

impl Server {
    /// Reads what its `Display` writes.
    fn parse(text: &str) -> Option<Self> {
        let (host, port) = text.rsplit_once(':')?;
        let folder = host.strip_prefix('[').and_then(|host| host.strip_suffix(']'));
        let host =
            folder.map_or_else(|| Host::Tcp(host.to_owned()), |folder| Host::Unix(folder.into()));
        Some(Self { host, address: None, port: port.parse().ok()? })
    }
}

impl fmt::Display for Server {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.host {
            Host::Tcp(name) => write!(formatter, "{name}:{}", self.port),
            Host::Unix(folder) => write!(formatter, "[{}]:{}", folder.display(), self.port),
        }
    }
}

impl fmt::Display for PostgresUrl {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let servers = Vec::from_iter(self.servers.iter().map(Server::to_string));
        write!(formatter, "postgres://{}/{}", servers.join(","), self.database())
    }
}
