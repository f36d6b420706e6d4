//! A Hermes plugin's `plugin.yaml`. It supplies names, and never powers.

use std::path::Path;

use serde_json::Value;

use super::settings::{read_yaml, texts};

pub(crate) struct Manifest {
    pub(crate) name: Option<String>,
    pub(crate) hooks: Vec<String>,
}

impl Manifest {
    /// `None` if the folder has none that can be read. A plugin works without one.
    pub(crate) fn read(folder: &Path) -> Option<Self> {
        let read = |name| read_yaml(&folder.join(name)).ok().filter(Value::is_object);
        let manifest = read("plugin.yaml").or_else(|| read("plugin.yml"))?;
        let hooks = [
            texts(&manifest["provides_hooks"]),
            texts(&manifest["hooks"]),
        ]
        .concat();
        Some(Self {
            name: manifest["name"].as_str().map(str::to_owned),
            hooks,
        })
    }
}
