//! A plugin that is a gRPC server: its `address`, `token` and `tls`.
//!
//! The connection is in plain text only on a Unix socket, on loopback, or with `tls: false`.

use std::net::IpAddr;

use hookwire_core::program::{Address, ClientTls, Server};
use http::Uri;

use crate::{
    reader::Map,
    secrets::SecretReader,
    tls,
    yaml::{Kind, Node},
};

const HTTPS_PORT: u16 = 443;

/// Reads the server whose address is at `at`. `keys` are all of the plugin's keys.
pub(super) fn read_server(secrets: &SecretReader, at: &Node, keys: &Map) -> Option<Server> {
    let reader = secrets.reader;
    let address = secrets.text(at)?;
    let token = secrets.token(keys).unwrap_or_default();

    if let Some(path) = address.strip_prefix("unix:") {
        if let Some(tls) = keys.get("tls") {
            reader.warn(tls.key, "`tls` has no effect on a Unix socket; remove it");
        }
        let path = reader.folder.join(path.strip_prefix("//").unwrap_or(path));
        return Some(Server {
            address: Address::Socket(format!("unix://{}", path.display())),
            token,
            tls: None,
        });
    }

    let Some(target) = TcpTarget::parse(&address) else {
        return reader.mistake(
            at,
            "expected `https://HOST:PORT`, `127.0.0.1:PORT` or `unix:PATH`",
        );
    };
    let mut tls = match keys.get("tls") {
        // `tls: true` or `tls: false`. The latter does not switch off TLS for an `https://`
        // address.
        Some(entry) if matches!(entry.value.kind, Kind::Scalar { .. }) => {
            let uses_tls = reader.flag(entry.value)? || target.is_https;
            uses_tls.then(ClientTls::default)
        }
        Some(entry) => Some(tls::read_client(secrets, entry.value)),
        None if target.is_https => Some(ClientTls::default()),
        None if target.is_loopback() => None,
        None => {
            return reader.mistake(
                at,
                "this address is not loopback; use `https://`, or write `tls: false` if a mesh \
                 encrypts it",
            );
        }
    };
    // The broker connects to each of the host's IP addresses, but the certificate names the host.
    if let Some(tls) = &mut tls {
        tls.server_name.get_or_insert_with(|| target.host.clone());
    }

    Some(Server {
        address: Address::Host(target.host, target.port),
        token,
        tls,
    })
}

/// An address of the form `[http[s]://]HOST:PORT`. With `https://`, the port may be left out.
struct TcpTarget {
    is_https: bool,
    /// A name or an IP address, without the brackets around an IPv6 one.
    host: String,
    port: u16,
}

impl TcpTarget {
    fn parse(address: &str) -> Option<Self> {
        let uri: Uri = address.parse().ok()?;
        if !matches!(uri.path(), "" | "/") {
            return None;
        }
        let is_https = match uri.scheme_str() {
            Some("https") => true,
            Some("http") | None => false,
            Some(_) => return None,
        };
        let port = match uri.port_u16() {
            Some(port) => port,
            None if is_https => HTTPS_PORT,
            None => return None,
        };
        Some(Self {
            is_https,
            host: uri.host()?.trim_matches(['[', ']']).to_owned(),
            port,
        })
    }

    fn is_loopback(&self) -> bool {
        match self.host.parse::<IpAddr>() {
            Ok(ip) => ip.is_loopback(),
            Err(_) => self.host == "localhost",
        }
    }
}
