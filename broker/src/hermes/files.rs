//! Writes into a Hermes home, which may belong to another user, and whose files may be links.

use std::{
    fs,
    io::{self, Write},
    os::unix::fs::{MetadataExt, chown, fchown},
    path::Path,
};

use anyhow::{Context, Result};

/// `None` if there is no such file.
pub(super) fn read_text(path: &Path) -> Result<Option<String>> {
    match fs::read_to_string(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        read => read
            .map(Some)
            .with_context(|| format!("cannot read {}", path.display())),
    }
}

/// Replaces a file in one step, through any link, and keeps its owner and permissions. A new file is private, and
/// belongs to the owner of its folder.
pub(crate) fn replace_file(path: &Path, text: &str) -> Result<()> {
    let replace = || {
        let path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        let folder = path.parent().ok_or(io::ErrorKind::NotFound)?;
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(text.as_bytes())?;
        let (old, new) = (path.metadata().ok(), file.as_file().metadata()?);
        let owner = old.clone().map_or_else(|| folder.metadata(), Ok)?;
        if new.uid() != owner.uid() || old.as_ref().is_some_and(|old| old.gid() != new.gid()) {
            fchown(&file, Some(owner.uid()), Some(owner.gid()))?;
        }
        old.map_or(Ok(()), |old| {
            file.as_file().set_permissions(old.permissions())
        })?;
        file.as_file().sync_all()?;
        file.persist(path).map(drop).map_err(|failed| failed.error)
    };
    replace().with_context(|| format!("cannot write {}", path.display()))
}

/// Makes a folder, unless it exists, for the owner of its parent.
pub(super) fn create_folder(path: &Path) -> Result<()> {
    let create = || {
        fs::create_dir(path)?;
        let owner = path.parent().ok_or(io::ErrorKind::NotFound)?.metadata()?;
        if owner.uid() == path.metadata()?.uid() {
            Ok(())
        } else {
            chown(path, Some(owner.uid()), Some(owner.gid()))
        }
    };
    if path.is_dir() {
        Ok(())
    } else {
        create().with_context(|| format!("cannot create {}", path.display()))
    }
}

/// A file that does not exist counts as removed.
pub(super) fn remove_file(path: &Path) -> Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed.with_context(|| format!("cannot remove {}", path.display())),
    }
}
