//! A small file beside the database, which counts its commits and names its queues.
//!
//! SQLite takes a damaged end of its log for a commit that never finished, and drops it in silence.
//! A database with fewer commits than its manifest has lost some in that way.
//!
//! The first line is the count, in 20 digits so that it can be overwritten in place. Each further
//! line is a plugin, a space and a profile. An empty line follows the last.
//!
//! The file is never synced. After a power cut it may lag behind the database, but that hides no
//! loss, because the commits themselves were synced.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::FileExt,
    path::Path,
};

use crate::store::QueueName;

/// What the database should hold.
pub(super) struct Manifest {
    /// `None` if the file is missing or unreadable.
    pub(super) commits: Option<i64>,
    pub(super) queues: Vec<QueueName>,
}

impl Manifest {
    /// Reads what it can. The store works without a manifest, so this never fails.
    pub(super) fn read(path: &Path) -> Self {
        let text = fs::read_to_string(path).unwrap_or_default();
        let mut lines = text.lines();
        let commits = lines.next().and_then(|line| line.parse().ok());

        let mut queues = Vec::new();
        for line in lines {
            if let Some((plugin, profile)) = line.split_once(' ') {
                queues.push(QueueName {
                    plugin: plugin.to_owned(),
                    profile: profile.to_owned(),
                });
            }
        }
        Self { commits, queues }
    }
}

/// The manifest, open for writing.
pub(super) struct ManifestFile(File);

impl ManifestFile {
    pub(super) fn open(path: &Path) -> io::Result<Self> {
        let file = File::options()
            .write(true)
            .create(true)
            .truncate(false)
            .open(path)?;
        Ok(Self(file))
    }

    /// Updates the count, and leaves the names as they are.
    pub(super) fn write_commits(&self, commits: i64) -> io::Result<()> {
        self.0.write_all_at(count_line(commits).as_bytes(), 0)
    }

    /// Updates the count and the names.
    pub(super) fn write_all<'a>(
        &self,
        commits: i64,
        queues: impl Iterator<Item = &'a QueueName>,
    ) -> io::Result<()> {
        let mut text = count_line(commits);
        for QueueName { plugin, profile } in queues {
            text += &format!("{plugin} {profile}\n");
        }
        text.push('\n');
        self.0.write_all_at(text.as_bytes(), 0)
    }
}

fn count_line(commits: i64) -> String {
    format!("{commits:020}\n")
}
