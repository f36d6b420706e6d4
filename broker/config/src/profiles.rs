//! The section `profiles`, which says which entries of `plugins` each profile has.
//!
//! Every profile has the plugins of `"*"` first, and then its own. A plugin is read once for each
//! profile that has it, since a profile can amend the definition. A plugin that no profile has is
//! read too, so that its mistakes are found.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use hookwire_core::{plugin::Plugin, program::Program};
use indexmap::IndexMap;

use crate::{
    plugin::PluginReader,
    reader::{Entry, Map, Reader},
    yaml::{Kind, Node},
};

/// A profile's plugins by name, each with the maps that amend its definition.
type Listing<'n> = IndexMap<&'n str, Vec<&'n Node>>;

/// The plugins of each profile.
pub(crate) struct Profiles {
    /// The plugins of each profile that is listed by name.
    pub(crate) listed: IndexMap<String, Vec<Arc<Plugin>>>,
    /// The plugins that every profile has, listed or not.
    pub(crate) every_profile: Vec<Arc<Plugin>>,
    /// Whether `"*"` is listed.
    pub(crate) lists_every_profile: bool,
}

/// Reads `profiles`, and with it `plugins`.
pub(crate) fn read(plugins: &PluginReader, top: &Map) -> Profiles {
    let reader = plugins.reader;
    let definitions = reader.map_at(top, "plugins");

    let mut listings = IndexMap::new();
    for (name, entry) in reader.map_at(top, "profiles") {
        if name == "*" || reader.check_name(entry.key, "profile", name) {
            listings.insert(name, read_listing(reader, entry, &definitions));
        }
    }
    check_definitions(plugins, &definitions, &listings);

    let common = listings.shift_remove("*");
    let mut listed = IndexMap::new();
    for (profile, own) in listings {
        // A plugin of "*" that the profile lists again keeps its place, and takes the profile's
        // amendments after those of "*".
        let mut listing = common.clone().unwrap_or_default();
        for (name, amendments) in own {
            listing.entry(name).or_default().extend(amendments);
        }
        let resolved = resolve(plugins, &definitions, profile, &listing);
        listed.insert(profile.to_owned(), resolved);
    }

    let profiles = Profiles {
        listed,
        lists_every_profile: common.is_some(),
        every_profile: resolve(plugins, &definitions, "*", &common.unwrap_or_default()),
    };
    check_tokens_differ(reader, &definitions, &profiles);
    profiles
}

/// Reads one profile's list of plugins. Every name in the result is a key of `definitions`.
fn read_listing<'n>(reader: &Reader, profile: Entry<'n>, definitions: &Map) -> Listing<'n> {
    let mut listing = Listing::new();
    if let Kind::List(_) = profile.value.kind {
        reader.report(
            profile.key,
            "a profile's list goes under `plugins:`, as in `work: {plugins: [a, b]}`",
        );
        return listing;
    }

    let keys = reader.record(profile.value, &["plugins"]);
    for item in reader.list_at(&keys, "plugins") {
        let Some((name, amendments)) = read_item(reader, item) else {
            continue;
        };
        if !reader.check_known(item, "plugin", name, definitions.keys().copied()) {
            continue;
        }
        if listing.insert(name, amendments).is_some() {
            reader.report(
                item,
                format!("plugin `{name}` is listed twice in this profile; keep one"),
            );
        }
    }
    listing
}

/// Reads `- NAME` or `- NAME: {KEYS}`. Returns the plugin's name and its amendments.
fn read_item<'n>(reader: &Reader, item: &'n Node) -> Option<(&'n str, Vec<&'n Node>)> {
    let Kind::Map(_) = item.kind else {
        return Some((reader.literal(item)?, Vec::new()));
    };
    let entries = reader.map(item);
    match entries.first() {
        Some((name, entry)) if entries.len() == 1 => Some((name, vec![entry.value])),
        _ => reader.mistake(
            item,
            "an entry names one plugin, as in `- name: {env: …}`; check the indentation",
        ),
    }
}

/// Checks each plugin's name, and reads the plugins that no profile has.
fn check_definitions(
    plugins: &PluginReader,
    definitions: &Map,
    listings: &IndexMap<&str, Listing>,
) {
    let reader = plugins.reader;
    let used: HashSet<&str> = listings.values().flat_map(Listing::keys).copied().collect();
    for (&name, &definition) in definitions {
        if reader.check_name(definition.key, "plugin", name) && !used.contains(name) {
            reader.warn(
                definition.key,
                format!("plugin `{name}` is in no profile, so it never runs"),
            );
            plugins.read(name, definition, &[], None);
        }
    }
}

/// Reads each plugin of `listing` as `profile` has it.
fn resolve(
    plugins: &PluginReader,
    definitions: &Map,
    profile: &str,
    listing: &Listing,
) -> Vec<Arc<Plugin>> {
    let mut resolved = Vec::new();
    for (&name, amendments) in listing {
        if let Some(plugin) = plugins.read(name, definitions[name], amendments, Some(profile)) {
            resolved.push(Arc::new(plugin));
        }
    }
    resolved
}

/// The broker tells plugins that dial in apart by their tokens, so no two may have the same one.
fn check_tokens_differ(reader: &Reader, definitions: &Map, profiles: &Profiles) {
    let listed = profiles.listed.values().flatten();
    let mut holders = HashMap::new();
    for plugin in profiles.every_profile.iter().chain(listed) {
        let Program::DialsIn(token) = plugin.program else {
            continue;
        };
        let name = plugin.name.as_str();
        if let Some(other) = holders.insert(token, name)
            && other != name
        {
            reader.report(
                definitions[name].key,
                format!("plugin `{other}` has the same token; give each its own"),
            );
        }
    }
}
