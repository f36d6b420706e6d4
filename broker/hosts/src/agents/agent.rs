//! What hookwire must know of one coding agent in order to enable and examine it.

use std::{
    env,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::Result;
use async_trait::async_trait;
use serde_json::Value;
use tokio::process::Command;

use super::{dialect::Dialect, event::Kind, settings::Syntax};
use crate::imported::Imported;

/// How long a host may take to start and answer.
pub(super) const START_LIMIT: Duration = Duration::from_secs(60);

/// One coding agent's settings, and the ways in which it can fail to run a hook.
#[async_trait(?Send)]
pub trait Agent: Dialect {
    /// Returns the name of the host's executable.
    fn program(&self) -> &'static str;

    /// Returns the name of the folder with the host's settings, in a user's home or in a project.
    fn folder_name(&self) -> &'static str;

    /// Returns the folder with the settings of this shell's user.
    fn user_folder(&self) -> PathBuf {
        match variable(self.names().home_variable) {
            Some(folder) => folder,
            None => user_home().join(self.folder_name()),
        }
    }

    /// Returns what the host accepts in a file of settings.
    fn syntax(&self) -> Syntax;

    /// Returns the members of a hook's definition besides `type` and `command`. The host is to
    /// wait for the hook for `timeout`, or as long as it can.
    fn hook_options(&self, kind: Kind, timeout: Duration) -> Value;

    /// Lists what the host's files show to keep it from running hookwire's hooks.
    fn obstacles(&self, place: &Place<'_>) -> Result<Vec<Obstacle>>;

    /// Lists what deserves a warning, though the hooks of `place` run.
    fn cautions(&self, _place: &Place<'_>) -> Result<Vec<Obstacle>> {
        Ok(Vec::new())
    }

    /// Says what a user must do after `enable`, if the host runs no new hook without that.
    fn consent(&self) -> Option<Obstacle> {
        None
    }

    /// Starts the host's `program` with no model, to see whether it would run hookwire's hooks.
    /// Returns what that has shown, in words that can follow "and".
    async fn start(&self, program: &Path, place: &Place<'_>, probe: &Probe<'_>) -> Result<Started>;

    /// Says where the host may still run without the hooks, in words that can follow "not shown:".
    fn blind_spots(&self) -> &'static str;

    /// Lists what the host cannot do on each of our hooks, beyond lacking the event.
    fn limits(&self) -> &'static [Limit];

    /// Adds the hooks in `settings` to `imported`, for a host whose hooks `exec` can run.
    fn import(&self, _settings: &Path, _profile: &str, _imported: &mut Imported) -> Result<()> {
        Ok(())
    }
}

/// Where hookwire's hooks are registered.
pub struct Place<'a> {
    /// The file that has the hooks.
    pub(super) settings: &'a Path,
    /// The project whose file that is, unless the file is the user's.
    pub(super) project: Option<&'a Path>,
    /// The command of each of the hooks.
    pub(super) commands: Vec<String>,
}

impl Place<'_> {
    /// The folder of the user's settings. Those may have been enabled from a shell with other
    /// variables than this one.
    pub(super) fn user_folder(&self, agent: &dyn Agent) -> PathBuf {
        match (self.project, self.settings.parent()) {
            (None, Some(folder)) => folder.to_owned(),
            _ => agent.user_folder(),
        }
    }

    /// Returns a command that starts `program` with the user's settings.
    pub(super) fn command(&self, agent: &dyn Agent, program: &Path) -> Command {
        let mut command = Command::new(program);
        let folder = self.user_folder(agent);
        // Claude Code keeps other files elsewhere as soon as its variable is set.
        if folder != agent.user_folder() {
            command.env(agent.names().home_variable, folder);
        }
        command
    }

    /// The folder whose own settings count too: the project, or else the one that this shell is in.
    pub(super) fn working_folder(&self) -> PathBuf {
        let current = || env::current_dir().unwrap_or_default();
        self.project.map_or_else(current, Path::to_owned)
    }
}

/// A call that the broker has blocked, for a host to get blocked in the same way.
pub struct Probe<'a> {
    pub(super) profile: &'a str,
    pub(super) call_id: &'a str,
    pub(super) message: &'a str,
}

/// What starting a host has shown.
pub enum Started {
    /// The host runs the hooks, as far as these words say.
    Shown(&'static str),
    /// The host would not run the hooks.
    Hindered(Obstacle),
}

/// Something that keeps a host from running hookwire's hooks.
pub struct Obstacle {
    pub(super) what: String,
    pub(super) fix: String,
}

impl Obstacle {
    pub(super) fn new(what: impl Into<String>, fix: impl Into<String>) -> Self {
        Self {
            what: what.into(),
            fix: fix.into(),
        }
    }
}

/// Something that a host cannot do with the answer of a plugin.
pub struct Limit {
    pub(super) hook: &'static str,
    /// The role of the plugins that this concerns.
    pub(super) role: &'static str,
    /// What happens instead, in words that can follow the host's name.
    pub(super) consequence: &'static str,
}

/// Returns the path in an environment variable, unless that is empty.
pub(super) fn variable(name: &str) -> Option<PathBuf> {
    let value = env::var_os(name).filter(|value| !value.is_empty())?;
    Some(value.into())
}

pub(super) fn user_home() -> PathBuf {
    env::home_dir().unwrap_or_default()
}
