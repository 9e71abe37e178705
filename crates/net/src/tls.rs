//! This node's certificate, which follows its files, and the authorities that it trusts.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use parking_lot::Mutex;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio::net::TcpStream;
use tokio::time::Instant;
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::Socket;

/// The files are read again for a new connection, unless they were within this time.
const REREAD_INTERVAL: Duration = Duration::from_secs(1);
const VERSIONS: &str = "the default provider has TLS 1.2 and 1.3";

/// A certificate chain and its key.
pub struct Identity {
    files: [PathBuf; 2],
    pub(crate) handshake_timeout: Duration,
    current: Mutex<Current>,
}

struct Current {
    key: Arc<CertifiedKey>,
    read: Instant,
    /// What was wrong with the files then. It is logged once.
    problem: Option<String>,
}

impl Identity {
    pub fn load(
        certificate: PathBuf,
        key: PathBuf,
        handshake_timeout: Duration,
    ) -> Result<Arc<Self>, String> {
        let files = [certificate, key];
        let current = Current { key: read_pair(&files)?, read: Instant::now(), problem: None };
        Ok(Arc::new(Self { files, handshake_timeout, current: Mutex::new(current) }))
    }

    pub(crate) fn acceptor(self: &Arc<Self>, protocols: &[&str]) -> TlsAcceptor {
        let mut config = ServerConfig::builder_with_provider(default_provider().into())
            .with_safe_default_protocol_versions()
            .expect(VERSIONS)
            .with_no_client_auth()
            .with_cert_resolver(self.clone());
        config.alpn_protocols = protocols.iter().map(|name| name.as_bytes().to_vec()).collect();
        Arc::new(config).into()
    }

    /// Takes up new files, unless they are not a pair, as when only one has been replaced yet.
    pub(crate) async fn refresh(&self) {
        {
            let mut current = self.current.lock();
            if current.read.elapsed() < REREAD_INTERVAL {
                return;
            }
            current.read = Instant::now();
        }
        let files = self.files.clone();
        let pair = pico_runtime::offload(move || read_pair(&files)).await;
        let mut current = self.current.lock();
        match &pair {
            Ok(key) if key.cert != current.key.cert => {
                tracing::info!("took up the new certificate in {}", self.files[0].display());
                current.key = key.clone();
            }
            Err(problem) if current.problem.as_ref() != Some(problem) => {
                tracing::warn!("the last certificate stays in use: {problem}");
            }
            _ => {}
        }
        current.problem = pair.err();
    }
}

impl ResolvesServerCert for Identity {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(self.current.lock().key.clone())
    }
}

impl fmt::Debug for Identity {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Identity({})", self.files[0].display())
    }
}

fn read_pair([certificate, key]: &[PathBuf; 2]) -> Result<Arc<CertifiedKey>, String> {
    let chain = read_certificates(certificate)?;
    // The parser's own message could quote a line of the key.
    let private = PrivateKeyDer::from_pem_slice(&read_pem(key)?)
        .map_err(|_| format!("{} holds no unencrypted private key in PEM form", key.display()))?;
    let pair = CertifiedKey::from_der(chain, private, &default_provider());
    pair.map(Arc::new).map_err(|error| {
        format!(
            "{} is not the key of the first certificate in {} ({error})",
            key.display(),
            certificate.display()
        )
    })
}

fn read_pem(path: &Path) -> Result<Vec<u8>, String> {
    let bytes =
        std::fs::read(path).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
    Ok(pico_record::wire::without_bom(&bytes).to_vec())
}

fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    let certificates: Result<Vec<_>, _> =
        CertificateDer::pem_slice_iter(&read_pem(path)?).collect();
    let certificates = certificates.ok().filter(|certificates| !certificates.is_empty());
    certificates.ok_or_else(|| format!("{} holds no certificates in PEM form", path.display()))
}

/// Certificate authorities to trust, besides the system's.
#[derive(Clone, Debug, Default)]
pub struct Trust(Vec<CertificateDer<'static>>);

impl Trust {
    pub fn load(path: &Path) -> Result<Self, String> {
        read_certificates(path).map(Self)
    }

    /// This reads the system's certificates, which takes a few milliseconds.
    pub fn client_config(&self) -> ClientConfig {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        roots.add_parsable_certificates(self.0.iter().cloned());
        ClientConfig::builder_with_provider(default_provider().into())
            .with_safe_default_protocol_versions()
            .expect(VERSIONS)
            .with_root_certificates(roots)
            .with_no_client_auth()
    }

    /// Begins TLS with a server.
    pub async fn connect(&self, host: &str, tcp: TcpStream) -> io::Result<Socket> {
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        let tls = TlsConnector::from(Arc::new(self.client_config())).connect(name, tcp).await?;
        Ok(Socket::Right(Box::new(tls.into())))
    }
}
