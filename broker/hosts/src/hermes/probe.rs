//! Starts the real Hermes for one profile, and reports what became of a call that went through its
//! dispatcher.
//!
//! `probe.py` does the work inside Hermes. This module only gathers facts, and `proof` judges them.

use std::{collections::BTreeMap, path::PathBuf};

use anyhow::Result;
use serde::Deserialize;
use serde_json::json;

use super::{installation::Hermes, runtime::Runtime, script, sentinel};

const SCRIPT: &str = include_str!("probe.py");

/// What `probe.py` saw inside Hermes.
#[derive(Deserialize)]
pub(super) struct Report {
    /// The version of Hermes.
    pub(super) version: String,
    /// The message with which Hermes would block the call, or `None` if it would run the tool.
    pub(super) answer: Option<String>,
    /// Whether Hermes is in safe mode, in which it loads no plugins.
    pub(super) is_safe_mode: bool,
    /// Whether Hermes loaded the plugin called `hookwire`.
    pub(super) is_plugin_loaded: bool,
    /// Why Hermes did not load that plugin, if Hermes says.
    pub(super) plugin_error: Option<String>,
    /// The folder from which Hermes's own process imported the bridge.
    pub(super) library: Option<PathBuf>,
    /// The value of `HOOKWIRE_HOME` inside Hermes.
    pub(super) hookwire_home: Option<String>,
    pub(super) sentinel: SentinelState,
    /// The process id of the running gateway that loads this profile's plugins.
    pub(super) gateway_pid: Option<u32>,
    /// Whether this profile's gateway would run this profile's plugins for the other profiles too.
    pub(super) serves_all_profiles: bool,
    /// Why the bridge could not offer some of a plugin's provisions, by plugin.
    pub(super) unoffered: BTreeMap<String, Vec<String>>,
}

/// What the sentinel did when it was called before any plugin had loaded.
#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum SentinelState {
    /// There is no sentinel, or Hermes does not run it.
    Inactive,
    /// The sentinel blocks, but this Hermes runs the tool if it cannot start a shell hook.
    FailsOpen,
    /// The sentinel blocks, and so does a failure to start it.
    FailsClosed,
}

/// Sends a call with `call_id` through the dispatcher of `profile`.
pub(super) async fn run(
    runtime: &Runtime,
    hermes: &Hermes,
    profile: &str,
    call_id: &str,
) -> Result<Report> {
    let request = json!({
        "root": hermes.root.to_string_lossy(),
        "profile": profile,
        "call_id": call_id,
        "sentinel": sentinel::SIGNATURE,
    });
    script::run(runtime, &hermes.profile_home(profile), SCRIPT, request).await
}
