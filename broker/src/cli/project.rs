//! What `dev` and `add` both need to know of a plugin's project: its own files, and its settings.

use std::path::Path;

use anyhow::{Result, ensure};
use hookwire_config::Manifest;
use ignore::WalkBuilder;
use serde_json::{Map, Value};

/// Folders that hold nothing of the author's, even if no `.gitignore` says so.
const NOT_SOURCE: [&str; 4] = [".git", ".venv", "node_modules", "__pycache__"];

/// Walks the files in `folder` that its own `.gitignore` files do not exclude.
pub(super) fn walk(folder: &Path) -> WalkBuilder {
    let mut walk = WalkBuilder::new(folder);
    walk.parents(false)
        .git_global(false)
        .require_git(false)
        .filter_entry(|entry| !NOT_SOURCE.iter().any(|name| entry.file_name() == *name));
    walk
}

/// Reads the value of `--config`.
pub(super) fn parse_settings(text: &str) -> serde_json::Result<Value> {
    serde_json::from_str(text).map(Value::Object)
}

/// Fails unless the value of `--config` fits the manifest's schema.
pub(super) fn check_settings(manifest: &Manifest, config: Option<&Value>) -> Result<()> {
    let mistakes = manifest.check_settings(config.unwrap_or(&Value::Object(Map::new())));
    let messages = Vec::from_iter(mistakes.into_iter().map(|mistake| mistake.message));
    ensure!(
        messages.is_empty(),
        "the settings do not fit the manifest: {}; set them right with --config",
        messages.join(", and ")
    );
    Ok(())
}
