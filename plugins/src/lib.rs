//! The plugins that come with hookwire. Each is written on the SDK alone, and runs as a sidecar like any other.

mod exec;
mod jsonl;
mod redaction;
mod tracer;

use hookwire_sdk::{Plugin, Result};
pub use redaction::Redactor;
use serde::de::DeserializeOwned;
use serde_json::Value;

/// A bundled plugin, as `builtin: NAME` and `hookwire plugin NAME` know it.
pub struct Builtin {
    /// Its name.
    pub name: &'static str,
    /// The keys of a plugin's configuration that it brings, as YAML. The operator's own replace them.
    pub defaults: &'static str,
    /// Whether it answers calls, or only observes.
    pub decides: bool,
    /// Says what is wrong with a `config`, before any process is started.
    pub check: fn(&Value) -> Result<()>,
    /// The plugin itself.
    pub plugin: fn() -> Plugin,
}

/// Runs a shell hook. The configuration's `exec` key stands for it.
pub const EXEC: &Builtin =
    &Builtin { name: "exec", defaults: "", decides: true, check: parses::<exec::Config>, plugin: exec::plugin };

/// Every bundled plugin.
pub const BUILTINS: &[&Builtin] = &[
    EXEC,
    &Builtin {
        name: "jsonl",
        defaults: r#"hooks: {"*": {role: observe}}"#,
        decides: false,
        check: parses::<jsonl::Config>,
        plugin: jsonl::plugin,
    },
    &Builtin {
        name: "tracer",
        defaults: include_str!("tracer/defaults.yaml"),
        decides: false,
        check: tracer::check,
        plugin: tracer::plugin,
    },
];

/// The bundled plugin of this name.
pub fn builtin(name: &str) -> Option<&'static Builtin> {
    BUILTINS.iter().copied().find(|builtin| builtin.name == name)
}

fn parses<T: DeserializeOwned>(config: &Value) -> Result<()> {
    T::deserialize(config)?;
    Ok(())
}
