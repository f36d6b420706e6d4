//! Finds a Hermes installation: its home, its profiles and its command.
//!
//! The folder that Hermes calls its home is the home of the profile `default`. We call that folder
//! the *root*. Every other profile has a home of its own, in `ROOT/profiles/NAME`.

use std::{
    env, fs, io,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use hookwire_config::environment;
use hookwire_core::template::Environment;
use hookwire_home::Home;
use hookwire_proto::names;

use crate::files::{is_program, remove_file};

/// The profile whose home is the root.
pub(super) const ROOT_PROFILE: &str = "default";
/// The variable that names the home of the profile that Hermes starts in.
pub(super) const HOME_VARIABLE: &str = "HERMES_HOME";
/// The fix for [`Hermes::root_mismatch`].
pub(super) const ROOT_MISMATCH_FIX: &str =
    "unset HERMES_HOME, or change `hermes_home` in hookwire.yaml";

/// A Hermes installation, which need not exist.
#[derive(Clone)]
pub struct Hermes {
    /// The home of the profile `default`, which holds the homes of the other profiles.
    pub(super) root: PathBuf,
    /// The profile whose home was named when the installation was found.
    pub(super) current: String,
}

impl Hermes {
    /// Returns the installation at `home`, or else at `$HERMES_HOME`, or else at `~/.hermes`. The
    /// folder may be the home of any of the installation's profiles.
    pub fn find(home: Option<PathBuf>, environment: &Environment) -> Self {
        let mut home = home
            .or_else(|| path_variable(environment, HOME_VARIABLE))
            .unwrap_or_else(|| "~/.hermes".into());
        if let Ok(rest) = home.strip_prefix("~") {
            let user_home = path_variable(environment, "HOME").unwrap_or_default();
            home = user_home.join(rest);
        }

        if let Some(parent) = home.parent()
            && parent.ends_with("profiles")
            && let Some(root) = parent.parent()
            && let Some(profile) = home.file_name()
        {
            return Self {
                root: root.to_owned(),
                current: profile.display().to_string(),
            };
        }
        Self {
            root: home,
            current: ROOT_PROFILE.to_owned(),
        }
    }

    /// Returns the installation that this shell names in `$HERMES_HOME`, if that is set.
    fn named_by_shell() -> Option<Self> {
        let environment = environment();
        let home = path_variable(&environment, HOME_VARIABLE)?;
        Some(Self::find(Some(home), &environment))
    }

    fn has_same_root(&self, other: &Self) -> bool {
        let resolve = |root: &Path| root.canonicalize().unwrap_or_else(|_| root.to_owned());
        resolve(&self.root) == resolve(&other.root)
    }

    /// Describes the mismatch, if a Hermes started from this shell would have another root.
    pub(super) fn root_mismatch(&self) -> Option<String> {
        let shells = Self::named_by_shell()?;
        if shells.has_same_root(self) {
            return None;
        }
        Some(format!(
            "HERMES_HOME is in {}, and hookwire.yaml is for {}",
            shells.root.display(),
            self.root.display()
        ))
    }

    /// Returns the profile that `$HERMES_HOME` selects, if that is not the root profile.
    pub(super) fn shell_profile(&self) -> Option<String> {
        let shells = Self::named_by_shell()?;
        if shells.has_same_root(self) && shells.current != ROOT_PROFILE {
            Some(shells.current)
        } else {
            None
        }
    }

    /// Returns the profile that `hermes profile use` has made the default.
    pub(super) fn active_profile(&self) -> Option<String> {
        let text = fs::read_to_string(self.root.join("active_profile")).ok()?;
        Some(text.trim().to_owned())
    }

    /// Returns the folder with the settings and secrets of `profile`.
    pub(super) fn profile_home(&self, profile: &str) -> PathBuf {
        if profile == ROOT_PROFILE {
            self.root.clone()
        } else {
            self.root.join("profiles").join(profile)
        }
    }

    /// Lists `default`, and then the other profiles by name. With no root there are no profiles.
    pub(super) fn list_profiles(&self) -> io::Result<Vec<String>> {
        let mut profiles = Vec::new();
        let folder = self.root.join("profiles");
        if folder.is_dir() {
            for entry in fs::read_dir(folder)? {
                let entry = entry?;
                let Ok(name) = entry.file_name().into_string() else {
                    continue;
                };
                if names::is_valid(&name) && name != ROOT_PROFILE && entry.path().is_dir() {
                    profiles.push(name);
                }
            }
        }

        profiles.sort();
        if self.root.is_dir() {
            profiles.insert(0, ROOT_PROFILE.to_owned());
        }
        Ok(profiles)
    }

    /// Returns the command that the user gave as `--hermes`, or else searches for one.
    pub(super) fn given_or_found_command(&self, given: Option<&Path>) -> Result<PathBuf> {
        let Some(path) = given else {
            return self
                .command(&environment())
                .context("there is no `hermes` on PATH");
        };
        ensure!(path.is_file(), "there is no command at {}", path.display());
        Ok(std::path::absolute(path)?)
    }

    /// Searches for the `hermes` command.
    pub(super) fn command(&self, environment: &Environment) -> Option<PathBuf> {
        self.command_candidates(environment)
            .into_iter()
            .find(|path| is_program(path))
    }

    /// Lists the places where the `hermes` command may be, with the most likely one first.
    fn command_candidates(&self, environment: &Environment) -> Vec<PathBuf> {
        let mut candidates = Vec::new();
        if let Some(search_path) = environment.get("PATH") {
            for folder in env::split_paths(search_path) {
                candidates.push(folder.join("hermes"));
            }
        }

        if let Ok(home) = Home::from_env()
            && let Ok(remembered) = fs::read_link(remembered_link(&home))
        {
            candidates.push(remembered);
        }

        // hookwire may be installed in the same Python environment as Hermes.
        if let Ok(hookwire) = env::current_exe() {
            candidates.push(hookwire.with_file_name("hermes"));
        }

        // Hermes's own installer uses the remaining places.
        for venv in ["venv", ".venv"] {
            candidates.push(self.root.join("hermes-agent").join(venv).join("bin/hermes"));
        }
        if let Some(user_home) = environment.get("HOME") {
            candidates.push(Path::new(user_home).join(".local/bin/hermes"));
        }
        candidates
    }

    /// Keeps the value of `--hermes`, if the user gave one. Later commands need it, and so does the
    /// broker, which runs hosted plugins in Hermes's Python.
    pub(super) fn remember_command(&self, home: &Home, given: Option<&Path>) -> Result<()> {
        if given.is_none() {
            return Ok(());
        }
        let command = self.given_or_found_command(given)?;
        let link = remembered_link(home);
        remove_file(&link)?;
        Home::create_private(&home.data_dir())
            .and_then(|()| symlink(command, &link))
            .with_context(|| format!("cannot write {}", link.display()))
    }
}

/// Returns the link that points to the command that was last given as `--hermes`.
fn remembered_link(home: &Home) -> PathBuf {
    home.data_dir().join("hermes.command")
}

/// Returns a variable as a path. An empty variable counts as unset.
fn path_variable(environment: &Environment, name: &str) -> Option<PathBuf> {
    let value = environment.get(name).filter(|value| !value.is_empty())?;
    Some(PathBuf::from(value))
}
