//! The list of builtins. Nothing outside this crate needs to change when the list grows.

use hookwire_sdk::Plugin;
use serde_json::Value;

use crate::{
    config::{ConfigMistake, check_shape},
    exec, history, jsonl, limits, policy, redact,
    review::Review,
    tracer, webhook,
};

/// A bundled plugin, as `builtin: NAME` and `hookwire plugin NAME` know it.
pub struct Builtin {
    /// The builtin's name.
    pub name: &'static str,
    /// Default keys for the plugin's entry in `hookwire.yaml`, such as `hooks`, as YAML. Each key
    /// that the operator writes replaces the default.
    pub defaults: &'static str,
    /// Whether the builtin answers calls. If not, it only observes.
    pub decides: bool,
    /// Says what is wrong with a `config`, before any process is started.
    pub check: fn(&Value) -> Result<(), Vec<ConfigMistake>>,
    /// Makes the plugin.
    pub plugin: fn() -> Plugin,
}

impl Builtin {
    /// Does what [`check`](Self::check) does, and also says what a valid `config` needs.
    pub fn review(&self, config: &Value) -> Result<Review, Vec<ConfigMistake>> {
        match self.name {
            "limits" => limits::review(config),
            "policy" => policy::review(config),
            "webhook" => webhook::review(config),
            _ => (self.check)(config).map(|()| Review::default()),
        }
    }
}

/// Every bundled plugin.
pub const BUILTINS: &[&Builtin] = &[
    EXEC, HISTORY, JSONL, LIMITS, POLICY, REDACT, TRACER, WEBHOOK,
];

/// The builtin that runs a shell hook. The configuration's `exec` key is short for it.
pub const EXEC: &Builtin = &Builtin {
    name: "exec",
    defaults: "",
    decides: true,
    check: exec::check,
    plugin: exec::plugin,
};

const HISTORY: &Builtin = &Builtin {
    name: "history",
    defaults: history::DEFAULTS,
    decides: false,
    check: history::check,
    plugin: history::plugin,
};

const JSONL: &Builtin = &Builtin {
    name: "jsonl",
    defaults: jsonl::DEFAULTS,
    decides: false,
    check: check_shape::<jsonl::Config>,
    plugin: jsonl::plugin,
};

const LIMITS: &Builtin = &Builtin {
    name: "limits",
    defaults: limits::DEFAULTS,
    decides: true,
    check: |config| limits::review(config).map(drop),
    plugin: limits::plugin,
};

const POLICY: &Builtin = &Builtin {
    name: "policy",
    defaults: policy::DEFAULTS,
    decides: true,
    check: |config| policy::review(config).map(drop),
    plugin: policy::plugin,
};

/// The builtin that masks secrets. The broker adds the configuration's `redact` section to the
/// plugin's `config`.
pub const REDACT: &Builtin = &Builtin {
    name: "redact",
    defaults: redact::DEFAULTS,
    decides: true,
    check: redact::check,
    plugin: redact::plugin,
};

const TRACER: &Builtin = &Builtin {
    name: "tracer",
    defaults: tracer::DEFAULTS,
    decides: false,
    check: tracer::check,
    plugin: tracer::plugin,
};

const WEBHOOK: &Builtin = &Builtin {
    name: "webhook",
    defaults: webhook::DEFAULTS,
    decides: false,
    check: |config| webhook::review(config).map(drop),
    plugin: webhook::plugin,
};

/// Finds the bundled plugin of this name.
pub fn builtin(name: &str) -> Option<&'static Builtin> {
    BUILTINS
        .iter()
        .copied()
        .find(|builtin| builtin.name == name)
}
