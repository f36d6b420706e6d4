//! The small plugin in a profile's `plugins/hookwire/`, which loads the bridge from hookwire's
//! home.
//!
//! A file that hookwire did not write is never overwritten or removed.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use hookwire_home::Home;
use serde_json::Value;

use super::{library::Library, settings::BRIDGE};
use crate::files::{create_folder, read_text, readable_entries, remove_file, replace_file};

const LOADER_FILE: &str = "__init__.py";
const LOADER: &str = include_str!("folder_plugin.py");
/// How every version of the loader begins.
const SIGNATURE: &str = "\"\"\"Written by `hookwire hermes enable`";

const MANIFEST_FILE: &str = "plugin.yaml";
/// `python_runtime: external` keeps the plugin out of Hermes's dependency resolution, which may
/// disable plugins.
const MANIFEST: &str = "name: hookwire
description: Sends hooks through the hookwire broker
python_runtime: external
";

/// Returns the plugin's folder, which need not exist.
pub(super) fn folder(profile_home: &Path) -> PathBuf {
    profile_home.join("plugins").join(BRIDGE)
}

/// Returns the paths of the plugin's files.
pub(super) fn paths(profile_home: &Path) -> [PathBuf; 2] {
    [MANIFEST_FILE, LOADER_FILE].map(|name| folder(profile_home).join(name))
}

/// Whether the profile has the plugin, from any version of hookwire.
pub(super) fn exists(profile_home: &Path) -> bool {
    folder(profile_home).join(LOADER_FILE).exists()
}

/// Whether the profile has the plugin as this version writes it for `home`.
pub(super) fn is_current(profile_home: &Path, home: &Home) -> bool {
    let folder = folder(profile_home);
    files(home).iter().all(|(name, wanted)| {
        fs::read_to_string(folder.join(name)).is_ok_and(|found| found == *wanted)
    })
}

/// Writes the plugin, unless it is current.
pub(super) fn install(profile_home: &Path, home: &Home) -> Result<()> {
    if is_current(profile_home, home) {
        return Ok(());
    }
    let folder = folder(profile_home);
    ensure!(
        is_ours(&folder)?,
        "{} holds a plugin that hookwire did not write; move it away",
        folder.display()
    );

    create_folder(&profile_home.join("plugins"))?;
    create_folder(&folder)?;
    for (name, text) in files(home) {
        replace_file(&folder.join(name), &text)?;
    }
    Ok(())
}

/// Removes the plugin. If the user has put other files in its folder, the folder stays.
pub(super) fn remove(profile_home: &Path) -> Result<()> {
    let folder = folder(profile_home);
    if folder.is_file() || !is_ours(&folder)? {
        return Ok(());
    }

    if folder.is_symlink() {
        // The target may be another profile's plugin, so only the link goes.
        remove_file(&folder)?;
    } else if has_other_files(&folder) {
        remove_file(&folder.join(LOADER_FILE))?;
        remove_file(&folder.join(MANIFEST_FILE))?;
    } else if folder.is_dir() {
        fs::remove_dir_all(&folder)
            .with_context(|| format!("cannot remove {}", folder.display()))?;
    }
    Ok(())
}

/// Returns the name and the text of each of the plugin's files.
fn files(home: &Home) -> [(&'static str, String); 2] {
    let library = Library::copy_in(home).folder;
    let loader = LOADER
        .replacen("\"{library}\"", &python_literal(&library), 1)
        .replacen("\"{home}\"", &python_literal(home.path()), 1);
    [(LOADER_FILE, loader), (MANIFEST_FILE, MANIFEST.to_owned())]
}

fn python_literal(path: &Path) -> String {
    // A JSON string is also a Python string.
    Value::from(path.to_string_lossy()).to_string()
}

/// Whether hookwire may overwrite or remove the plugin in `folder`.
fn is_ours(folder: &Path) -> Result<bool> {
    let code = read_text(&folder.join(LOADER_FILE))?.unwrap_or_default();
    if code.trim().is_empty() {
        // A folder with no code and no other files counts as a damaged one of ours.
        return Ok(!has_other_files(folder));
    }
    Ok(code.contains(SIGNATURE))
}

fn has_other_files(folder: &Path) -> bool {
    readable_entries(folder).iter().any(|entry| {
        let name = entry.file_name();
        name != LOADER_FILE && name != MANIFEST_FILE && name != "__pycache__"
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_hookwire_did_not_write_is_never_removed() {
        let profile = tempfile::tempdir().unwrap();
        let home = Home::at("/nowhere").unwrap();
        let folder = folder(profile.path());
        let notes = folder.join("notes.txt");
        install(profile.path(), &home).unwrap();
        fs::write(&notes, "mine").unwrap();

        for _ in 0..2 {
            remove(profile.path()).unwrap();
            let left: Vec<_> = fs::read_dir(&folder)
                .unwrap()
                .map(|entry| entry.unwrap().path())
                .collect();
            assert_eq!(left, [&*notes]);
        }
        let refusal = install(profile.path(), &home).unwrap_err();
        assert!(refusal.to_string().contains("move it away"));

        fs::rename(&folder, profile.path().join("mine")).unwrap();
        std::os::unix::fs::symlink(profile.path().join("mine"), &folder).unwrap();
        remove(profile.path()).unwrap();
        assert!(notes.exists());
    }
}
