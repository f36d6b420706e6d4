//! What `enable` and `setup` change in one Hermes profile, and how `disable` takes it back.
//!
//! A record in the profile's home keeps the earlier text of each edited file. If nobody else has
//! changed a file since, the file gets that text back, byte for byte. From any other file only our
//! own edits are taken out, so the user's later changes are kept.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use hookwire_core::id;
use hookwire_home::Home;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    folder_plugin,
    list_edit::{self, ListPath},
    sentinel,
    settings::{ALLOWLIST_FILE, BRIDGE, CONFIG_FILE, Entry, MOVED},
};
use crate::files::{read_text, remove_file, replace_file};

const RECORD_FILE: &str = ".hookwire-changes.json";
const RECORD_FORMAT: u32 = 1;

const ENABLED: ListPath = ["plugins", "enabled"];
const DISABLED: ListPath = ["plugins", "disabled"];
const TOOL_HOOKS: ListPath = ["hooks", sentinel::HOOK];

/// What a profile was like before hookwire changed it. This is a stored format.
#[derive(Serialize, Deserialize)]
struct Record {
    format: u32,
    had_plugins_folder: bool,
    /// The files that were edited, by name.
    originals: BTreeMap<String, Original>,
    /// Whether the bridge was listed in `plugins.disabled`.
    was_disabled: bool,
}

/// One file as it would be without our edits.
#[derive(Serialize, Deserialize)]
struct Original {
    /// The file's text, or `None` if the file did not exist.
    text: Option<String>,
    /// The digest of the text that we last wrote. It shows whether anyone has edited the file
    /// since.
    written: String,
}

/// Edits one profile, and records each edit so that it can be undone.
pub(super) struct Changes {
    profile_home: PathBuf,
    record: Record,
}

impl Changes {
    /// Reads the profile's record of earlier changes, if it has one.
    pub(super) fn open(profile_home: &Path) -> Result<Self> {
        let path = profile_home.join(RECORD_FILE);
        let record = match read_text(&path)? {
            Some(text) => serde_json::from_str(&text)
                .with_context(|| format!("{} is damaged, and must be removed", path.display()))?,
            None => Record {
                format: RECORD_FORMAT,
                had_plugins_folder: profile_home.join("plugins").exists(),
                originals: BTreeMap::new(),
                was_disabled: false,
            },
        };
        ensure!(
            record.format == RECORD_FORMAT,
            "a later hookwire wrote {}; use that version",
            path.display()
        );
        Ok(Self {
            profile_home: profile_home.to_owned(),
            record,
        })
    }

    /// Lists every file of a profile that is ever written.
    pub(super) fn files(profile_home: &Path) -> Vec<PathBuf> {
        let own = [CONFIG_FILE, ALLOWLIST_FILE, RECORD_FILE].map(|name| profile_home.join(name));
        [&own[..], &folder_plugin::paths(profile_home)].concat()
    }

    /// Lists the bridge among the profile's enabled plugins, and not among the disabled ones.
    pub(super) fn enable(&mut self) -> Result<()> {
        let bridge = Value::from(BRIDGE);
        self.edit(CONFIG_FILE, |text| list_edit::add(text, ENABLED, &bridge))?;

        if list_edit::items(&self.config_text()?, DISABLED)?.contains(&bridge) {
            self.record.was_disabled = true;
        }
        self.edit(CONFIG_FILE, |text| {
            list_edit::remove(text, DISABLED, &bridge)
        })
    }

    /// Writes the plugin that loads the bridge.
    pub(super) fn install_plugin(&self, home: &Home) -> Result<()> {
        folder_plugin::install(&self.profile_home, home)
    }

    /// Adds the sentinel, in place of that of any other version.
    pub(super) fn install_sentinel(&mut self) -> Result<()> {
        // The approval comes first, because Hermes would otherwise ask the user about the hook.
        self.edit(ALLOWLIST_FILE, sentinel::add_approval)?;

        let entry = sentinel::entry();
        self.edit(CONFIG_FILE, |text| {
            if list_edit::items(text, TOOL_HOOKS)?.contains(&entry) {
                return Ok(text.to_owned());
            }
            list_edit::add(&without_sentinel(text)?, TOOL_HOOKS, &entry)
        })
    }

    /// Moves one of the user's own entries to a list that Hermes ignores.
    ///
    /// That list is in `config.yaml`, and not in the record, so that a clone of the profile also
    /// shows what it needs from the broker.
    pub(super) fn take_out(&mut self, entry: &Entry) -> Result<()> {
        self.edit(CONFIG_FILE, |text| {
            let without_entry = list_edit::remove(text, entry.path(), &entry.item)?;
            if without_entry == text {
                return Ok(without_entry);
            }
            list_edit::add(&without_entry, MOVED, &serde_json::to_value(entry)?)
        })
    }

    /// Takes back every change. Returns how many of the user's own entries were put back.
    pub(super) fn undo(self) -> Result<usize> {
        let config_path = self.profile_home.join(CONFIG_FILE);
        let moved = list_edit::items(&self.config_text()?, MOVED)
            .with_context(|| config_path.display().to_string())?;

        // The sentinel in `config.yaml` must go before the bridge, or it would block every tool.
        self.restore(CONFIG_FILE)?;
        self.restore(ALLOWLIST_FILE)?;
        folder_plugin::remove(&self.profile_home)?;
        self.remove_plugins_folder_if_ours()?;

        // The record goes last, so that a failed undo can be repeated.
        remove_file(&self.profile_home.join(RECORD_FILE))?;
        Ok(moved.len())
    }

    fn restore(&self, name: &str) -> Result<()> {
        let path = self.profile_home.join(name);
        let current = read_text(&path)?;
        let original = self
            .original_text(name, current.as_deref())
            .with_context(|| path.display().to_string())?;
        if original == current {
            return Ok(());
        }
        match original {
            Some(text) => replace_file(&path, &text),
            None => remove_file(&path),
        }
    }

    fn remove_plugins_folder_if_ours(&self) -> Result<()> {
        let folder = self.profile_home.join("plugins");
        let is_empty = fs::read_dir(&folder).is_ok_and(|mut entries| entries.next().is_none());
        if is_empty && !self.record.had_plugins_folder {
            fs::remove_dir(&folder)
                .with_context(|| format!("cannot remove {}", folder.display()))?;
        }
        Ok(())
    }

    fn config_text(&self) -> Result<String> {
        let text = read_text(&self.profile_home.join(CONFIG_FILE))?;
        Ok(text.unwrap_or_default())
    }

    /// Applies `change` to the text of the file called `name`. A missing file counts as empty.
    fn edit(&mut self, name: &str, change: impl Fn(&str) -> Result<String>) -> Result<()> {
        let path = self.profile_home.join(name);
        let current = read_text(&path)?;
        let old_text = current.as_deref().unwrap_or_default();
        let new_text = change(old_text).with_context(|| path.display().to_string())?;
        if new_text == old_text {
            return Ok(());
        }

        let original = Original {
            text: self
                .original_text(name, current.as_deref())
                .with_context(|| path.display().to_string())?,
            written: id::derived(&[&new_text]),
        };
        self.record.originals.insert(name.to_owned(), original);

        // The record is written first, so that no edit can exist without it.
        let record = serde_json::to_string_pretty(&self.record)?;
        replace_file(&self.profile_home.join(RECORD_FILE), &record)?;
        replace_file(&path, &new_text)
    }

    /// Returns what a file would hold without our edits, given what it holds now. `None` stands for
    /// a file that does not exist.
    fn original_text(&self, name: &str, current: Option<&str>) -> Result<Option<String>> {
        let Some(current) = current else {
            return Ok(None);
        };
        if let Some(recorded) = self.record.originals.get(name)
            && recorded.written == id::derived(&[current])
        {
            return Ok(recorded.text.clone());
        }

        // Somebody else has edited the file, or the record is missing, as in a cloned profile.
        let text = if name == ALLOWLIST_FILE {
            sentinel::remove_approval(current)?
        } else {
            self.config_without_our_edits(current)?
        };
        Ok(Some(text))
    }

    fn config_without_our_edits(&self, current: &str) -> Result<String> {
        let bridge = Value::from(BRIDGE);
        let mut text = without_sentinel(current)?;
        text = list_edit::remove(&text, ENABLED, &bridge)?;
        if self.record.was_disabled {
            text = list_edit::add(&text, DISABLED, &bridge)?;
        }

        for moved in list_edit::items(&text, MOVED)? {
            let entry = Entry::from_moved(&moved)?;
            text = list_edit::add(&text, entry.path(), &entry.item)?;
            text = list_edit::remove(&text, MOVED, &moved)?;
            // The list of moved entries is ours, but the `plugins` section around it stays.
            text = list_edit::prune(&text, MOVED, "plugins:")?;
        }

        // A list that we created, and that is empty again, goes too.
        if let Some(recorded) = self.record.originals.get(CONFIG_FILE) {
            let earlier_text = recorded.text.as_deref().unwrap_or_default();
            for list in [ENABLED, TOOL_HOOKS] {
                text = list_edit::prune(&text, list, earlier_text)?;
            }
        }
        Ok(text)
    }
}

/// Returns the text of a `config.yaml` without the sentinel of any version.
fn without_sentinel(config: &str) -> Result<String> {
    let mut text = config.to_owned();
    for entry in list_edit::items(config, TOOL_HOOKS)? {
        if sentinel::is_sentinel(&entry) {
            text = list_edit::remove(&text, TOOL_HOOKS, &entry)?;
        }
    }
    Ok(text)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const CONFIG: &str = "# Mine.
plugins: {enabled: [a], disabled: [hookwire]}
hooks:
  pre_llm_call:
  - command: b";

    fn change_everything(profile: &Path) {
        let mut changes = Changes::open(profile).unwrap();
        changes.enable().unwrap();
        changes
            .install_plugin(&Home::at("/nowhere").unwrap())
            .unwrap();
        changes.install_sentinel().unwrap();
        changes
            .take_out(&Entry::new("plugins", "enabled", "a"))
            .unwrap();
        changes
            .take_out(&Entry::new(
                "hooks",
                "pre_llm_call",
                json!({"command": "b"}),
            ))
            .unwrap();
    }

    fn files(profile: &Path) -> BTreeMap<PathBuf, String> {
        let paths = fs::read_dir(profile)
            .unwrap()
            .map(|entry| entry.unwrap().path());
        paths
            .map(|path| (path.clone(), fs::read_to_string(path).unwrap_or_default()))
            .collect()
    }

    #[test]
    fn files_that_nobody_else_changed_come_back_byte_for_byte() {
        let approvals = r#"{"approvals":[{"event":"pre_llm_call","command":"b"}]}"#;
        for texts in [
            vec![],
            vec![(CONFIG_FILE, "a: 1")],
            vec![(CONFIG_FILE, CONFIG), (ALLOWLIST_FILE, approvals)],
        ] {
            let profile = tempfile::tempdir().unwrap();
            for (name, text) in texts {
                fs::write(profile.path().join(name), text).unwrap();
            }
            let before = files(profile.path());
            change_everything(profile.path());
            let changed = files(profile.path());
            change_everything(profile.path());
            assert!(changed != before && changed == files(profile.path()));
            Changes::open(profile.path()).unwrap().undo().unwrap();
            assert_eq!(files(profile.path()), before);
        }
    }

    #[test]
    fn what_the_user_changed_in_between_is_kept() {
        let profile = tempfile::tempdir().unwrap();
        let path = profile.path().join(CONFIG_FILE);
        fs::write(&path, CONFIG).unwrap();
        change_everything(profile.path());
        fs::write(
            &path,
            format!("model: new\n{}", fs::read_to_string(&path).unwrap()),
        )
        .unwrap();
        assert_eq!(Changes::open(profile.path()).unwrap().undo().unwrap(), 2);
        let wanted = json!({
            "model": "new",
            "plugins": {"enabled": ["a"], "disabled": ["hookwire"]},
            "hooks": {"pre_llm_call": [{"command": "b"}]},
        });
        assert_eq!(crate::hermes::values::read_yaml(&path).unwrap(), wanted);
    }
}
