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
const MANIFEST: &str =
    "name: hookwire\ndescription: Sends hooks through the hookwire broker\npython_runtime: external\n";

pub(crate) fn folder(profile_home: &Path) -> PathBuf {
    profile_home.join("plugins").join(BRIDGE)
}

/// Each file's name and text.
fn files(home: &Home) -> [(&'static str, String); 2] {
    // A JSON string is also a Python string.
    let literal = |path: &Path| Value::from(path.to_string_lossy()).to_string();
    let loader = LOADER.replacen("\"{library}\"", &literal(&Library::copy_in(home).folder), 1);
    [("__init__.py", loader.replacen("\"{home}\"", &literal(home.path()), 1)), ("plugin.yaml", MANIFEST.to_owned())]
}

/// Whether the profile has the plugin as this version writes it for this home.
pub(crate) fn is_current(profile_home: &Path, home: &Home) -> bool {
    let folder = folder(profile_home);
    files(home).iter().all(|(name, text)| fs::read_to_string(folder.join(name)).is_ok_and(|found| found == *text))
}

/// A folder with no code in it is taken for a damaged one of ours.
fn is_ours(folder: &Path) -> Result<bool> {
    Ok(read_text(&folder.join("__init__.py"))?.is_none_or(|code| code.trim().is_empty() || code.contains(SIGNATURE)))
}

pub(super) fn install(profile_home: &Path, home: &Home) -> Result<()> {
    if is_current(profile_home, home) {
        return Ok(());
    }
    let folder = folder(profile_home);
    ensure!(is_ours(&folder)?, "{} holds a plugin that hookwire did not write; move it away", folder.display());
    create_folder(&profile_home.join("plugins"))?;
    create_folder(&folder)?;
    files(home).iter().try_for_each(|(name, text)| replace_file(&folder.join(name), text))
}

pub(super) fn remove(profile_home: &Path) -> Result<()> {
    let folder = folder(profile_home);
    if folder.is_symlink() {
        remove_file(&folder)
    } else if folder.is_dir() && is_ours(&folder)? {
        fs::remove_dir_all(&folder).with_context(|| format!("cannot remove {}", folder.display()))
    } else {
        Ok(())
    }
}
