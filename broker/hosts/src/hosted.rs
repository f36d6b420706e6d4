//! Learns what a hosted plugin registers.
//!
//! A hosted plugin is written for a host's own plugin API, and names its hooks only when its code
//! runs. The code runs in a child process, with the same wrapper and variables as its sidecar, so
//! describing a plugin gives it no access that it would not have anyway.

use std::{
    process::{Output, Stdio},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, bail};
use hookwire_config::{Config, LaunchCommand};
use hookwire_core::{plugin::Plugin, routing::Declared};
use hookwire_proto::text::printable;
use hookwire_proto::v1::{Provisions, Registration};
use serde::Deserialize;
use tokio::process::Command;

use crate::process::{ProcessGroup, last_line};

const LOAD_TIMEOUT: Duration = Duration::from_secs(60);

/// What a hosted plugin registers, as its runner prints it for `--describe`.
#[derive(Deserialize)]
pub struct Description {
    /// The hooks for which the plugin has a callback.
    pub hooks: Vec<String>,
    /// What else the plugin registers, and a sidecar cannot provide.
    pub ignored: Vec<String>,
    /// The plugin's tools, commands and skills.
    #[serde(default)]
    pub provisions: Provisions,
    /// The kinds of callback that the plugin's source mentions.
    #[serde(default)]
    pub callbacks: Vec<String>,
    /// Why the plugin would not work outside the host's process, although it loads.
    #[serde(default)]
    pub obstacles: Vec<String>,
    /// The variables that the plugin's manifest asks for.
    pub requires_env: Vec<String>,
    /// The required variables that the configuration does not give to the plugin.
    #[serde(skip)]
    pub missing_env: Vec<String>,
}

impl Description {
    /// Loads `plugin` as `profile` has it.
    pub async fn load(config: &Config, plugin: &Plugin, profile: &str) -> Result<Self> {
        let launch = LaunchCommand::describe(config, plugin, profile);
        let mut command = Command::from(launch.command()?);
        command.stdout(Stdio::piped()).stderr(Stdio::piped());

        let program = command.as_std().get_program().display().to_string();
        let runner =
            ProcessGroup::spawn(&mut command).with_context(|| format!("cannot run {program}"))?;
        let output = runner.finish_within(LOAD_TIMEOUT).await?;
        check_success(&output)?;

        let mut description: Self =
            serde_json::from_slice(&output.stdout).context("it did not finish loading")?;
        let environment = launch.environment.unwrap_or_default();
        for name in &description.requires_env {
            if !environment.contains_key(name) {
                description.missing_env.push(name.clone());
            }
        }
        Ok(description)
    }

    /// Returns the `provides` that the plugin needs.
    pub(crate) fn provided_kinds(&self) -> Vec<&'static str> {
        let all = &self.provisions;
        let counts = [
            ("tools", all.tools.len()),
            ("commands", all.commands.len() + all.subcommands.len()),
            ("skills", all.skills.len()),
        ];
        let provided = counts.into_iter().filter(|(_, count)| *count > 0);
        provided.map(|(kind, _)| kind).collect()
    }

    /// Returns what the plugin would tell the broker when it connects.
    pub fn declared(&self) -> Declared {
        Declared {
            registration: Some(Registration {
                hooks: self.hooks.clone(),
                ignored: self.ignored.clone(),
            }),
            provisions: Some(Arc::new(self.provisions.clone())),
        }
    }
}

fn check_success(output: &Output) -> Result<()> {
    if output.status.success() {
        return Ok(());
    }
    let cause = last_line(&output.stderr).unwrap_or_default();
    // The interpreter fails before any code of ours runs, so its words are the only sign of this.
    if cause.ends_with("No module named hookwire_host") {
        bail!(
            "its Python lacks the package hookwire, and so does this command; \
             install hookwire's wheel"
        );
    }
    bail!("{} ({})", printable(&cause), output.status)
}
