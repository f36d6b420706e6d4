//! A plugin that the broker does not launch.

use std::net::IpAddr;

use hookwire_sdk::channel::Tls;
use tonic::codegen::http::Uri;

use super::{
    listen::certificates,
    reader::{Map, get},
    secrets::Secrets,
    yaml::{Kind, Node},
};

/// A plugin that is a gRPC server.
#[derive(Clone, PartialEq)]
pub(crate) struct Server {
    pub(crate) place: Place,
    pub(crate) token: String,
    pub(crate) tls: Option<Tls>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Place {
    /// As a gRPC target.
    Socket(String),
    /// Each of the host's addresses is a replica.
    Host(String, u16),
}

impl Server {
    pub(super) fn read(secrets: &Secrets, at: &Node, keys: &Map) -> Option<Self> {
        let (reader, address) = (secrets.reader, secrets.text(at)?);
        let token = secrets.token(keys).unwrap_or_default();
        if let Some(path) = address.strip_prefix("unix:") {
            let path = secrets.folder.join(path.strip_prefix("//").unwrap_or(path));
            return Some(Self {
                place: Place::Socket(format!("unix://{}", path.display())),
                token,
                tls: None,
            });
        }
        let uri = address
            .parse::<Uri>()
            .ok()
            .filter(|uri| matches!(uri.path(), "" | "/"));
        let parts = uri.as_ref().and_then(|uri| {
            let is_https = [None, Some("http"), Some("https")]
                .iter()
                .position(|it| *it == uri.scheme_str())?
                == 2;
            Some((
                is_https,
                uri.host()?.trim_matches(['[', ']']),
                uri.port_u16().or(is_https.then_some(443))?,
            ))
        });
        let Some((is_https, host, port)) = parts else {
            return reader.mistake(
                at,
                "expected `https://HOST:PORT`, `127.0.0.1:PORT` or `unix:PATH`",
            );
        };
        let is_loopback =
            host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
        let written = keys.get("tls").map(|entry| entry.value);
        let tls = match written.map(|node| (node, matches!(node.kind, Kind::Scalar { .. }))) {
            Some((node, false)) => Some(client_tls(
                secrets,
                &reader.record(node, &["ca", "cert", "key", "server_name"]),
            )),
            Some((node, true)) => (reader.flag(node)? || is_https).then(Tls::default),
            None if is_https || is_loopback => is_https.then(Tls::default),
            None => {
                return reader.mistake(
                    at,
                    "off loopback use `https://`, or write `tls: false` if a mesh encrypts it",
                );
            }
        };
        let tls = tls.map(|mut tls| {
            tls.server_name.get_or_insert_with(|| host.to_owned());
            tls
        });
        Some(Self {
            place: Place::Host(host.to_owned(), port),
            token,
            tls,
        })
    }
}

fn client_tls(secrets: &Secrets, keys: &Map) -> Tls {
    let mut tls = Tls::default();
    tls.ca = get(keys, "ca", |node| {
        let pem = secrets.file(node)?;
        certificates(&pem).map_or_else(
            |why| secrets.reader.mistake(node, why.to_string()),
            |_| Some(pem.clone()),
        )
    });
    tls.identity = secrets.identity(keys);
    tls.server_name = get(keys, "server_name", |node| secrets.text(node));
    tls
}
