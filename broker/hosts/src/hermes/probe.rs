//! Starts the real Hermes for one profile, and reports what became of a call that went through its
//! dispatcher.
//!
//! `probe.py` does the work inside Hermes. This module only gathers facts, and `proof` judges them.

use std::{
    fs::{self, File},
    path::PathBuf,
    process::Stdio,
    time::Duration,
};

use anyhow::{Context, Result, bail};
use serde::Deserialize;
use serde_json::json;
use tokio::process::Command;

use super::{
    installation::{HOME_VARIABLE, Hermes},
    runtime::Runtime,
    sentinel,
};
use crate::process::{ProcessGroup, last_line};

const SCRIPT: &str = include_str!("probe.py");
const TIMEOUT: Duration = Duration::from_secs(90);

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
    let folder = tempfile::tempdir().context("cannot create a temporary folder")?;
    let script = folder.path().join("probe.py");
    fs::write(&script, SCRIPT).with_context(|| format!("cannot write {}", script.display()))?;

    // The results come in files, because a plugin's child process could hold a pipe open.
    let report_file = folder.path().join("report.json");
    let errors_file = folder.path().join("errors");
    let request = json!({
        "report": report_file.to_string_lossy(),
        "root": hermes.root.to_string_lossy(),
        "profile": profile,
        "call_id": call_id,
        "sentinel": sentinel::SIGNATURE,
    });
    let mut command = Command::from(runtime.command());
    command
        .arg(script)
        .arg(request.to_string())
        .env(HOME_VARIABLE, hermes.profile_home(profile))
        .stdout(Stdio::null())
        .stderr(File::create(&errors_file)?);

    let python = command.as_std().get_program().display().to_string();
    let process = ProcessGroup::spawn(&mut command)
        .with_context(|| format!("cannot run its Python, {python}"))?;
    let status = process.finish_within(TIMEOUT).await?.status;

    let Ok(report) = fs::read(report_file) else {
        let errors = fs::read(errors_file)?;
        let cause = last_line(&errors).unwrap_or_else(|| "it printed nothing".to_owned());
        bail!("{python} ended with {status}: {cause}");
    };
    serde_json::from_slice(&report).context("the probe's report cannot be read")
}
