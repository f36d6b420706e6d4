//! A Hermes installation: its files, its interpreter, and the bridge's place in them.

pub(crate) mod changes;
mod files;
pub(crate) mod folder_plugin;
mod library;
mod list_edit;
mod manifest;
pub(crate) mod probe;
mod runtime;
pub(crate) mod sentinel;
mod settings;

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use hookwire_proto::names;

use crate::Environment;
pub(crate) use files::replace_file;
pub(crate) use library::Library;
pub(crate) use manifest::Manifest;
pub(crate) use runtime::{Runtime, remember_command};
pub(crate) use settings::{Entry, Settings, ShellHook};

/// The bridge's name among Hermes's plugins.
pub(crate) const BRIDGE: &str = "hookwire";

#[derive(Clone)]
pub(crate) struct Hermes {
    /// The home of the profile `default`, which holds the others.
    pub(crate) root: PathBuf,
    /// The profile whose home was named.
    pub(crate) current: String,
}

impl Hermes {
    /// The one at `home`, or else at `$HERMES_HOME` or `~/.hermes`. That may be the home of any of its profiles.
    pub(crate) fn find(home: Option<PathBuf>, environment: &Environment) -> Self {
        let variable = |name| {
            environment
                .get(name)
                .filter(|value| !value.is_empty())
                .map(PathBuf::from)
        };
        let home = home
            .or_else(|| variable("HERMES_HOME"))
            .unwrap_or_else(|| "~/.hermes".into());
        let home = home.strip_prefix("~").map_or(home.clone(), |rest| {
            variable("HOME").unwrap_or_default().join(rest)
        });
        let root = home
            .parent()
            .filter(|parent| parent.ends_with("profiles"))
            .and_then(Path::parent);
        match (root, home.file_name()) {
            (Some(root), Some(name)) => Self {
                root: root.to_owned(),
                current: name.display().to_string(),
            },
            _ => Self {
                root: home,
                current: "default".to_owned(),
            },
        }
    }

    /// The one at `$HERMES_HOME`, if that is set.
    pub(crate) fn of_variable(environment: &Environment) -> Option<Self> {
        environment
            .get("HERMES_HOME")
            .filter(|value| !value.is_empty())
            .map(|_| Self::find(None, environment))
    }

    pub(crate) fn has_same_root(&self, other: &Self) -> bool {
        let resolved = |it: &Self| it.root.canonicalize().unwrap_or_else(|_| it.root.clone());
        resolved(self) == resolved(other)
    }

    /// The profile that `hermes profile use` has made the default.
    pub(crate) fn active_profile(&self) -> Option<String> {
        Some(
            fs::read_to_string(self.root.join("active_profile"))
                .ok()?
                .trim()
                .to_owned(),
        )
    }

    pub(crate) fn profile_home(&self, profile: &str) -> PathBuf {
        if profile == "default" {
            self.root.clone()
        } else {
            self.root.join("profiles").join(profile)
        }
    }

    /// `default`, and then the others by name. There are none if Hermes has no home.
    pub(crate) fn profiles(&self) -> io::Result<Vec<String>> {
        let folder = self.root.join("profiles");
        let mut profiles = Vec::new();
        for entry in folder
            .is_dir()
            .then(|| fs::read_dir(folder))
            .transpose()?
            .into_iter()
            .flatten()
        {
            let entry = entry?;
            let name = entry
                .file_name()
                .into_string()
                .ok()
                .filter(|name| names::is_valid(name) && name != "default");
            profiles.extend(name.filter(|_| entry.path().is_dir()));
        }
        profiles.sort();
        profiles.splice(..0, self.root.is_dir().then(|| "default".to_owned()));
        Ok(profiles)
    }
}
