//! The `tls` maps of a listening service and of a plugin's server.
//!
//! A service's certificates are put to use here, so that a wrong one is a mistake with a line and
//! not a failure at the first connection.

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use hookwire_core::program::ClientTls;
use rustls::{
    RootCertStore, ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::WebPkiClientVerifier,
};

use crate::{
    reader::{Entry, optional},
    secrets::SecretReader,
    yaml::Node,
};

/// Reads the `tls` entry of one of the broker's services.
pub(crate) fn read_server(secrets: &SecretReader, entry: Entry) -> Option<Arc<ServerConfig>> {
    let reader = secrets.reader;
    let keys = reader.record(entry.value, &["cert", "key", "client_ca"]);
    if !keys.contains_key("cert") {
        return reader.mistake(
            entry.key,
            "name the files, as in `tls: {cert: PATH, key: PATH}`",
        );
    }

    let (cert, key) = secrets.identity(&keys)?;
    let client_ca = optional(&keys, "client_ca", |node| secrets.file(node));
    match server_config(&cert, &key, client_ca.as_deref()) {
        Ok(config) => Some(Arc::new(config)),
        Err(why) => reader.mistake(entry.key, format!("these files cannot be used: {why:#}")),
    }
}

/// Reads the `tls` map of a plugin that the broker connects to.
pub(crate) fn read_client(secrets: &SecretReader, node: &Node) -> ClientTls {
    let reader = secrets.reader;
    let keys = reader.record(node, &["ca", "cert", "key", "server_name"]);
    let ca = optional(&keys, "ca", |node| {
        let pem = secrets.file(node)?;
        match certificates(&pem) {
            Ok(_) => Some(pem),
            Err(why) => reader.mistake(node, why.to_string()),
        }
    });
    ClientTls {
        ca,
        identity: secrets.identity(&keys),
        server_name: optional(&keys, "server_name", |node| secrets.text(node)),
    }
}

/// Builds a server's settings from PEM. With `client_ca`, each client must show a certificate.
#[allow(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but the alternative builds minutes slower"
)]
fn server_config(cert: &[u8], key: &[u8], client_ca: Option<&[u8]>) -> Result<ServerConfig> {
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let builder = ServerConfig::builder_with_provider(Arc::clone(&provider))
        .with_safe_default_protocol_versions()?;

    let builder = match client_ca {
        Some(pem) => {
            let mut roots = RootCertStore::empty();
            for authority in certificates(pem).context("`client_ca`")? {
                roots.add(authority)?;
            }
            let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider);
            builder.with_client_cert_verifier(verifier.build()?)
        }
        None => builder.with_no_client_auth(),
    };

    let Ok(key) = PrivateKeyDer::from_pem_slice(key) else {
        bail!("`key` holds no private key in PEM");
    };
    let chain = certificates(cert).context("`cert`")?;
    let mut config = builder.with_single_cert(chain, key)?;
    // gRPC clients refuse a server that does not offer HTTP/2.
    config.alpn_protocols = vec![b"h2".to_vec()];
    Ok(config)
}

/// Returns the certificates in `pem`, of which there must be at least one.
fn certificates(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>> {
    let parsed: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem).collect();
    match parsed {
        Ok(certificates) if !certificates.is_empty() => Ok(certificates),
        _ => bail!("it holds no certificate in PEM"),
    }
}
