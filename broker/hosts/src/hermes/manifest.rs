//! Reads a Hermes plugin's `plugin.yaml`.
//!
//! A manifest supplies names, and never powers: only `hookwire.yaml` lets a plugin decide.

use std::path::Path;

use serde_json::Value;

use super::values::{read_yaml, strings};

/// What a plugin's manifest says about the plugin.
pub(super) struct Manifest {
    /// The name by which Hermes knows the plugin, which may differ from that of its folder.
    pub(super) name: Option<String>,
    /// The hooks that the plugin claims to use.
    pub(super) hooks: Vec<String>,
}

impl Manifest {
    /// Returns `None` if the folder has no manifest that can be read. A plugin works without one.
    pub(super) fn read(folder: &Path) -> Option<Self> {
        let read = |name| read_yaml(&folder.join(name)).ok().filter(Value::is_object);
        let manifest = read("plugin.yaml").or_else(|| read("plugin.yml"))?;

        let mut hooks = strings(&manifest["provides_hooks"]);
        hooks.extend(strings(&manifest["hooks"]));
        Some(Self {
            name: manifest["name"].as_str().map(str::to_owned),
            hooks,
        })
    }

    /// Whether the manifest in `folder` gives its plugin this name.
    pub(super) fn has_name(folder: &Path, name: &str) -> bool {
        Self::read(folder).is_some_and(|manifest| manifest.name.as_deref() == Some(name))
    }
}

/// Whether one folder or name is the other, or short for it. `guard` can stand for `work/guard`,
/// and `home/guard` cannot.
pub(super) fn can_be_same_plugin(one: &str, other: &str) -> bool {
    Path::new(one).ends_with(other) || Path::new(other).ends_with(one)
}
