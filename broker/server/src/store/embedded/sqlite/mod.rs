//! The embedded store's [`Disk`]: one SQLite database, and its recovery from damage.
//!
//! Damage is never passed over in silence (promise P7). There are three kinds:
//!
//! | Damage | Found by | Remedy |
//! |---|---|---|
//! | the database cannot be read | SQLite | the file is set aside, and a new one is started |
//! | the last commits are missing | the manifest (`manifest.rs`) | each queue gets a gap |
//! | one record has changed | its checksum (`database.rs`) | a gap takes the record's place |

mod database;
mod manifest;

use std::{fs, path::PathBuf, time::SystemTime};

use anyhow::{Context, Result, bail};
use hookwire_home::Home;
use rusqlite::ErrorCode;

use self::{
    database::Database,
    manifest::{Manifest, ManifestFile},
};
use super::disk::{Change, Contents, Disk, Record, Totals};
use crate::store::QueueName;

const DATABASE_FILE: &str = "queues.sqlite";
const MANIFEST_FILE: &str = "commits";

pub(super) struct Sqlite {
    folder: PathBuf,
    files: Option<OpenFiles>,
    /// Whether a read or a commit has met corruption. Opening the database again might not meet it,
    /// so this makes sure that the file is set aside.
    is_corrupt: bool,
}

struct OpenFiles {
    database: Database,
    manifest: ManifestFile,
}

impl Sqlite {
    pub(super) fn new(folder: PathBuf) -> Self {
        Self {
            folder,
            files: None,
            is_corrupt: false,
        }
    }

    fn open_and_recover(&mut self) -> Result<Contents> {
        Home::create_private(&self.folder)?;
        let manifest_path = self.folder.join(MANIFEST_FILE);
        let expected = Manifest::read(&manifest_path);

        let (database, mut contents) = self.open_or_replace_database()?;
        let has_lost_commits = expected
            .commits
            .is_some_and(|commits| commits > database.commits());
        if has_lost_commits && contents.damage.is_none() {
            let message = "the end of the durable queue was damaged, and its last events are lost";
            contents.damage = Some(message.to_owned());
        }
        // A queue that has been lost altogether is listed too, so that its observer gets a gap.
        for name in expected.queues {
            if !database.has_queue(&name) {
                contents.queues.push((name, Totals::default()));
            }
        }

        let manifest = ManifestFile::open(&manifest_path)?;
        self.files = Some(OpenFiles { database, manifest });
        self.is_corrupt = false;
        Ok(contents)
    }

    /// Opens the database. A corrupt one is set aside, and a new one takes its place.
    fn open_or_replace_database(&self) -> Result<(Database, Contents)> {
        let path = self.folder.join(DATABASE_FILE);
        let mut opened = Database::open(&path);
        let mut damage = None;

        if self.is_corrupt || opened.as_ref().is_err_and(is_corruption) {
            // SQLite must have closed the files before they are renamed.
            drop(opened);
            let new_name = self.set_aside()?;
            damage = Some(format!(
                "the durable queue was damaged, so it was moved to {new_name} and a new one was \
                 started"
            ));
            opened = Database::open(&path);
        }
        let (database, queues) = opened?;
        Ok((database, Contents { queues, damage }))
    }

    /// Renames the database, in case somebody can rescue it, and returns its new name.
    fn set_aside(&self) -> Result<String> {
        let now = SystemTime::UNIX_EPOCH.elapsed()?.as_secs();
        let new_name = format!("damaged-{now}.sqlite");
        // The write-ahead log goes first, so that it is never left beside a new database.
        for suffix in ["-wal", ""] {
            let path = self.folder.join(format!("{DATABASE_FILE}{suffix}"));
            if path.exists() {
                fs::rename(path, self.folder.join(format!("{new_name}{suffix}")))?;
            }
        }
        Ok(new_name)
    }

    /// Runs `action` on the open files, and closes them if it meets corruption.
    fn with_files<T>(&mut self, action: impl FnOnce(&mut OpenFiles) -> Result<T>) -> Result<T> {
        let Some(files) = &mut self.files else {
            bail!("the store is not open");
        };
        let result = action(files);
        if result.as_ref().is_err_and(is_corruption) {
            self.files = None;
            self.is_corrupt = true;
        }
        result.with_context(|| self.folder.display().to_string())
    }
}

impl Disk for Sqlite {
    fn open(&mut self) -> Result<Contents> {
        self.open_and_recover()
            .with_context(|| self.folder.join(DATABASE_FILE).display().to_string())
    }

    fn is_open(&self) -> bool {
        self.files.is_some()
    }

    fn commit(&mut self, changes: &[(&QueueName, &[Change])]) -> Result<()> {
        self.with_files(|files| files.commit(changes))
    }

    fn read(
        &mut self,
        queue: &QueueName,
        after: u64,
        max_records: usize,
        max_bytes: u64,
    ) -> Result<Vec<Record>> {
        self.with_files(|files| files.database.read(queue, after, max_records, max_bytes))
    }
}

impl OpenFiles {
    fn commit(&mut self, changes: &[(&QueueName, &[Change])]) -> Result<()> {
        let database = &mut self.database;
        let adds_queue = changes.iter().any(|(name, _)| !database.has_queue(name));
        if let Err(error) = database.commit(changes) {
            database.try_to_free_log();
            return Err(error);
        }

        // The manifest is written after the commit. If it were ever ahead of an intact database, it
        // would show damage where there is none.
        let written = if adds_queue {
            self.manifest
                .write_all(database.commits(), database.queues())
        } else {
            self.manifest.write_commits(database.commits())
        };
        if let Err(error) = written {
            tracing::warn!(
                %error,
                "cannot count the durable queue's commits, so damage to its end may go unnoticed"
            );
        }
        Ok(())
    }
}

fn is_corruption(error: &anyhow::Error) -> bool {
    match error.downcast_ref::<rusqlite::Error>() {
        Some(rusqlite::Error::SqliteFailure(failure, _)) => matches!(
            failure.code,
            ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase
        ),
        // A column has the wrong type, or a row is missing. The store writes no such database.
        Some(_) => true,
        None => false,
    }
}
