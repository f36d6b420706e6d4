//! Whom a backend's client trusts, and what it shows of itself.

use std::{collections::BTreeMap, fs};

use hookwire_sdk::Result;

use crate::tracer::config::Variables;

/// The variables in which a company's authorities are named for Hermes, OpenSSL, Python and curl.
const BUNDLES: [&str; 4] = [
    "HERMES_CA_BUNDLE",
    "SSL_CERT_FILE",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
];

/// The default is for a backend without TLS, which must not need the system's authorities.
#[derive(Default)]
pub(super) struct Tls {
    /// The authorities to trust, as PEM.
    pub(super) authorities: Vec<u8>,
    /// Whether the system's authorities are trusted too.
    pub(super) trusts_system: bool,
    /// Our own key and certificate, as PEM.
    pub(super) identity: Option<Vec<u8>>,
}

impl Tls {
    /// Trusts every bundle that is named. One may come from the broker and another from the
    /// profile, so no order among the variables would be right.
    pub(super) fn general(variables: Variables) -> Result<Self> {
        let named = BUNDLES.map(|name| Some((variables.get(name)?, name)));
        let mut bundles = Vec::new();
        for (path, name) in BTreeMap::from_iter(named.into_iter().flatten()) {
            bundles.push(read_pem(&path, name)?);
        }
        Ok(Self {
            authorities: bundles.join(&b'\n'),
            trusts_system: true,
            identity: None,
        })
    }

    /// Obeys the variables of an OTLP exporter, whose authorities replace all others.
    pub(super) fn otlp(variables: Variables) -> Result<Self> {
        let read = |name: &str| {
            let path = variables.otlp(name);
            let variable = format!("OTEL_EXPORTER_OTLP_{name}");
            path.map(|path| read_pem(&path, &variable)).transpose()
        };
        let mut tls = match read("CERTIFICATE")? {
            Some(authorities) => Self {
                authorities,
                ..Self::default()
            },
            None => Self::general(variables)?,
        };
        if let (Some(key), Some(certificate)) = (read("CLIENT_KEY")?, read("CLIENT_CERTIFICATE")?) {
            tls.identity = Some([key, certificate].join(&b'\n'));
        }
        Ok(tls)
    }
}

fn read_pem(path: &str, variable: &str) -> Result<Vec<u8>> {
    let content = fs::read(path).map_err(|error| format!("{variable}: {error}"))?;
    // An editor's byte order mark would hide the first certificate.
    let text = String::from_utf8_lossy(&content).replace('\u{feff}', "");
    if !text.contains("-----BEGIN ") {
        return Err(format!("{variable} must name a PEM file in UTF-8").into());
    }
    Ok(text.into_bytes())
}
