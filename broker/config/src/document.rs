//! The top level of the file. This module checks its keys, and hands each section to its reader.

use std::{path::PathBuf, sync::Arc};

use hookwire_core::redactors::Redactors;
use hookwire_core::routing::{RoutingConfig, UnlistedPolicy};
use hookwire_redaction::Redactor;

use crate::{
    builtin::Builtin,
    canary,
    config::Config,
    history, hooks,
    host::HostConfig,
    limits,
    listen::Listen,
    plugin::PluginReader,
    profiles,
    reader::{Map, Reader, optional},
    store::Store,
    yaml::Node,
};

const UNLISTED_POLICIES: [(&str, UnlistedPolicy); 2] = [
    ("allow", UnlistedPolicy::Allow),
    ("block", UnlistedPolicy::Block),
];

/// Reads the whole file. The result is meaningful only if `reader` has noted no mistake, and the
/// caller fills in its `source`, `digest` and `warnings`.
pub(crate) fn read(
    reader: &Reader,
    root: &Node,
    builtins: &[Builtin],
    host: &Arc<dyn HostConfig>,
) -> Config {
    let top = top_level(reader, root, host.as_ref());
    check_version(reader, root, &top);

    // Plugins and canaries depend on these three.
    let catalogue = hooks::read_catalogue(reader, &top);
    let host_home = host_home(reader, &top, host.as_ref());
    let redactors = Arc::new(Redactors::new(redactor(reader, &top)));

    let plugin_reader = PluginReader {
        reader,
        builtins,
        host: host.as_ref(),
        host_home: &host_home,
        catalogue: &catalogue,
        redactors: &redactors,
        valid_configs: Default::default(),
        manifests: Default::default(),
    };
    let mut profiles = profiles::read(&plugin_reader, &top);
    history::add(&plugin_reader, &top, &mut profiles);
    let canaries = canary::read_all(
        reader,
        reader.list_at(&top, "canaries"),
        &catalogue,
        host.as_ref(),
        &host_home,
    );

    let (limits, max_unlisted) = limits::read_limits(reader, &top);
    let unlisted_policy = optional(&top, "unlisted_profiles", |node| {
        reader.choice(node, "policy", &UNLISTED_POLICIES)
    });
    let routing = RoutingConfig {
        catalogue,
        profiles: profiles.listed,
        every_profile: profiles.every_profile,
        lists_every_profile: profiles.lists_every_profile,
        unlisted_policy,
        max_unlisted,
    };
    let has_redacted_plugin = routing.plugins().any(|plugin| plugin.is_redacted());
    let subscriptions = routing.plugins().flat_map(|plugin| &plugin.subscriptions);
    let named_hooks = subscriptions.map(|it| it.hook.clone()).collect();

    Config {
        folder: reader.folder.to_owned(),
        source: String::new(),
        digest: String::new(),
        named_hooks,
        environment: reader.environment.clone(),
        host_home,
        has_redacted_plugin,
        routing: Arc::new(routing),
        redactors,
        secret_files: Default::default(),
        limits,
        closing: limits::read_closing(reader, &top),
        listen: Listen::read(reader, &top),
        store: Store::read(reader, &top),
        canaries,
        warnings: Vec::new(),
        host: Arc::clone(host),
    }
}

/// Returns the top-level entries, and reports those whose keys are unknown.
fn top_level<'n>(reader: &Reader, root: &'n Node, host: &dyn HostConfig) -> Map<'n> {
    // A mistake lists the keys in this order.
    let mut keys = vec![
        "version",
        "plugins",
        "profiles",
        "budgets",
        "unlisted_profiles",
        "hooks",
    ];
    if let Some(host_keys) = host.keys() {
        keys.push(host_keys.home);
    }
    keys.extend([
        "limits", "closing", "redact", "listen", "canaries", "store", "history",
    ]);

    let mut top = reader.map(root);
    // As in Compose files, keys that start with `x-` are a place for anchors.
    top.retain(|name, _| !name.starts_with("x-"));
    top.retain(|name, entry| reader.check_known(entry.key, "key", name, keys.iter().copied()));
    top
}

fn check_version(reader: &Reader, root: &Node, top: &Map) {
    let Some(version) = top.get("version") else {
        let message = "the file has no `version`; start it with `version: 1`";
        reader.report(root, message);
        return;
    };
    if let Some(text) = reader.literal(version.value)
        && text != "1"
    {
        reader.report(version.value, "this hookwire reads `version: 1` only");
    }
}

fn host_home(reader: &Reader, top: &Map, host: &dyn HostConfig) -> PathBuf {
    let written = match host.keys() {
        Some(keys) => optional(top, keys.home, |node| reader.text(node)),
        None => None,
    };
    let configured = written.map(|path| {
        if path.starts_with('~') {
            PathBuf::from(path)
        } else {
            reader.folder.join(path)
        }
    });
    host.home(configured, reader.environment)
}

/// Reads `redact`: what counts as a secret besides the bundled patterns.
fn redactor(reader: &Reader, top: &Map) -> Redactor {
    let section = reader.record_at(top, "redact", &["patterns", "keys"]);
    let mut redactor = Redactor::default();

    for node in reader.list_at(&section, "patterns") {
        if let Some(pattern) = reader.text(node)
            && let Err(why) = redactor.add_pattern(&pattern)
        {
            reader.report(node, why);
        }
    }
    for node in reader.list_at(&section, "keys") {
        if let Some(name) = reader.text(node) {
            redactor.add_key(&name);
        }
    }
    redactor
}
