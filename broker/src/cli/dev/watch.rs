//! Notices when a plugin's source changes.
//!
//! Only source files count, and the files that the command names. Otherwise a plugin that writes a
//! log beside its code would restart itself for ever.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    future::pending,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use anyhow::Result;
use tokio::{task::spawn_blocking, time::sleep};

use crate::cli::{output::say_aside, project};

const INTERVAL: Duration = Duration::from_millis(250);
/// The most entries that are looked at, in case the current folder is not a project's.
const MAX_ENTRIES: usize = 20_000;
const SOURCE_EXTENSIONS: [&str; 20] = [
    "c", "cc", "cjs", "cpp", "cs", "go", "h", "java", "js", "kt", "mjs", "mod", "mts", "py", "rb",
    "rs", "sh", "toml", "ts", "yaml",
];

/// When each file was changed, and its size.
type Snapshot = BTreeMap<PathBuf, (SystemTime, u64)>;

pub(super) struct Watcher {
    /// The words of the command, of which some may be files.
    named: Vec<PathBuf>,
    /// `None` if nothing is watched.
    seen: Option<Snapshot>,
}

impl Watcher {
    pub(super) async fn new(command: &[OsString], is_on: bool) -> Result<Self> {
        let named = command.iter().map(|word| Path::new(".").join(word));
        let mut watcher = Self {
            named: named.collect(),
            seen: None,
        };
        if is_on {
            if project::walk(Path::new("."))
                .build()
                .nth(MAX_ENTRIES)
                .is_some()
            {
                say_aside!(
                    "warning: only the first {MAX_ENTRIES} files here are watched; run this in the plugin's folder"
                );
            }
            watcher.seen = Some(watcher.look().await?);
        }
        Ok(watcher)
    }

    /// Returns a file that has changed, once the files have stopped changing.
    pub(super) async fn next_change(&mut self) -> Result<PathBuf> {
        let Some(seen) = self.seen.clone() else {
            return pending().await;
        };
        let mut last = seen.clone();
        loop {
            sleep(INTERVAL).await;
            let now = self.look().await?;
            let mut paths = now.keys().chain(seen.keys());
            if let Some(path) = paths.find(|path| now.get(*path) != seen.get(*path))
                && now == last
            {
                self.seen = Some(last);
                return Ok(path.clone());
            }
            last = now;
        }
    }

    async fn look(&self) -> Result<Snapshot> {
        let named = self.named.clone();
        Ok(spawn_blocking(move || take_snapshot(named)).await?)
    }
}

fn take_snapshot(named: Vec<PathBuf>) -> Snapshot {
    let is_source = |path: &PathBuf| {
        SOURCE_EXTENSIONS
            .iter()
            .any(|it| path.extension() == Some(it.as_ref()))
    };
    // A file that cannot be read, or that has just been deleted, counts as absent.
    let entries = project::walk(Path::new("."))
        .build()
        .take(MAX_ENTRIES)
        .flatten();
    let sources = entries.map(|entry| entry.into_path()).filter(is_source);
    // A word that names a log must not count either, but a program has no extension.
    let named = named
        .into_iter()
        .filter(|path| is_source(path) || path.extension().is_none());

    let mut snapshot = Snapshot::new();
    for path in sources.chain(named) {
        if let Ok(file) = path.metadata()
            && let Ok(changed_at) = file.modified()
            && file.is_file()
        {
            snapshot.insert(path, (changed_at, file.len()));
        }
    }
    snapshot
}
