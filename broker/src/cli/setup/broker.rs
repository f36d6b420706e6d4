//! Makes sure that a broker is running with the configuration on disk, and that its plugins are ready.

use std::{
    fs::File,
    os::unix::{fs::OpenOptionsExt, process::CommandExt},
    process::{Command, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use hookwire_sdk::Home;

use super::{say, service::Service};
use crate::{Config, cli::client};

const START_TIMEOUT: Duration = Duration::from_secs(60);

pub(super) async fn ensure_ready(
    home: &Home,
    config: &Config,
    service: Option<&Service>,
) -> Result<()> {
    let is_running = client::status(home).await.is_ok();
    let log = match service {
        Some(service) => {
            service.install(!is_running)?;
            service.log()
        }
        None if is_running => "its log".to_owned(),
        None => start_in_background(home)?,
    };
    let status = client::status_when_ready(home, START_TIMEOUT).await;
    let status = status.with_context(|| {
        format!("Hermes was not changed, as the broker did not start; read {log}")
    })?;
    ensure!(
        client::runs_config(&status, config) != Some(false),
        "hookwire.yaml has changed since the broker read it; run `hookwire reload`, and then `hookwire setup` again"
    );
    for profile in &status.profiles {
        for plugin in profile
            .plugins
            .iter()
            .filter(|plugin| plugin.state != "ready")
        {
            let what = format!(
                "plugin `{}` of profile `{}` is {}: {}",
                plugin.name, profile.name, plugin.state, plugin.detail
            );
            if !status.ready {
                bail!("Hermes was not changed, as {what}; fix it, and run `hookwire setup` again");
            }
            say(format!("warning: {what}"))?;
        }
    }
    Ok(())
}

/// Returns where its log is.
fn start_in_background(home: &Home) -> Result<String> {
    let path = home.path().join("broker.log");
    let log = File::options()
        .append(true)
        .create(true)
        .mode(0o600)
        .open(&path);
    let log = log.with_context(|| format!("cannot write {}", path.display()))?;
    let mut command = Command::new(std::env::current_exe()?);
    command
        .arg("serve")
        .env("HOOKWIRE_HOME", home.path())
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(log);
    // In a group of its own, the broker outlives this command and does not get the terminal's Ctrl-C.
    let pid = command
        .process_group(0)
        .spawn()
        .context("cannot start the broker")?
        .id();
    say(format!(
        "Started a broker in the background; stop it with `kill {pid}`. Its log is {}.\n\
         Nothing restarts it after a reboot, and guarded tools are blocked while it is down.",
        path.display()
    ))?;
    Ok(path.display().to_string())
}
