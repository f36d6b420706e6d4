//! Starts the real Hermes for one profile, and reports what became of a call that went through its dispatcher.

use std::{
    fs::{self, File, TryLockError},
    path::PathBuf,
    process::Stdio,
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result, anyhow};
use hookwire_sdk::Home;
use rustix::process::{Pid, Signal};
use serde::Deserialize;
use serde_json::json;
use tokio::{process::Command, time::timeout};

use super::{Hermes, Runtime, sentinel};
use crate::launch::warden::signal_group;

const SCRIPT: &str = include_str!("probe.py");
const TIMEOUT: Duration = Duration::from_secs(90);

#[derive(Deserialize)]
pub(crate) struct Report {
    pub(crate) version: String,
    /// The message with which Hermes would block the call, or `None` if it would run the tool.
    pub(crate) answer: Option<String>,
    pub(crate) is_safe_mode: bool,
    pub(crate) is_plugin_loaded: bool,
    pub(crate) plugin_error: Option<String>,
    /// The folder from which Hermes's own process imported the bridge.
    pub(crate) library: Option<PathBuf>,
    pub(crate) hookwire_home: Option<String>,
    pub(crate) sentinel: Sentinel,
    /// Of the running gateway that loads this profile's plugins.
    pub(crate) gateway_pid: Option<u32>,
    /// Whether this profile's gateway would serve the other profiles too, with this profile's plugins.
    pub(crate) serves_all_profiles: bool,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Sentinel {
    Inactive,
    /// It blocks, but this Hermes runs the tool if it cannot start a shell hook.
    FailsOpen,
    FailsClosed,
}

pub(crate) async fn run(
    runtime: &Runtime,
    hermes: &Hermes,
    profile: &str,
    call_id: &str,
) -> Result<Report> {
    let folder = tempfile::tempdir().context("cannot create a temporary folder")?;
    let [script, report, errors] =
        ["probe.py", "report.json", "errors"].map(|name| folder.path().join(name));
    fs::write(&script, SCRIPT).with_context(|| format!("cannot write {}", script.display()))?;
    let request = json!({
        "report": report.to_string_lossy(), "root": hermes.root.to_string_lossy(),
        "profile": profile, "call_id": call_id, "sentinel": sentinel::SIGNATURE,
    });

    let mut command = Command::from(runtime.command());
    command
        .arg(script)
        .arg(request.to_string())
        .env("HERMES_HOME", hermes.profile_home(profile));
    // A file, because a plugin's child process could hold a pipe open.
    command
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(File::create(&errors)?)
        .process_group(0);
    let python = command.as_std().get_program().display().to_string();
    let mut child = command
        .spawn()
        .with_context(|| format!("cannot run its Python, {python}"))?;
    let group = child.id().and_then(|id| Pid::from_raw(id.cast_signed()));
    let _ended = scopeguard::guard(group, |group| {
        group
            .into_iter()
            .for_each(|it| signal_group(it, Signal::KILL))
    });
    let status = timeout(TIMEOUT, child.wait())
        .await
        .map_err(|_| anyhow!("it did not load within {TIMEOUT:?}"))??;

    let Ok(report) = fs::read(report) else {
        let errors = String::from_utf8_lossy(&fs::read(errors)?).into_owned();
        let last_words = errors
            .trim_end()
            .lines()
            .last()
            .unwrap_or("it printed nothing");
        return Err(anyhow!("{python} ended with {status}: {last_words}"));
    };
    serde_json::from_slice(&report).context("the probe's report cannot be read")
}

/// When a running Hermes process last loaded the bridge, if it has it for this profile and this home.
///
/// The bridge lists its profiles in a file that is named after its process, and holds a lock on it while it lives.
pub(crate) fn bridge_loaded_at(home: &Home, pid: u32, profile: &str) -> Option<SystemTime> {
    let path = home.data_dir().join("hermes.loaded").join(pid.to_string());
    let file = File::open(&path).ok()?;
    let is_alive = matches!(file.try_lock(), Err(TryLockError::WouldBlock));
    let is_listed = fs::read_to_string(path)
        .ok()?
        .lines()
        .any(|line| line == profile);
    file.metadata()
        .ok()?
        .modified()
        .ok()
        .filter(|_| is_alive && is_listed)
}
