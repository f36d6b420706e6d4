//! The presets: lists of rules that come with hookwire, in the same language as an operator's own.

use serde_json::Value;

/// A list of rules that `presets: [NAME]` switches on.
#[non_exhaustive]
pub struct Preset {
    /// The preset's name.
    pub name: &'static str,
    /// The rules, as YAML that could stand under `rules`.
    pub rules: &'static str,
}

macro_rules! presets {
    ($($name:literal),*) => {
        &[$(Preset { name: $name, rules: include_str!(concat!("presets/", $name, ".yaml")) }),*]
    };
}

/// Every preset.
pub const PRESETS: &[Preset] = presets![
    "git",
    "filesystem",
    "secrets",
    "self",
    "cloud",
    "containers",
    "databases"
];

impl Preset {
    pub(super) fn written_rules(&self) -> Vec<Value> {
        serde_yaml::from_str(self.rules).expect("the presets are tested")
    }
}
