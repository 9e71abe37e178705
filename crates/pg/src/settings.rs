//! The `pico.*` settings. All are text to Postgres, which would put a default in the place of a
//! value that it cannot read: `pico.auth = 'requird'` must stop the node, and not open it.

use std::ffi::{CStr, CString};
use std::net::{SocketAddr, ToSocketAddrs};
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use pgrx::guc::{GucContext, GucFlags, GucRegistry, GucSetting};
use pgrx::pg_sys;
use pico_engine::StoreUris;
use pico_node::{Config, TlsFiles};
use pico_record::NodeId;

/// How long a stopping node waits for each of its steps.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_millis(1500);
const CACHE_MIN_MB: usize = 16;

struct Setting {
    name: &'static CStr,
    value: GucSetting<Option<CString>>,
}

macro_rules! settings {
    ($($constant:ident $name:literal = $default:literal, $flags:expr, $about:literal;)*) => {
        $(static $constant: Setting = Setting { name: $name, value: GucSetting::<Option<CString>>::new(Some($default)) };)*

        pub(crate) fn define() {
            $(GucRegistry::define_string_guc($name, $about, c"", &$constant.value, GucContext::Postmaster, $flags);)*
            // SAFETY: it copies the string. From here on, a misspelt setting gets a warning.
            unsafe { pg_sys::MarkGUCPrefixReserved(c"pico".as_ptr()) };
        }
    };
}

const OPEN: GucFlags = GucFlags::empty();
const SECRET: GucFlags = GucFlags::SUPERUSER_ONLY;

settings! {
    STORAGE c"pico.storage" = c"", OPEN, c"Where records rest: s3://BUCKET/PREFIX or file://FOLDER.";
    WAL c"pico.wal" = c"", SECRET, c"Where appends are made durable; empty for the metadata database.";
    DATABASE c"pico.database" = c"postgres", OPEN, c"The database of this server that holds the metadata.";
    ROLE c"pico.role" = c"", OPEN, c"The role to connect as; empty for the server's own user.";
    DATABASE_URL c"pico.database_url" = c"", SECRET, c"A postgres:// URL, in place of pico.database and pico.role.";
    RESTORE c"pico.restore" = c"off", OPEN, c"Makes the metadata again from the bucket, whenever it is missing or behind.";
    CLUSTER c"pico.cluster" = c"", OPEN, c"The cluster to restore, if the bucket holds several.";
    ACCEPT_LOSS c"pico.accept_loss" = c"off", OPEN, c"Goes on without what a store has lost; for one start.";
    LISTEN c"pico.listen" = c"127.0.0.1:4437", OPEN, c"The address for streams.";
    ADMIN_LISTEN c"pico.admin_listen" = c"127.0.0.1:9090", OPEN, c"The address for the admin API; empty for none.";
    KAFKA_LISTEN c"pico.kafka_listen" = c"127.0.0.1:9092", OPEN, c"The address for Kafka clients; empty for none.";
    ADVERTISED_URL c"pico.advertised_url" = c"", OPEN, c"The URL at which clients reach this node.";
    KAFKA_ADVERTISE c"pico.kafka_advertise" = c"", OPEN, c"Where Kafka clients are told to find this node.";
    NODE_ID c"pico.node_id" = c"1", OPEN, c"This node's id; a later start with the same id fences the earlier.";
    AUTH c"pico.auth" = c"off", OPEN, c"Whether requests need a token: off or required.";
    BOOTSTRAP_TOKEN c"pico.auth_bootstrap_token" = c"", SECRET, c"A token that gets every right.";
    ALLOW_REMOTE c"pico.insecure_allow_remote" = c"off", OPEN, c"Permits listening beyond loopback with auth off.";
    CORS_ORIGIN c"pico.cors_origin" = c"", OPEN, c"Origins whose pages may use this node, separated by commas.";
    TLS_CERTIFICATE c"pico.tls_certificate" = c"", OPEN, c"A PEM certificate chain, which makes every listener TLS-only.";
    TLS_KEY c"pico.tls_key" = c"", OPEN, c"The file of its private key.";
    TLS_CA c"pico.tls_ca_certificate" = c"", OPEN, c"Authorities to trust in calls to other nodes.";
    UPLOAD_INTERVAL c"pico.wal_upload_interval_ms" = c"0", OPEN, c"Checkpoint at this age; 0 for the default.";
    MEMORY c"pico.memory_mb" = c"", OPEN, c"How much memory the node may take; empty for 870.";
    WAL_CACHE c"pico.wal_cache_mb" = c"64", OPEN, c"Memory for records that are not yet checkpointed.";
    BLOCK_CACHE c"pico.block_cache_mb" = c"64", OPEN, c"Memory for records read back from storage.";
    THREADS c"pico.threads" = c"2", OPEN, c"How many threads serve requests.";
    LOG c"pico.log" = c"warn", OPEN, c"What is logged: error, warn, info or debug.";
    CLUSTER_ID c"pico.cluster_id" = c"", OPEN, c"Has no effect.";
    SCHEMA_REGISTRY c"pico.schema_registry" = c"", OPEN, c"Has no effect.";
}

/// What the worker runs with.
pub(crate) struct Settings {
    pub(crate) node: Config,
    pub(crate) threads: usize,
    pub(crate) log: String,
}

impl Setting {
    /// `None` if it is empty.
    fn text(&self) -> Option<String> {
        Some(self.value.get()?.to_string_lossy().trim().to_owned()).filter(|text| !text.is_empty())
    }

    fn wrong(&self, wanted: &str) -> anyhow::Error {
        anyhow!(
            "{} is {wanted}, and not {:?}",
            self.name.to_string_lossy(),
            self.text().unwrap_or_default()
        )
    }

    fn number<T: FromStr + PartialOrd + std::fmt::Display>(
        &self,
        range: std::ops::RangeInclusive<T>,
    ) -> Result<T> {
        let number =
            self.text().and_then(|text| text.parse().ok()).filter(|number| range.contains(number));
        number.ok_or_else(|| {
            self.wrong(&format!("a whole number from {} to {}", range.start(), range.end()))
        })
    }

    fn choice(&self, no: &[&str], yes: &[&str]) -> Result<bool> {
        let text = self.text().unwrap_or(no[0].to_owned()).to_lowercase();
        ensure!(
            no.contains(&&*text) || yes.contains(&&*text),
            self.wrong(&format!("{} or {}", no[0], yes[0]))
        );
        Ok(yes.contains(&&*text))
    }

    fn is_on(&self) -> Result<bool> {
        self.choice(&["off", "false", "no", "0"], &["on", "true", "yes", "1"])
    }

    fn address(&self) -> Result<Option<SocketAddr>> {
        let resolve = |text: String| {
            let found =
                text.to_socket_addrs().ok().and_then(|found| found.min_by_key(SocketAddr::is_ipv6));
            found.ok_or_else(|| self.wrong("a host and a port, such as 127.0.0.1:4437"))
        };
        self.text().map(resolve).transpose()
    }
}

/// `None` if there is no `pico.storage`.
pub(crate) fn read() -> Result<Option<Settings>> {
    let Some(storage) = STORAGE.text() else { return Ok(None) };
    let meta = DATABASE_URL.text().map_or_else(own_database, Ok)?;
    let mut node = Config::default();
    if MEMORY.text().is_some() {
        node.set_memory(MEMORY.number(64..=1 << 20)? << 20);
    }
    node.stores =
        StoreUris { wal: Some(WAL.text().unwrap_or_else(|| meta.clone())), meta, storage };
    node.restore = RESTORE.is_on()?;
    let cluster =
        CLUSTER.text().map(|text| text.parse().map_err(|_| CLUSTER.wrong("16 hex digits")));
    node.cluster = cluster.transpose()?;
    node.listen = LISTEN.address()?.context("pico.listen cannot be empty")?;
    (node.admin_listen, node.kafka_listen) = (ADMIN_LISTEN.address()?, KAFKA_LISTEN.address()?);
    node.auth_required = AUTH.choice(&["off"], &["required"])?;
    node.bootstrap_token = BOOTSTRAP_TOKEN
        .text()
        .map(|text| text.parse())
        .transpose()
        .context("pico.auth_bootstrap_token")?;
    node.insecure_allow_remote = ALLOW_REMOTE.is_on()?;
    node.http.origins = CORS_ORIGIN
        .text()
        .unwrap_or_default()
        .parse()
        .map_err(|reason| anyhow!("pico.cors_origin: {reason}"))?;
    node.tls = match (TLS_CERTIFICATE.text(), TLS_KEY.text()) {
        (Some(certificate), Some(key)) => {
            Some(TlsFiles { certificate: certificate.into(), key: key.into() })
        }
        (None, None) => None,
        _ => bail!("pico.tls_certificate and pico.tls_key come together"),
    };
    node.tls_ca_certificate = TLS_CA.text().map(Into::into);
    node.shutdown_timeout = SHUTDOWN_TIMEOUT;

    let engine = &mut node.engine;
    engine.node.id = NodeId(NODE_ID.number(i32::MIN..=i32::MAX)?);
    engine.node.address =
        ADVERTISED_URL.text().unwrap_or_default().trim_end_matches('/').to_owned();
    engine.accept_loss = ACCEPT_LOSS.is_on()?;
    engine.node.kafka_address = KAFKA_ADVERTISE.text();
    engine.memtable_max_bytes = WAL_CACHE.number(CACHE_MIN_MB..=1 << 20)? << 20;
    engine.block_cache_bytes = (BLOCK_CACHE.number(CACHE_MIN_MB..=1 << 20)? as u64) << 20;
    if let interval_ms @ 1.. = UPLOAD_INTERVAL.number(0..=u32::MAX)? {
        engine.checkpoint_interval = Duration::from_millis(interval_ms.into());
    }
    Ok(Some(Settings {
        node,
        threads: THREADS.number(1..=256)?,
        log: LOG.text().unwrap_or_default(),
    }))
}

/// This server, by its first Unix socket.
fn own_database() -> Result<String> {
    let folders = of_server(c"unix_socket_directories").unwrap_or_default();
    let folder = folders.split(',').next().unwrap_or_default().trim().trim_matches('"');
    ensure!(
        !folder.is_empty() && !folder.starts_with('@'),
        "this server has no Unix socket in a folder; set unix_socket_directories, or pico.database_url"
    );
    let encoded = |text: &str| utf8_percent_encode(text, NON_ALPHANUMERIC).to_string();
    let role = ROLE.text().map(|role| format!("&user={}", encoded(&role)));
    Ok(format!(
        "postgres:///{}?host={}&port={}{}",
        encoded(&DATABASE.text().unwrap_or_default()),
        encoded(&std::path::absolute(folder)?.to_string_lossy()),
        of_server(c"port").unwrap_or_default(),
        role.unwrap_or_default()
    ))
}

/// Any setting, if Postgres has one of that name.
pub(crate) fn of_server(name: &CStr) -> Option<String> {
    // SAFETY: it gives null, or a string that lasts until the next call.
    unsafe {
        let value = pg_sys::GetConfigOption(name.as_ptr(), true, false);
        (!value.is_null()).then(|| CStr::from_ptr(value).to_string_lossy().into_owned())
    }
}

/// The node's messages name the flags of `pico serve`. This gives the settings' names instead.
pub(crate) fn reword(message: &str) -> String {
    let irregular = [
        ("--http-address", "pico.advertised_url"),
        ("--meta-url", "the database"),
        ("--auth required", "pico.auth = required"),
    ];
    let message = irregular
        .iter()
        .fold(message.to_owned(), |message, (flag, name)| message.replace(flag, name));
    let word = |word: &str| {
        let name = word.strip_prefix("--").map(|flag| format!("pico.{}", flag.replace('-', "_")));
        name.unwrap_or_else(|| word.to_owned())
    };
    Vec::from_iter(message.split(' ').map(word)).join(" ")
}
