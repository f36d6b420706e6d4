//! What the loader must know of a bundled plugin, so that this crate need not depend on any.

use serde_json::Value;

/// The name of the section `history`, of the builtin behind it, and of that plugin in each profile.
pub const HISTORY_PLUGIN: &str = "history";

/// A bundled plugin, which `builtin: NAME` selects.
pub struct Builtin {
    /// The plugin's name.
    pub name: &'static str,
    /// The keys that the plugin's definition has unless the operator writes them, as YAML.
    pub defaults: &'static str,
    /// Whether the plugin answers calls. Otherwise it only observes.
    pub decides: bool,
    /// Finds the mistakes in the plugin's `config`, before any process is started.
    pub check: BuiltinCheck,
}

/// A function that returns everything that is wrong with a bundled plugin's `config`, or else what
/// that `config` needs.
pub type BuiltinCheck =
    Box<dyn Fn(&Value) -> Result<BuiltinNeeds, Vec<BuiltinMistake>> + Send + Sync>;

/// What a valid `config` asks of the rest of its plugin's entry.
#[derive(Debug, Default)]
pub struct BuiltinNeeds {
    /// What is allowed but probably not meant.
    pub warnings: Vec<BuiltinMistake>,
    /// Entries of `hooks`, each as one line of YAML, for the hooks that the operator leaves out.
    pub hooks: Vec<&'static str>,
    /// Payload fields that the plugin gets besides those in `fields`.
    pub fields: Vec<&'static str>,
    /// Hooks of which the operator must subscribe to one, with the warning to give otherwise.
    pub expected_hooks: Vec<(Vec<String>, BuiltinMistake)>,
    /// Whether the plugin is a guard that allows everything, as it has no rules but shadows.
    pub enforces_no_rule: bool,
}

/// One thing that is wrong with a bundled plugin's `config`.
#[derive(Debug)]
pub struct BuiltinMistake {
    /// The wrong value, as a JSON pointer into `config`.
    pub pointer: String,
    /// What is wrong with the value.
    pub message: String,
}
