//! The files in the store's folder, and the renames that begin and end a salvage.
//!
//! | File | Holds |
//! |---|---|
//! | `queues.sqlite` | the database |
//! | `commits` | the manifest |
//! | `salvage.sqlite` | a damaged database, until all its intact records are in the new one |
//! | `damaged-N.sqlite` | a damaged database after that, in case somebody wants to look at it |
//!
//! Each database may have a write-ahead log beside it. A crash after any step here leaves files
//! from which the next broker goes on with the salvage.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use super::files::{Files, HeldFile, log_path};
use crate::clock;

/// How many damaged databases are kept.
const MAX_DAMAGED_FILES: usize = 2;

pub(super) struct Folder(pub(super) PathBuf);

impl Folder {
    pub(super) fn database(&self) -> PathBuf {
        self.0.join("queues.sqlite")
    }

    pub(super) fn manifest(&self) -> PathBuf {
        self.0.join("commits")
    }

    pub(super) fn salvage(&self) -> PathBuf {
        self.0.join("salvage.sqlite")
    }

    /// Makes way for a new database, unless an earlier attempt has done so. `held` are the files
    /// that the store was using. Other files that have taken their place are set aside.
    pub(super) fn begin_salvage(&self, held: Option<&Files>) -> io::Result<()> {
        let database = self.database();
        let log = log_path(&database);
        let salvage = self.salvage();

        if !salvage.try_exists()? {
            ignore_missing(fs::remove_file(log_path(&salvage)))?;
            if held.is_some_and(|held| !held.database.is_in_place()) {
                self.set_aside(&database, None)?;
            }
            ignore_missing(fs::rename(&database, &salvage))?;
            // For a deleted database an empty file stands in, which after a crash gives gaps.
            HeldFile::open(&salvage)?;
        }
        if !database.try_exists()? {
            if held.is_some_and(|held| !held.log.is_in_place()) {
                ignore_missing(fs::remove_file(&log))?;
            }
            ignore_missing(fs::rename(&log, log_path(&salvage)))?;
        }
        File::open(&self.0)?.sync_all()
    }

    /// Ends a salvage. If the damaged database `is_kept`, this returns its new name.
    pub(super) fn end_salvage(&self, is_kept: bool) -> io::Result<Option<String>> {
        let salvage = self.salvage();
        let mut new_name = None;
        if is_kept {
            new_name = self.set_aside(&salvage, Some(&log_path(&salvage)))?;
        } else {
            remove_database(&salvage)?;
        }
        File::open(&self.0)?.sync_all()?;
        Ok(new_name)
    }

    /// Renames the database at `path`, if there is one, and returns its new name.
    pub(super) fn set_aside(&self, path: &Path, log: Option<&Path>) -> io::Result<Option<String>> {
        if !path.try_exists()? {
            return Ok(None);
        }
        let newest = self.keep_damaged(MAX_DAMAGED_FILES - 1)?;
        let now = clock::unix_seconds();
        let name = damaged_name(now.max(newest.saturating_add(1)));
        let new_path = self.0.join(&name);
        fs::rename(path, &new_path)?;
        if let Some(log) = log {
            ignore_missing(fs::rename(log, log_path(&new_path)))?;
        }
        Ok(Some(name))
    }

    /// Deletes all but the newest `count` damaged databases, and returns the newest one's time.
    pub(super) fn keep_damaged(&self, count: usize) -> io::Result<i64> {
        let mut times = Vec::new();
        for entry in fs::read_dir(&self.0)? {
            times.extend(entry?.file_name().to_str().and_then(time_in_name));
        }
        times.sort_unstable();
        times.dedup();
        for &time in times.iter().rev().skip(count) {
            remove_database(&self.0.join(damaged_name(time)))?;
        }
        Ok(times.last().copied().unwrap_or(0))
    }
}

pub(super) fn remove_database(path: &Path) -> io::Result<()> {
    ignore_missing(fs::remove_file(path))?;
    ignore_missing(fs::remove_file(log_path(path)))
}

fn damaged_name(time: i64) -> String {
    format!("damaged-{time}.sqlite")
}

fn time_in_name(name: &str) -> Option<i64> {
    let (time, _) = name.strip_prefix("damaged-")?.split_once(".sqlite")?;
    time.parse().ok()
}

fn ignore_missing(outcome: io::Result<()>) -> io::Result<()> {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        outcome => outcome,
    }
}
