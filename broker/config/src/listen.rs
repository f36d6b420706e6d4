//! The section `listen`: who may reach each of the broker's services, and how.
//!
//! Each service has a Unix socket, and may also have a TCP address. No service is on TCP without
//! tokens, and no token travels in plain text except on loopback.

use std::{
    collections::{BTreeSet, HashMap},
    net::{SocketAddr, ToSocketAddrs},
    sync::Arc,
};

use hookwire_core::access::{Scope, TokenDigest};
use nix::unistd::Group;
use rustls::ServerConfig;

use crate::{
    reader::{Map, Reader, optional},
    secrets::SecretReader,
    tls,
    yaml::{Kind, Node},
};

/// One of the broker's gRPC services.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Service {
    /// The service to which gateways send events.
    Gateway,
    /// The service to which plugins connect.
    Plugin,
    /// The service that the `hookwire` command uses.
    Admin,
}

impl Service {
    /// Every service.
    pub const ALL: [Self; 3] = [Self::Gateway, Self::Plugin, Self::Admin];

    /// Returns the service's key under `listen`, which also names its socket.
    pub fn name(self) -> &'static str {
        match self {
            Self::Gateway => "gateway",
            Self::Plugin => "plugin",
            Self::Admin => "admin",
        }
    }
}

/// Where the broker listens.
pub struct Listen {
    /// Every service has an entry.
    endpoints: HashMap<Service, Endpoint>,
    /// The address of the status page and the metrics, if they are served.
    pub http: Option<SocketAddr>,
}

/// The ways to reach one service.
pub struct Endpoint {
    /// The id of the group that owns the Unix socket, if one is configured.
    pub group: Option<u32>,
    /// The permissions of the Unix socket.
    pub mode: u32,
    /// The TCP address, if the service has one.
    pub address: Option<SocketAddr>,
    /// The TLS settings for the TCP address, or `None` for plain text.
    pub tls: Option<Arc<ServerConfig>>,
    /// The tokens that are accepted on TCP, each with the profiles that it covers.
    pub tokens: HashMap<TokenDigest, Scope>,
}

impl Listen {
    pub(crate) fn read(reader: &Reader, top: &Map) -> Self {
        let section = reader.record_at(top, "listen", &["gateway", "plugin", "admin", "http"]);
        let mut endpoints = HashMap::new();
        for service in Service::ALL {
            endpoints.insert(service, Endpoint::read(reader, &section, service));
        }
        Self {
            endpoints,
            http: optional(&section, "http", |node| read_address(reader, node)),
        }
    }

    /// Returns the endpoint of `service`. A service that the file leaves out has one with defaults.
    pub fn endpoint(&self, service: Service) -> &Endpoint {
        &self.endpoints[&service]
    }

    /// Whether both need the same sockets, so that a reload can go from one to the other. Tokens
    /// and certificates may differ.
    pub fn binds_alike(&self, other: &Self) -> bool {
        let is_alike = |service| self.endpoint(service).binds_alike(other.endpoint(service));
        self.http == other.http && Service::ALL.into_iter().all(is_alike)
    }
}

impl Endpoint {
    fn read(reader: &Reader, listen: &Map, service: Service) -> Self {
        let allowed: &[&str] = match service {
            // A plugin's token is part of the plugin's definition.
            Service::Plugin => &["address", "tls", "group", "mode"],
            Service::Gateway | Service::Admin => &["address", "tls", "group", "mode", "tokens"],
        };
        let keys = reader.record_at(listen, service.name(), allowed);

        let group = optional(&keys, "group", |node| read_group(reader, node));
        let default_mode = if group.is_some() { 0o660 } else { 0o600 };
        let mode = optional(&keys, "mode", |node| read_mode(reader, node));

        let address = optional(&keys, "address", |node| read_address(reader, node));
        check_tcp_keys(reader, &keys, service, address);
        let tls = match keys.get("tls") {
            Some(entry) => tls::read_server(&SecretReader::without_profile(reader), *entry),
            None => None,
        };

        Self {
            group,
            mode: mode.unwrap_or(default_mode),
            address,
            tls,
            tokens: read_tokens(reader, &keys),
        }
    }

    fn binds_alike(&self, other: &Self) -> bool {
        self.group == other.group
            && self.mode == other.mode
            && self.address == other.address
            && self.tls.is_some() == other.tls.is_some()
    }
}

/// Checks that `address`, `tokens` and `tls` are given together where they need each other.
fn check_tcp_keys(reader: &Reader, keys: &Map, service: Service, address: Option<SocketAddr>) {
    let Some(address_entry) = keys.get("address") else {
        if let Some(unused) = keys.get("tls").or(keys.get("tokens")) {
            reader.report(
                unused.key,
                "this key applies only to TCP; add an `address`, or remove it",
            );
        }
        return;
    };

    let lacks_tokens = service != Service::Plugin && reader.list_at(keys, "tokens").is_empty();
    let is_off_loopback = address.is_some_and(|address| !address.ip().is_loopback());
    if lacks_tokens {
        reader.report(
            address_entry.key,
            "TCP needs tokens; add `tokens: [{token_file: PATH, profiles: [NAME]}]`",
        );
    } else if is_off_loopback && !keys.contains_key("tls") {
        reader.report(
            address_entry.key,
            "an address that is not loopback needs TLS; add `tls: {cert: PATH, key: PATH}`",
        );
    }
}

/// Reads a group's id or name, and returns its id.
fn read_group(reader: &Reader, node: &Node) -> Option<u32> {
    let name = reader.text(node)?;
    if let Ok(id) = name.parse() {
        return Some(id);
    }
    match Group::from_name(&name) {
        Ok(Some(group)) => Some(group.gid.as_raw()),
        Ok(None) | Err(_) => reader.mistake(
            node,
            format!("there is no group `{}`; create it", name.escape_debug()),
        ),
    }
}

/// Reads a socket's permissions, which are always octal.
fn read_mode(reader: &Reader, node: &Node) -> Option<u32> {
    let text = reader.text(node)?;
    match u32::from_str_radix(text.trim_start_matches("0o"), 8) {
        Ok(mode @ 0o600..=0o777) => Some(mode),
        _ => reader.mistake(node, "expected permissions from 600 to 777, such as `660`"),
    }
}

/// Reads `HOST:PORT`. If the host has several addresses, the first IPv4 one is preferred.
fn read_address(reader: &Reader, node: &Node) -> Option<SocketAddr> {
    let text = reader.text(node)?;
    if let Ok(addresses) = text.to_socket_addrs()
        && let Some(address) = addresses.min_by_key(SocketAddr::is_ipv6)
    {
        return Some(address);
    }
    reader.mistake(
        node,
        "expected an address and a port, such as `127.0.0.1:7440`",
    )
}

fn read_tokens(reader: &Reader, endpoint: &Map) -> HashMap<TokenDigest, Scope> {
    let mut tokens = HashMap::new();
    for node in reader.list_at(endpoint, "tokens") {
        if let Some((digest, scope)) = read_token(reader, node)
            && tokens.insert(digest, scope).is_some()
        {
            reader.report(
                node,
                "this token is listed twice; give one entry all its profiles",
            );
        }
    }
    tokens
}

/// Reads one entry of `tokens`.
fn read_token(reader: &Reader, node: &Node) -> Option<(TokenDigest, Scope)> {
    // A bare word here is probably the token itself. `record` would quote it in its mistake.
    let keys = match node.kind {
        Kind::Map(_) => reader.record(node, &["token", "token_file", "profiles"]),
        _ => Map::new(),
    };
    let profiles = reader.list_at(&keys, "profiles");
    let has_token = keys.contains_key("token") || keys.contains_key("token_file");
    if profiles.is_empty() || !has_token {
        return reader.mistake(
            node,
            "an entry has a token and its profiles; write `{token_file: PATH, profiles: [NAME]}`, \
             or `profiles: [\"*\"]` for all",
        );
    }

    let scope = read_scope(reader, profiles);
    let token = SecretReader::without_profile(reader).token(&keys)?;
    Some((TokenDigest::of(&token), scope))
}

fn read_scope(reader: &Reader, profiles: &[Node]) -> Scope {
    let mut names = BTreeSet::new();
    for node in profiles {
        if let Some(name) = reader.text(node)
            && (name == "*" || reader.check_name(node, "profile", &name))
        {
            names.insert(name);
        }
    }
    if names.contains("*") {
        Scope::All
    } else {
        Scope::Only(names)
    }
}
