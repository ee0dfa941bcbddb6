//! TLS with the checks that PostgreSQL's `sslmode` stands for.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use millrace_runtime::{Error, Result};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio_postgres_rustls::MakeRustlsConnect;

/// What is checked of the server's certificate. Each includes the one before.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Check {
    #[default]
    Nothing,
    Authority,
    Name,
}

/// The files are in PEM.
#[derive(Default)]
pub(super) struct Tls {
    pub check: Check,
    pub authorities: Option<PathBuf>,
    pub certificate: Option<PathBuf>,
    pub key: Option<PathBuf>,
}

impl Tls {
    pub fn connector(&self) -> Result<MakeRustlsConnect> {
        let unfit = |cause| Error::Invalid(format!("cannot set up TLS for PostgreSQL: {cause}"));
        // As in libpq, naming authorities is asking for them to be checked.
        let (check, trusted) = match (&self.authorities, self.check) {
            (Some(path), check) => (check.max(Check::Authority), certificates(path)?),
            (None, Check::Nothing) => (Check::Nothing, Vec::new()),
            (None, check) => (check, rustls_native_certs::load_native_certs().certs),
        };
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(trusted.iter().cloned());
        let provider = crypto::aws_lc_rs::default_provider();
        let algorithms = provider.signature_verification_algorithms;
        let config = ClientConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()
            .map_err(unfit)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(Verifier {
                check,
                trusted,
                roots,
                algorithms,
            }));
        Ok(MakeRustlsConnect::new(match (&self.certificate, &self.key) {
            (None, None) => config.with_no_client_auth(),
            (Some(certificate), Some(key)) => {
                let key = PrivateKeyDer::from_pem_file(key).map_err(|cause| no_pem(key, cause))?;
                config.with_client_auth_cert(certificates(certificate)?, key).map_err(unfit)?
            }
            _ => return Err(Error::Invalid("give both `sslcert` and `sslkey` in the URL".into())),
        }))
    }
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let all = CertificateDer::pem_file_iter(path).and_then(Iterator::collect);
    all.map_err(|cause| no_pem(path, cause))
}

fn no_pem(path: &Path, cause: rustls::pki_types::pem::Error) -> Error {
    Error::Io { action: "read PEM from", path: path.to_owned(), cause: cause.to_string() }
}

#[derive(Debug)]
struct Verifier {
    check: Check,
    trusted: Vec<CertificateDer<'static>>,
    roots: RootCertStore,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let parsed = ParsedCertificate::try_from(own)?;
        // A self-signed certificate is often its own authority, which path building refuses.
        if self.check >= Check::Authority && !self.trusted.iter().any(|it| **it == **own) {
            let algorithms = self.algorithms.all;
            verify_server_cert_signed_by_trust_anchor(
                &parsed,
                &self.roots,
                chain,
                now,
                algorithms,
            )?;
        }
        if self.check == Check::Name {
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
