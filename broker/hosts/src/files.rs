//! Reads and writes files in a host's home.
//!
//! The home may belong to another user, and its files may be links into a repository of dotfiles.
//! Every write keeps the owner, the permissions and the links. Every error names its path.

use std::{
    env,
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt, chown, fchown},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use rustix::fs::{Access, access};
use tempfile::NamedTempFile;

/// Returns the text of a file, or `None` if there is no such file.
pub(crate) fn read_text(path: &Path) -> Result<Option<String>> {
    match fs::read_to_string(path) {
        Ok(text) => Ok(Some(text)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error).with_context(|| format!("cannot read {}", path.display())),
    }
}

/// Returns `text` without the byte order mark that some editors write.
pub(crate) fn without_bom(text: &str) -> &str {
    text.trim_start_matches('\u{feff}')
}

/// Lists a folder, leaving out whatever cannot be read. A missing folder is empty.
pub(crate) fn readable_entries(folder: &Path) -> Vec<fs::DirEntry> {
    match fs::read_dir(folder) {
        Ok(entries) => entries.filter_map(Result::ok).collect(),
        Err(_) => Vec::new(),
    }
}

/// Whether `path` is absolute, and leads to a file that this user may run.
pub(crate) fn is_program(path: &Path) -> bool {
    path.is_absolute() && path.is_file() && access(path, Access::EXEC_OK).is_ok()
}

/// Returns the program that this shell would start by `name`.
pub(crate) fn find_on_path(name: &str) -> Option<PathBuf> {
    let search_path = env::var_os("PATH")?;
    let mut candidates = env::split_paths(&search_path).map(|folder| folder.join(name));
    candidates.find(|path| is_program(path))
}

/// Replaces a file in one step, so that no reader sees half of the text.
///
/// A link is followed, and the file keeps its owner and permissions. A new file is private, and
/// belongs to the owner of its folder. A file that no other can take the place of is overwritten:
/// one that is mounted by itself, has hard links, or is in a folder that we cannot write.
pub fn replace_file(path: &Path, text: &str) -> Result<()> {
    use io::ErrorKind::{CrossesDevices, PermissionDenied, ReadOnlyFilesystem, ResourceBusy};

    let has_other_names = match path.metadata() {
        Ok(file) => file.nlink() > 1,
        Err(_) => path.is_symlink(),
    };
    let written = if has_other_names {
        overwrite(path, text)
    } else {
        write_and_rename(path, text).or_else(|error| match error.kind() {
            ResourceBusy | CrossesDevices | PermissionDenied | ReadOnlyFilesystem
                if path.exists() =>
            {
                overwrite(path, text)
            }
            _ => Err(error),
        })
    };
    written.with_context(|| format!("cannot write {}", path.display()))
}

fn overwrite(path: &Path, text: &str) -> io::Result<()> {
    let mut options = File::options();
    let file = options.write(true).create(true).mode(0o600).open(path)?;
    // The file grows first, so that a full disk fails the write while the old text is whole.
    let old_length = file.metadata()?.len();
    let growth = vec![b'\n'; text.len().saturating_sub(old_length as usize)];
    if let Err(error) = file.write_all_at(&growth, old_length) {
        return file.set_len(old_length).and(Err(error));
    }
    file.write_all_at(text.as_bytes(), 0)?;
    file.set_len(text.len() as u64)?;
    file.sync_all()
}

fn write_and_rename(path: &Path, text: &str) -> io::Result<()> {
    // Renaming onto a link would replace the link, and leave its target as it was.
    let path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
    let folder = path.parent().ok_or(io::ErrorKind::NotFound)?;

    let mut replacement = NamedTempFile::new_in(folder)?;
    replacement.write_all(text.as_bytes())?;
    match path.metadata() {
        Ok(old) => copy_owner_and_permissions(&old, replacement.as_file())?,
        Err(_) => give_to_owner_of(folder, replacement.as_file())?,
    }

    // Without the sync, a crash could leave an empty file under the old name.
    replacement.as_file().sync_all()?;
    replacement.persist(path).map_err(|failed| failed.error)?;
    Ok(())
}

fn copy_owner_and_permissions(old: &fs::Metadata, file: &File) -> io::Result<()> {
    let new = file.metadata()?;
    if new.uid() != old.uid() || new.gid() != old.gid() {
        fchown(file, Some(old.uid()), Some(old.gid()))?;
    }
    file.set_permissions(old.permissions())
}

fn give_to_owner_of(folder: &Path, file: &File) -> io::Result<()> {
    let owner = folder.metadata()?;
    if file.metadata()?.uid() != owner.uid() {
        fchown(file, Some(owner.uid()), Some(owner.gid()))?;
    }
    Ok(())
}

/// Creates a folder, unless it exists. The new folder belongs to the owner of its parent.
pub(crate) fn create_folder(path: &Path) -> Result<()> {
    if path.is_dir() {
        return Ok(());
    }
    create_for_owner_of_parent(path).with_context(|| format!("cannot create {}", path.display()))
}

fn create_for_owner_of_parent(path: &Path) -> io::Result<()> {
    fs::create_dir(path)?;
    let owner = path.parent().ok_or(io::ErrorKind::NotFound)?.metadata()?;
    if path.metadata()?.uid() != owner.uid() {
        chown(path, Some(owner.uid()), Some(owner.gid()))?;
    }
    Ok(())
}

/// Removes a file. A file that does not exist counts as removed.
pub(crate) fn remove_file(path: &Path) -> Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed.with_context(|| format!("cannot remove {}", path.display())),
    }
}
