//! The section `history`, which stands for one more observer in every profile.
//!
//! The section is rewritten as that plugin's definition, and then read like any other. Each node
//! keeps its place in the file, so mistakes get their lines.

use std::sync::Arc;

use hookwire_core::{plugin::Plugin, program::Program};

use crate::{
    builtin::HISTORY_PLUGIN,
    plugin::PluginReader,
    profiles::Profiles,
    reader::{Entry, Map},
    yaml::{Kind, Node},
};

const KEYS: [&str; 5] = ["keep", "bytes", "capture", "originals", "prices"];
/// These are keys of any plugin, and the others are this one's `config`.
const PLUGIN_KEYS: [&str; 2] = ["capture", "originals"];

/// Whether `plugin` is the one that the section `history` stands for.
pub fn is_history(plugin: &Plugin) -> bool {
    matches!(plugin.program, Program::Builtin(HISTORY_PLUGIN))
}

/// Adds the history's plugin to every profile, listed or not, if the file has the section.
pub(crate) fn add(plugins: &PluginReader, top: &Map, profiles: &mut Profiles) {
    let reader = plugins.reader;
    let definitions = reader.map_at(top, "plugins");
    let lists = profiles.listed.values().chain([&profiles.every_profile]);
    for plugin in lists.flatten().filter(|plugin| is_history(plugin)) {
        let message = "the history is no entry of `plugins`; write `history: {}` at the top level";
        reader.report(definitions[plugin.name.as_str()].key, message);
    }

    let Some(&section) = top.get(HISTORY_PLUGIN) else {
        return;
    };
    let keys = match section.value.kind {
        Kind::Scalar { .. } if reader.flag(section.value) == Some(true) => Map::new(),
        Kind::Scalar { .. } => return,
        _ => reader.record(section.value, &KEYS),
    };
    if let Some(namesake) = definitions.get(HISTORY_PLUGIN) {
        let message = "the section `history` needs this name for its own plugin; rename this one";
        reader.report(namesake.key, message);
    }

    let definition = Entry {
        key: section.key,
        value: &definition(section.key, &keys),
    };
    // The plugin is shared and names no profile, so one reading serves them all.
    if let Some(plugin) = plugins.read(HISTORY_PLUGIN, definition, &[], Some("*")) {
        let plugin = Arc::new(plugin);
        let listed = profiles.listed.values_mut();
        for list in listed.chain([&mut profiles.every_profile]) {
            list.push(Arc::clone(&plugin));
        }
    }
}

/// Returns `{builtin: history, shared: true, capture: …, config: {…}}`, placed at `at`.
fn definition(at: &Node, keys: &Map) -> Node {
    let node = |kind| Node {
        number: at.number,
        kind,
    };
    let word = |text: &str| {
        node(Kind::Scalar {
            text: text.to_owned(),
            value: text.into(),
        })
    };
    let mut own = vec![
        (word("builtin"), word(HISTORY_PLUGIN)),
        (word("shared"), word("true")),
    ];
    let mut config = Vec::new();
    for (&name, entry) in keys {
        let entries = if PLUGIN_KEYS.contains(&name) {
            &mut own
        } else {
            &mut config
        };
        entries.push((entry.key.clone(), entry.value.clone()));
    }
    own.push((word("config"), node(Kind::Map(config))));
    node(Kind::Map(own))
}
