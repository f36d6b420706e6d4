//! The plugins that come with hookwire. Each is written on the SDK alone, and runs as a sidecar like any other.

mod by_profile;
mod exec;
mod jsonl;
mod policy;
mod redact;
mod redaction;
mod tracer;

#[cfg(feature = "fuzzing")]
pub use exec::read_shell_reply;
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
    pub check: fn(&Value) -> Result<(), Vec<Complaint>>,
    /// The plugin itself.
    pub plugin: fn() -> Plugin,
}

/// One thing that is wrong with a `config`.
#[derive(Debug)]
pub struct Complaint {
    /// Where, as a JSON pointer.
    pub pointer: String,
    /// What.
    pub message: String,
}

impl Complaint {
    fn new(pointer: impl Into<String>, message: impl ToString) -> Self {
        Self {
            pointer: pointer.into(),
            message: message.to_string(),
        }
    }
}

/// Masks secrets. The broker adds the configuration's `redact` section to its `config`.
pub const REDACT: &Builtin = &Builtin {
    name: "redact",
    defaults: redact::DEFAULTS,
    decides: true,
    check: |config| redact::compile(config).map(drop),
    plugin: redact::plugin,
};

/// Runs a shell hook. The configuration's `exec` key stands for it.
pub const EXEC: &Builtin = &Builtin {
    name: "exec",
    defaults: "",
    decides: true,
    check: |config| parse::<exec::Config>(config).map(drop),
    plugin: exec::plugin,
};

/// Every bundled plugin.
pub const BUILTINS: &[&Builtin] = &[
    EXEC,
    &Builtin {
        name: "jsonl",
        defaults: r#"hooks: {"*": {role: observe}}"#,
        decides: false,
        check: |config| parse::<jsonl::Config>(config).map(drop),
        plugin: jsonl::plugin,
    },
    &Builtin {
        name: "policy",
        defaults: policy::DEFAULTS,
        decides: true,
        check: |config| policy::Policy::compile(config).map(drop),
        plugin: policy::plugin,
    },
    REDACT,
    &Builtin {
        name: "tracer",
        defaults: include_str!("tracer/defaults.yaml"),
        decides: false,
        check: |config| tracer::check(config).map_err(|error| vec![Complaint::new("", error)]),
        plugin: tracer::plugin,
    },
];

/// The bundled plugin of this name.
pub fn builtin(name: &str) -> Option<&'static Builtin> {
    BUILTINS
        .iter()
        .copied()
        .find(|builtin| builtin.name == name)
}

fn parse<T: DeserializeOwned>(config: &Value) -> Result<T, Vec<Complaint>> {
    T::deserialize(config).map_err(|error| vec![Complaint::new("", error)])
}
