//! hookwire's Python packages: those installed with the command, and the copy from which Hermes loads the bridge.
//!
//! Hermes gets a copy, so that it stays guarded while hookwire's own environment is upgraded, moved or rebuilt.

use std::{
    collections::BTreeMap,
    fs, io,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use hookwire_sdk::Home;

const BRIDGE_PACKAGES: [&str; 2] = ["hookwire", "hookwire_hermes"];

/// A folder that holds hookwire's Python packages.
pub(crate) struct Library {
    pub(crate) folder: PathBuf,
}

impl Library {
    /// The packages that were installed with the running command. `cargo install` installs none.
    pub(crate) fn installed() -> Option<Self> {
        Self::beside(&std::env::current_exe().ok()?)
    }

    /// A wheel puts the command in `PREFIX/bin`, and the packages in `PREFIX/lib/pythonX.Y/site-packages`.
    pub(crate) fn beside(command: &Path) -> Option<Self> {
        let prefix = command.canonicalize().ok()?.parent()?.parent()?.to_owned();
        let pythons = ["lib", "lib64"]
            .into_iter()
            .flat_map(|lib| fs::read_dir(prefix.join(lib)))
            .flatten()
            .flatten();
        let folders = pythons
            .flat_map(|it| ["site-packages", "dist-packages"].map(|name| it.path().join(name)));
        let installed_at = |folder: &Path| {
            folder
                .join("hookwire_hermes/__init__.py")
                .metadata()?
                .modified()
        };
        // Several versions of Python may share a prefix, and the last one to install hookwire wrote the command.
        let newest = folders
            .filter_map(|folder| Some((installed_at(&folder).ok()?, folder)))
            .max();
        newest.map(|(_, folder)| Self { folder })
    }

    /// Where Hermes loads the bridge from. The folder need not exist.
    pub(crate) fn copy_in(home: &Home) -> Self {
        Self {
            folder: home.data_dir().join("hermes.lib"),
        }
    }

    /// The script that runs a Hermes plugin as a sidecar, in any interpreter.
    pub(crate) fn host_script(&self) -> PathBuf {
        self.folder.join("hookwire_host/_standalone.py")
    }

    pub(crate) fn has_same_bridge_as(&self, other: &Self) -> bool {
        matches!((self.bridge_files(), other.bridge_files()), (Ok(ours), Ok(theirs)) if ours == theirs)
    }

    /// Makes `copy` hold this library's bridge. Files are never changed in place, as a running Hermes may map them.
    pub(crate) fn update(&self, copy: &Self) -> Result<()> {
        let update = || {
            let parent = copy.folder.parent().ok_or(io::ErrorKind::NotFound)?;
            Home::create_private(parent)?;
            let staging = tempfile::tempdir_in(parent)?;
            let (new, old) = (staging.path().join("new"), staging.path().join("old"));
            for (name, content) in self.bridge_files()? {
                let path = new.join(name);
                path.parent().map_or(Ok(()), fs::create_dir_all)?;
                fs::write(&path, content)?;
                fs::File::open(path)?.sync_all()?;
            }
            if copy.folder.exists() {
                fs::rename(&copy.folder, old)?;
            }
            fs::rename(new, &copy.folder)
        };
        if self.has_same_bridge_as(copy) {
            return Ok(());
        }
        update().with_context(|| format!("cannot copy the bridge to {}", copy.folder.display()))
    }

    /// The content of each file, by its path within the library.
    fn bridge_files(&self) -> io::Result<BTreeMap<PathBuf, Vec<u8>>> {
        let (mut files, mut folders) =
            (BTreeMap::new(), BRIDGE_PACKAGES.map(PathBuf::from).to_vec());
        while let Some(folder) = folders.pop() {
            for entry in fs::read_dir(self.folder.join(&folder))? {
                let entry = entry?;
                let name = folder.join(entry.file_name());
                if entry.path().is_file() {
                    files.insert(name, fs::read(entry.path())?);
                } else if entry.file_name() != "__pycache__" {
                    folders.push(name);
                }
            }
        }
        Ok(files)
    }
}
