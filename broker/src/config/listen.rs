//! `listen`: who may reach each service, and how.

use std::{
    collections::{BTreeSet, HashMap},
    net::{SocketAddr, ToSocketAddrs},
    sync::Arc,
};

use anyhow::{Context, Result};
use nix::unistd::Group;
use rustls::{
    RootCertStore, ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::WebPkiClientVerifier,
};

use super::{
    reader::{Entry, Map, get},
    secrets::{Secrets, TokenDigest},
    yaml::Node,
};

pub(crate) const SERVICES: [&str; 3] = ["gateway", "plugin", "admin"];

pub(crate) struct Listen {
    doors: [Door; 3],
    pub(crate) http: Option<SocketAddr>,
}

/// The ways into one service.
pub(crate) struct Door {
    pub(crate) group: Option<u32>,
    pub(crate) mode: u32,
    pub(crate) address: Option<SocketAddr>,
    pub(crate) tls: Option<Arc<ServerConfig>>,
    pub(crate) tokens: HashMap<TokenDigest, Scope>,
}

/// The profiles that a caller may speak for.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Scope {
    All,
    Only(BTreeSet<String>),
}

impl Scope {
    pub(crate) fn has(&self, profile: &str) -> bool {
        !matches!(self, Self::Only(profiles) if !profiles.contains(profile))
    }
}

impl Listen {
    pub(super) fn read(secrets: &Secrets, top: &Map) -> Self {
        let listen = secrets
            .reader
            .section(top, "listen", &["gateway", "plugin", "admin", "http"]);
        let http = get(&listen, "http", |node| address(secrets, node));
        Self {
            doors: SERVICES.map(|service| door(secrets, &listen, service)),
            http,
        }
    }

    pub(crate) fn door(&self, service: &str) -> &Door {
        &self.doors[SERVICES
            .iter()
            .position(|it| *it == service)
            .expect("it is one of the three")]
    }

    /// Whether the same sockets serve both, so that a reload can go from one to the other.
    pub(crate) fn binds_alike(&self, other: &Self) -> bool {
        let bound = |door: &Door| (door.group, door.mode, door.address, door.tls.is_some());
        self.http == other.http
            && self
                .doors
                .iter()
                .map(bound)
                .eq(other.doors.iter().map(bound))
    }
}

fn door(secrets: &Secrets, listen: &Map, service: &str) -> Door {
    let reader = secrets.reader;
    // A plugin's token is in its definition.
    let keys =
        &["address", "tls", "group", "mode", "tokens"][..if service == "plugin" { 4 } else { 5 }];
    let keys = reader.section(listen, service, keys);
    let group = get(&keys, "group", |node| {
        let name = reader.text(node)?;
        let id = name
            .parse()
            .ok()
            .or_else(|| Some(Group::from_name(&name).ok()??.gid.as_raw()));
        id.or_else(|| {
            reader.mistake(
                node,
                format!("there is no group `{}`; create it", name.escape_debug()),
            )
        })
    });
    let mode = get(&keys, "mode", |node| {
        let mode = u32::from_str_radix(reader.text(node)?.trim_start_matches("0o"), 8).ok();
        let mode = mode.filter(|mode| (0o600..=0o777).contains(mode));
        mode.or_else(|| reader.mistake(node, "expected permissions from 600 to 777, such as `660`"))
    });
    let (address, tls) = (
        get(&keys, "address", |node| address(secrets, node)),
        keys.get("tls"),
    );
    let grants = get(&keys, "tokens", |node| Some(reader.list(node))).unwrap_or_default();
    match (keys.get("address"), tls.or(keys.get("tokens"))) {
        (Some(at), _) if grants.is_empty() && service != "plugin" => {
            reader.report(
                at.key,
                "TCP needs tokens; add `tokens: [{token_file: PATH, profiles: [NAME]}]`",
            );
        }
        (Some(at), _)
            if tls.is_none() && address.is_some_and(|address| !address.ip().is_loopback()) =>
        {
            reader.report(
                at.key,
                "off loopback a token needs TLS; add `tls: {cert: PATH, key: PATH}`",
            );
        }
        (None, Some(unused)) => reader.report(
            unused.key,
            "this holds only on TCP; add an `address`, or remove it",
        ),
        _ => {}
    }
    let mut tokens = HashMap::new();
    for (node, (digest, scope)) in grants
        .iter()
        .filter_map(|node| Some((node, grant(secrets, node)?)))
    {
        if tokens.insert(digest, scope).is_some() {
            reader.report(
                node,
                "this token is listed twice; give one entry all its profiles",
            );
        }
    }
    let mode = mode.unwrap_or(if group.is_some() { 0o660 } else { 0o600 });
    Door {
        group,
        mode,
        address,
        tls: tls.and_then(|entry| server_tls(secrets, *entry)),
        tokens,
    }
}

fn address(secrets: &Secrets, node: &Node) -> Option<SocketAddr> {
    let found = secrets
        .text(node)?
        .to_socket_addrs()
        .ok()
        .and_then(|all| all.min_by_key(SocketAddr::is_ipv6));
    found.or_else(|| {
        secrets.reader.mistake(
            node,
            "expected an address and a port, such as `127.0.0.1:7440`",
        )
    })
}

fn grant(secrets: &Secrets, node: &Node) -> Option<(TokenDigest, Scope)> {
    let (reader, example) = (
        secrets.reader,
        r#"write `{token_file: PATH, profiles: [NAME]}`, or `profiles: ["*"]` for all"#,
    );
    // A mistake about a bare word would quote the token.
    let keys = if matches!(node.kind, super::yaml::Kind::Map(_)) {
        reader.record(node, &["token", "token_file", "profiles"])
    } else {
        Map::new()
    };
    let named = get(&keys, "profiles", |node| Some(reader.list(node))).unwrap_or_default();
    if named.is_empty() || keys.len() < 2 {
        return reader.mistake(
            node,
            format!("an entry has a token and its profiles; {example}"),
        );
    }
    let name = |node| {
        reader
            .text(node)
            .filter(|name| name == "*" || reader.valid_name(node, "profile", name))
    };
    let profiles: BTreeSet<_> = named.iter().filter_map(name).collect();
    let scope = if profiles.contains("*") {
        Scope::All
    } else {
        Scope::Only(profiles)
    };
    Some((TokenDigest::of(&secrets.token(&keys)?), scope))
}

#[allow(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but the alternative takes minutes longer to build"
)]
fn server_tls(secrets: &Secrets, entry: Entry) -> Option<Arc<ServerConfig>> {
    let keys = secrets
        .reader
        .record(entry.value, &["cert", "key", "client_ca"]);
    if !keys.contains_key("cert") {
        return secrets.reader.mistake(
            entry.key,
            "name the files, as in `tls: {cert: PATH, key: PATH}`",
        );
    }
    let ((cert, key), client_ca) = (
        secrets.identity(&keys)?,
        get(&keys, "client_ca", |node| secrets.file(node)),
    );
    let build = || {
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let builder = ServerConfig::builder_with_provider(Arc::clone(&provider))
            .with_safe_default_protocol_versions()?;
        let builder = match client_ca {
            Some(pem) => {
                let mut roots = RootCertStore::empty();
                certificates(&pem)
                    .context("`client_ca`")?
                    .into_iter()
                    .try_for_each(|ca| roots.add(ca))?;
                builder.with_client_cert_verifier(
                    WebPkiClientVerifier::builder_with_provider(roots.into(), provider).build()?,
                )
            }
            None => builder.with_no_client_auth(),
        };
        let key = PrivateKeyDer::from_pem_slice(&key)
            .ok()
            .context("`key` holds no private key in PEM")?;
        let mut config = builder.with_single_cert(certificates(&cert).context("`cert`")?, key)?;
        config.alpn_protocols = vec![b"h2".to_vec()];
        anyhow::Ok(Arc::new(config))
    };
    build().map_or_else(
        |why| {
            secrets
                .reader
                .mistake(entry.key, format!("these files cannot be used: {why:#}"))
        },
        Some,
    )
}

pub(super) fn certificates(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>> {
    let all = CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>();
    all.ok()
        .filter(|all| !all.is_empty())
        .context("it holds no certificate in PEM")
}
