//! The plugins that come with hookwire, called builtins.
//!
//! Each builtin uses only the public SDK, and runs as a sidecar like any other plugin: for
//! `builtin: NAME`, the broker launches `hookwire plugin NAME`. Start with [`BUILTINS`], the list
//! in `registry.rs`. `redact.rs` is the shortest builtin that decides, and `jsonl/` the shortest
//! that observes.
//!
//! # Adding a builtin
//!
//! 1. Write `src/NAME.rs`, and add `mod NAME;` to this file. The module provides the plugin, its
//!    defaults, and a type for its `config`:
//!
//!    ```
//!    use hookwire_sdk::{Answer, Plugin};
//!
//!    pub(crate) const DEFAULTS: &str = "{fields: [], hooks: {pre_tool_call: veto}}";
//!
//!    #[derive(serde::Deserialize)]
//!    #[serde(deny_unknown_fields)]
//!    pub(crate) struct Config {
//!        tools: Vec<String>,
//!    }
//!
//!    pub(crate) fn plugin() -> Plugin {
//!        Plugin::new().decide("*", |event| async move {
//!            let config: Config = event.settings().config()?;
//!            if config.tools.contains(&event.tool) {
//!                return Ok(Answer::block("This tool is switched off."));
//!            }
//!            Ok(Answer::allow())
//!        })
//!    }
//!    ```
//!
//!    `DEFAULTS` holds keys of the plugin's entry in `hookwire.yaml`. Here `hooks` makes the plugin
//!    a guard on `pre_tool_call`, and `fields: []` asks for no payload. Name there any field that
//!    the plugin reads, as in `fields: [args]`. The `"*"` handles every hook that is subscribed to.
//!    If a `config` is costly to compile, keep the result in a `ByProfile`, as `redact.rs` does.
//! 2. In `src/registry.rs`, import the module, and add a [`Builtin`] to [`BUILTINS`]. Give it
//!    `check: check_shape::<NAME::Config>`, and `decides: true` unless it only observes. The
//!    configuration and the `hookwire plugin` command both read that list, so no other code
//!    changes.
//! 3. Test the plugin with `hookwire_sdk::Harness`, as `limits/tests.rs` does. To see it work
//!    behind a broker, follow "Trying a change" in `CONTRIBUTING.md`.
//! 4. Describe the builtin in `docs/plugins.md`, and name it in that page's row of the tables in
//!    `README.md` and `docs/README.md`.

mod by_profile;
mod config;
mod database;
mod exec;
mod facts;
mod history;
mod http_client;
mod jsonl;
mod limits;
mod numbers;
mod origin;
mod policy;
mod prices;
mod redact;
mod registry;
mod review;
mod stack;
mod tracer;
mod usage;
mod webhook;

pub use config::ConfigMistake;
#[cfg(feature = "fuzzing")]
pub use exec::read_shell_reply;
#[cfg(feature = "fuzzing")]
pub use facts::analyse_command;
pub use hookwire_redaction::Redactor;
pub use policy::{PRESETS, Preset, Rehearsal};
pub use registry::{BUILTINS, Builtin, EXEC, REDACT, builtin};
pub use review::Review;
pub use tracer::{Probe, probe_backends};

/// The former name of [`ConfigMistake`].
#[deprecated(note = "renamed to `ConfigMistake`")]
pub type Complaint = ConfigMistake;
