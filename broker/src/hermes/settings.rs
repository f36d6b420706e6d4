//! What one Hermes profile's files say of its plugins and shell hooks.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    Manifest,
    files::read_text,
    list_edit::{ListPath, to_json},
    sentinel,
};
use crate::config::yaml;

pub(super) const CONFIG_FILE: &str = "config.yaml";
/// The shell hooks that the user has agreed to run.
pub(super) const ALLOWLIST_FILE: &str = "shell-hooks-allowlist.json";

/// The plugins and shell hooks that `setup` has moved behind the broker. Hermes ignores this list.
pub(super) const MOVED: ListPath = ["plugins", "moved_to_hookwire"];

pub(crate) struct Settings {
    home: PathBuf,
    config: Value,
}

/// One item of a list in `config.yaml`, such as an enabled plugin or a shell hook.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub(crate) section: String,
    pub(crate) list: String,
    pub(crate) item: Value,
}

impl Entry {
    pub(crate) fn new(section: &str, list: &str, item: impl Into<Value>) -> Self {
        Self {
            section: section.to_owned(),
            list: list.to_owned(),
            item: item.into(),
        }
    }

    pub(super) fn of_moved(moved: &Value) -> Result<Self> {
        Self::deserialize(moved).with_context(|| {
            format!(
                "`{}` has an item that hookwire did not write",
                MOVED.join(".")
            )
        })
    }

    pub(super) fn path(&self) -> ListPath<'_> {
        [&self.section, &self.list]
    }
}

/// An entry of `hooks`, with Hermes's defaults and limits applied.
#[derive(Clone, PartialEq)]
pub(crate) struct ShellHook {
    pub(crate) hook: String,
    pub(crate) command: String,
    pub(crate) matcher: Option<String>,
    pub(crate) timeout_seconds: u64,
    pub(crate) is_approved: bool,
    /// As it is written in `config.yaml`.
    pub(crate) entry: Entry,
}

impl ShellHook {
    /// `None` for the sentinel, and for an entry with no command. `is_approved` is asked about the command.
    pub(crate) fn read(
        hook: &str,
        entry: &Value,
        is_approved: impl FnOnce(&str) -> bool,
    ) -> Option<Self> {
        let command = entry["command"]
            .as_str()
            .map(str::trim)
            .filter(|command| !command.is_empty())?;
        let matcher = entry["matcher"]
            .as_str()
            .map(str::trim)
            .filter(|matcher| !matcher.is_empty());
        let timeout = entry["timeout"]
            .as_f64()
            .or_else(|| entry["timeout"].as_str()?.parse().ok());
        (!sentinel::is_sentinel(entry)).then(|| Self {
            hook: hook.to_owned(),
            command: command.to_owned(),
            matcher: matcher
                .filter(|_| hook == "pre_tool_call" || hook == "post_tool_call")
                .map(str::to_owned),
            timeout_seconds: timeout
                .filter(|&seconds| seconds >= 1.0)
                .map_or(60, |seconds| seconds.min(300.0) as u64),
            is_approved: is_approved(command),
            entry: Entry::new("hooks", hook, entry.clone()),
        })
    }
}

/// A file that does not exist is empty.
pub(super) fn read_yaml(path: &Path) -> Result<Value> {
    let read = || match fs::read_to_string(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => anyhow::Ok(Value::Null),
        text => Ok(to_json(&yaml::parse(text?.trim_start_matches('\u{feff}'))?)),
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub(super) fn texts(list: &Value) -> Vec<String> {
    items(list)
        .iter()
        .filter_map(Value::as_str)
        .map(str::to_owned)
        .collect()
}

impl Settings {
    pub(crate) fn read(home: PathBuf) -> Result<Self> {
        Ok(Self {
            config: read_yaml(&home.join(CONFIG_FILE))?,
            home,
        })
    }

    /// The plugins that Hermes loads in this profile.
    pub(crate) fn plugins(&self) -> Vec<String> {
        let [mut enabled, disabled] =
            ["enabled", "disabled"].map(|list| texts(&self.config["plugins"][list]));
        enabled.retain(|name| !disabled.contains(name));
        enabled
    }

    /// What `setup` has moved behind the broker, and the user has not put back.
    pub(crate) fn moved(&self) -> Result<Vec<Entry>> {
        let moved = items(&self.config[MOVED[0]][MOVED[1]])
            .iter()
            .map(Entry::of_moved);
        let mut moved = moved
            .collect::<Result<Vec<_>>>()
            .with_context(|| self.home.join(CONFIG_FILE).display().to_string())?;
        moved.retain(|it| !items(&self.config[&it.section][&it.list]).contains(&it.item));
        Ok(moved)
    }

    pub(crate) fn has_sentinel(&self) -> bool {
        items(&self.config["hooks"][sentinel::HOOK])
            .iter()
            .any(sentinel::is_sentinel)
    }

    /// The key, if any, by which Hermes hands whole turns to Codex. Codex runs its own tools, and no hook fires for them.
    pub(crate) fn codex_runtime_key(&self) -> Option<&'static str> {
        let is_codex = |value: &str| value.trim().eq_ignore_ascii_case("codex_app_server");
        ["api_mode", "openai_runtime"]
            .into_iter()
            .find(|key| self.config["model"][key].as_str().is_some_and(is_codex))
    }

    /// What to give `hermes_plugin` for the plugin of this name.
    pub(crate) fn target(&self, name: &str) -> String {
        self.plugin_folder(name)
            .map_or(name.to_owned(), |folder| folder.display().to_string())
    }

    /// The folder of the plugin of this name, if it is one of the profile's own.
    fn plugin_folder(&self, name: &str) -> Option<PathBuf> {
        let plugins = self.home.join("plugins");
        let others = fs::read_dir(&plugins)
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path());
        let mut named = others
            .filter(|it| Manifest::read(it).is_some_and(|it| it.name.as_deref() == Some(name)));
        Some(plugins.join(name))
            .filter(|folder| folder.is_dir())
            .or_else(|| named.next())
    }

    /// The user's own, which leaves out the sentinel.
    pub(crate) fn shell_hooks(&self) -> Result<Vec<ShellHook>> {
        let path = self.home.join(ALLOWLIST_FILE);
        let allowlist = read_text(&path)?.filter(|text| !text.trim().is_empty());
        let allowlist =
            allowlist.map(|text| serde_json::from_str(text.trim_start_matches('\u{feff}')));
        let allowlist: Value = allowlist
            .transpose()
            .with_context(|| format!("cannot read {}", path.display()))?
            .unwrap_or_default();
        let accepts = &self.config["hooks_auto_accept"];
        let accepts_all = accepts == true
            || accepts
                .as_str()
                .is_some_and(|it| ["1", "true", "yes", "on"].contains(&it));
        let read = |hook: &str, entry: &Value| {
            ShellHook::read(hook, entry, |command| {
                let approves =
                    |approval: &Value| approval["event"] == hook && approval["command"] == command;
                accepts_all || items(&allowlist["approvals"]).iter().any(approves)
            })
        };
        let hooks = self.config["hooks"].as_object().into_iter().flatten();
        Ok(hooks
            .flat_map(|(hook, entries)| items(entries).iter().filter_map(move |it| read(hook, it)))
            .collect())
    }
}
