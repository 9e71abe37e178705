//! TLS to Postgres, with the meanings that libpq gives to `sslmode`, `sslrootcert`, `sslcert` and
//! `sslkey`.

use std::fmt::Display;
use std::sync::Arc;

use pico_object::InvalidUri;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{
    CryptoProvider, WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{
    CertificateDer, PrivateKeyDer, ServerName, SubjectPublicKeyInfoDer, UnixTime,
};
use rustls::server::ParsedCertificate;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
};
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;
use webpki::RawPublicKeyEntity;
use x509_cert::Certificate;
use x509_cert::der::{Decode, Encode};
use x509_cert::time::Validity;

/// What a URL says of TLS.
#[derive(Clone)]
pub(super) struct Tls {
    pub(super) mode: SslMode,
    checks_chain: bool,
    checks_name: bool,
    root_file: Option<String>,
    /// The files of the client's own certificate and key.
    identity: Option<(String, String)>,
}

#[derive(Debug)]
struct Verifier {
    /// `None` encrypts without asking who the server is.
    roots: Option<Vec<CertificateDer<'static>>>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Tls {
    /// Fails unless the files can be used as they are now.
    pub(super) fn new(
        mode: Option<String>,
        root_file: Option<String>,
        certificate_file: Option<String>,
        key_file: Option<String>,
    ) -> Result<Self, InvalidUri> {
        let default = if root_file.as_deref() == Some("system") { "verify-full" } else { "prefer" };
        let (mode, checks_chain, checks_name) = match mode
            .as_deref()
            .unwrap_or(default)
            .trim()
            .to_ascii_lowercase()
            .as_str()
        {
            "disable" => (SslMode::Disable, false, false),
            "allow" | "prefer" => (SslMode::Prefer, root_file.is_some(), false),
            "require" => (SslMode::Require, root_file.is_some(), false),
            "verify-ca" => (SslMode::Require, true, false),
            "verify-full" => (SslMode::Require, true, true),
            _ => {
                let known = "`sslmode` (or PGSSLMODE) is disable, allow, prefer, require, verify-ca or verify-full";
                return Err(InvalidUri(known.to_owned()));
            }
        };
        if certificate_file.is_none() && key_file.is_some() {
            return Err(InvalidUri("`sslkey` needs `sslcert`".to_owned()));
        }
        let identity = certificate_file.map(|file| (file.clone(), key_file.unwrap_or(file)));
        let tls = Self { mode, checks_chain, checks_name, root_file, identity };
        tls.connector().map(|_| tls)
    }

    /// Whether any certificate of any public authority passes, whatever host it is for.
    pub(super) fn trusts_every_public_certificate(&self) -> bool {
        self.checks_chain && !self.checks_name && self.own_root_file().is_none()
    }

    fn own_root_file(&self) -> Option<&str> {
        self.root_file.as_deref().filter(|&file| file != "system")
    }

    /// Reads the files that the URL names.
    pub(super) fn connector(&self) -> Result<MakeRustlsConnect, InvalidUri> {
        let provider = rustls::crypto::aws_lc_rs::default_provider();
        let verifier = Verifier {
            roots: self.checks_chain.then(|| roots(self.own_root_file())).transpose()?,
            checks_name: self.checks_name,
            algorithms: provider.signature_verification_algorithms,
        };
        let identity =
            self.identity.as_ref().map(|files| identity(files, &provider)).transpose()?;
        let builder = ClientConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()
            .expect("the default provider has them")
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match identity {
            Some(identity) => builder.with_client_cert_resolver(Arc::new(identity)),
            None => builder.with_no_client_auth(),
        };
        config.alpn_protocols = vec![b"postgresql".to_vec()];
        Ok(MakeRustlsConnect::new(config))
    }
}

fn unreadable(key: &str, path: &str, error: impl Display) -> InvalidUri {
    InvalidUri(format!("cannot read `{key}` {path}: {error}"))
}

fn certificates(key: &str, path: &str) -> Result<Vec<CertificateDer<'static>>, InvalidUri> {
    let read = CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    match read.map_err(|error| unreadable(key, path, error))? {
        none if none.is_empty() => {
            Err(unreadable(key, path, "it holds no certificate in PEM form"))
        }
        certificates => Ok(certificates),
    }
}

fn roots(file: Option<&str>) -> Result<Vec<CertificateDer<'static>>, InvalidUri> {
    if let Some(path) = file {
        return certificates("sslrootcert", path);
    }
    let roots = rustls_native_certs::load_native_certs().certs;
    let advice = "found no certificate to trust; name a PEM file with `sslrootcert`";
    if roots.is_empty() { Err(InvalidUri(advice.to_owned())) } else { Ok(roots) }
}

/// `with_client_auth_cert` would refuse a version 1 certificate, which older OpenSSLs make by default.
fn identity(
    (certificate_file, key_file): &(String, String),
    provider: &CryptoProvider,
) -> Result<SingleCertAndKey, InvalidUri> {
    let key = PrivateKeyDer::from_pem_file(key_file)
        .map_err(|error| unreadable("sslkey", key_file, error))?;
    let key = provider
        .key_provider
        .load_private_key(key)
        .map_err(|error| unreadable("sslkey", key_file, error))?;
    Ok(CertifiedKey::new(certificates("sslcert", certificate_file)?, key).into())
}

/// The key of a certificate of any version. rustls reads version 3 alone.
fn public_key(certificate: &CertificateDer<'_>) -> Result<SubjectPublicKeyInfoDer<'static>, Error> {
    if let Ok(parsed) = ParsedCertificate::try_from(certificate) {
        return Ok(parsed.subject_public_key_info());
    }
    let key = Certificate::from_der(certificate)
        .and_then(|parsed| parsed.tbs_certificate.subject_public_key_info.to_der());
    Ok(key.map_err(|_| CertificateError::BadEncoding)?.into())
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if self.roots.as_ref().is_some_and(|roots| roots.contains(certificate)) {
            // A certificate that is itself trusted has no chain to check.
            let parsed =
                Certificate::from_der(certificate).map_err(|_| CertificateError::BadEncoding)?;
            let Validity { not_before, not_after } = parsed.tbs_certificate.validity;
            if !(not_before.to_unix_duration().as_secs()..=not_after.to_unix_duration().as_secs())
                .contains(&now.as_secs())
            {
                return Err(CertificateError::Expired.into());
            }
        } else if let Some(roots) = &self.roots {
            let mut trusted = RootCertStore::empty();
            trusted.add_parsable_certificates(roots.iter().cloned());
            verify_server_cert_signed_by_trust_anchor(
                &ParsedCertificate::try_from(certificate)?,
                &trusted,
                intermediates,
                now,
                self.algorithms.all,
            )?;
        }
        if self.checks_name {
            verify_server_name(&ParsedCertificate::try_from(certificate)?, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = public_key(certificate)?;
        let key = RawPublicKeyEntity::try_from(&key).map_err(|_| CertificateError::BadEncoding)?;
        let of_scheme =
            self.algorithms.mapping.iter().filter(|(scheme, _)| *scheme == signature.scheme);
        of_scheme
            .flat_map(|(_, algorithms)| *algorithms)
            .find(|algorithm| {
                key.verify_signature(**algorithm, message, signature.signature()).is_ok()
            })
            .map(|_| HandshakeSignatureValid::assertion())
            .ok_or(CertificateError::BadSignature.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature_with_raw_key(
            message,
            &public_key(certificate)?,
            signature,
            &self.algorithms,
        )
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
