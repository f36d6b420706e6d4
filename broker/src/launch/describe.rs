//! Runs a Hermes plugin's `register` in a child process, to learn what it registers.

use std::{path::Path, process::Stdio, time::Duration};

use anyhow::{Context, Result, anyhow, bail};
use hookwire_proto::{catalogue::Catalogue, v1::Registration};
use rustix::process::{Pid, Signal};
use serde::Deserialize;
use tokio::{process::Command, time::timeout};

use super::{Purpose, Recipe, printable, warden::signal_group};
use crate::{
    config::{Config, Plugin},
    hermes::Hermes,
};

const WITHIN: Duration = Duration::from_secs(60);

#[derive(Deserialize)]
pub(crate) struct Description {
    pub(crate) hooks: Vec<String>,
    pub(crate) ignored: Vec<String>,
    /// The variables that its manifest asks for, and those of them that it is not given.
    pub(crate) requires_env: Vec<String>,
    #[serde(skip)]
    pub(crate) missing_env: Vec<String>,
}

impl Description {
    pub(crate) async fn of(config: &Config, plugin: &Plugin, profile: &str) -> Result<Self> {
        let recipe = Recipe::new(config, plugin, profile, Purpose::Describe);

        let mut command = Command::from(recipe.command()?);
        let python = command.as_std().get_program().display().to_string();
        command
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .process_group(0);
        let child = command
            .spawn()
            .with_context(|| format!("cannot run {python}"))?;
        let group = child.id().and_then(|id| Pid::from_raw(id.cast_signed()));
        let _ended = scopeguard::guard(group, |group| {
            group
                .into_iter()
                .for_each(|it| signal_group(it, Signal::KILL))
        });
        let output = timeout(WITHIN, child.wait_with_output()).await;
        let output = output.map_err(|_| anyhow!("it did not load within {WITHIN:?}"))??;

        match String::from_utf8_lossy(&output.stderr)
            .trim_end()
            .lines()
            .last()
            .unwrap_or_default()
        {
            _ if output.status.success() => {}
            words if words.ends_with("No module named hookwire_host") => {
                bail!(
                    "its Python lacks the package hookwire, and so does this command; install hookwire's wheel"
                )
            }
            words => bail!("{} ({})", printable(words), output.status),
        }
        let mut description: Self =
            serde_json::from_slice(&output.stdout).context("it did not finish loading")?;
        let environment = recipe.environment.unwrap_or_default();
        description.missing_env = description
            .requires_env
            .iter()
            .filter(|it| !environment.contains_key(*it))
            .cloned()
            .collect();
        Ok(description)
    }

    /// Of a plugin that a Hermes profile loads itself.
    pub(crate) async fn of_enabled(
        hermes: &Hermes,
        profile: &str,
        target: &str,
        python: Option<&Path>,
    ) -> Result<Self> {
        let config = Config::hosting(hermes, target, python)?;
        Self::of(
            &config,
            config.plugins().next().context("it has one plugin")?,
            profile,
        )
        .await
    }

    pub(crate) fn deciding_hooks(&self) -> Vec<&str> {
        self.hooks
            .iter()
            .map(String::as_str)
            .filter(|hook| Catalogue::bundled().can_be_decided(hook))
            .collect()
    }

    pub(crate) fn registration(&self) -> Registration {
        Registration {
            hooks: self.hooks.clone(),
            ignored: self.ignored.clone(),
        }
    }
}
