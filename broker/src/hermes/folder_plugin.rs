//! The small plugin in a profile's `plugins/hookwire/`, which loads the bridge from hookwire's own folder.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use hookwire_sdk::Home;
use serde_json::Value;

use super::{
    BRIDGE, Library,
    files::{create_folder, read_text, remove_file, replace_file},
};

const LOADER: &str = include_str!("folder_plugin.py");
/// How every version of the loader begins.
const SIGNATURE: &str = "\"\"\"Written by `hookwire hermes enable`";
/// `python_runtime: external` keeps the plugin out of Hermes's dependency resolution, which may disable plugins.
const MANIFEST: &str = "name: hookwire\ndescription: Sends hooks through the hookwire broker\npython_runtime: external\n";

pub(crate) fn folder(profile_home: &Path) -> PathBuf {
    profile_home.join("plugins").join(BRIDGE)
}

/// Each file's name and text.
fn files(home: &Home) -> [(&'static str, String); 2] {
    // A JSON string is also a Python string.
    let literal = |path: &Path| Value::from(path.to_string_lossy()).to_string();
    let loader = LOADER.replacen("\"{library}\"", &literal(&Library::copy_in(home).folder), 1);
    [
        (
            "__init__.py",
            loader.replacen("\"{home}\"", &literal(home.path()), 1),
        ),
        ("plugin.yaml", MANIFEST.to_owned()),
    ]
}

/// Whether the profile has the plugin as this version writes it for this home.
pub(crate) fn is_current(profile_home: &Path, home: &Home) -> bool {
    let folder = folder(profile_home);
    files(home)
        .iter()
        .all(|(name, text)| fs::read_to_string(folder.join(name)).is_ok_and(|found| found == *text))
}

/// A folder with no code and no other files in it is taken for a damaged one of ours.
fn is_ours(folder: &Path) -> Result<bool> {
    match read_text(&folder.join("__init__.py"))?.filter(|code| !code.trim().is_empty()) {
        Some(code) => Ok(code.contains(SIGNATURE)),
        None => Ok(!has_other_files(folder)),
    }
}

fn has_other_files(folder: &Path) -> bool {
    let mut entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.any(|entry| {
        !["__init__.py", "plugin.yaml", "__pycache__"]
            .iter()
            .any(|ours| entry.file_name() == *ours)
    })
}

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
    files(home)
        .iter()
        .try_for_each(|(name, text)| replace_file(&folder.join(name), text))
}

pub(super) fn remove(profile_home: &Path) -> Result<()> {
    let folder = folder(profile_home);
    if folder.is_file() || !is_ours(&folder)? {
        Ok(())
    } else if folder.is_symlink() {
        remove_file(&folder)
    } else if has_other_files(&folder) {
        ["__init__.py", "plugin.yaml"]
            .iter()
            .try_for_each(|name| remove_file(&folder.join(name)))
    } else if folder.is_dir() {
        fs::remove_dir_all(&folder).with_context(|| format!("cannot remove {}", folder.display()))
    } else {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_hookwire_did_not_write_is_never_removed() {
        let (profile, home) = (tempfile::tempdir().unwrap(), Home::at("/nowhere").unwrap());
        let (folder, notes) = (
            folder(profile.path()),
            folder(profile.path()).join("notes.txt"),
        );
        install(profile.path(), &home).unwrap();
        fs::write(&notes, "mine").unwrap();
        for _ in 0..2 {
            remove(profile.path()).unwrap();
            assert_eq!(
                fs::read_dir(&folder)
                    .unwrap()
                    .map(|it| it.unwrap().path())
                    .collect::<Vec<_>>(),
                [&*notes]
            );
        }
        assert!(
            install(profile.path(), &home)
                .unwrap_err()
                .to_string()
                .contains("move it away")
        );

        fs::rename(&folder, profile.path().join("mine")).unwrap();
        std::os::unix::fs::symlink(profile.path().join("mine"), &folder).unwrap();
        remove(profile.path()).unwrap();
        assert!(notes.exists());
    }
}
