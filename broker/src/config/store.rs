//! `store`: where durable queues are kept, if not in the home.

use std::path::PathBuf;

use async_nats::{ConnectOptions, ServerAddr};

use super::{
    reader::{Map, get},
    secrets::Secrets,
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
const MAX_PARTITIONS: u32 = 256;

#[derive(Clone, Default, PartialEq)]
pub(crate) struct NatsSettings {
    pub(crate) servers: Vec<ServerAddr>,
    /// The fleet's, which starts each of its subjects and streams.
    pub(crate) name: String,
    pub(crate) partitions: u32,
    /// Which share of how many. `None` if this broker only publishes.
    pub(crate) share: Option<(u32, u32)>,
    pub(crate) replicas: Option<u32>,
    pub(crate) access: Access,
}

#[derive(Clone, Default, PartialEq)]
pub(crate) struct Access {
    credentials: Option<String>,
    token: Option<String>,
    login: Option<(String, String)>,
    /// The client reads these at each connection, and so takes renewed ones.
    ca: Option<PathBuf>,
    identity: Option<(PathBuf, PathBuf)>,
    needs_tls: bool,
}

impl NatsSettings {
    pub(super) fn read(secrets: &Secrets, top: &Map) -> Option<Self> {
        let reader = secrets.reader;
        let entry = *reader.section(top, "store", &["nats"]).get("nats")?;
        let keys = reader.record(entry.value, &KEYS);
        let urls = get(&keys, "url", |node| Some(reader.list(node))).unwrap_or_default();
        if urls.is_empty() {
            reader.report(
                entry.key,
                r#"name a server, as in `nats: {url: "nats://127.0.0.1:4222"}`"#,
            );
        }
        let partitions = get(&keys, "partitions", |node| match reader.count(node)? {
            count @ 1..=MAX_PARTITIONS => Some(count),
            _ => reader.mistake(node, format!("use 1 to {MAX_PARTITIONS} partitions")),
        });
        let partitions = partitions.unwrap_or(16);
        let replicas = get(&keys, "replicas", |node| match reader.count(node)? {
            count @ 1..=5 => Some(count),
            _ => reader.mistake(node, "JetStream keeps 1 to 5 replicas"),
        });
        let name = get(&keys, "name", |node| {
            reader
                .text(node)
                .filter(|name| reader.valid_name(node, "fleet", name))
        });
        Some(Self {
            servers: urls
                .iter()
                .flat_map(|node| servers(secrets, node))
                .flatten()
                .collect(),
            name: name.unwrap_or_else(|| "hookwire".to_owned()),
            partitions,
            share: keys.get("consume").map_or(Some((0, 1)), |entry| {
                share(secrets, entry.value, partitions)
            }),
            replicas,
            access: Access::read(secrets, &keys),
        })
    }

    /// The partitions that this broker delivers.
    pub(crate) fn consumed(&self) -> impl Iterator<Item = u32> {
        (0..self.partitions).filter(|partition| {
            self.share
                .is_some_and(|(index, count)| partition % count == index)
        })
    }
}

/// NATS's own tools take a list with commas, so this does too.
fn servers(secrets: &Secrets, node: &Node) -> Option<Vec<ServerAddr>> {
    match secrets.text(node)? {
        urls if urls.contains('@') => secrets.reader.mistake(
            node,
            "give `user` and `password`, or `token`, beside the url",
        ),
        urls => urls
            .split(',')
            .map(|url| url.trim().parse().ok())
            .collect::<Option<_>>()
            .or_else(|| {
                secrets
                    .reader
                    .mistake(node, "expected `nats://HOST:PORT` or `tls://HOST:PORT`")
            }),
    }
}

fn share(secrets: &Secrets, node: &Node, partitions: u32) -> Option<(u32, u32)> {
    let text = secrets.text(node)?;
    match (
        text.as_str(),
        text.split_once('/')
            .and_then(|(index, count)| index.trim().parse().ok().zip(count.trim().parse().ok())),
    ) {
        ("all", _) => Some((0, 1)),
        ("none", _) => None,
        (_, Some((_, count))) if count > partitions => secrets.reader.mistake(
            node,
            format!("{partitions} partitions make at most {partitions} shares"),
        ),
        (_, Some((index, count))) if index < count => Some((index, count)),
        _ => secrets.reader.mistake(
            node,
            "expected `all`, `none` or a share; those of two brokers are `0/2` and `1/2`",
        ),
    }
}

impl Access {
    fn read(secrets: &Secrets, keys: &Map) -> Self {
        let reader = secrets.reader;
        let credentials = get(keys, "credentials_file", |node| {
            let text = String::from_utf8_lossy(&secrets.file(node)?).into_owned();
            let is_valid = ConnectOptions::with_credentials(&text).is_ok();
            if is_valid {
                Some(text)
            } else {
                reader.mistake(
                    node,
                    "this is not a NATS credentials file, with a JWT and a seed",
                )
            }
        });
        let login = match (keys.get("user"), keys.get("password")) {
            (Some(user), Some(password)) => {
                secrets.text(user.value).zip(secrets.text(password.value))
            }
            (one, other) => one
                .or(other)
                .and_then(|it| reader.mistake(it.key, "give both `user` and `password`")),
        };
        let tls = reader.section(keys, "tls", &["ca", "cert", "key"]);
        let path = |key| {
            get(&tls, key, |node| secrets.file(node).and(secrets.text(node)))
                .map(|it| secrets.folder.join(it))
        };
        let identity = secrets.identity(&tls).and(path("cert").zip(path("key")));
        Self {
            credentials,
            token: secrets.token(keys),
            login,
            ca: path("ca"),
            identity,
            needs_tls: keys.contains_key("tls"),
        }
    }

    pub(crate) fn options(&self) -> std::io::Result<ConnectOptions> {
        let Self {
            credentials,
            token,
            login,
            ca,
            identity,
            needs_tls,
        } = self.clone();
        let options = credentials
            .iter()
            .try_fold(ConnectOptions::new(), |options, text| {
                options.credentials(text)
            })?;
        let options = token.into_iter().fold(options, ConnectOptions::token);
        let options = login
            .into_iter()
            .fold(options, |options, (user, password)| {
                options.user_and_password(user, password)
            });
        let options = identity.into_iter().fold(options, |options, (cert, key)| {
            options.add_client_certificate(cert, key)
        });
        Ok(ca
            .into_iter()
            .fold(options, ConnectOptions::add_root_certificates)
            .require_tls(needs_tls))
    }
}
