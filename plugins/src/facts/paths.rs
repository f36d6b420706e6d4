//! Makes paths absolute and real. A path need not exist, since a call may be about to create it.

use std::{
    collections::BTreeMap,
    fs,
    path::{Component, Path, PathBuf},
};

/// The kernel follows as many links in one path.
const MAX_LINKS: usize = 40;
/// The kernel refuses a longer path, so such a path is not looked up.
const MAX_PATH_BYTES: usize = 4096;

/// Removes `.`, `..` and repeated slashes, without looking at the disk.
pub(crate) fn normalise(path: &Path) -> PathBuf {
    let mut normal = PathBuf::new();
    for component in path.components() {
        match component {
            Component::ParentDir => drop(normal.pop()),
            other => normal.push(other),
        }
    }
    normal
}

/// Returns the top folder of the Git checkout that `path` is in.
pub(super) fn checkout_of(path: &Path) -> Option<&Path> {
    if path.as_os_str().len() > MAX_PATH_BYTES {
        return None;
    }
    path.ancestors().find(|folder| folder.join(".git").exists())
}

/// Returns the absolute `path` with its symbolic links followed.
pub(crate) fn real_path(path: &Path) -> PathBuf {
    follow_links(path, &BTreeMap::new())
}

/// Like [`real_path`], as it would be once `new_links` have been made.
pub(super) fn follow_links(path: &Path, new_links: &BTreeMap<PathBuf, PathBuf>) -> PathBuf {
    let mut real = PathBuf::new();
    let mut links_left = MAX_LINKS;
    walk(&mut real, path, new_links, &mut links_left);
    real
}

fn walk(
    real: &mut PathBuf,
    path: &Path,
    new_links: &BTreeMap<PathBuf, PathBuf>,
    links_left: &mut usize,
) {
    for component in path.components() {
        match component {
            Component::CurDir => continue,
            Component::ParentDir => {
                real.pop();
                continue;
            }
            other => real.push(other),
        }
        // The links in these folders lead somewhere else for each process.
        let is_per_process = real.starts_with("/proc") || real.starts_with("/dev/fd");
        if *links_left == 0 || is_per_process || real.as_os_str().len() > MAX_PATH_BYTES {
            continue;
        }
        let new_link = new_links.get(real.as_path()).cloned();
        if let Some(target) = new_link.or_else(|| fs::read_link(&real).ok()) {
            *links_left -= 1;
            real.pop();
            walk(real, &target, new_links, links_left);
        }
    }
}
