//! What `enable` and `setup` change in one Hermes profile, and how `disable` takes it back.
//!
//! A record in the profile's home keeps each edited file's earlier text. A file that nobody else has changed since gets
//! that text back, byte for byte. From any other, only our own edits are taken out.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use hookwire_sdk::Home;
use serde::{Deserialize, Serialize};

use super::{
    BRIDGE,
    files::{read_text, remove_file, replace_file},
    folder_plugin,
    list_edit::{self, ListPath},
    sentinel,
    settings::{ALLOWLIST_FILE, CONFIG_FILE, Entry, MOVED},
};

const RECORD_FILE: &str = ".hookwire-changes.json";
const FORMAT: u32 = 1;
const ENABLED: ListPath = ["plugins", "enabled"];
const DISABLED: ListPath = ["plugins", "disabled"];
const TOOL_HOOKS: ListPath = ["hooks", sentinel::HOOK];

#[derive(Serialize, Deserialize)]
struct Record {
    format: u32,
    had_plugins_folder: bool,
    /// By the file's name.
    originals: BTreeMap<String, Original>,
    /// Whether the bridge was in `plugins.disabled`.
    was_disabled: bool,
}

#[derive(Serialize, Deserialize)]
struct Original {
    /// `None` if the file did not exist.
    text: Option<String>,
    /// The digest of the text that we last wrote.
    written: String,
}

pub(crate) struct Changes {
    profile_home: PathBuf,
    record: Record,
}

impl Changes {
    pub(crate) fn open(profile_home: &Path) -> Result<Self> {
        let path = profile_home.join(RECORD_FILE);
        let record: Record = match read_text(&path)? {
            Some(text) => serde_json::from_str(&text)
                .with_context(|| format!("{} is damaged, and must be removed", path.display()))?,
            None => Record {
                format: FORMAT,
                had_plugins_folder: profile_home.join("plugins").exists(),
                originals: BTreeMap::new(),
                was_disabled: false,
            },
        };
        ensure!(
            record.format == FORMAT,
            "a later hookwire wrote {}; use that version",
            path.display()
        );
        Ok(Self {
            profile_home: profile_home.to_owned(),
            record,
        })
    }

    /// Lists the bridge among the profile's plugins.
    pub(crate) fn enable(&mut self) -> Result<()> {
        self.edit(CONFIG_FILE, |text| {
            list_edit::add(text, ENABLED, &BRIDGE.into())
        })?;
        self.record.was_disabled |=
            list_edit::items(&self.config()?, DISABLED)?.contains(&BRIDGE.into());
        self.edit(CONFIG_FILE, |text| {
            list_edit::remove(text, DISABLED, &BRIDGE.into())
        })
    }

    pub(crate) fn install_plugin(&self, home: &Home) -> Result<()> {
        folder_plugin::install(&self.profile_home, home)
    }

    /// The approval comes first, as Hermes would otherwise ask the user about the hook.
    pub(crate) fn install_sentinel(&mut self) -> Result<()> {
        self.edit(ALLOWLIST_FILE, |text| sentinel::set_approval(text, true))?;
        self.edit(CONFIG_FILE, |text| {
            match list_edit::items(text, TOOL_HOOKS)?.contains(&sentinel::entry()) {
                true => Ok(text.to_owned()),
                false => list_edit::add(&without_sentinel(text)?, TOOL_HOOKS, &sentinel::entry()),
            }
        })
    }

    /// Moves one of the user's own entries to a list that Hermes ignores. That list is in `config.yaml`, and not in the
    /// record, so that a clone of the profile also shows what it needs from the broker.
    pub(crate) fn take_out(&mut self, entry: Entry) -> Result<()> {
        self.edit(CONFIG_FILE, |text| {
            let without = list_edit::remove(text, entry.path(), &entry.item)?;
            if without == text {
                Ok(without)
            } else {
                list_edit::add(&without, MOVED, &serde_json::to_value(&entry)?)
            }
        })
    }

    /// Takes back every change. Returns how many of the user's own entries were put back.
    pub(crate) fn undo(self) -> Result<usize> {
        let path = self.profile_home.join(CONFIG_FILE);
        let moved =
            list_edit::items(&self.config()?, MOVED).with_context(|| path.display().to_string())?;
        // The sentinel is in `config.yaml`, and goes before the bridge does.
        for name in [CONFIG_FILE, ALLOWLIST_FILE] {
            let path = self.profile_home.join(name);
            let current = read_text(&path)?;
            match self
                .original(name, current.as_deref())
                .with_context(|| path.display().to_string())?
            {
                original if original == current => {}
                Some(text) => replace_file(&path, &text)?,
                None => remove_file(&path)?,
            }
        }
        folder_plugin::remove(&self.profile_home)?;
        let plugins = self.profile_home.join("plugins");
        if !self.record.had_plugins_folder
            && fs::read_dir(&plugins).is_ok_and(|mut it| it.next().is_none())
        {
            fs::remove_dir(&plugins)
                .with_context(|| format!("cannot remove {}", plugins.display()))?;
        }
        remove_file(&self.profile_home.join(RECORD_FILE))?;
        Ok(moved.len())
    }

    fn config(&self) -> Result<String> {
        Ok(read_text(&self.profile_home.join(CONFIG_FILE))?.unwrap_or_default())
    }

    fn edit(&mut self, name: &str, change: impl Fn(&str) -> Result<String>) -> Result<()> {
        let path = self.profile_home.join(name);
        let current = read_text(&path)?;
        let old = current.as_deref().unwrap_or_default();
        let new = change(old).with_context(|| path.display().to_string())?;
        if new == old {
            return Ok(());
        }
        let text = self
            .original(name, current.as_deref())
            .with_context(|| path.display().to_string())?;
        self.record.originals.insert(
            name.to_owned(),
            Original {
                text,
                written: crate::digest_id(&[&new]),
            },
        );
        // The record is written first, so that no edit can exist without it.
        replace_file(
            &self.profile_home.join(RECORD_FILE),
            &serde_json::to_string_pretty(&self.record)?,
        )?;
        replace_file(&path, &new)
    }

    /// What a file would hold without our edits, given what it holds now.
    fn original(&self, name: &str, current: Option<&str>) -> Result<Option<String>> {
        let Some(current) = current else {
            return Ok(None);
        };
        let known = self.record.originals.get(name);
        if let Some(known) = known.filter(|it| it.written == crate::digest_id(&[current])) {
            return Ok(known.text.clone());
        }
        if name == ALLOWLIST_FILE {
            let has_sentinel = current.contains(sentinel::SIGNATURE);
            return Ok(Some(if has_sentinel {
                sentinel::set_approval(current, false)?
            } else {
                current.to_owned()
            }));
        }
        let mut text = list_edit::remove(&without_sentinel(current)?, ENABLED, &BRIDGE.into())?;
        if self.record.was_disabled {
            text = list_edit::add(&text, DISABLED, &BRIDGE.into())?;
        }
        for moved in list_edit::items(&text, MOVED)? {
            let entry = Entry::of_moved(&moved)?;
            text = list_edit::add(&text, entry.path(), &entry.item)?;
            text = list_edit::prune(&list_edit::remove(&text, MOVED, &moved)?, MOVED, "plugins:")?;
        }
        if let Some(known) = known {
            for list in [ENABLED, TOOL_HOOKS] {
                text = list_edit::prune(&text, list, known.text.as_deref().unwrap_or_default())?;
            }
        }
        Ok(Some(text))
    }
}

fn without_sentinel(config: &str) -> Result<String> {
    let mut sentinels = list_edit::items(config, TOOL_HOOKS)?
        .into_iter()
        .filter(sentinel::is_sentinel);
    sentinels.try_fold(config.to_owned(), |text, entry| {
        list_edit::remove(&text, TOOL_HOOKS, &entry)
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const CONFIG: &str = "# Mine.\nplugins: {enabled: [a], disabled: [hookwire]}\nhooks:\n  pre_llm_call:\n  - command: b";

    fn change_everything(profile: &Path) {
        let mut changes = Changes::open(profile).unwrap();
        changes.enable().unwrap();
        changes
            .install_plugin(&Home::at("/nowhere").unwrap())
            .unwrap();
        changes.install_sentinel().unwrap();
        changes
            .take_out(Entry::new("plugins", "enabled", "a"))
            .unwrap();
        changes
            .take_out(Entry::new("hooks", "pre_llm_call", json!({"command": "b"})))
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
            texts
                .iter()
                .for_each(|(name, text)| fs::write(profile.path().join(name), text).unwrap());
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
        assert_eq!(crate::hermes::settings::read_yaml(&path).unwrap(), wanted);
    }
}
