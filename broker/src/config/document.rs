//! The top level of the file, and its profiles.

use std::{
    collections::{HashMap, HashSet},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use hookwire_plugins::Redactor;
use hookwire_proto::{
    catalogue::{Catalogue, Hook},
    wire,
};
use indexmap::IndexMap;

use super::{
    Canary, Config, Limits, Listen, NatsSettings, Program, Unlisted,
    plugin::PluginReader,
    reader::{Entry, Map, Reader, get},
    secrets::Secrets,
    yaml::{Kind, Node},
};
use crate::{closing::Timeouts, hermes::Hermes};

const KEYS: [&str; 13] = [
    "version",
    "plugins",
    "profiles",
    "budgets",
    "unlisted_profiles",
    "hooks",
    "hermes_home",
    "limits",
    "closing",
    "redact",
    "listen",
    "canaries",
    "store",
];

/// A profile's plugins by name, each with the entries that amend it.
type Listing<'n> = IndexMap<&'n str, Vec<&'n Node>>;

pub(super) fn read(reader: &Reader, root: &Node, folder: &Path) -> Config {
    let mut top = reader.map(root);
    // As in Compose, keys that start with `x-` are a place for anchors.
    top.retain(|name, entry| {
        !name.starts_with("x-") && reader.known(entry.key, "key", name, KEYS.into_iter())
    });
    let section = |key| get(&top, key, |node| Some(reader.map(node))).unwrap_or_default();
    match top.get("version") {
        None => reader.report(
            root,
            "the file has no `version`; start it with `version: 1`",
        ),
        Some(version) if reader.literal(version.value).is_none_or(|text| text == "1") => {}
        Some(version) => reader.report(version.value, "this hookwire reads `version: 1` only"),
    }

    let catalogue = catalogue(reader, &section("hooks"), &section("budgets"));
    let hermes = hermes(reader, &top, folder);
    let definitions = section("plugins");
    let mut listings: IndexMap<&str, Listing> = IndexMap::new();
    for (name, entry) in section("profiles") {
        if name == "*" || reader.valid_name(entry.key, "profile", name) {
            listings.insert(name, listing(reader, entry, &definitions));
        }
    }

    let redactor = Arc::new(redactor(reader, &top));
    let plugins = PluginReader {
        reader,
        redactor: &redactor,
        catalogue: &catalogue,
        folder,
        hermes: &hermes,
    };
    let used: HashSet<&str> = listings
        .values()
        .flat_map(|listing| listing.keys().copied())
        .collect();
    for (name, definition) in &definitions {
        if reader.valid_name(definition.key, "plugin", name) && !used.contains(name) {
            reader.warn(
                definition.key,
                format!("plugin `{name}` is in no profile, so it never runs"),
            );
            plugins.read(name, *definition, &[], None);
        }
    }
    let resolve = |profile: &str, listing: &Listing| -> Vec<_> {
        let read = |(name, amendments): (&&str, &Vec<_>)| {
            plugins.read(name, definitions[name], amendments, Some(profile))
        };
        listing.iter().filter_map(read).map(Arc::new).collect()
    };
    let every_profile = listings.shift_remove("*");
    let profiles = listings.into_iter().map(|(profile, own)| {
        // A plugin of "*" that a profile lists again keeps its place, and takes that profile's amendments.
        let mut listing = every_profile.clone().unwrap_or_default();
        for (name, amendments) in own {
            listing.entry(name).or_default().extend(amendments);
        }
        (profile.to_owned(), resolve(profile, &listing))
    });

    let policies = [("allow", Unlisted::Allow), ("block", Unlisted::Block)];
    let canaries = get(&top, "canaries", |node| Some(reader.list(node))).unwrap_or_default();
    let config = Config {
        canaries: canaries
            .iter()
            .filter_map(|node| Canary::read(reader, node, &catalogue, &hermes))
            .collect(),
        listen: Listen::read(
            &Secrets {
                reader,
                folder,
                filling: None,
            },
            &top,
        ),
        nats: NatsSettings::read(
            &Secrets {
                reader,
                folder,
                filling: None,
            },
            &top,
        ),
        profiles: profiles.collect(),
        every_profile: every_profile.as_ref().map(|listing| resolve("*", listing)),
        unlisted_profiles: get(&top, "unlisted_profiles", |node| {
            reader.choice(node, "policy", &policies)
        }),
        limits: limits(reader, &top),
        closing: closing(reader, &top),
        folder: folder.to_owned(),
        environment: reader.environment.clone(),
        digest: String::new(),
        warnings: Vec::new(),
        hermes,
        catalogue,
    };
    let mut holders = HashMap::new();
    for plugin in config.plugins() {
        if let Program::DialsIn(token) = plugin.program
            && let Some(other) = holders
                .insert(token, &plugin.name)
                .filter(|other| **other != plugin.name)
        {
            reader.report(
                definitions[&*plugin.name].key,
                format!("plugin `{other}` has the same token; give each its own"),
            );
        }
    }
    config
}

fn listing<'n>(reader: &Reader, profile: Entry<'n>, definitions: &Map) -> Listing<'n> {
    let items = match profile.value.kind {
        Kind::List(_) => reader.mistake(
            profile.key,
            "a profile's list goes under `plugins:`, as in `work: {plugins: [a, b]}`",
        ),
        _ => get(
            &reader.record(profile.value, &["plugins"]),
            "plugins",
            |node| Some(reader.list(node)),
        ),
    };
    let mut listing = Listing::new();
    for item in items.unwrap_or_default() {
        let named = match &item.kind {
            Kind::Map(_) => match reader.map(item).into_iter().collect::<Vec<_>>()[..] {
                [(name, entry)] => Some((name, vec![entry.value])),
                _ => reader.mistake(
                    item,
                    "an entry names one plugin, as in `- name: {env: …}`; check the indentation",
                ),
            },
            _ => reader.literal(item).map(|name| (name, Vec::new())),
        };
        if let Some((name, amendments)) = named
            && reader.known(item, "plugin", name, definitions.keys().copied())
            && listing.insert(name, amendments).is_some()
        {
            reader.report(
                item,
                format!("plugin `{name}` is listed twice in this profile; keep one"),
            );
        }
    }
    listing
}

fn catalogue(reader: &Reader, added: &Map, budgets: &Map) -> Catalogue {
    let mut catalogue = Catalogue::bundled().clone();
    for (name, entry) in added {
        if catalogue.hooks.contains_key(*name) {
            reader.report(
                entry.key,
                format!("hook `{name}` exists already; to subscribe to it, list it under a plugin"),
            );
        } else if reader.valid_name(entry.key, "hook", name) {
            catalogue.hooks.insert(
                (*name).to_owned(),
                added_hook(reader, *entry).unwrap_or_default(),
            );
        }
    }
    for (name, entry) in budgets {
        reader.known(
            entry.key,
            "hook",
            name,
            catalogue.hooks.keys().map(String::as_str),
        );
        if let (Some(budget), Some(hook)) =
            (reader.duration(entry.value), catalogue.hooks.get_mut(*name))
        {
            hook.budget_ms = wire::millis(budget);
        }
    }
    catalogue
}

fn added_hook(reader: &Reader, entry: Entry) -> Option<Hook> {
    let keys = [
        "veto",
        "transform",
        "field",
        "fail_closed",
        "tool",
        "by_name",
        "metadata",
        "content",
    ];
    let traits = reader
        .record(entry.value, &keys)
        .into_iter()
        .map(|(key, entry)| (key, reader.json(entry.value)));
    match serde_json::from_value::<Hook>(traits.collect()) {
        Err(error) => reader.mistake(
            entry.key,
            format!("this hook is not well described: {error}"),
        ),
        Ok(hook) if hook.replaces_value() && hook.field.is_empty() => reader.mistake(
            entry.key,
            "name the `field` that this hook's transforms replace",
        ),
        Ok(hook) => Some(hook),
    }
}

fn hermes(reader: &Reader, top: &Map, folder: &Path) -> Hermes {
    let written =
        get(top, "hermes_home", |node| reader.text(node)).map(|path| match path.starts_with('~') {
            true => PathBuf::from(path),
            false => folder.join(path),
        });
    Hermes::find(written, reader.environment)
}

fn limits(reader: &Reader, top: &Map) -> Limits {
    let keys = ["unlisted_profiles", "unresponsive", "drain"];
    let limits = reader.section(top, "limits", &keys);
    let seconds = |key, default| {
        get(&limits, key, |node| reader.duration(node)).unwrap_or(Duration::from_secs(default))
    };
    Limits {
        unlisted_profiles: get(&limits, "unlisted_profiles", |node| reader.count(node))
            .unwrap_or(128) as usize,
        unresponsive: seconds("unresponsive", 30),
        drain: seconds("drain", 3),
    }
}

fn closing(reader: &Reader, top: &Map) -> Timeouts {
    let (closing, default) = (
        reader.section(
            top,
            "closing",
            &["after_error", "idle_turn", "idle_session", "sessions"],
        ),
        Timeouts::default(),
    );
    let time = |key, default| get(&closing, key, |node| reader.duration(node)).unwrap_or(default);
    Timeouts {
        after_error: time("after_error", default.after_error),
        idle_turn: time("idle_turn", default.idle_turn),
        idle_session: time("idle_session", default.idle_session),
        max_sessions: get(&closing, "sessions", |node| reader.count(node))
            .map_or(default.max_sessions, |count| count as usize),
    }
}

fn redactor(reader: &Reader, top: &Map) -> Redactor {
    let (redact, mut redactor) = (
        reader.section(top, "redact", &["patterns", "keys"]),
        Redactor::default(),
    );
    let items = |key| get(&redact, key, |node| Some(reader.list(node))).unwrap_or_default();
    for node in items("patterns") {
        if let Some(Err(why)) = reader
            .text(node)
            .map(|pattern| redactor.add_pattern(&pattern))
        {
            reader.report(node, why);
        }
    }
    items("keys")
        .iter()
        .filter_map(|node| reader.text(node))
        .for_each(|name| redactor.add_key(&name));
    redactor
}
