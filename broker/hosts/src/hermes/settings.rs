//! What one Hermes profile's files say about its plugins and shell hooks.
//!
//! This module only reads. It applies Hermes's own defaults and limits, so that the result is what
//! Hermes would run.

use std::{fmt, path::PathBuf};

use anyhow::{Context, Result};
use hookwire_config::{Environment, INHERITED, dotenv, environment};
use hookwire_proto::variables::fill_in;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    installation::HOME_VARIABLE,
    list_edit::ListPath,
    manifest::Manifest,
    sentinel,
    values::{TRUE_WORDS, items, read_yaml, strings},
};
use crate::files::{read_text, readable_entries, without_bom};

/// The bridge's name among Hermes's plugins.
pub(super) const BRIDGE: &str = "hookwire";

/// The file with a profile's settings.
pub(super) const CONFIG_FILE: &str = "config.yaml";
/// The file with a profile's secrets. Hermes loads it into its own environment.
pub(super) const ENV_FILE: &str = ".env";
/// The file that lists the shell hooks that the user has agreed to run.
pub(super) const ALLOWLIST_FILE: &str = "shell-hooks-allowlist.json";

/// The list of the plugins and shell hooks that `setup` has moved behind the broker. Hermes ignores
/// this list.
pub(super) const MOVED: ListPath = ["plugins", "moved_to_hookwire"];

const DEFAULT_TIMEOUT_SECONDS: u64 = 60;
const MAX_TIMEOUT_SECONDS: f64 = 300.0;

/// One item of a list in `config.yaml`, such as an enabled plugin or a shell hook. The items of
/// [`MOVED`] are stored in this form.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Entry {
    /// The top-level key.
    pub(super) section: String,
    /// The key of the list within the section.
    pub(super) list: String,
    pub(super) item: Value,
}

impl Entry {
    pub(super) fn new(section: &str, list: &str, item: impl Into<Value>) -> Self {
        Self {
            section: section.to_owned(),
            list: list.to_owned(),
            item: item.into(),
        }
    }

    /// Reads an item of [`MOVED`].
    pub(super) fn from_moved(moved: &Value) -> Result<Self> {
        Self::deserialize(moved).with_context(|| {
            let list = MOVED.join(".");
            format!("`{list}` has an item that hookwire did not write")
        })
    }

    /// Returns the list that the entry belongs in.
    pub(super) fn path(&self) -> ListPath<'_> {
        [&self.section, &self.list]
    }
}

/// An entry of `hooks`: a command that Hermes runs on one hook.
#[derive(Clone, PartialEq)]
pub(super) struct ShellHook {
    pub(super) hook: String,
    pub(super) command: String,
    /// A regular expression for the names of the tools on which the command runs.
    pub(super) matcher: Option<String>,
    pub(super) timeout_seconds: u64,
    /// Whether the user has agreed to the command. Hermes does not run it otherwise.
    pub(super) is_approved: bool,
    /// The hook as it is written in `config.yaml`.
    pub(super) entry: Entry,
}

impl ShellHook {
    /// Reads one item of `hooks.HOOK`. `is_approved` is asked about the item's command.
    ///
    /// Returns `None` for the sentinel, and for an item with no command.
    pub(super) fn read(
        hook: &str,
        item: &Value,
        is_approved: impl FnOnce(&str) -> bool,
    ) -> Option<Self> {
        if sentinel::is_sentinel(item) {
            return None;
        }
        let command = trimmed_text(&item["command"])?;
        // Hermes ignores a matcher on any other hook.
        let matcher = match hook {
            "pre_tool_call" | "post_tool_call" => trimmed_text(&item["matcher"]),
            _ => None,
        };
        Some(Self {
            hook: hook.to_owned(),
            command: command.to_owned(),
            matcher: matcher.map(str::to_owned),
            timeout_seconds: timeout_seconds(&item["timeout"]),
            is_approved: is_approved(command),
            entry: Entry::new("hooks", hook, item.clone()),
        })
    }

    /// Whether the hook is to block when it fails, which only later versions of Hermes obey.
    pub(super) fn fails_closed(&self) -> bool {
        let item = &self.entry.item;
        self.hook == "pre_tool_call"
            && *item.get("fail_closed").unwrap_or(&item["failClosed"]) == true
    }
}

impl fmt::Display for ShellHook {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} hook `{}`", self.hook, self.command)
    }
}

/// Returns a string without the space around it, unless nothing is left.
fn trimmed_text(value: &Value) -> Option<&str> {
    let text = value.as_str()?.trim();
    if text.is_empty() { None } else { Some(text) }
}

fn is_yes(word: &str) -> bool {
    TRUE_WORDS.contains(&word.trim().to_lowercase().as_str())
}

fn timeout_seconds(written: &Value) -> u64 {
    let seconds = match written {
        Value::String(text) => text.parse().ok(),
        other => other.as_f64(),
    };
    match seconds {
        Some(seconds) if seconds >= 1.0 => seconds.min(MAX_TIMEOUT_SECONDS) as u64,
        _ => DEFAULT_TIMEOUT_SECONDS,
    }
}

/// One profile's `config.yaml`.
pub(super) struct Settings {
    profile_home: PathBuf,
    config: Value,
}

impl Settings {
    pub(super) fn read(profile_home: PathBuf) -> Result<Self> {
        Ok(Self {
            config: read_yaml(&profile_home.join(CONFIG_FILE))?,
            profile_home,
        })
    }

    /// Whether Hermes loads the bridge in this profile.
    pub(super) fn loads_bridge(&self) -> bool {
        self.loaded_plugins().iter().any(|name| name == BRIDGE)
    }

    /// Returns the plugins that Hermes loads in this profile, apart from the bridge.
    pub(super) fn own_plugins(&self) -> Vec<String> {
        let mut plugins = self.loaded_plugins();
        plugins.retain(|name| name != BRIDGE);
        plugins
    }

    fn loaded_plugins(&self) -> Vec<String> {
        let mut enabled = strings(&self.config["plugins"]["enabled"]);
        let disabled = strings(&self.config["plugins"]["disabled"]);
        enabled.retain(|name| !disabled.contains(name));
        enabled
    }

    /// Returns what `setup` has moved behind the broker, unless the user has put it back.
    pub(super) fn moved(&self) -> Result<Vec<Entry>> {
        let path = self.profile_home.join(CONFIG_FILE);
        let mut moved = Vec::new();
        for item in self.list(MOVED) {
            let entry = Entry::from_moved(item).with_context(|| path.display().to_string())?;
            let is_put_back = self.list(entry.path()).contains(&entry.item);
            if !is_put_back {
                moved.push(entry);
            }
        }
        Ok(moved)
    }

    pub(super) fn has_sentinel(&self) -> bool {
        let tool_hooks = self.list(["hooks", sentinel::HOOK]);
        tool_hooks.iter().any(sentinel::is_sentinel)
    }

    fn list(&self, [section, list]: ListPath) -> &[Value] {
        items(&self.config[section][list])
    }

    /// Returns the key under `model`, if there is one, by which Hermes hands whole turns to Codex.
    /// Codex runs its own tools, and no hook fires for them.
    pub(super) fn codex_runtime_key(&self) -> Option<&'static str> {
        ["api_mode", "openai_runtime"].into_iter().find(|key| {
            let value = trimmed_text(&self.config["model"][key]).unwrap_or_default();
            value.eq_ignore_ascii_case("codex_app_server")
        })
    }

    /// Returns the value of `hermes_plugin` for the plugin called `name`. That is the plugin's
    /// folder if the plugin is in this profile's home, and otherwise the name.
    pub(super) fn plugin_target(&self, name: &str) -> String {
        match self.plugin_folder(name) {
            Some(folder) => folder.display().to_string(),
            None => name.to_owned(),
        }
    }

    fn plugin_folder(&self, name: &str) -> Option<PathBuf> {
        let plugins = self.profile_home.join("plugins");
        let same_name = plugins.join(name);
        if same_name.is_dir() {
            return Some(same_name);
        }
        readable_entries(&plugins)
            .iter()
            .map(|entry| entry.path())
            .find(|folder| Manifest::has_name(folder, name))
    }

    /// Returns the variables that a sidecar with the whole of this profile's `.env` has.
    pub(super) fn variables(&self) -> Result<Environment> {
        let mut variables = environment();
        variables.retain(|name, _| INHERITED.contains(&name.as_str()));
        variables.insert(
            HOME_VARIABLE.to_owned(),
            self.profile_home.display().to_string(),
        );
        variables.extend(dotenv::read(&self.profile_home.join(ENV_FILE), &variables)?);
        Ok(variables)
    }

    /// Whether Hermes fetches variables from a secret manager as it starts.
    pub(super) fn has_secret_sources(&self) -> bool {
        let mut sources = self.config["secrets"].as_object().into_iter().flatten();
        sources.any(|(_, source)| source["enabled"] == true)
    }

    /// Returns the user's own shell hooks, approved or not. The sentinel is left out.
    pub(super) fn shell_hooks(&self) -> Result<Vec<ShellHook>> {
        let allowlist = self.read_allowlist()?;
        let approvals = items(&allowlist["approvals"]);
        let Some(hooks) = self.config["hooks"].as_object() else {
            return Ok(Vec::new());
        };

        let mut variables = environment();
        variables.extend(self.variables()?);

        let mut shell_hooks = Vec::new();
        for (hook, list) in hooks {
            let is_approved = |command: &str| {
                // What the user has approved is the command with its variables filled in.
                let command = fill_in(command, |name| variables.get(name).cloned());
                self.approves_every_hook()
                    || variables
                        .get("HERMES_ACCEPT_HOOKS")
                        .is_some_and(|word| is_yes(word))
                    || approvals.iter().any(|approval| {
                        approval["event"] == *hook && approval["command"] == command.trim()
                    })
            };
            for item in items(list) {
                if let Some(shell_hook) = ShellHook::read(hook, item, is_approved) {
                    shell_hooks.push(shell_hook);
                }
            }
        }
        Ok(shell_hooks)
    }

    fn approves_every_hook(&self) -> bool {
        match &self.config["hooks_auto_accept"] {
            Value::Bool(accepts) => *accepts,
            Value::String(word) => is_yes(word),
            _ => false,
        }
    }

    fn read_allowlist(&self) -> Result<Value> {
        let path = self.profile_home.join(ALLOWLIST_FILE);
        let text = read_text(&path)?.unwrap_or_default();
        if text.trim().is_empty() {
            return Ok(Value::Null);
        }
        serde_json::from_str(without_bom(&text))
            .with_context(|| format!("cannot read {}", path.display()))
    }
}
