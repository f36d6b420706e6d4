//! Files as they were before a change of several steps, so that a failure can leave no trace.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};

use crate::files::{read_text, remove_file, replace_file};

/// The text of some files, and which of them and of their folders did not exist.
pub struct Snapshot {
    files: Vec<(PathBuf, Option<String>)>,
    absent_folders: Vec<PathBuf>,
}

impl Snapshot {
    /// Reads the files at `paths`, which need not exist.
    pub fn take(paths: Vec<PathBuf>) -> Result<Self> {
        let mut files = Vec::new();
        let mut absent_folders = Vec::new();
        for path in paths {
            let folders = path.ancestors().skip(1);
            let absent = folders.take_while(|folder| folder.symlink_metadata().is_err());
            absent_folders.extend(absent.map(Path::to_owned));
            files.push((path.clone(), read_text(&path)?));
        }
        // A folder sorts after its parent, and must be removed before it.
        absent_folders.sort_by(|one, other| other.cmp(one));
        absent_folders.dedup();
        Ok(Self {
            files,
            absent_folders,
        })
    }

    /// Puts the files back, in their order. One that cannot be written does not stop the others.
    pub fn restore(&self) -> Result<()> {
        let mut failures = Vec::new();
        for (path, text) in &self.files {
            failures.extend(restore_file(path, text.as_deref()).err());
        }
        for folder in self.absent_folders.iter().filter(|folder| folder.exists()) {
            failures.extend(remove_if_unused(folder).err());
        }
        let failures: Vec<String> = failures.iter().map(|error| format!("{error:#}")).collect();
        ensure!(failures.is_empty(), "{}", failures.join("; "));
        Ok(())
    }
}

fn restore_file(path: &Path, text: Option<&str>) -> Result<()> {
    match text {
        _ if read_text(path)?.as_deref() == text => Ok(()),
        Some(text) => replace_file(path, text),
        None => remove_file(path),
    }
}

/// Removes a folder that holds nothing but Python's cache. Anything else is somebody's own.
fn remove_if_unused(folder: &Path) -> Result<()> {
    let remove = || {
        let mut entries = fs::read_dir(folder)?;
        if entries.all(|entry| entry.is_ok_and(|entry| entry.file_name() == "__pycache__")) {
            fs::remove_dir_all(folder)?;
        }
        anyhow::Ok(())
    };
    remove().with_context(|| format!("cannot remove {}", folder.display()))
}
