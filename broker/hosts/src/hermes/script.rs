//! Runs one of our scripts in Hermes's Python, as one profile, and reads its report.

use std::{
    fs::{self, File},
    path::Path,
    process::Stdio,
    time::Duration,
};

use anyhow::{Context, Result, bail};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::process::Command;

use super::{installation::HOME_VARIABLE, runtime::Runtime};
use crate::process::{ProcessGroup, last_line};

const TIMEOUT: Duration = Duration::from_secs(90);

/// The script's one argument is `request`, in which `report` names the file that it is to write.
pub(super) async fn run<Report: DeserializeOwned>(
    runtime: &Runtime,
    profile_home: &Path,
    source: &str,
    mut request: Value,
) -> Result<Report> {
    let folder = tempfile::tempdir().context("cannot create a temporary folder")?;
    let script = folder.path().join("script.py");
    fs::write(&script, source).with_context(|| format!("cannot write {}", script.display()))?;

    // The results come in files, because a plugin's child process could hold a pipe open.
    let report_file = folder.path().join("report.json");
    let errors_file = folder.path().join("errors");
    request["report"] = report_file.to_string_lossy().into();
    let mut command = Command::from(runtime.command());
    command
        .arg(script)
        .arg(request.to_string())
        .env(HOME_VARIABLE, profile_home)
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
    serde_json::from_slice(&report).context("its report cannot be read")
}
