//! A small file beside the database, which counts its commits and names its queues.
//!
//! SQLite takes a damaged end of its log for a commit that never finished, and drops it in silence.
//! A database with fewer commits than its manifest has lost some in that way, or was replaced.
//!
//! The first line is the count, in 20 digits so that it can be overwritten in place. Each further
//! line is a plugin, a space and a profile. An empty line follows the last.
//!
//! The file is not synced after a commit. After a power cut it may lag behind the database, but
//! that hides no loss, because the commits themselves were synced.

use std::{fs, io, os::unix::fs::FileExt, path::Path};

use hookwire_proto::names;

use super::{database::Database, files::HeldFile};
use crate::store::QueueName;

/// What the database should hold.
#[derive(Clone, Default)]
pub(super) struct Manifest {
    /// `None` if the file is missing or unreadable.
    pub(super) commits: Option<i64>,
    pub(super) queues: Vec<QueueName>,
}

impl Manifest {
    pub(super) fn of(database: &Database) -> Self {
        Self {
            commits: Some(database.commits()),
            queues: database.queues().cloned().collect(),
        }
    }

    /// Reads what it can. The store works without a manifest, so this never fails.
    pub(super) fn read(path: &Path) -> Self {
        let bytes = fs::read(path).unwrap_or_default();
        let text = String::from_utf8_lossy(&bytes);
        let mut lines = text.lines();
        let commits = lines.next().and_then(|line| line.parse().ok());

        let mut queues = Vec::new();
        for line in lines.take_while(|line| !line.is_empty()) {
            if let Some((plugin, profile)) = line.split_once(' ')
                && names::is_valid(plugin)
                && names::is_valid(profile)
            {
                queues.push(QueueName {
                    plugin: plugin.to_owned(),
                    profile: profile.to_owned(),
                });
            }
        }
        Self { commits, queues }
    }

    /// Writes and syncs the file. An existing file is overwritten in place, which needs no room.
    pub(super) fn write(&self, path: &Path) -> io::Result<ManifestFile> {
        let mut text = count_line(self.commits.unwrap_or(0));
        for QueueName { plugin, profile } in &self.queues {
            text += &format!("{plugin} {profile}\n");
        }
        text.push('\n');

        let held = HeldFile::open(path)?;
        held.file.write_all_at(text.as_bytes(), 0)?;
        held.file.sync_data()?;
        Ok(ManifestFile {
            held,
            commits: self.commits,
            queues: self.queues.len(),
        })
    }
}

/// The manifest, open for writing.
pub(super) struct ManifestFile {
    held: HeldFile,
    commits: Option<i64>,
    /// How many queues the file names.
    queues: usize,
}

impl ManifestFile {
    /// Updates the count, and returns whether that was enough to describe `database`.
    pub(super) fn update(&mut self, database: &Database) -> bool {
        let is_current = self.commits.replace(database.commits()) == Some(database.commits());
        let line = count_line(database.commits());
        self.queues == database.queues().len()
            && self.held.is_in_place()
            && (is_current || self.held.file.write_all_at(line.as_bytes(), 0).is_ok())
    }
}

fn count_line(commits: i64) -> String {
    format!("{commits:020}\n")
}
