//! What the loader must know of a bundled plugin, so that this crate need not depend on any.

use serde_json::Value;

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

/// A function that returns everything that is wrong with a bundled plugin's `config`.
pub type BuiltinCheck = Box<dyn Fn(&Value) -> Result<(), Vec<BuiltinMistake>> + Send + Sync>;

/// One thing that is wrong with a bundled plugin's `config`.
#[derive(Debug)]
pub struct BuiltinMistake {
    /// The wrong value, as a JSON pointer into `config`.
    pub pointer: String,
    /// What is wrong with the value.
    pub message: String,
}
