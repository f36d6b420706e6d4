//! The section `store.nats`: how a broker joins a fleet. Nothing here connects to NATS.

use std::{io, path::PathBuf};

use async_nats::{ConnectOptions, ServerAddr};

use crate::{
    reader::{Entry, Map, Reader, optional},
    secrets::SecretReader,
    yaml::Node,
};

const KEYS: [&str; 11] = [
    "url",
    "partitions",
    "consume",
    "name",
    "replicas",
    "credentials_file",
    "token",
    "token_file",
    "user",
    "password",
    "tls",
];
const DEFAULT_FLEET_NAME: &str = "hookwire";
const DEFAULT_PARTITIONS: u32 = 16;
const MAX_PARTITIONS: u32 = 256;
/// The share of a broker that delivers every partition.
const WHOLE_SHARE: (u32, u32) = (0, 1);

/// How a broker joins a fleet.
#[derive(Clone, Default, PartialEq)]
pub struct NatsSettings {
    /// The servers of the NATS cluster.
    pub servers: Vec<ServerAddr>,
    /// The fleet's name, with which each of its subjects and streams starts.
    pub name: String,
    /// The number of partitions of each queue.
    pub partitions: u32,
    /// The share of the partitions that this broker delivers, as its index and the number of
    /// shares. A broker with no share only publishes.
    pub share: Option<(u32, u32)>,
    /// How many copies of each stream JetStream keeps, if that is configured.
    pub replicas: Option<u32>,
    /// How the broker and the servers prove who they are.
    pub access: NatsAccess,
}

/// The credentials and certificates for a connection to NATS.
#[derive(Clone, Default, PartialEq)]
pub struct NatsAccess {
    /// The text of a credentials file.
    credentials: Option<String>,
    token: Option<String>,
    login: Option<Login>,
    // The certificates are kept as paths. The client reads them at each connection, and so picks up
    // renewed ones.
    ca: Option<PathBuf>,
    identity: Option<IdentityFiles>,
    needs_tls: bool,
}

#[derive(Clone, PartialEq)]
struct Login {
    user: String,
    password: String,
}

#[derive(Clone, PartialEq)]
struct IdentityFiles {
    cert: PathBuf,
    key: PathBuf,
}

impl NatsSettings {
    pub(super) fn read(reader: &Reader, entry: Entry) -> Self {
        let keys = reader.record(entry.value, &KEYS);

        let urls = reader.list_at(&keys, "url");
        if urls.is_empty() {
            reader.report(
                entry.key,
                r#"name a server, as in `nats: {url: "nats://127.0.0.1:4222"}`"#,
            );
        }
        let mut servers = Vec::new();
        for node in urls {
            servers.extend(read_servers(reader, node).unwrap_or_default());
        }

        let name = optional(&keys, "name", |node| {
            let name = reader.text(node);
            name.filter(|name| reader.check_name(node, "fleet", name))
        });
        let replicas = optional(&keys, "replicas", |node| match reader.count(node)? {
            count @ 1..=5 => Some(count),
            _ => reader.mistake(node, "JetStream keeps 1 to 5 replicas"),
        });
        let partitions = optional(&keys, "partitions", |node| match reader.count(node)? {
            count @ 1..=MAX_PARTITIONS => Some(count),
            _ => reader.mistake(node, format!("use 1 to {MAX_PARTITIONS} partitions")),
        });
        let partitions = partitions.unwrap_or(DEFAULT_PARTITIONS);
        let share = match keys.get("consume") {
            Some(consume) => read_share(reader, consume.value, partitions),
            None => Some(WHOLE_SHARE),
        };

        Self {
            servers,
            name: name.unwrap_or_else(|| DEFAULT_FLEET_NAME.to_owned()),
            partitions,
            share,
            replicas,
            access: NatsAccess::read(&SecretReader::without_profile(reader), &keys),
        }
    }
}

/// Reads one item of `url`. As with NATS's own tools, it may list several servers with commas.
fn read_servers(reader: &Reader, node: &Node) -> Option<Vec<ServerAddr>> {
    let urls = reader.text(node)?;
    if urls.contains('@') {
        return reader.mistake(
            node,
            "give `user` and `password`, or `token`, beside the url",
        );
    }

    let mut servers = Vec::new();
    for url in urls.split(',') {
        let Ok(server) = url.trim().parse() else {
            return reader.mistake(node, "expected `nats://HOST:PORT` or `tls://HOST:PORT`");
        };
        servers.push(server);
    }
    Some(servers)
}

/// Reads `consume`. Returns `None` for `none`, as well as for a mistake.
fn read_share(reader: &Reader, node: &Node, partitions: u32) -> Option<(u32, u32)> {
    let text = reader.text(node)?;
    match text.as_str() {
        "all" => return Some(WHOLE_SHARE),
        "none" => return None,
        _ => {}
    }
    match parse_fraction(&text) {
        Some((_, count)) if count > partitions => reader.mistake(
            node,
            format!("{partitions} partitions make at most {partitions} shares"),
        ),
        Some((index, count)) if index < count => Some((index, count)),
        _ => reader.mistake(
            node,
            "expected `all`, `none` or a share; those of two brokers are `0/2` and `1/2`",
        ),
    }
}

/// Parses `INDEX/COUNT`.
fn parse_fraction(text: &str) -> Option<(u32, u32)> {
    let (index, count) = text.split_once('/')?;
    Some((index.trim().parse().ok()?, count.trim().parse().ok()?))
}

impl NatsAccess {
    fn read(secrets: &SecretReader, keys: &Map) -> Self {
        let tls = secrets
            .reader
            .record_at(keys, "tls", &["ca", "cert", "key"]);
        Self {
            credentials: optional(keys, "credentials_file", |node| {
                read_credentials(secrets, node)
            }),
            token: secrets.token(keys),
            login: read_login(secrets.reader, keys),
            ca: optional(&tls, "ca", |node| readable_path(secrets, node)),
            identity: read_identity(secrets, &tls),
            needs_tls: keys.contains_key("tls"),
        }
    }

    /// Returns the client's options, with these credentials and certificates.
    pub fn options(&self) -> io::Result<ConnectOptions> {
        let mut options = ConnectOptions::new();
        if let Some(credentials) = &self.credentials {
            options = options.credentials(credentials)?;
        }
        if let Some(token) = &self.token {
            options = options.token(token.clone());
        }
        if let Some(login) = &self.login {
            options = options.user_and_password(login.user.clone(), login.password.clone());
        }
        if let Some(files) = &self.identity {
            options = options.add_client_certificate(files.cert.clone(), files.key.clone());
        }
        if let Some(ca) = &self.ca {
            options = options.add_root_certificates(ca.clone());
        }
        Ok(options.require_tls(self.needs_tls))
    }
}

fn read_credentials(secrets: &SecretReader, node: &Node) -> Option<String> {
    let text = String::from_utf8_lossy(&secrets.file(node)?).into_owned();
    match ConnectOptions::with_credentials(&text) {
        Ok(_) => Some(text),
        Err(_) => secrets.reader.mistake(
            node,
            "this is not a NATS credentials file, with a JWT and a seed",
        ),
    }
}

fn read_login(reader: &Reader, keys: &Map) -> Option<Login> {
    match (keys.get("user"), keys.get("password")) {
        (Some(user), Some(password)) => {
            // Both are read before the first `?`, so that each of their mistakes is reported.
            let user = reader.text(user.value);
            let password = reader.text(password.value);
            Some(Login {
                user: user?,
                password: password?,
            })
        }
        (Some(only), None) | (None, Some(only)) => {
            reader.mistake(only.key, "give both `user` and `password`")
        }
        (None, None) => None,
    }
}

fn read_identity(secrets: &SecretReader, tls: &Map) -> Option<IdentityFiles> {
    let cert = optional(tls, "cert", |node| readable_path(secrets, node));
    let key = optional(tls, "key", |node| readable_path(secrets, node));
    // This reports a `cert` without a `key`, and the reverse.
    secrets.identity(tls)?;
    Some(IdentityFiles {
        cert: cert?,
        key: key?,
    })
}

/// Returns the path that `node` names, if the file can be read now.
fn readable_path(secrets: &SecretReader, node: &Node) -> Option<PathBuf> {
    secrets.file(node)?;
    Some(secrets.reader.folder.join(secrets.text(node)?))
}
