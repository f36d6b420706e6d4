//! A plugin's keys that need nothing but their own values to be read: its environment, grants,
//! transport, queue and circuit breaker. A key that is absent has the core's default.

use std::collections::BTreeMap;

use hookwire_core::{
    grants::Grants,
    limits::{BreakerPolicy, QueueLimits, Retention},
    plugin::Delivery,
    program::{EnvFile, EnvFormat, Transport},
    template::Template,
};
use wildmatch::WildMatch;

use crate::{
    reader::{Map, Reader, optional},
    yaml::Kind,
};

/// The variables that the broker gives to each plugin that it launches.
const RESERVED_VARIABLES: [&str; 4] = [
    "HOOKWIRE_ADDRESS",
    "HOOKWIRE_TOKEN",
    "HOOKWIRE_PROFILE",
    "HOOKWIRE_DATA_DIR",
];

/// Reads the merged entries of `env`.
pub(super) fn env(reader: &Reader, variables: &Map) -> BTreeMap<String, Template> {
    let mut env = BTreeMap::new();
    for (&name, entry) in variables {
        if RESERVED_VARIABLES.contains(&name) {
            reader.report(entry.key, format!("the broker sets `{name}`; remove it"));
        } else if name.is_empty() || name.contains(['=', '\0']) {
            let message = "this cannot name a variable; write `NAME: value`";
            reader.report(entry.key, message);
        } else if let Kind::Null = entry.value.kind {
            env.insert(name.to_owned(), Template::default());
        } else if let Some(value) = reader.template(entry.value) {
            env.insert(name.to_owned(), value);
        }
    }
    env
}

/// Reads `env_from`. The file itself is read later, for each launch command.
pub(super) fn env_from(reader: &Reader, plugin: &Map) -> Option<EnvFile> {
    let entry = plugin.get("env_from")?;
    let keys = reader.record(entry.value, &["file", "keys", "format"]);
    let globs = reader.list_at(&keys, "keys");
    if globs.is_empty() || !keys.contains_key("file") {
        return reader.mistake(
            entry.key,
            r#"name a file and its keys, as in `{file: "{profile_home}/.env", keys: ["MY_*"]}`"#,
        );
    }

    let mut patterns = Vec::new();
    for node in globs {
        if let Some(glob) = reader.text(node) {
            patterns.push(WildMatch::new(&glob));
        }
    }
    let formats = [("plain", EnvFormat::Plain), ("dotenv", EnvFormat::Dotenv)];
    let format = optional(&keys, "format", |node| {
        reader.choice(node, "format", &formats)
    });
    Some(EnvFile {
        format: format.unwrap_or(EnvFormat::Plain),
        path: optional(&keys, "file", |node| reader.path(node))?,
        keys: patterns,
    })
}

/// Reads `inherit`.
pub(super) fn inherit(reader: &Reader, plugin: &Map) -> Vec<String> {
    let names = reader.list_at(plugin, "inherit").iter();
    names.filter_map(|node| reader.text(node)).collect()
}

/// Reads `provides`, `callbacks` and `time_limit`.
pub(super) fn grants(reader: &Reader, plugin: &Map) -> Grants {
    let read_list = |key, kind, names: &[&'static str]| {
        let choices: Vec<_> = names.iter().map(|&name| (name, name)).collect();
        let nodes = reader.list_at(plugin, key).iter();
        nodes
            .filter_map(|node| reader.choice(node, kind, &choices))
            .collect()
    };
    let time_limit = optional(plugin, "time_limit", |node| reader.duration(node));
    if let Some(entry) = plugin.get("time_limit")
        && !plugin.contains_key("provides")
        && !plugin.contains_key("callbacks")
    {
        let message = "`time_limit` is for `provides` and `callbacks`; a hook has a `deadline`";
        reader.report(entry.key, message);
    }
    Grants {
        provides: read_list("provides", "provision", &Grants::PROVISIONS),
        callbacks: read_list("callbacks", "callback", &Grants::CALLBACKS),
        time_limit: time_limit.unwrap_or(Grants::default().time_limit),
    }
}

/// Reads `transport`.
pub(super) fn transport(reader: &Reader, plugin: &Map) -> Transport {
    let choices = [("unix", Transport::Unix), ("tcp", Transport::Tcp)];
    let transport = optional(plugin, "transport", |node| {
        reader.choice(node, "transport", &choices)
    });
    transport.unwrap_or(Transport::Unix)
}

/// Reads `delivery`, and `queue`, whose defaults depend on it.
pub(super) fn delivery(reader: &Reader, plugin: &Map) -> Delivery {
    let in_memory = Delivery::Memory(QueueLimits::default());
    let durable = Delivery::Durable(Retention::default());
    let chosen = optional(plugin, "delivery", |node| {
        reader.choice(
            node,
            "delivery",
            &[("memory", in_memory), ("durable", durable)],
        )
    });

    let queue = reader.record_at(plugin, "queue", &["events", "bytes", "age"]);
    match chosen.unwrap_or(in_memory) {
        Delivery::Durable(default) => Delivery::Durable(Retention {
            limits: queue_limits(reader, &queue, default.limits),
            age: optional(&queue, "age", |node| reader.duration(node)).unwrap_or(default.age),
        }),
        Delivery::Memory(default) => {
            if let Some(age) = queue.get("age") {
                reader.report(
                    age.key,
                    "only a durable queue has an `age`; add `delivery: durable`, or remove it",
                );
            }
            Delivery::Memory(queue_limits(reader, &queue, default))
        }
    }
}

fn queue_limits(reader: &Reader, queue: &Map, default: QueueLimits) -> QueueLimits {
    let events = optional(queue, "events", |node| reader.count(node));
    let bytes = optional(queue, "bytes", |node| reader.bytes(node));
    QueueLimits {
        events: events.map_or(default.events, u64::from),
        bytes: bytes.unwrap_or(default.bytes),
    }
}

/// Reads `breaker`.
pub(super) fn breaker(reader: &Reader, plugin: &Map) -> BreakerPolicy {
    let keys = reader.record_at(plugin, "breaker", &["failures", "cooldown"]);
    let failures = optional(&keys, "failures", |node| reader.count(node));
    let cooldown = optional(&keys, "cooldown", |node| reader.duration(node));

    let default = BreakerPolicy::default();
    BreakerPolicy {
        failures: failures.unwrap_or(default.failures),
        cooldown: cooldown.unwrap_or(default.cooldown),
    }
}
