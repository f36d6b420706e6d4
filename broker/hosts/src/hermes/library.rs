//! hookwire's Python packages: those that were installed with the command, and the copy from which
//! Hermes loads the bridge.
//!
//! Hermes gets a copy so that it stays guarded while hookwire's own environment is upgraded, moved
//! or rebuilt.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    time::SystemTime,
};

use anyhow::{Context, Result};
use hookwire_home::Home;

use crate::files::readable_entries;

/// The packages that the bridge needs inside Hermes's process.
const BRIDGE_PACKAGES: [&str; 2] = ["hookwire", "hookwire_hermes"];

/// A folder that holds hookwire's Python packages.
pub(super) struct Library {
    pub(super) folder: PathBuf,
}

impl Library {
    /// Returns the packages that came with the running command. `cargo install` installs none.
    pub(super) fn installed() -> Option<Self> {
        Self::beside(&std::env::current_exe().ok()?)
    }

    /// Returns the packages that came with the `hookwire` command at `command`.
    ///
    /// A wheel puts the command in `PREFIX/bin`, and the packages in
    /// `PREFIX/lib/pythonX.Y/site-packages`.
    pub(super) fn beside(command: &Path) -> Option<Self> {
        let command = command.canonicalize().ok()?;
        let prefix = command.parent()?.parent()?;

        let mut candidates = Vec::new();
        for folder in package_folders(prefix) {
            let library = Self { folder };
            if let Ok(installed_at) = library.installed_at() {
                candidates.push((installed_at, library.folder));
            }
        }

        // Several versions of Python may share a prefix. The last one to install hookwire is the
        // one that wrote the command.
        let (_, folder) = candidates.into_iter().max()?;
        Some(Self { folder })
    }

    /// Returns the copy from which Hermes loads the bridge. The folder need not exist.
    pub(super) fn copy_in(home: &Home) -> Self {
        Self {
            folder: home.data_dir().join("hermes.lib"),
        }
    }

    /// Returns the script that runs a Hermes plugin as a sidecar, in any interpreter.
    pub(super) fn host_script(&self) -> PathBuf {
        self.folder.join("hookwire_host/_standalone.py")
    }

    /// Returns when the bridge was written to this library.
    pub(super) fn installed_at(&self) -> io::Result<SystemTime> {
        let bridge = self.folder.join("hookwire_hermes/__init__.py");
        bridge.metadata()?.modified()
    }

    /// Whether both libraries can be read, and their bridges are equal byte for byte.
    pub(super) fn has_same_bridge_as(&self, other: &Self) -> bool {
        match (self.bridge_files(), other.bridge_files()) {
            (Ok(ours), Ok(theirs)) => ours == theirs,
            _ => false,
        }
    }

    /// Makes `copy` hold this library's bridge.
    pub(super) fn update(&self, copy: &Self) -> Result<()> {
        if self.has_same_bridge_as(copy) {
            return Ok(());
        }
        self.replace_folder(&copy.folder)
            .with_context(|| format!("cannot copy the bridge to {}", copy.folder.display()))
    }

    /// Builds a new folder beside `target`, and swaps it in. No file is changed in place, because a
    /// running Hermes may have it mapped into memory.
    fn replace_folder(&self, target: &Path) -> io::Result<()> {
        let parent = target.parent().ok_or(io::ErrorKind::NotFound)?;
        Home::create_private(parent)?;
        let staging = tempfile::tempdir_in(parent)?;

        let new_folder = staging.path().join("new");
        for (name, content) in self.bridge_files()? {
            let path = new_folder.join(name);
            if let Some(folder) = path.parent() {
                fs::create_dir_all(folder)?;
            }
            fs::write(&path, content)?;
            File::open(path)?.sync_all()?;
        }

        // The old folder is deleted together with the staging folder.
        if target.exists() {
            fs::rename(target, staging.path().join("old"))?;
        }
        fs::rename(new_folder, target)
    }

    /// Returns the content of each of the bridge's files, by its path within the library.
    fn bridge_files(&self) -> io::Result<BTreeMap<PathBuf, Vec<u8>>> {
        let mut files = BTreeMap::new();
        let mut unread_folders = BRIDGE_PACKAGES.map(PathBuf::from).to_vec();
        while let Some(folder) = unread_folders.pop() {
            for entry in fs::read_dir(self.folder.join(&folder))? {
                let entry = entry?;
                let name = folder.join(entry.file_name());
                if entry.path().is_file() {
                    files.insert(name, fs::read(entry.path())?);
                } else if entry.file_name() != "__pycache__" {
                    unread_folders.push(name);
                }
            }
        }
        Ok(files)
    }
}

/// Lists the folders under `prefix` in which some version of Python may keep packages.
fn package_folders(prefix: &Path) -> Vec<PathBuf> {
    let mut folders = Vec::new();
    for lib in ["lib", "lib64"] {
        for python in readable_entries(&prefix.join(lib)) {
            folders.push(python.path().join("site-packages"));
            folders.push(python.path().join("dist-packages"));
        }
    }
    folders
}
