//! Makes sure that a broker is running with the configuration on disk, and that its plugins are
//! ready. `setup` does not change the host until both are true.

use std::{
    fs::File,
    os::unix::{fs::OpenOptionsExt, process::CommandExt},
    path::PathBuf,
    process::{Command, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use hookwire_config::Config;
use hookwire_home::Home;
use hookwire_hosts::{Names, runs_config};
use hookwire_proto::v1::StatusResponse;

use super::service::Service;
use crate::{
    cli::{client, output::say},
    wording,
};

const START_TIMEOUT: Duration = Duration::from_secs(60);

/// Installs `service` if there is one, starts a broker if none is running, and waits for it.
pub(super) async fn ensure_ready(
    home: &Home,
    config: &Config,
    host: &Names,
    service: Option<&Service>,
) -> Result<()> {
    // Only one broker can use a home, so a broker that is running already stays.
    let is_running = client::status(home).await.is_ok();
    let log = match service {
        Some(service) if is_running => {
            service.install_for_next_login()?;
            service.log()
        }
        Some(service) => {
            service.install_and_start()?;
            service.log()
        }
        None if is_running => "its log".to_owned(),
        None => start_in_background(home)?.display().to_string(),
    };

    let product = host.product;
    let status = client::status_when_ready(home, START_TIMEOUT)
        .await
        .with_context(|| {
            format!("{product} was not changed, as the broker did not start; read {log}")
        })?;
    ensure!(
        runs_config(&status, config) != Some(false),
        "hookwire.yaml has changed since the broker read it; run `hookwire reload`, and then \
         `hookwire setup` again"
    );
    check_plugins(&status, product)
}

/// Fails if the broker is not ready. The broker does not wait for a plugin that runs elsewhere,
/// so such a plugin gets only a warning.
fn check_plugins(status: &StatusResponse, product: &str) -> Result<()> {
    for profile in &status.profiles {
        for plugin in &profile.plugins {
            if plugin.state == "ready" {
                continue;
            }
            let what = format!(
                "plugin `{}` of profile `{}` is {}: {}",
                plugin.name, profile.name, plugin.state, plugin.detail
            );
            ensure!(
                status.ready,
                "{product} was not changed, as {what}; fix it, and run `hookwire setup` again"
            );
            say!("warning: {what}")?;
        }
    }
    ensure!(
        status.ready,
        "{product} was not changed, as {}; read `hookwire status`, and run `hookwire setup` again",
        wording::why_not_ready(status)
    );
    Ok(())
}

/// Starts a broker that outlives this command, and returns the path of its log.
fn start_in_background(home: &Home) -> Result<PathBuf> {
    let log_path = home.path().join("broker.log");
    let log = File::options()
        .append(true)
        .create(true)
        .mode(0o600)
        .open(&log_path)
        .with_context(|| format!("cannot write {}", log_path.display()))?;

    let broker = Command::new(std::env::current_exe()?)
        .arg("serve")
        .env("HOOKWIRE_HOME", home.path())
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(log)
        // In a process group of its own, the broker does not get the terminal's Ctrl-C.
        .process_group(0)
        .spawn()
        .context("cannot start the broker")?;

    say!(
        "Started a broker in the background; stop it with `kill {}`. Its log is {}.",
        broker.id(),
        log_path.display()
    )?;
    say!("Nothing restarts it after a reboot, and guarded tools are blocked while it is down.")?;
    Ok(log_path)
}
