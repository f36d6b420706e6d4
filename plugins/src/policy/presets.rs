//! The presets: lists of rules that come with hookwire, in the same language as an operator's own.

use std::sync::LazyLock;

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

/// The names of the rules of all presets.
pub(super) static RULE_NAMES: LazyLock<Vec<String>> = LazyLock::new(|| {
    let rules = PRESETS.iter().flat_map(Preset::written_rules);
    let names = rules.filter_map(|rule| rule["name"].as_str().map(str::to_owned));
    names.collect()
});

impl Preset {
    pub(super) fn rules_except(&self, except: &[String]) -> Vec<Value> {
        let mut rules = self.written_rules();
        rules.retain(|rule| !except.iter().any(|name| rule["name"] == *name));
        rules
    }

    pub(super) fn written_rules(&self) -> Vec<Value> {
        serde_yaml::from_str(self.rules).expect("the presets are tested")
    }
}
