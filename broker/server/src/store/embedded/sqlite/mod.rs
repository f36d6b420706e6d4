//! The embedded store's [`Disk`]: one SQLite database, and its recovery from damage.
//!
//! Damage is never passed over in silence (promise P7).
//!
//! | Damage | Found by | Remedy |
//! |---|---|---|
//! | a record's content has changed | its checksum (`row.rs`) | a gap takes the record's place |
//! | pages are wrong or missing | SQLite, or a seal (`tables.rs`) | a salvage |
//! | the last commits are missing | the manifest (`manifest.rs`) | a salvage |
//! | a file is deleted or replaced | its inode (`files.rs`) | a salvage, through the descriptor |
//! | all files went between two brokers | the ledger | a salvage, which finds nothing |
//!
//! A *salvage* (`salvage/`) moves each intact record into a new database, and adds the gaps.
//! `database.rs` says how the store goes on working on a full disk.

mod database;
mod files;
mod folder;
mod manifest;
mod row;
mod salvage;
mod tables;

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use hookwire_home::Home;

use self::{
    database::Database,
    files::{Files, HeldFile, log_path},
    folder::{Folder, remove_database},
    manifest::{Manifest, ManifestFile},
    salvage::Salvage,
    tables::{Damaged, is_damage},
};
use super::disk::{Change, Contents, Damage, Disk, Expected, Record, Room, Size};
use crate::store::QueueName;

pub(crate) struct Sqlite {
    folder: Folder,
    database: Option<Database>,
    /// `None` while the manifest cannot be written.
    manifest_file: Option<ManifestFile>,
    /// What the database held when it closed itself. This is exact, whereas the file may lag.
    last_seen: Option<Manifest>,
    /// The files of the database that has closed itself, which may have no name any more.
    abandoned: Option<Files>,
    /// Whether a read or a commit has met damage, which opening the database again might not meet.
    is_damaged: bool,
}

impl Sqlite {
    pub(crate) fn new(folder: PathBuf) -> Self {
        Self {
            folder: Folder(folder),
            database: None,
            manifest_file: None,
            last_seen: None,
            abandoned: None,
            is_damaged: false,
        }
    }

    fn open_and_recover(&mut self, expected: &Expected) -> Result<Contents> {
        Home::create_private(&self.folder.0)?;
        let manifest = match &self.last_seen {
            Some(manifest) => manifest.clone(),
            None => Manifest::read(&self.folder.manifest()),
        };

        let (mut database, damage) = match self.open_if_intact(&manifest, expected)? {
            Some(database) => (database, None),
            None => {
                let (database, damage) = self.salvage(&manifest, expected)?;
                (database, Some(damage))
            }
        };
        let last_numbers = database.last_numbers()?;
        self.last_seen = None;
        self.is_damaged = false;
        self.write_manifest(&database);
        database.reserve();
        database.files.note_own_writes()?;
        self.database = Some(database);
        Ok(Contents {
            last_numbers,
            damage,
        })
    }

    /// Returns `None` if the database needs a salvage.
    fn open_if_intact(
        &mut self,
        manifest: &Manifest,
        expected: &Expected,
    ) -> Result<Option<Database>> {
        let abandoned = self.abandoned.as_ref();
        let has_moved = abandoned.is_some_and(|files| !files.are_in_place());
        if self.is_damaged || has_moved || self.folder.salvage().try_exists()? {
            return Ok(None);
        }
        self.abandoned = None;

        match self.open_as_described(manifest, expected) {
            Ok(database) => Ok(Some(database)),
            Err(error) if is_damage(&error) => {
                tracing::warn!("salvaging the durable queue: {error:#}");
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    fn open_as_described(&self, manifest: &Manifest, expected: &Expected) -> Result<Database> {
        let path = self.folder.database();
        let is_empty = !path.try_exists()? || path.metadata()?.len() == 0;
        let is_log_alone = is_empty && log_path(&path).try_exists()?;
        let commits = manifest.commits.unwrap_or(0);
        let is_manifest_lost = manifest.commits.is_none() && !expected.earlier.is_empty();
        let may_create = commits == 0 && !is_log_alone && !is_manifest_lost;
        let database = Database::open(&path, may_create)?;

        let is_complete = match self.last_seen {
            Some(_) => database.commits() == commits,
            None => database.commits() >= commits,
        };
        ensure!(is_complete, Damaged("its last commits are missing"));
        let has_queues = manifest.queues.iter().all(|name| database.has_queue(name));
        ensure!(has_queues, Damaged("a queue is missing"));
        Ok(database)
    }

    fn salvage(&mut self, manifest: &Manifest, expected: &Expected) -> Result<(Database, Damage)> {
        self.folder.begin_salvage(self.abandoned.as_ref())?;
        let path = self.folder.salvage();
        let files = match self.abandoned.take() {
            Some(files) => files,
            None => Files {
                database: HeldFile::open(&path)?,
                log: HeldFile::open(&log_path(&path))?,
            },
        };
        // The files stay open until the salvage has succeeded, because they may have no name.
        let files = self.abandoned.insert(files);
        let is_in_folder = files.database.is_at(&path);
        if self.last_seen.is_some()
            && let Err(error) = manifest.write(&self.folder.manifest())
        {
            tracing::warn!(%error, "cannot list the durable queues before their salvage");
        }

        let mut salvage = Salvage::prepare(files, &path, manifest, expected)?;
        let mut database = open_or_replace(&self.folder)?;
        let queues = salvage.move_records(&mut database)?;
        let cause = match (is_in_folder, salvage.has_lost_commits) {
            (false, _) => "the durable queue's file was deleted or replaced",
            (true, true) => "the end of the durable queue was damaged",
            (true, false) => "the durable queue was damaged",
        };
        let is_kept = is_in_folder && !salvage.is_consuming && files.database.length()? > 0;

        // The old manifest would make the new database look as if it had lost commits.
        self.write_manifest(&database);
        let mut message = format!("{cause}; what was intact is saved, and gaps cover the rest");
        if let Some(name) = self.folder.end_salvage(is_kept)? {
            message += &format!("; the old file was moved to {name}");
        }
        self.abandoned = None;
        self.last_seen = Some(Manifest::of(&database));
        Ok((database, Damage { message, queues }))
    }

    fn write_manifest(&mut self, database: &Database) {
        let was_written = self.manifest_file.take().is_some();
        match Manifest::of(database).write(&self.folder.manifest()) {
            Ok(file) => self.manifest_file = Some(file),
            // Each later write tries again, and need not repeat the warning.
            Err(error) if was_written || database.commits() == 0 => tracing::warn!(
                %error,
                "cannot count the durable queue's commits, so damage to its end may go unnoticed"
            ),
            Err(_) => {}
        }
    }

    /// Closes the database without touching its files, and keeps what a salvage would need.
    fn abandon(&mut self) {
        if let Some(database) = self.database.take() {
            self.last_seen = Some(Manifest::of(&database));
            self.abandoned = Some(database.abandon());
        }
    }

    /// Runs `action` on the open database, and closes that if `action` meets damage.
    fn with_database<T>(&mut self, action: impl FnOnce(&mut Database) -> Result<T>) -> Result<T> {
        let Some(database) = &mut self.database else {
            bail!("{} is not open", self.folder.database().display());
        };
        let outcome = action(database);
        if outcome.as_ref().is_err_and(is_damage) {
            self.is_damaged = true;
            self.abandon();
        }
        outcome.with_context(|| self.folder.database().display().to_string())
    }

    /// Like [`Self::with_database`], for an action that may write.
    fn write<T>(&mut self, action: impl FnOnce(&mut Database) -> Result<T>) -> Result<T> {
        self.check();
        let outcome = self.with_database(action);
        let Some(mut database) = self.database.take() else {
            return outcome;
        };

        // A checkpoint has cut the reserve off, if there was one.
        database.reserve();
        let is_in_place = database.files.note_own_writes().is_ok() && database.files.are_in_place();
        // The manifest is written after the commit. If it were ever ahead of an intact database, it
        // would show damage where there is none.
        let manifest = self.manifest_file.as_mut();
        if is_in_place && !manifest.is_some_and(|file| file.update(&database)) {
            self.write_manifest(&database);
        }
        self.database = Some(database);
        if !is_in_place {
            self.abandon();
        }
        outcome
    }
}

/// Opens the database that a salvage fills. If that is damaged too, another takes its place.
fn open_or_replace(folder: &Folder) -> Result<Database> {
    let path = folder.database();
    match Database::open(&path, true) {
        Err(error) if is_damage(&error) => {
            folder.set_aside(&path, Some(&log_path(&path)))?;
            Database::open(&path, true)
        }
        outcome => outcome,
    }
}

impl Disk for Sqlite {
    fn open(&mut self, expected: &Expected) -> Result<Contents> {
        self.open_and_recover(expected)
            .with_context(|| self.folder.database().display().to_string())
    }

    fn is_open(&self) -> bool {
        self.database.is_some()
    }

    fn check(&mut self) {
        if let Some(database) = &self.database
            && !database.files.are_untouched()
        {
            tracing::warn!("something else has changed {}", self.folder.0.display());
            self.abandon();
        }
    }

    fn commit(&mut self, changes: &[(&QueueName, &[Change])]) -> Result<()> {
        self.write(|database| database.commit(changes))
    }

    fn read(&mut self, queue: &QueueName, after: u64, limit: Size) -> Result<Vec<Record>> {
        self.with_database(|database| database.read(queue, after, limit))
    }

    fn size_after(&mut self, queue: &QueueName, after: u64) -> Result<Size> {
        self.with_database(|database| database.size_after(queue, after))
    }

    fn room(&mut self) -> Result<Room> {
        self.with_database(|database| database.room())
    }

    fn probe(&mut self, bytes: u64) -> Result<()> {
        self.write(|database| database.probe(bytes))
    }

    fn tidy(&mut self) -> Result<bool> {
        let space = self.with_database(|database| Ok(database.files.database.space()?))?;
        if space.is_short()
            && let Err(error) = self.folder.keep_damaged(0)
        {
            // The store works all the same, and this is tried again each second.
            tracing::debug!(%error, "cannot delete the damaged durable queues");
        }
        self.write(Database::tidy)
    }

    fn scrub(&mut self) -> Result<()> {
        self.write(Database::scrub)
    }

    /// A database that has no reserve, as the first release's, can fill its disk so that not even a
    /// removal fits. Only deleting the files then makes room.
    fn discard(&mut self) -> Result<()> {
        let space = self.with_database(|database| Ok(database.files.database.space()?))?;
        if space.available >= space.log_reserve() || space.is_read_only {
            return Ok(());
        }
        Manifest::default().write(&self.folder.manifest())?;
        self.database = None;
        Ok(remove_database(&self.folder.database())?)
    }

    fn close(&mut self) {
        self.check();
        if let Some(database) = self.database.take()
            && let Err(error) = database.close(&self.folder.database())
        {
            tracing::warn!("cannot reserve room for the durable queue's next start: {error:#}");
        }
    }
}
