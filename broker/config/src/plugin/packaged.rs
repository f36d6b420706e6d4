//! A plugin that has a `manifest`. The plugin runs in the manifest's folder, and its entry is
//! checked against what the manifest says that it needs.

use std::{path::PathBuf, rc::Rc};

use hookwire_core::{plugin::Plugin, program::INHERITED};

use super::PluginReader;
use crate::{draft::PluginDraft, manifest::Manifest, yaml::Node};

/// Reads the key `manifest`, checks the draft's `config`, and has the plugin run beside the file.
pub(super) fn read(plugins: &PluginReader, draft: &mut PluginDraft) -> Option<Rc<Manifest>> {
    let node = draft.keys.get("manifest")?.value;
    let path = plugins.reader.path(node)?.fixed();
    let Some(path) = path.map(|path| plugins.reader.folder.join(path)) else {
        let message = "this value cannot name the profile; write it out";
        return plugins.reader.mistake(node, message);
    };
    draft.folder = path.parent().map(PathBuf::from);
    // The files of a plugin that no profile lists need not exist.
    draft.profile?;

    let manifest = load(plugins, node, path)?;
    let config = draft.placeholders.json(&draft.config.clone().into());
    for mistake in manifest.check_settings(&config) {
        let (name, why) = (draft.name, mistake.message);
        let message = format!("the `config` of plugin `{name}` does not fit its manifest: {why}");
        draft
            .reader
            .report(draft.node_at(&mistake.pointer), message);
    }
    Some(manifest)
}

/// Warns of each variable that the manifest names, and that the plugin's entry does not pass on.
pub(super) fn check_variables(
    plugins: &PluginReader,
    at: &Node,
    manifest: &Manifest,
    plugin: &Plugin,
) {
    for name in manifest.variables.keys() {
        let mut from_file = plugin.env_from.iter().flat_map(|file| &file.keys);
        let is_given = INHERITED.contains(&name.as_str())
            || plugin.env.contains_key(name)
            || plugin.inherit.contains(name)
            || from_file.any(|pattern| pattern.matches(name));
        if !is_given {
            let message = format!(
                "plugin `{}` needs the variable `{}`; add it to `inherit` or `env`",
                plugin.name,
                name.escape_debug()
            );
            plugins.reader.warn(at, message);
        }
    }
}

/// Reads each manifest once, however many profiles have its plugin.
fn load(plugins: &PluginReader, at: &Node, path: PathBuf) -> Option<Rc<Manifest>> {
    let mut manifests = plugins.manifests.borrow_mut();
    let loaded = manifests.entry(path).or_insert_with_key(|path| {
        let read = Manifest::read(path).map(Rc::new);
        read.map_err(|error| format!("the manifest cannot be read: {error:#}"))
    });
    match loaded {
        Ok(manifest) => Some(Rc::clone(manifest)),
        Err(message) => plugins.reader.mistake(at, message.as_str()),
    }
}
