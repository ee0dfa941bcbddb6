//! Reading and checking the folder of certificates.

use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::ServerCertVerifier;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{RootCertStore, ServerConfig};
use tokio_rustls::TlsAcceptor;

use super::{Tls, describe};
use crate::{Error, Result};

pub fn authorities(folder: &Path) -> Result<RootCertStore> {
    let (file, mut store) = (folder.join(Tls::CA_FILE), RootCertStore::empty());
    for certificate in certificates(&file)? {
        store.add(certificate).map_err(|cause| unusable(&file, cause))?;
    }
    Ok(store)
}

/// Refuses a certificate that the cluster's own processes would refuse.
pub fn acceptor(folder: &Path) -> Result<TlsAcceptor> {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let (chain_file, key_file) = (folder.join(Tls::CERTIFICATE_FILE), folder.join(Tls::KEY_FILE));
    let chain = certificates(&chain_file)?;
    let key =
        PrivateKeyDer::from_pem_file(&key_file).map_err(|cause| unusable(&key_file, cause))?;

    let roots = Arc::new(authorities(folder)?);
    let verifier = WebPkiServerVerifier::builder_with_provider(roots, provider.clone()).build();
    let verifier = verifier.map_err(|cause| unusable(folder, cause))?;
    let name = ServerName::try_from(Tls::SERVER_NAME).map_err(|cause| unusable(folder, cause))?;
    match verifier.verify_server_cert(&chain[0], &chain[1..], &name, &[], UnixTime::now()) {
        Ok(_) => {}
        Err(rustls::Error::InvalidCertificate(fault)) => {
            let (file, fault) = (chain_file.display(), describe(&fault));
            return Err(Error::Invalid(format!("the certificate in {file} {fault}")));
        }
        Err(cause) => return Err(unusable(&chain_file, cause)),
    }

    let mut config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key))
        .map_err(|cause| unusable(&key_file, cause))?;
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Ok(Arc::new(config).into())
}

/// Never empty.
fn certificates(file: &Path) -> Result<Vec<CertificateDer<'static>>> {
    match CertificateDer::pem_file_iter(file).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
        Ok(found) if found.is_empty() => Err(unusable(file, "it holds no certificate")),
        found => found.map_err(|cause| unusable(file, cause)),
    }
}

fn unusable(file: &Path, cause: impl Display) -> Error {
    Error::Invalid(format!(
        "cannot use {} for TLS: {cause}. --tls-dir takes a folder of PEM files, as `millrace \
         certificates DIR` writes",
        file.display()
    ))
}
